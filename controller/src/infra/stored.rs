//! The Infra object itself: reading it, and writing its finalizer and status.

use serde::Deserialize;
use serde_json::{Value, json};
use tombolo_api::{
    grant::{Grants, Proofs},
    hosted::{HostedCluster, InfraRequest, PROVISIONED_LABEL},
    infra::{Candidate, InfraStatus},
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{Projection, kinds::INFRA},
    reconcile::{owner::Owner, writer::Revision},
};

use super::{
    Context, events,
    oooi::{SERVED_BY_ANNOTATION, ServedBy},
};

const FINALIZER: &str = "hostedcluster.densityops.com/cleanup";

/// Reading one cannot fail, so an Infra that does not decode still gets a status and can still be deleted.
#[derive(Clone, PartialEq)]
pub struct Stored {
    pub owner: Owner,
    pub candidate: Candidate,
    pub generation: Option<i64>,
    pub is_terminating: bool,
    pub is_provisioned: bool,
    pub has_met_its_cluster: bool,
    pub proofs: Proofs,
    /// For the next status.
    pub grants: Option<Grants>,
    pub served_by: Option<ServedBy>,
    /// Empty if it does not decode.
    pub status: InfraStatus,
    pub revision: Revision,
}

impl Projection for Stored {
    type Source = Value;

    fn project(key: &ObjectKey, object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        Some(Self {
            owner: Owner::new(INFRA, key.clone(), metadata["uid"].as_str().unwrap_or_default()),
            candidate: Candidate::from_cluster(object, &key.namespace),
            generation: metadata["generation"].as_i64(),
            is_provisioned: metadata["labels"][PROVISIONED_LABEL] == "true",
            has_met_its_cluster: object["status"]["provisioned"] == true,
            is_terminating: !metadata["deletionTimestamp"].is_null(),
            proofs: Proofs::of(object),
            grants: None,
            served_by: ServedBy::stated(metadata["annotations"][SERVED_BY_ANNOTATION].as_str()),
            status: InfraStatus::deserialize(&object["status"]).unwrap_or_default(),
            revision: Revision::of(&tombolo_api::meta::of(object)),
        })
    }
}

impl Stored {
    /// Notes for the next status that the cluster which this Infra was made for exists.
    pub fn meet(&mut self, clusters: &[HostedCluster]) {
        self.has_met_its_cluster |=
            self.is_provisioned && clusters.iter().any(|it| matches!(it.request, InfraRequest::Provision(_)));
    }

    /// Whether the status already says that this very spec is served.
    pub fn was_ready(&self) -> bool {
        let mut conditions = self.status.conditions.iter().flatten();
        conditions.any(|it| it.type_ == "Ready" && it.status == "True" && it.observed_generation == self.generation)
    }

    pub fn is_in_conflict(&self) -> bool {
        self.status.condition("Ready").is_some_and(|ready| ready.reason == "Conflict")
    }

    pub fn has_finalizer(&self) -> bool {
        self.revision.has_finalizer(FINALIZER)
    }

    pub async fn set_finalizer(&mut self, present: bool, context: &Context) -> Result<(), kube::Error> {
        context.writer.set_finalizer(&self.owner, &mut self.revision, FINALIZER, present).await
    }

    pub async fn set_status(&mut self, status: &InfraStatus, context: &Context) -> Result<(), kube::Error> {
        if *status != self.status && context.writer.set_status(&self.owner, &mut self.revision, json!(status)).await? {
            events::publish(&self.owner, events::news(&self.status, status), context).await;
        }
        Ok(())
    }
}
