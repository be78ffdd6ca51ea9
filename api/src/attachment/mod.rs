//! What a NetworkAttachmentDefinition says about its network.

mod suitability;

use std::fmt;

use serde_json::{Map, Value};

use crate::{dataplane::UID_LABEL, value::ObjectKey};

/// Names the device-plugin resource that a pod on this attachment needs.
pub const RESOURCE_ANNOTATION: &str = "k8s.v1.cni.cncf.io/resourceName";

const OVN: &str = "ovn-k8s-cni-overlay";
/// The `master` of a plugin that is given none.
const DEFAULT_ROUTE: &str = "of the default route";

type Plugin = Map<String, Value>;

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub key: ObjectKey,
    pub resource: Option<String>,
    /// Whether the controller made it, for a data plane.
    pub is_derived: bool,
    /// `spec.config`. Every attachment of the cluster is cached, and decoded it takes ten times as much.
    text: Box<str>,
    plugin: Option<String>,
    ipam: Option<String>,
    mtu: Option<i64>,
    network: NetworkId,
    fault: Option<Box<str>>,
}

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

impl Attachment {
    /// Reads a NetworkAttachmentDefinition.
    pub fn read(key: ObjectKey, object: &Value) -> Self {
        let resource = object["metadata"]["annotations"][RESOURCE_ANNOTATION].as_str().map(str::to_owned);
        let text = object["spec"]["config"].as_str().unwrap_or_default().trim();
        let config = CniConfig::read(text);
        Self {
            is_derived: !object["metadata"]["labels"][UID_LABEL].is_null(),
            fault: suitability::fault(&key, &config).map(Into::into),
            text: text.into(),
            plugin: config.text("type").map(str::to_owned),
            ipam: config.setting("ipam").and_then(|ipam| non_empty(&ipam["type"])).map(str::to_owned),
            mtu: config.setting("mtu").and_then(Value::as_i64),
            network: config.link(resource.as_deref()).unwrap_or_else(|| NetworkId::Attachment(key.clone())),
            resource,
            key,
        }
    }

    pub fn config(&self) -> CniConfig {
        CniConfig::read(&self.text)
    }

    pub fn plugin(&self) -> Option<&str> {
        self.plugin.as_deref()
    }

    pub fn is_ovn(&self) -> bool {
        self.plugin() == Some(OVN)
    }

    /// Why it cannot put the data plane's pod on its network, with the remedy. `is_vfio` judges an SR-IOV resource.
    pub fn unsuitable(&self, is_vfio: impl FnOnce(&str) -> bool) -> Option<&str> {
        let resource = self.resource.as_deref().filter(|_| self.plugin() == Some("sriov"));
        let is_vfio = resource.and_then(|resource| resource.rsplit('/').next()).is_some_and(is_vfio);
        self.fault.as_deref().or(is_vfio.then_some(suitability::VFIO))
    }

    pub fn mtu(&self) -> Option<i64> {
        self.mtu
    }

    pub fn ipam(&self) -> Option<&str> {
        self.ipam.as_deref()
    }

    pub fn network(&self) -> NetworkId {
        self.network.clone()
    }
}

impl CniConfig {
    fn read(text: &str) -> Self {
        if text.is_empty() { Self::OnNode } else { chain(text).unwrap_or_else(Self::Unreadable) }
    }

    /// The plugins are written in Go, whose decoder takes a key in any case, and of several the last.
    fn setting(&self, name: &str) -> Option<&Value> {
        let Self::Chain { first, .. } = self else { return None };
        first.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    fn text(&self, name: &str) -> Option<&str> {
        non_empty(self.setting(name)?)
    }

    /// Each plugin reads only its own keys, and has defaults of its own.
    fn link(&self, resource: Option<&str>) -> Option<NetworkId> {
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

fn non_empty(value: &Value) -> Option<&str> {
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
