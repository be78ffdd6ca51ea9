//! What is kept of pods.

use serde::Deserialize;
use serde_json::Value;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::Projection,
    reconcile::{
        legacy_health::{self, Problem, items, text},
        owner::Owner,
    },
};

use crate::placement::{
    kinds,
    render::{API, COMPONENT_LABEL, CONFIG_ANNOTATION},
};

/// One of our pods that is not being deleted. Its group is its PlacementAPI's UID.
#[derive(PartialEq)]
pub struct Pod {
    pub owner: Owner,
    /// `None` for a pod of the API.
    pub job: Option<String>,
    pub created: String,
    /// The hash of its configuration.
    pub config: String,
    pub is_ready: bool,
    pub fault: Option<Problem>,
    pub networks: Vec<Network>,
}

/// An entry of Multus' report.
#[derive(PartialEq, Deserialize)]
pub struct Network {
    /// `namespace/name`.
    pub name: String,
    #[serde(default)]
    pub ips: Vec<String>,
}

impl Projection for Pod {
    type Source = Value;

    fn project(_: &ObjectKey, pod: &Value) -> Option<Self> {
        let metadata = &pod["metadata"];
        let (labels, report) = (&metadata["labels"], &metadata["annotations"]["k8s.v1.cni.cncf.io/network-status"]);
        let is_ready = items(&pod["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True");
        // One that has ended has given its addresses back.
        let has_ended = matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
        metadata["deletionTimestamp"].is_null().then_some(Self {
            owner: Owner::legacy_of(kinds::PLACEMENT_API, pod)?,
            job: (labels[COMPONENT_LABEL] != API).then(|| text(&labels["batch.kubernetes.io/job-name"]).to_owned()),
            created: text(&metadata["creationTimestamp"]).to_owned(),
            config: text(&metadata["annotations"][CONFIG_ANNOTATION]).to_owned(),
            is_ready,
            fault: legacy_health::fault_of(pod),
            networks: serde_json::from_str(text(report)).ok().filter(|_| !has_ended).unwrap_or_default(),
        })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.owner.uid.clone()]
    }
}
