//! How the pod gets onto the VLAN.
//!
//! The user's attachment is made for VMs. With no IPAM it silently ignores the addresses that a pod asks for; with a
//! dynamic one it picks others; it may keep its ports from each other; and it leaves the pod forwarding packets if its
//! node does. So the pod gets an attachment of its own on the same link, wherever one can be derived.

use ipnet::IpNet;
use k8s_openapi::{api::core::v1::PodTemplateSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tombolo_api::{
    attachment::{Attachment, CniConfig, RESOURCE_ANNOTATION},
    dataplane::{PLACEHOLDER_IPV6, PROBE_INTERFACE},
    infra::{Availability, Claim, Plan},
    kinds::{self, ResourceKind, Typed},
    meta::Meta,
    value::ObjectKey,
};
use tombolo_runtime::reconcile::{children::Rendered, owner::Owner};

use super::{
    card,
    names::{Purpose, base_key},
    tuning::{self, LATER_INTERFACES, Level, Tuning},
};
use crate::objects::{json_hash, network::Selection, strings, to_json};

pub(super) const INTERFACE: &str = "vlan0";
/// The first version with chains that every plugin still speaks.
const CHAIN_VERSION: &str = "0.3.1";
/// These would have the node route for the VLAN, keep the pod's interface down, keep it from the VMs' ports, or let a
/// VM keep an address from it.
const DROPPED: [&str; 8] = [
    "ipam",
    "isGateway",
    "isDefaultGateway",
    "forceAddress",
    "ipMasq",
    "disableContainerInterface",
    "portIsolation",
    "enabledad",
];
/// In any plugin of the chain, these would give the pod a VM's MAC address.
const IDENTITY: [&str; 3] = ["mac", "args", "runtimeConfig"];
/// These move the pod's route to the VLAN to where its sockets do not find it, or take its route to the cluster.
const DROPPED_PLUGINS: [&str; 3] = ["route-override", "sbr", "vrf"];
/// The sender of the probe interface's ARP, for a host that has no address to use (RFC 7600).
const PROBE_SENDER: &str = "192.0.0.8/32";

pub type SavedAttachments = Vec<(ObjectKey, Derived)>;
type Plugin = Map<String, Value>;

/// What a pod needs of its link.
#[derive(Default)]
struct Needs {
    /// With none, the pod adds its addresses itself, if any.
    ips: Option<Vec<String>>,
    prefix: Option<IpNet>,
    /// Whether it sends router advertisements, and so has raw sockets.
    advertises: bool,
    /// See [`card`].
    mac: Option<String>,
}

/// A NetworkAttachmentDefinition of ours. Its JSON goes into [`Link::hash`], so one more field would replace every pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Derived {
    metadata: ObjectMeta,
    pub(super) spec: DerivedSpec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

    pub(super) fn render(&self, owner: &Owner, key: &ObjectKey) -> Rendered {
        let metadata = owner.metadata(key).with_annotations(self.metadata.annotations.iter().flatten());
        Rendered::new(&Self { metadata, spec: self.spec.clone() })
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
    /// False for a side pod that has no port on the VLAN.
    pub is_attached: bool,
    pub(super) has_ipv6: bool,
    pub hash: String,
}

impl Link {
    /// For an attachment that [`tombolo_api::infra::Lookup::unsuitable`] passes.
    pub fn new(owner: &Owner, plan: &Plan, attachment: &Attachment, tuning: Tuning) -> Result<Self, String> {
        let own = base_key(&owner.key);
        let is_ours = Purpose::of(&attachment.key, &owner.key).is_some() && attachment.key.namespace == own.namespace;
        if is_ours || Self::keys(&own).contains(&attachment.key) {
            return Err("the data plane needs that name for its own attachment; rename it".to_owned());
        }
        let needs =
            Needs { prefix: plan.subnets.ipv6, advertises: plan.router_advertisements.is_some(), ..Needs::default() };
        if plan.availability == Availability::ActiveStandby {
            return match attachment.config() {
                CniConfig::OnNode => {
                    Err("ActiveStandby has to read its spec.config, which is empty; fill it in".to_owned())
                }
                _ => Ok(Self::derive(&own, needs, Some(attachment), tuning)),
            };
        }
        let claim = Claim::of(plan);
        let with_prefix = |address| Some(format!("{address}/{}", plan.subnets.around(address)?.prefix_len()));
        let ips = strings(claim.iter().flat_map(Claim::held).filter_map(with_prefix));
        // OVN derives the MAC address from the first address, and the other plugins hand over a card that exists.
        let is_new = matches!(attachment.config(), CniConfig::Chain { first, .. } if has_spare_ports(&first));
        let mac = (is_new && needs.prefix.is_some() && !needs.advertises).then(|| card::from_seed(&owner.uid));
        Ok(Self::derive(&own, Needs { ips, mac, ..needs }, Some(attachment), tuning))
    }

    /// It stays the same link.
    pub fn with_card_of(self, template: Option<&PodTemplateSpec>) -> Self {
        let inherited = template.and_then(|template| card::inherit(&self.selection, template));
        Self { selection: inherited.unwrap_or(self.selection), ..self }
    }

    /// For a side pod: a port on the VLAN with no address, or no port if it might take the data plane's device.
    pub fn unaddressed(owner: &Owner, purpose: Purpose, attachment: &Attachment, tuning: Tuning) -> Self {
        let is_shared = match attachment.config() {
            CniConfig::Chain { first, .. } => attachment.is_ovn() || has_spare_ports(&first),
            _ => false,
        };
        Self::derive(&purpose.key(&owner.key), Needs::default(), is_shared.then_some(attachment), tuning)
    }

    /// The attachments that a link may have: the copy of the user's, and those for isolation and for probing.
    pub fn keys(own: &ObjectKey) -> [ObjectKey; 3] {
        ["", "-isolation", "-probe"].map(|suffix| ObjectKey::new(&own.namespace, format!("{}{suffix}", own.name)))
    }

    /// Whether a pod with this selection is given the same addresses, or as a pair's is, none.
    pub(super) fn has_addresses_of(&self, selection: &str) -> bool {
        ips(selection) == ips(&self.selection)
    }

    /// Whether both are a pair's, or neither is.
    pub(super) fn has_mode_of(&self, selection: &str) -> bool {
        let is_given = |selection| ips(selection).map(|ips| ips.is_some());
        is_given(selection) == is_given(&self.selection)
    }

    fn derive(own: &ObjectKey, needs: Needs, attachment: Option<&Attachment>, tuning: Tuning) -> Self {
        let Needs { ips, prefix, advertises, mac } = needs;
        let (is_floating, has_ipv6) = (ips.is_none(), prefix.is_some());
        let [own, isolation, probe] = Self::keys(own);
        let (config, resource) = (attachment.map(Attachment::config), attachment.and_then(|it| it.resource.clone()));
        let copy = match &config {
            // Without a copy, the pod would follow an edit of the original. And OpenShift's Multus keeps a pod from most
            // other namespaces' attachments.
            Some(CniConfig::Chain { version, name, first, .. }) if attachment.is_some_and(Attachment::is_ovn) => {
                Some(ovn_copy(version.as_deref(), name.as_deref(), first, &own))
            }
            Some(CniConfig::Chain { version, first, rest, .. }) => {
                let version = version.as_deref().filter(|version| *version >= "0.3").unwrap_or(CHAIN_VERSION);
                let mut additions = json!({"capabilities": {"ips": true}, "ipam": {"type": "static"}});
                if mac.is_some() {
                    json_patch::merge(&mut additions, &json!({"capabilities": {"mac": true}}));
                }
                Some(config_list(version, &own, &chain(first, rest, (!is_floating).then_some(additions))))
            }
            _ => None,
        };
        let key = attachment.map(|attachment| if copy.is_some() { &own } else { &attachment.key });
        let mut selection =
            Vec::from_iter(key.map(|key| Selection::new(key, Some(INTERFACE)).with_ips(ips).with_mac(mac)));
        let mut derived = Vec::from_iter(copy.map(|copy| (own, Derived::new(&copy, resource.as_ref()))));
        let mut prepend = |key: ObjectKey, interface, plugins: &[Value]| {
            selection.insert(0, Selection::new(&key, interface));
            let config = config_list(CHAIN_VERSION, &key, plugins);
            derived.push((key, Derived::new(&config, None)));
        };
        // Before the link, so that the pod has no address there while this interface still answers ARP. A pod with raw
        // sockets needs none.
        if let Some(CniConfig::Chain { first, .. }) = &config
            && has_spare_ports(first)
            && tuning.level == Level::Chained
            && !is_floating
            && !advertises
        {
            prepend(probe, Some(PROBE_INTERFACE), &probe_chain(first, prefix));
        }
        // It comes first, so the link never forwards and takes no route, and if it fails there is no link.
        if let Some(plugins) = tuning.isolation(has_ipv6, has_ipv6 && !advertises) {
            prepend(isolation, Some(LATER_INTERFACES), &plugins);
        }
        let selection = to_json(&selection);
        // New privileges count as a new link, so that a trial pod shows first that the namespace admits them.
        let hash = json_hash(&(&selection, Vec::from_iter(derived.iter().map(|(_, it)| it)), advertises));
        Self { derived, selection, resource, tuning, is_attached: attachment.is_some(), has_ipv6, hash }
    }

    pub(super) fn attachments(&self, owner: &Owner) -> impl Iterator<Item = Rendered> {
        self.derived.iter().map(|(key, attachment)| attachment.render(owner, key))
    }

    /// What it takes to put the data plane's attachments back as they are.
    pub fn save(owner: &Owner, live: impl Fn(&ObjectKey) -> Option<Derived>) -> SavedAttachments {
        let save = |key: ObjectKey| {
            let Derived { metadata, spec } = live(&key)?;
            let resource = metadata.annotation(RESOURCE_ANNOTATION).map(|name| (RESOURCE_ANNOTATION, name));
            Some((key, Derived { metadata: ObjectMeta::default().with_annotations(resource), spec }))
        };
        Self::keys(&base_key(&owner.key)).into_iter().filter_map(save).collect()
    }
}

fn config_list(version: &str, attachment: &ObjectKey, plugins: &[Value]) -> Value {
    json!({"cniVersion": version, "name": attachment.name, "plugins": plugins})
}

fn ips(selection: &str) -> Option<Option<Vec<String>>> {
    Some(Selection::list(selection)?.pop()?.ips)
}

/// `additions` go into the first plugin.
fn chain(first: &Plugin, rest: &[Plugin], additions: Option<Value>) -> Vec<Value> {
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
    if let Some((first, additions)) = plugins.first_mut().zip(additions) {
        json_patch::merge(first, &additions);
    }
    plugins
}

fn text<'a>(plugin: &'a Plugin, name: &str) -> &'a str {
    plugin.get(name).and_then(Value::as_str).unwrap_or_default()
}

/// Whether it can give a pod a second port on the link at no cost in devices.
fn has_spare_ports(plugin: &Plugin) -> bool {
    let kind = (text(plugin, "type"), text(plugin, "mode"));
    matches!(kind, ("bridge" | "cnv-bridge", _) | ("macvlan", "" | "bridge" | "private"))
}

/// IPv6 asks only for what an interface has a route to. The link's own route to the prefix has the better metric.
fn probe_chain(first: &Plugin, prefix: Option<IpNet>) -> Vec<Value> {
    let addresses = [PROBE_SENDER.to_owned()].into_iter().chain(prefix.map(|_| format!("{PLACEHOLDER_IPV6}/128")));
    let ipam = json!({
        "type": "static",
        "addresses": Vec::from_iter(addresses.map(|address| json!({"address": address}))),
        "routes": Vec::from_iter(prefix.map(|prefix| json!({"dst": prefix}))),
    });
    let mut plugins = chain(first, &[], Some(json!({"ipam": ipam})));
    plugins.push(tuning::probe(prefix.is_some()));
    plugins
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
