//! How the pod gets onto the VLAN.
//!
//! The user's attachment is made for VMs. With no IPAM it silently ignores the addresses that a pod asks for; with a
//! dynamic one it picks others; and it leaves the pod forwarding packets if its node does. So the pod gets an
//! attachment of its own on the same link, wherever one can be derived.

use serde_json::{Map, Value, json};
use tombolo_api::{
    attachment::{Attachment, CniConfig, RESOURCE_ANNOTATION},
    dataplane::short_hash,
    infra::{Availability, Claim, Plan},
};
use tombolo_reconcile::owner::Owner;

pub(super) const INTERFACE: &str = "vlan0";
/// The tuning plugin puts the interface's name in place of `IFNAME`.
pub const FORWARDING_SYSCTL: &str = "net.ipv4.conf.IFNAME.forwarding";
/// The first version with chains that every plugin still speaks.
const CHAIN_VERSION: &str = "0.3.1";
/// These would have the node route for the VLAN, or keep the pod's interface down.
const DROPPED: [&str; 6] =
    ["ipam", "isGateway", "isDefaultGateway", "forceAddress", "ipMasq", "disableContainerInterface"];

/// Whether the `tuning` plugin turns forwarding off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tuning {
    Chained,
    Unavailable,
}

impl Tuning {
    pub const UNAVAILABLE: &str = "unavailable";
}

#[derive(Debug)]
pub struct Link {
    /// The content of the derived attachment.
    pub(super) derived: Option<Value>,
    /// The value of the pod's `k8s.v1.cni.cncf.io/networks` annotation.
    pub(super) selection: String,
    /// The node resource that the attachment needs.
    pub(super) resource: Option<String>,
    pub(super) tuning: Tuning,
    pub(super) hash: String,
}

impl Link {
    pub fn new(owner: &Owner, plan: &Plan, attachment: &Attachment, tuning: Tuning) -> Result<Self, String> {
        let is_floating = plan.availability == Availability::ActiveStandby;
        let own = super::base_key(&owner.key);
        let (key, derived) = match &attachment.config() {
            _ if attachment.key == own => {
                return Err("the data plane needs that name for its own attachment; rename it".to_owned());
            }
            CniConfig::Unreadable(why) => return Err(format!("mend its spec.config: {why}")),
            // OVN-Kubernetes sets up only the attachments that its own controller knows, with port security.
            _ if is_floating && attachment.is_ovn() => {
                return Err("OVN's port security blocks floating addresses; use availability: Single".to_owned());
            }
            CniConfig::OnNode if is_floating => {
                return Err("ActiveStandby has to read its spec.config, which is empty; fill it in".to_owned());
            }
            CniConfig::Chain { version, first, rest, .. } if !attachment.is_ovn() => {
                let version = version.as_deref().filter(|version| *version >= "0.3").unwrap_or(CHAIN_VERSION);
                let config = json!({"cniVersion": version, "name": own.name, "plugins": chain(first, rest, is_floating, tuning)});
                let annotations: Map<_, _> =
                    attachment.resource.iter().map(|name| (RESOURCE_ANNOTATION.to_owned(), json!(name))).collect();
                (&own, Some(json!({"metadata": {"annotations": annotations}, "spec": {"config": config.to_string()}})))
            }
            _ => (&attachment.key, None),
        };
        let mut selection = json!({"name": key.name, "namespace": key.namespace, "interface": INTERFACE});
        if let Some(claim) = Claim::of(plan).filter(|_| !is_floating) {
            let ips: Vec<_> =
                claim.servers.iter().map(|(_, address)| format!("{address}/{}", plan.subnet.prefix_len())).collect();
            json_patch::merge(&mut selection, &json!({"ips": ips}));
        }
        let selection = json!([selection]).to_string();
        let hash = short_hash(json!([selection, derived]).to_string().as_bytes());
        Ok(Self { derived, selection, resource: attachment.resource.clone(), tuning, hash })
    }
}

fn chain(first: &Map<String, Value>, rest: &[Map<String, Value>], is_floating: bool, tuning: Tuning) -> Vec<Value> {
    let mut first = first.clone();
    first.retain(|name, _| !DROPPED.contains(&name.as_str()));
    // A change of key order in the user's text must not replace the pod.
    let mut plugins: Vec<Value> = [&first].into_iter().chain(rest).map(|plugin| json!(plugin)).collect();
    plugins.iter_mut().for_each(Value::sort_all_objects);
    if let Some(first) = plugins.first_mut().filter(|_| !is_floating) {
        json_patch::merge(first, &json!({"capabilities": {"ips": true}, "ipam": {"type": "static"}}));
    }
    plugins.extend((tuning == Tuning::Chained).then(|| json!({"type": "tuning", "sysctl": {FORWARDING_SYSCTL: "0"}})));
    plugins
}
