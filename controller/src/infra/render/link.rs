//! How the pod gets onto the VLAN.
//!
//! The user's attachment is made for VMs. With no IPAM it silently ignores the addresses that a pod asks for; with a
//! dynamic one it picks others; it may keep its ports from each other; and it leaves the pod forwarding packets if its
//! node does. So the pod gets an attachment of its own on the same link, wherever one can be derived.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tombolo_api::{
    attachment::{Attachment, CniConfig, RESOURCE_ANNOTATION},
    dataplane::PROBE_INTERFACE,
    infra::{Availability, Claim, Plan},
    kinds::{self, ResourceKind, Typed},
    meta::Meta,
    value::ObjectKey,
};
use tombolo_runtime::reconcile::{children::Rendered, owner::Owner};

use super::scope::base_key;
use crate::objects::{json_hash, network::Selection, strings, to_json};

pub(super) const INTERFACE: &str = "vlan0";
/// It holds for every interface that the pod will have.
pub const FORWARDING_SYSCTL: &str = "net.ipv4.ip_forward";
/// The first version with chains that every plugin still speaks.
const CHAIN_VERSION: &str = "0.3.1";
/// These would have the node route for the VLAN, keep the pod's interface down, or keep it from the VMs' ports.
const DROPPED: [&str; 7] =
    ["ipam", "isGateway", "isDefaultGateway", "forceAddress", "ipMasq", "disableContainerInterface", "portIsolation"];
/// In any plugin of the chain, these would give the pod a VM's MAC address.
const IDENTITY: [&str; 3] = ["mac", "args", "runtimeConfig"];
/// These move the pod's route to the VLAN to where its sockets do not find it, or take its route to the cluster.
const DROPPED_PLUGINS: [&str; 3] = ["route-override", "sbr", "vrf"];
/// The probe interface must answer no ARP, or it would draw the VMs' traffic; with no address, `rp_filter` has it drop
/// every IP packet. The rest has the kernel forget an answer soon, and then ask everyone and not the last card.
const PROBE_SYSCTLS: [(&str, &str, &str); 6] = [
    ("conf", "arp_ignore", "8"),
    ("conf", "rp_filter", "1"),
    ("neigh", "base_reachable_time_ms", "3000"),
    ("neigh", "delay_first_probe_time", "1"),
    ("neigh", "mcast_resolicit", "3"),
    ("neigh", "ucast_solicit", "0"),
];

type Plugin = Map<String, Value>;

/// Whether the `tuning` plugin turns forwarding off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tuning {
    Chained,
    /// The same, but the nodes allow no other sysctl, so there is no probe interface.
    ForwardingOnly,
    /// A pod has failed for it.
    Unavailable,
    /// OpenShift's allow-list lacks the sysctl.
    Forbidden,
}

impl Tuning {
    pub const UNAVAILABLE: &str = "unavailable";
    const FORWARDING_ONLY: &str = "forwarding-only";

    pub fn is_chained(self) -> bool {
        matches!(self, Self::Chained | Self::ForwardingOnly)
    }

    /// How the StatefulSet remembers what the nodes refuse.
    pub fn annotation(self) -> Option<&'static str> {
        match self {
            Self::Unavailable => Some(Self::UNAVAILABLE),
            Self::ForwardingOnly => Some(Self::FORWARDING_ONLY),
            Self::Chained | Self::Forbidden => None,
        }
    }
}

/// A NetworkAttachmentDefinition of ours. Its JSON goes into [`Link::hash`], so one more field would replace every pod.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Derived {
    metadata: ObjectMeta,
    pub spec: DerivedSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct DerivedSpec {
    pub config: String,
}

impl Typed for Derived {
    const KIND: ResourceKind = kinds::ATTACHMENT;
}

impl Derived {
    fn new(config: &Value, resource: Option<&String>) -> Self {
        let metadata = ObjectMeta::default().with_annotations(resource.map(|name| (RESOURCE_ANNOTATION, name)));
        Self { metadata, spec: DerivedSpec { config: config.to_string() } }
    }
}

#[derive(Debug)]
pub struct Link {
    /// The attachments to make, which have no name or owner yet.
    pub(super) derived: Vec<(ObjectKey, Derived)>,
    /// The value of the pod's `k8s.v1.cni.cncf.io/networks` annotation.
    pub(super) selection: String,
    /// The node resource that the attachment needs.
    pub(super) resource: Option<String>,
    pub tuning: Tuning,
    pub(super) hash: String,
}

