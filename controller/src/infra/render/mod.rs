//! From a plan to the objects that serve it. Pure.

mod access;
mod budget;
pub mod card;
mod ledger;
mod link;
mod names;
mod network;
mod record;
mod scope;
mod side_pod;
mod template;
mod tuning;
mod ways_in;
mod witness;
mod workload;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
pub use ledger::{MAX_SHARDS, Shards};
pub use link::{Link, SavedAttachments};
pub use names::{Purpose, base_key, names, pod_labels};
pub use record::{Record, Replacement, Revision, Staging, Undone, applied_template, repaired_template};
pub use scope::RenderInputs;
use scope::Scope;
pub use side_pod::SidePod;
pub use template::{CONTAINER, LINK_ANNOTATION, capabilities, has_addresses_of, link_of, serves_ipv6};
use tombolo_api::{
    dataplane::{Backend, CONFIG_KEY, Config, config_hash},
    infra::{InternalProxy, Plan},
    kinds::ResourceKind,
    meta::Meta,
    value::{HasFamily, ObjectKey, Target},
};
use tombolo_runtime::{
    cluster::{PART_LABEL, Service},
    reconcile::{children::Rendered, owner::Owner},
};
pub use tuning::{FORWARDING_SYSCTL, IPV6_FORWARDING_SYSCTL, Level, Part, ROUTER_SYSCTLS, Tuning};
pub use ways_in::narrowed;
pub use witness::Witness;
pub use workload::{TUNING_ANNOTATION, replicas};

use crate::{
    Settings,
    objects::{config_map, default, json_hash, to_json},
};

/// On the configuration: for each backend's address that is a Service's, a hash of that Service's key.
pub const SERVICES_ANNOTATION: &str = "hostedcluster.densityops.com/services";
/// How many nodes a data plane probes in each family, besides its own.
const MAX_NODES: usize = 512;

pub struct Rendering {
    /// In the Infra's namespace, in the order to apply them.
    pub objects: Vec<Rendered>,
    /// The ledgers' shards among `objects`.
    pub ledger: Shards,
    /// Beside the backends, to admit the proxy.
    pub backend_policies: Vec<Rendered>,
    /// The Services of `proxy.expose`.
    pub ways_in: Vec<Rendered>,
    /// Not among `objects`, since its content is random.
    pub election_secret: Option<ObjectKey>,
    /// What is wrong with the Services that the plan refers to.
    pub backend_problems: Vec<String>,
    pub expected: Expected,
}

/// What a pod has once it serves what was rendered.
pub struct Expected {
    pub config_hash: String,
    /// Differs whenever a pod must be replaced to get other addresses or another attachment.
    pub link: String,
    pub owner_uid: String,
}

impl Rendering {
    pub fn contains(&self, kind: ResourceKind, key: &ObjectKey) -> bool {
        self.objects
            .iter()
            .chain(&self.backend_policies)
            .chain(&self.ways_in)
            .any(|object| object.kind == kind && object.key == *key)
    }
}

