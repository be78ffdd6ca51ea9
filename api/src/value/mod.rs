//! Checked values. Each parses from what a user wrote, and says why when it does not.

mod address;
mod dns_name;
mod duration;
mod mac;
mod object;
mod quantity;
mod range;
mod target;

pub use address::{parse_cidr, parse_ipv4, parse_port, parse_upstream};
pub use dns_name::{DnsName, NamePattern};
pub use duration::parse_duration;
pub use mac::Mac;
pub use object::{
    ObjectKey, ServiceName, parse_image, parse_label, parse_label_key, parse_label_value, parse_object_name,
};
pub use quantity::millis;
pub use range::AddressRange;
pub use target::{Target, looks_like_address};

/// Why some text is not a value of the wanted type, worded to follow the text in an error message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

impl Malformed {
    pub fn because<T>(reason: impl Into<String>) -> Result<T, Self> {
        Err(Self(reason.into()))
    }
}

/// Stores a type as the string that `Display` writes and `FromStr` checks.
macro_rules! serde_as_string {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_as_string;
