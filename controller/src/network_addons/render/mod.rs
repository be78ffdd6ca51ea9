//! From a plan to the add-ons' objects. `tests/addons/needs.yaml` says what each add-on's source needs of them.

mod access;
mod crds;
mod kubemacpool;
mod linux_bridge;
mod multus;
mod nmstate;
mod ovs;
mod workload;

use std::collections::BTreeMap;

pub use crds::NAMES as CRD_NAMES;
pub use kubemacpool::{ALLOCATOR, WEBHOOKS, allocator_is_new};
pub use multus::NAME as MULTUS;
pub use nmstate::NAME as NMSTATE_HANDLER;
use serde_json::Value;
use tombolo_api::{
    kinds,
    network_addons::{Component, Plan, Platform},
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::kinds::ResourceKind,
    reconcile::{children::Rendered, owner::Owner},
};

use crate::network_addons::settings::Settings;

/// Its value is the add-on's key in the spec.
pub const COMPONENT_LABEL: &str = "hostedcluster.densityops.com/network-addon";

/// What the objects depend on, beyond the plan.
#[derive(Default)]
pub struct RenderInputs {
    pub platform: Platform,
    /// Add-ons that someone else has installed, and the DaemonSet of each.
    pub foreign: BTreeMap<Component, ObjectKey>,
    /// Whether KubeMacPool has yet to be ready for the first time.
    pub allocator_is_new: bool,
}

/// The objects of one add-on.
pub struct Part {
    pub component: Component,
    /// Who runs it in our place.
    pub provider: Option<String>,
    /// They hold users' objects. So they are made if missing, and never owned, changed or deleted.
    pub crds: Vec<Value>,
    /// In the order in which they are applied.
    pub children: Vec<Rendered>,
}

pub fn render(owner: &Owner, plan: &Plan, facts: &RenderInputs, settings: &Settings) -> Vec<Part> {
    let part = |&component: &Component| {
        let provider = match facts.foreign.get(&component) {
            _ if component == Component::Multus && facts.platform.is_openshift() => Some("OpenShift".to_owned()),
            foreign => foreign.map(|key| format!("DaemonSet {key}")),
        };
        if provider.is_some() {
            return Part { component, provider, crds: Vec::new(), children: Vec::new() };
        }
        let scene = Scene { component, owner, plan, facts, settings };
        let (crds, children) = match component {
            Component::Multus => (vec![crds::attachments()], multus::render(&scene)),
            Component::LinuxBridge => (Vec::new(), linux_bridge::render(&scene)),
            Component::KubeMacPool => (Vec::new(), kubemacpool::render(&scene)),
            Component::Nmstate => (crds::nmstate(), nmstate::render(&scene)),
            Component::Ovs => (Vec::new(), ovs::render(&scene)),
        };
        Part { component, provider, crds, children }
    };
    plan.components.iter().map(part).collect()
}

/// What one add-on is rendered from.
struct Scene<'a> {
    component: Component,
    owner: &'a Owner,
    plan: &'a Plan,
    facts: &'a RenderInputs,
    settings: &'a Settings,
}

impl Scene<'_> {
    fn object(&self, kind: ResourceKind, name: &str, mut content: Value) -> Rendered {
        let is_global = [kinds::CLUSTER_ROLE, kinds::CLUSTER_ROLE_BINDING, kinds::MUTATING_WEBHOOKS].contains(&kind);
        let namespace = if is_global { "" } else { &self.settings.addons_namespace };
        content["metadata"]["labels"][COMPONENT_LABEL] = self.component.key().into();
        Rendered::legacy(kind, ObjectKey::new(namespace, name), self.owner, &content)
    }

    fn cni_bin_dir(&self) -> &str {
        let usual = if self.facts.platform.is_openshift() { "/var/lib/cni/bin" } else { "/opt/cni/bin" };
        self.settings.cni_bin_dir.as_deref().unwrap_or(usual)
    }
}
