//! The Infra object itself: reading it, and writing its finalizer and status.

use std::collections::HashMap;

use kube::api::{Patch, PatchParams};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tombolo_api::{
    hosted::{HostedCluster, PROVISIONED_LABEL, Wish},
    infra::{Candidate, InfraStatus},
    value::ObjectKey,
};
use tombolo_cluster::{Digest, Object, kinds::INFRA};

use super::{
    Context, events,
    oooi::{SERVED_BY_ANNOTATION, ServedBy},
};
use crate::owner::{MANAGER, Owner};

const FINALIZER: &str = "hostedcluster.densityops.com/cleanup";

/// Reading one cannot fail, so an Infra that does not decode still gets a status and can still be deleted.
#[derive(Clone, PartialEq)]
pub struct Stored {
    pub owner: Owner,
    pub candidate: Candidate,
    pub generation: Option<i64>,
    pub is_leaving: bool,
    pub is_provisioned: bool,
    pub has_met_its_cluster: bool,
    pub served_by: Option<ServedBy>,
    /// Empty if it does not decode.
    pub status: InfraStatus,
    finalizers: Vec<String>,
    version: String,
}

impl Digest for Stored {
    fn read(key: &ObjectKey, object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let text = |name: &str| metadata[name].as_str().unwrap_or_default().to_owned();
        Some(Self {
            owner: Owner { key: key.clone(), uid: text("uid") },
            candidate: Candidate::from_cluster(object, &key.namespace),
            generation: metadata["generation"].as_i64(),
            is_provisioned: metadata["labels"][PROVISIONED_LABEL] == "true",
            has_met_its_cluster: object["status"]["provisioned"] == true,
            is_leaving: !metadata["deletionTimestamp"].is_null(),
            served_by: ServedBy::stated(metadata["annotations"][SERVED_BY_ANNOTATION].as_str()),
            status: InfraStatus::deserialize(&object["status"]).unwrap_or_default(),
            finalizers: Deserialize::deserialize(&metadata["finalizers"]).unwrap_or_default(),
            version: text("resourceVersion"),
        })
    }
}

/// The versions of each Infra that this process has overwritten. Reconciling one would only repeat those writes.
#[derive(Default)]
pub struct Superseded(Mutex<HashMap<ObjectKey, Vec<String>>>);

impl Superseded {
    /// Says yes only once for a version, so that nothing can keep an Infra from being reconciled.
    pub fn take(&self, infra: &Stored) -> bool {
        let all = &mut *self.0.lock();
        let mut versions = all.remove(&infra.owner.key).unwrap_or_default();
        let Some(at) = versions.iter().position(|version| *version == infra.version) else { return false };
        all.insert(infra.owner.key.clone(), versions.split_off(at + 1));
        true
    }

    pub fn forget(&self, infra: &ObjectKey) {
        self.0.lock().remove(infra);
    }
}

impl Stored {
    /// Notes for the next status that the cluster which this Infra was made for exists.
    pub fn meet(&mut self, clusters: &[HostedCluster]) {
        self.has_met_its_cluster |=
            self.is_provisioned && clusters.iter().any(|it| matches!(it.wish, Wish::Provision(_)));
    }

    /// Whether the status already says that this very spec is served.
    pub fn was_ready(&self) -> bool {
        let mut conditions = self.status.conditions.iter().flatten();
        conditions.any(|it| it.type_ == "Ready" && it.status == "True" && it.observed_generation == self.generation)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| name == FINALIZER)
    }

    pub async fn set_finalizer(&mut self, present: bool, context: &Context) -> Result<(), kube::Error> {
        if self.has_finalizer() == present {
            return Ok(());
        }
        self.finalizers.retain(|name| name != FINALIZER);
        self.finalizers.extend(present.then(|| FINALIZER.to_owned()));
        context.metrics.writing(INFRA, "finalizer");
        let patch = self.guarded("/metadata/finalizers", json!(self.finalizers))?;
        let api = INFRA.metadata_within(&context.client, &self.owner.key.namespace);
        match api.patch(&self.owner.key.name, &params(), &patch).await {
            Ok(updated) => self.advance(updated, context),
            Err(kube::Error::Api(status)) if status.is_not_found() && !present => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub async fn set_status(&mut self, status: &InfraStatus, context: &Context) -> Result<(), kube::Error> {
        if *status == self.status {
            return Ok(());
        }
        context.metrics.writing(INFRA, "status");
        let api = INFRA.metadata_within(&context.client, &self.owner.key.namespace);
        match api.patch_status(&self.owner.key.name, &params(), &self.guarded("/status", json!(status))?).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
            result => self.advance(result?, context),
        }
        events::publish(&self.owner, events::news(&self.status, status), context).await;
        Ok(())
    }

    fn advance(&mut self, updated: Object<true>, context: &Context) {
        let old = std::mem::replace(&mut self.version, updated.metadata.resource_version.unwrap_or_default());
        if old != self.version {
            context.superseded.0.lock().entry(self.owner.key.clone()).or_default().push(old);
        }
    }

    /// Sets one field whole, and fails with a conflict if the object changed since it was read.
    fn guarded(&self, path: &str, value: Value) -> Result<Patch<()>, kube::Error> {
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": self.version},
            {"op": "add", "path": path, "value": value},
        ]);
        serde_json::from_value(operations).map(Patch::Json).map_err(kube::Error::SerdeError)
    }
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.to_owned()), ..Default::default() }
}
