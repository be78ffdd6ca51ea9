//! The CNI configuration in an attachment, and the link that it joins.

use std::fmt;

use serde_json::{Map, Value};

use crate::value::ObjectKey;

pub(super) const OVN: &str = "ovn-k8s-cni-overlay";
/// The `master` of a plugin that is given none.
const DEFAULT_ROUTE: &str = "of the default route";

/// Free-form, and in the order in which it was written.
pub(super) type Plugin = Map<String, Value>;

#[derive(Clone, Debug, PartialEq)]
pub enum CniConfig {
    /// A single plugin's configuration reads as a chain of one.
    Chain {
        version: Option<String>,
        name: Option<String>,
        first: Plugin,
        rest: Vec<Plugin>,
    },
    /// The attachment is empty, and Multus reads a file on the node.
    OnNode,
    Unreadable(String),
}

/// The link that an attachment joins. One VLAN often has an attachment in each namespace, so its name will not do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NetworkId {
    /// A bridge, a master interface or a physical network.
    Link { device: String, vlan: u64 },
    /// For an attachment that cannot be seen, or does not say.
    Attachment(ObjectKey),
}

impl fmt::Display for NetworkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link { device, vlan: 0 } => write!(f, "link {device}"),
            Self::Link { device, vlan } => write!(f, "link {device}, VLAN {vlan}"),
            Self::Attachment(key) => write!(f, "attachment {key}"),
        }
    }
}

impl CniConfig {
    pub(super) fn read(text: &str) -> Self {
        if text.is_empty() { Self::OnNode } else { chain(text).unwrap_or_else(Self::Unreadable) }
    }

    /// The plugins are written in Go, whose decoder takes a key in any case, and of several the last.
    pub(super) fn setting(&self, name: &str) -> Option<&Value> {
        let Self::Chain { first, .. } = self else { return None };
        first.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        non_empty(self.setting(name)?)
    }

    /// Each plugin reads only its own keys, and has defaults of its own.
    pub(super) fn link(&self, resource: Option<&str>) -> Option<NetworkId> {
        let Self::Chain { name, .. } = self else { return resource.map(|it| NetworkId::link(it, 0)) };
        let tag = |key| self.setting(key).and_then(Value::as_u64).unwrap_or(0);
        let master = self.text("master").unwrap_or(DEFAULT_ROUTE);
        let (device, vlan) = match self.text("type")? {
            // A port with no tag is in VLAN 1.
            "bridge" | "cnv-bridge" => {
                (self.text("bridge").unwrap_or("cni0"), Some(tag("vlan")).filter(|tag| *tag != 1).unwrap_or(0))
            }
            "macvlan" | "ipvlan" => (master, 0),
            "vlan" => (master, tag("vlanId")),
            // OVN-Kubernetes joins attachments by the name in their configuration.
            OVN if self.text("topology") == Some("layer2") => (name.as_deref()?, 0),
            OVN => (self.text("physicalNetworkName").or(name.as_deref())?, tag("vlanID")),
            _ => {
                let stated =
                    ["bridge", "master", "physicalNetworkName", "device"].into_iter().find_map(|key| self.text(key));
                (stated.or(resource)?, tag("vlan").max(tag("vlanId")))
            }
        };
        Some(NetworkId::link(device, vlan))
    }
}

impl NetworkId {
    fn link(device: &str, vlan: u64) -> Self {
        // By convention `eth1.100` is VLAN 100 on `eth1`.
        let in_name = device.rsplit_once('.').and_then(|(parent, id)| Some((parent, id.parse().ok()?)));
        let (device, vlan) = in_name.filter(|_| vlan == 0).unwrap_or((device, vlan));
        Self::Link { device: device.to_owned(), vlan }
    }
}

pub(super) fn non_empty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn chain(text: &str) -> Result<CniConfig, String> {
    let mut top: Plugin = serde_json::from_str(text).map_err(|error| format!("it is not a JSON object: {error}"))?;
    let mut take = |name| top.shift_remove(name).and_then(|value| value.as_str().map(str::to_owned));
    let (version, name) = (take("cniVersion"), take("name"));
    let mut plugins = match top.shift_remove("plugins") {
        Some(list) => serde_json::from_value(list).map_err(|_| "its `plugins` is not a list of objects")?,
        None => vec![top],
    }
    .into_iter();
    match plugins.next() {
        Some(first) if first.get("type").is_some_and(Value::is_string) => {
            Ok(CniConfig::Chain { version, name, first, rest: plugins.collect() })
        }
        _ => Err("it names no plugin `type`".to_owned()),
    }
}
