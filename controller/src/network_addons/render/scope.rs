//! What one add-on is rendered from.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tombolo_api::{
    meta::Meta,
    network_addons::{Component, Plan, Platform},
    value::ObjectKey,
};
use tombolo_runtime::reconcile::owner::Owner;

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

pub(super) struct Scope<'a> {
    pub component: Component,
    pub owner: &'a Owner,
    pub plan: &'a Plan,
    pub inputs: &'a RenderInputs,
    pub settings: &'a Settings,
}

impl Scope<'_> {
    /// For an object in the add-ons' namespace.
    pub fn metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta { namespace: Some(self.settings.addons_namespace.clone()), ..self.cluster_metadata(name) }
    }

    pub fn cluster_metadata(&self, name: &str) -> ObjectMeta {
        self.owner.metadata(&ObjectKey::new("", name)).with_labels([(COMPONENT_LABEL, self.component.key())])
    }

    pub fn is_openshift(&self) -> bool {
        self.inputs.platform.is_openshift()
    }

    pub fn cni_bin_dir(&self) -> &str {
        let usual = if self.is_openshift() { "/var/lib/cni/bin" } else { "/opt/cni/bin" };
        self.settings.cni_bin_dir.as_deref().unwrap_or(usual)
    }
}
