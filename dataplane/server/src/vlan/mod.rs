//! The kernel's side of the VLAN interface.

mod floating;
mod forwarding;
mod interface;
mod link;
mod solicit;

pub use floating::Floating;
pub use forwarding::Forwarding;
pub use interface::Interface;
pub use link::{Link, arp_sender};
pub use solicit::solicit_from;