impl Link {
    /// For an attachment that [`tombolo_api::infra::Lookup::unsuitable`] passes.
    pub fn new(owner: &Owner, plan: &Plan, attachment: &Attachment, tuning: Tuning) -> Result<Self, String> {
        let is_floating = plan.availability == Availability::ActiveStandby;
        let own = base_key(&owner.key);
        let isolation = ObjectKey::new(&own.namespace, format!("{}-isolation", own.name));
        let probe = ObjectKey::new(&own.namespace, format!("{}-probe", own.name));
        if [&own, &isolation, &probe].contains(&&attachment.key) {
            return Err("the data plane needs that name for its own attachment; rename it".to_owned());
        }
        let config = attachment.config();
        let copy = match &config {
            // Without a copy, the pod would follow an edit of the original. And OpenShift's Multus keeps a pod from most
            // other namespaces' attachments.
            CniConfig::Chain { version, name, first, .. } if attachment.is_ovn() => {
                Some(ovn_copy(version.as_deref(), name.as_deref(), first, &own))
            }
            CniConfig::Chain { version, first, rest, .. } => {
                let version = version.as_deref().filter(|version| *version >= "0.3").unwrap_or(CHAIN_VERSION);
                Some(config_list(version, &own, &chain(first, rest, is_floating)))
            }
            CniConfig::OnNode if is_floating => {
                return Err("ActiveStandby has to read its spec.config, which is empty; fill it in".to_owned());
            }
            _ => None,
        };
        let key = if copy.is_some() { &own } else { &attachment.key };
        let mut vlan = Selection::new(key, Some(INTERFACE));
        if let Some(claim) = Claim::of(plan).filter(|_| !is_floating) {
            let prefix = plan.subnet.prefix_len();
            vlan.ips = strings(claim.servers.iter().map(|(_, address)| format!("{address}/{prefix}")));
        }
        let mut selection = vec![vlan];
        let mut derived = Vec::from_iter(copy.map(|copy| (own, Derived::new(&copy, attachment.resource.as_ref()))));
        let mut prepend = |key: ObjectKey, interface, plugins: &[Value]| {
            selection.insert(0, Selection::new(&key, interface));
            let config = config_list(CHAIN_VERSION, &key, plugins);
            derived.push((key, Derived::new(&config, None)));
        };
        // Before the link, so that the pod has no address there while this interface still answers ARP. A pair has raw
        // sockets, and needs none.
        if let CniConfig::Chain { first, .. } = &config
            && let Some(plugins) = probe_chain(first).filter(|_| tuning == Tuning::Chained && !is_floating)
        {
            prepend(probe, Some(PROBE_INTERFACE), &plugins);
        }
        // `tuning` must follow some plugin, and `loopback` changes nothing. It comes first, so the link never forwards,
        // and if it fails there is no link.
        if tuning.is_chained() {
            prepend(isolation, None, &[json!({"type": "loopback"}), tuning_plugin([(FORWARDING_SYSCTL.into(), "0")])]);
        }
        let selection = to_json(&selection);
        let hash = json_hash(&(&selection, derived.first().map(|(_, attachment)| attachment)));
        Ok(Self { derived, selection, resource: attachment.resource.clone(), tuning, hash })
    }

    pub(super) fn attachments(&self, owner: &Owner) -> impl Iterator<Item = Rendered> {
        self.derived.iter().map(|(key, Derived { metadata, spec })| {
            let metadata = owner.metadata(key).with_annotations(metadata.annotations.iter().flatten());
            Rendered::new(&Derived { metadata, spec: spec.clone() })
        })
    }
}

fn config_list(version: &str, attachment: &ObjectKey, plugins: &[Value]) -> Value {
    json!({"cniVersion": version, "name": attachment.name, "plugins": plugins})
}

fn tuning_plugin(sysctls: impl IntoIterator<Item = (String, &'static str)>) -> Value {
    json!({"type": "tuning", "sysctl": Value::from_iter(sysctls)})
}

fn chain(first: &Plugin, rest: &[Plugin], is_floating: bool) -> Vec<Value> {
    let mut first = first.clone();
    // A private macvlan hears none of its siblings. The default mode does.
    first.retain(|name, value| !DROPPED.contains(&name.as_str()) && (name != "mode" || value != "private"));
    let is_kept = |plugin: &&Plugin| DROPPED_PLUGINS.iter().all(|name| plugin.get("type").is_none_or(|it| it != name));
    let anonymous = |plugin: &Plugin| {
        let mut plugin = plugin.clone();
        plugin.retain(|name, _| !IDENTITY.contains(&name.as_str()));
        sorted(plugin.into())
    };
    let mut plugins: Vec<Value> = [&first].into_iter().chain(rest.iter().filter(is_kept)).map(anonymous).collect();
    if let Some(first) = plugins.first_mut().filter(|_| !is_floating) {
        json_patch::merge(first, &json!({"capabilities": {"ips": true}, "ipam": {"type": "static"}}));
    }
    plugins
}

/// Only for plugins that can give a pod a second port on the link at no cost in devices.
fn probe_chain(first: &Plugin) -> Option<Vec<Value>> {
    let text = |name| first.get(name).and_then(Value::as_str).unwrap_or_default();
    if !matches!((text("type"), text("mode")), ("bridge" | "cnv-bridge", _) | ("macvlan", "" | "bridge" | "private")) {
        return None;
    }
    let setting = |(table, name, value)| (format!("net.ipv4.{table}.{PROBE_INTERFACE}.{name}"), value);
    let mut plugins = chain(first, &[], true);
    plugins.push(tuning_plugin(PROBE_SYSCTLS.map(setting)));
    Some(plugins)
}

/// To OVN-Kubernetes, attachments with one network name and equal settings are one network. Each must name itself.
fn ovn_copy(version: Option<&str>, name: Option<&str>, plugin: &Plugin, own: &ObjectKey) -> Value {
    let mut copy = Value::from(plugin.clone());
    let version = version.unwrap_or(CHAIN_VERSION);
    json_patch::merge(&mut copy, &json!({"cniVersion": version, "name": name, "netAttachDefName": own.to_string()}));
    sorted(copy)
}

/// A change of key order in the user's text must not replace the pod.
fn sorted(mut config: Value) -> Value {
    config.sort_all_objects();
    config
}
