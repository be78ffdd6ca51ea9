//! What one data plane is rendered from.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use tombolo_api::{
    dataplane::{Machine, ObjectNames},
    infra::Plan,
    value::ObjectKey,
};
use tombolo_runtime::{cluster::Service, reconcile::owner::Owner};

use crate::{
    Settings,
    objects::{INSTANCE_LABEL, NAME_LABEL, StringMap, string_map},
};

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
    /// The [`super::Rendering::link`] of each pod there is.
    pub links: Vec<String>,
    /// Counts up while the API server refuses the pods.
    pub retry: Option<u64>,
}

pub fn names(infra: &ObjectKey) -> ObjectNames {
    ObjectNames::of(&infra.name)
}

/// Where the StatefulSet is, and each other object that has the base name.
pub fn base_key(infra: &ObjectKey) -> ObjectKey {
    ObjectKey::new(&infra.namespace, names(infra).base)
}

pub(super) struct Scope<'a> {
    pub owner: &'a Owner,
    pub plan: &'a Plan,
    pub inputs: &'a RenderInputs,
    pub settings: &'a Settings,
    pub names: ObjectNames,
}

impl Scope<'_> {
    pub fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.owner.key.namespace, name)
    }

    pub fn metadata(&self, name: &str) -> ObjectMeta {
        self.owner.metadata(&self.key(name))
    }

    /// A StatefulSet's selector cannot change, so it leaves out the UID, which a restore from backup does change.
    pub fn pod_labels(&self) -> StringMap {
        string_map([(NAME_LABEL, "tombolo-dataplane"), (INSTANCE_LABEL, &self.names.base)])
    }
}
