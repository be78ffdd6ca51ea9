//! The spec as users write it. The doc comments are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "several printer columns have the same type")]

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;
use tombolo_api::{
    crd,
    field::{FieldError, FieldPath},
    shape,
};

use crate::network_addons::status::Status;

/// Which add-ons to run. A key that is present switches its add-on on, even as {}.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "networkaddonsoperator.network.kubevirt.io",
    version = "v1",
    kind = "NetworkAddonsConfig",
    status = "Status",
    doc = "A NetworkAddonsConfig installs Multus, the bridge plugin and the other add-ons that a VLAN needs on the \
           nodes. There is one, named cluster.",
    printcolumn(
        name = "Available",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Available\")].status"
    ),
    printcolumn(
        name = "Progressing",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Progressing\")].status"
    ),
    printcolumn(name = "Degraded", type_ = "string", json_path = ".status.conditions[?(@.type==\"Degraded\")].status"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.observedVersion"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// Multus, which gives pods further interfaces, and the NetworkAttachmentDefinition kind.
    pub multus: Option<On>,
    /// The bridge and tuning CNI plugins, and a marker that offers each of a node's bridges as a resource.
    pub linux_bridge: Option<On>,
    /// KubeMacPool, which gives each VM's interface a MAC address that lasts.
    pub kube_mac_pool: Option<KubeMacPool>,
    /// The nmstate handler and its kinds, which set up a node's bridges and VLANs. Nodes must run NetworkManager.
    pub nmstate: Option<On>,
    /// The Open vSwitch CNI plugin and its marker. Nodes must run Open vSwitch.
    pub ovs: Option<On>,
    /// When nodes pull the add-ons' images: Always, IfNotPresent (the default) or Never.
    pub image_pull_policy: Option<String>,
    /// Where the add-ons' pods run.
    pub placement_configuration: Option<PlacementConfiguration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct On {}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeMacPool {
    /// The first address to hand out. Give both ends or neither. With neither, 02:XX:XX:00:00:00 to 02:XX:XX:FF:FF:FF
    /// is chosen at random, written here, and kept.
    pub range_start: Option<String>,
    /// The last address to hand out.
    pub range_end: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlacementConfiguration {
    /// For what runs once in the cluster: KubeMacPool. By default, any Linux node.
    pub infra: Option<Placement>,
    /// For what runs on each node. By default, every Linux node without a taint.
    pub workloads: Option<Placement>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// Labels that a node must have.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// As in a pod's spec.
    pub affinity: Option<Affinity>,
    /// As in a pod's spec.
    pub tolerations: Option<Vec<Toleration>>,
}

pub const SPEC: FieldPath = FieldPath::new("spec");

static IN_FULL: LazyLock<Value> = LazyLock::new(crd::generate::<NetworkAddonsConfig>);

static CRD: LazyLock<Value> = LazyLock::new(|| {
    let mut crd = IN_FULL.clone();
    crd::keep_unknown_fields(&mut crd);
    let mut version = crd["spec"]["versions"][0].take();
    // Spelt out, these would be nine tenths of the CRD. The webhook holds them to the full schema.
    let abridge = |schema: &mut Value| {
        *schema = json!({"description": schema["description"], "type": "object", "x-kubernetes-preserve-unknown-fields": true});
    };
    let root = &mut version["schema"]["openAPIV3Schema"]["properties"];
    abridge(&mut root["status"]["properties"]["applied"]);
    for pods in ["infra", "workloads"] {
        abridge(
            &mut root["spec"]["properties"]["placementConfiguration"]["properties"][pods]["properties"]["affinity"],
        );
    }
    let mut alpha = version.clone();
    json_patch::merge(&mut alpha, &json!({"name": "v1alpha1", "storage": false}));
    crd["spec"]["versions"] = json!([version, alpha]);
    crd
});

pub fn crd() -> &'static Value {
    &CRD
}

impl Spec {
    /// What does not decode is left out, and added to `faults`.
    pub fn decode(spec: &Value, faults: &mut Vec<FieldError>) -> Self {
        shape::decode(spec, crd::spec_schema(&IN_FULL), &SPEC, faults)
    }
}
