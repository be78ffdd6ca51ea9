//! From a plan to the objects that serve it. Pure.

mod access;
mod link;
mod network;
mod workload;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
pub use link::{FORWARDING_SYSCTL, Link, Tuning};
use serde_json::{Value, json};
use tombolo_api::{
    dataplane::{
        Backend, CONFIG_KEY, Config, LEASES_PER_SHARD, MAX_LEASES, Machine, ObjectNames, config_hash, short_hash,
    },
    infra::{Availability, InternalProxy, Plan},
    value::{ObjectKey, Target},
};
use tombolo_runtime::{
    cluster::{
        PART_LABEL, Service,
        kinds::{self, ResourceKind},
    },
    reconcile::{children::Rendered, owner::Owner},
};
pub use workload::{CONTAINER, LINK_ANNOTATION, TUNING_ANNOTATION, replicas};

use crate::Settings;

pub const MAX_SHARDS: u32 = MAX_LEASES.div_ceil(LEASES_PER_SHARD);
/// How many nodes a data plane probes, besides its own.
const MAX_NODES: usize = 512;
const METRICS_PORT: u16 = 9090;

/// What rendering needs to know of the cluster. The default is a cluster with nothing in it.
#[derive(Default)]
pub struct RenderInputs {
    /// The Services that the plan refers to, and the data plane's own, as far as they exist.
    pub services: BTreeMap<ObjectKey, Arc<Service>>,
    /// The backends that nobody is known to have the right to, each with the cause and the remedy.
    pub withheld: BTreeMap<(ObjectKey, u16), String>,
    /// For each backend's port whose target is a name, the numbers that it has on the pods there are.
    pub named_ports: BTreeMap<(ObjectKey, u16), BTreeSet<u16>>,
    /// For each backend, its pods that another policy isolates.
    pub isolated: BTreeMap<ObjectKey, Vec<LabelSelector>>,
    /// Whether `isolated` came from a look at pods, which are not watched.
    pub depends_on_pods: bool,
    pub machines: Vec<Machine>,
    pub nodes: Vec<Ipv4Addr>,
    pub ledger_shards: u32,
    /// The [`Rendering::link`] of each pod there is.
    pub links: Vec<String>,
    /// Counts up while the API server refuses the pods.
    pub retry: Option<u64>,
}

pub struct Rendering {
    /// In the Infra's namespace, in the order to apply them.
    pub objects: Vec<Rendered>,
    /// The ledger's shards among `objects`.
    pub ledger: Vec<ObjectKey>,
    /// Beside the backends, to admit the proxy.
    pub backend_policies: Vec<Rendered>,
    /// Not among `objects`, since its content is random.
    pub election_secret: Option<ObjectKey>,
    /// What is wrong with the Services that the plan refers to.
    pub backend_faults: Vec<String>,
    pub config_hash: String,
    /// Differs whenever a pod must be replaced to get other addresses or another attachment.
    pub link: String,
    pub owner_uid: String,
}

impl Rendering {
    pub fn contains(&self, kind: ResourceKind, key: &ObjectKey) -> bool {
        self.objects.iter().chain(&self.backend_policies).any(|object| object.kind == kind && object.key == *key)
    }
}

pub fn names(infra: &ObjectKey) -> ObjectNames {
    ObjectNames::of(&infra.name)
}

/// Where the StatefulSet is, and each other object that has the base name.
pub fn base_key(infra: &ObjectKey) -> ObjectKey {
    ObjectKey::new(&infra.namespace, names(infra).base)
}

/// What every part of the rendering shares.
struct Scope<'a> {
    owner: &'a Owner,
    plan: &'a Plan,
    names: ObjectNames,
}

impl Scope<'_> {
    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.owner.key.namespace, name)
    }

    fn named(&self, kind: ResourceKind, name: &str, content: &Value) -> Rendered {
        Rendered::legacy(kind, self.key(name), self.owner, content)
    }

    fn object(&self, kind: ResourceKind, content: &Value) -> Rendered {
        self.named(kind, &self.names.base, content)
    }

    /// A StatefulSet's selector cannot change, so it leaves out the UID, which a restore from backup does change.
    fn pod_labels(&self) -> Value {
        json!({"app.kubernetes.io/name": "tombolo-dataplane", "app.kubernetes.io/instance": self.names.base})
    }
}

