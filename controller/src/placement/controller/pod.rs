//! What is kept of pods.

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::Time};
use serde::Deserialize;
use tombolo_api::{condition::Problem, kinds, meta::Meta, value::ObjectKey};
use tombolo_runtime::{
    cluster::Projection,
    reconcile::{owner::Owner, pods},
};

use crate::placement::render::{API, COMPONENT_LABEL, CONFIG_ANNOTATION};

/// One of our pods that is not being deleted. It is indexed by its PlacementAPI's UID.
#[derive(PartialEq)]
pub struct Pod {
    pub owner: Owner,
    /// `None` for a pod of the API.
    pub job: Option<String>,
    pub created: Option<Time>,
    /// The hash of its configuration.
    pub config: String,
    pub is_ready: bool,
    pub problem: Option<Problem>,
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
    type Source = core::Pod;

    fn project(_: &ObjectKey, pod: &core::Pod) -> Option<Self> {
        let metadata = &pod.metadata;
        // One that has ended has given its addresses back.
        let has_ended = matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"));
        let report = metadata.annotation("k8s.v1.cni.cncf.io/network-status").filter(|_| !has_ended);
        let job = metadata.label("batch.kubernetes.io/job-name").unwrap_or_default();
        (!metadata.is_terminating()).then_some(Self {
            owner: Owner::of(kinds::PLACEMENT_API, metadata)?,
            job: (metadata.label(COMPONENT_LABEL) != Some(API)).then(|| job.to_owned()),
            created: metadata.creation_timestamp.clone(),
            config: metadata.annotation(CONFIG_ANNOTATION).unwrap_or_default().to_owned(),
            is_ready: pods::is_ready(pod),
            problem: pods::diagnose(pod),
            networks: report.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default(),
        })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.owner.uid.clone()]
    }
}