pub fn render(owner: &Owner, plan: &Plan, link: &Link, inputs: &RenderInputs, settings: &Settings) -> Rendering {
    let scope = Scope::new(owner, plan, inputs, settings);
    let ledger = ledger::shards(&owner.key, plan, inputs);
    let locate = |key: &ObjectKey, port| {
        if *key == scope.key(&scope.names.base) {
            return Err(format!("Service {key} is the data plane's own, so connections would loop"));
        }
        inputs.withheld.get(&(key.clone(), port)).cloned().map_or(Ok(()), Err)?;
        let address = Service::locate(inputs.services.get(key).map(Arc::as_ref), key, port)?;
        match plan.subnets.around(address.ip()) {
            Some(subnet) => {
                Err(format!("Service {key} has its cluster IP in {subnet}, so a VM would get its connections"))
            }
            None => Ok(address),
        }
    };
    let internal = pod_network_proxy(&scope);
    let backend = |key: &ObjectKey, port| locate(key, port).map_or(Backend::Missing, Backend::Address);
    let (mut nodes, mut nodes_ipv6) = (Vec::new(), Vec::new());
    for node in &inputs.nodes {
        match *node {
            IpAddr::V4(node) => nodes.extend((nodes.len() < MAX_NODES).then_some(node)),
            IpAddr::V6(node) => nodes_ipv6.extend((nodes_ipv6.len() < MAX_NODES).then_some(node)),
        }
    }
    let (machines, members) = (inputs.machines.clone(), inputs.members.clone());
    let config = plan.config(backend, internal.clone().ok(), ledger.counts());
    let config = to_json(&Config { machines, members, nodes, nodes_ipv6, ..config });
    let (election_secret, template) = (scope.election_secret(), template::staged_template(&scope, link));
    let expected = Expected {
        config_hash: config_hash(&config),
        link: link_of(&template).to_owned(),
        owner_uid: owner.uid.clone(),
    };

    // Rights and ledgers come before the configuration that names them, and everything before the pods.
    let mut objects = vec![network::ingress_policy(&scope), network::service(&scope)];
    objects.extend(access::objects(&scope, &ledger));
    // The data plane writes their content.
    let empty = |metadata| Rendered::new(&ConfigMap { metadata, ..default() });
    let shard =
        |key| ObjectMeta { owner_references: None, ..owner.metadata(key) }.with_labels([(PART_LABEL, "ledger")]);
    objects.extend(ledger.keys().map(shard).map(empty));
    objects.push(empty(scope.metadata(&scope.names.status())));
    let located =
        plan.backends().into_iter().filter_map(|(key, port)| Some((locate(key, port).ok()?.ip(), json_hash(key))));
    let located =
        Some(BTreeMap::from_iter(located)).filter(|it| !it.is_empty()).map(|it| (SERVICES_ANNOTATION, to_json(&it)));
    objects.push(config_map(
        scope.metadata(&scope.names.config()).with_annotations(located),
        [(CONFIG_KEY, config.as_str())],
    ));
    objects.extend(link.attachments(owner));
    objects.push(workload::stateful_set(&scope, link, template));
    objects.extend((election_secret.is_some() && !inputs.lifts_budget).then(|| budget::disruption_budget(&scope)));

    let mut backend_problems = Vec::new();
    let services = plan.routes().iter().filter_map(|route| match &route.target {
        Target::Service { service, port } => locate(service, *port).err(),
        _ => None,
    });
    for problem in services.chain(internal.err().flatten()) {
        backend_problems.extend((!backend_problems.contains(&problem)).then_some(problem));
    }
    Rendering {
        objects,
        ledger,
        backend_policies: network::backend_policies(&scope),
        ways_in: ways_in::services(&scope),
        election_secret,
        backend_problems,
        expected,
    }
}

/// What the pods' template is to be made from.
pub fn revision(owner: &Owner, plan: &Plan, settings: &Settings) -> Revision {
    template::revision(&Scope::new(owner, plan, &RenderInputs::default(), settings))
}

/// A pod like those that are wanted, which checks that it could serve and then exits.
pub fn trial(owner: &Owner, plan: &Plan, link: &Link, settings: &Settings) -> SidePod {
    let template = template::wanted_template(&Scope::new(owner, plan, &RenderInputs::default(), settings));
    let flag = if link.is_attached { "--trial" } else { "--trial=unattached" };
    SidePod::new(owner, Purpose::Trial, template, link, flag)
}

/// The address of the control plane's names on the pod network: IPv4 where there is one. The error is a problem to
/// report, if it is the user's.
fn pod_network_proxy(scope: &Scope<'_>) -> Result<IpAddr, Option<String>> {
    let address =
        |key: &ObjectKey| scope.inputs.services.get(key)?.cluster_ips.iter().copied().min_by_key(IpAddr::family);
    let own = || address(&scope.key(&scope.names.base));
    match scope.plan.proxy.as_ref().and_then(|proxy| proxy.internal.as_ref()) {
        Some(InternalProxy::Address(address)) => Ok(*address),
        Some(InternalProxy::Service(key)) => {
            address(key).ok_or_else(|| Some(format!("Service {key} does not exist yet, or has no cluster IP")))
        }
        Some(InternalProxy::OooiService(key)) => address(key).or_else(own).ok_or(None),
        None => own().ok_or(None),
    }
}