pub fn render(owner: &Owner, plan: &Plan, link: &Link, facts: &RenderInputs, settings: &Settings) -> Rendering {
    let scope = Scope { owner, plan, names: names(&owner.key) };
    let shards = facts.ledger_shards.max(shards_needed(plan));
    let locate = |key: &ObjectKey, port| {
        if *key == scope.key(&scope.names.base) {
            return Err(format!("Service {key} is the data plane's own, so connections would loop"));
        }
        facts.withheld.get(&(key.clone(), port)).cloned().map_or(Ok(()), Err)?;
        match Service::locate(facts.services.get(key).map(Arc::as_ref), key, port)? {
            SocketAddr::V4(address) if plan.subnet.contains(address.ip()) => {
                Err(format!("Service {key} has its cluster IP in {}, so a VM would get its connections", plan.subnet))
            }
            address => Ok(address),
        }
    };
    let internal = pod_network_proxy(&scope, facts);
    let backend = |key: &ObjectKey, port| locate(key, port).map_or(Backend::Missing, Backend::Address);
    let nodes = facts.nodes.iter().copied().take(MAX_NODES).collect();
    let config = json!(Config {
        machines: facts.machines.clone(),
        nodes,
        ..plan.config(backend, internal.clone().ok(), shards)
    })
    .to_string();
    // The UID is in the name so that no Secret that someone else made earlier becomes the key.
    let election_secret = (plan.availability == Availability::ActiveStandby)
        .then(|| scope.key(&format!("{}-{}", scope.names.election(), short_hash(owner.uid.as_bytes()))));

    // Rights and ledgers come before the configuration that names them, and everything before the pods.
    let mut objects = vec![network::ingress_policy(&scope, settings), network::service(&scope)];
    objects.extend(access::objects(&scope, shards));
    let ledger = json!({"metadata": {"labels": {PART_LABEL: "ledger"}, "ownerReferences": null}});
    objects.extend((0..shards).map(|shard| scope.named(kinds::CONFIG_MAP, &scope.names.ledger(shard), &ledger)));
    objects.push(scope.named(kinds::CONFIG_MAP, &scope.names.status(), &json!({})));
    objects.push(scope.named(kinds::CONFIG_MAP, &scope.names.config(), &json!({"data": {CONFIG_KEY: config}})));
    objects.extend(link.derived.iter().map(|(name, content)| scope.named(kinds::ATTACHMENT, name, content)));
    objects.push(workload::stateful_set(&scope, link, election_secret.as_ref(), facts, settings));

    let mut backend_faults = Vec::new();
    let services = plan.routes().iter().filter_map(|route| match &route.target {
        Target::Service { service, port } => locate(service, *port).err(),
        _ => None,
    });
    for fault in services.chain(internal.err().flatten()) {
        backend_faults.extend((!backend_faults.contains(&fault)).then_some(fault));
    }
    Rendering {
        objects,
        ledger: (0..shards).map(|shard| scope.key(&scope.names.ledger(shard))).collect(),
        backend_policies: network::backend_policies(&scope, facts),
        election_secret,
        backend_faults,
        config_hash: config_hash(&config),
        link: link.hash.clone(),
        owner_uid: owner.uid.clone(),
    }
}

/// Half as much again as the pool, for leases that a moved range leaves behind.
fn shards_needed(plan: &Plan) -> u32 {
    let pool = plan.dhcp.as_ref().map_or(0, |dhcp| dhcp.range.size() + dhcp.reservations.len() as u64);
    (pool * 3 / 2).div_ceil(LEASES_PER_SHARD.into()).min(MAX_SHARDS.into()) as u32
}

/// The address of the control plane's names on the pod network. The error is a fault to report, if it is the user's.
fn pod_network_proxy(scope: &Scope<'_>, facts: &RenderInputs) -> Result<Ipv4Addr, Option<String>> {
    let address = |key: &ObjectKey| {
        facts.services.get(key)?.cluster_ips.iter().find_map(|address| match address {
            IpAddr::V4(address) => Some(*address),
            IpAddr::V6(_) => None,
        })
    };
    match scope.plan.proxy.as_ref().and_then(|proxy| proxy.internal.as_ref()) {
        Some(InternalProxy::Address(address)) => Ok(*address),
        Some(InternalProxy::Service(key)) => {
            address(key).ok_or_else(|| Some(format!("Service {key} does not exist yet, or has no IPv4 cluster IP")))
        }
        None => address(&scope.key(&scope.names.base)).ok_or(None),
    }
}
