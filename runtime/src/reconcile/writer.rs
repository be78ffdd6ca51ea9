//! Writes to the reconciled object itself. Each fails with a conflict if the object changed since it was read.

use std::collections::HashMap;

use kube::{
    Client,
    api::{ObjectMeta, Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tombolo_api::value::ObjectKey;

use crate::{
    cluster::Apis,
    reconcile::{
        metrics::Metrics,
        owner::{MANAGER, Owner},
    },
};

/// What a write needs to know of the object as it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    finalizers: Vec<String>,
    pub version: String,
}

impl Revision {
    pub fn of(object: &ObjectMeta) -> Self {
        let (finalizers, version) = (object.finalizers.clone(), object.resource_version.clone());
        Self { finalizers: finalizers.unwrap_or_default(), version: version.unwrap_or_default() }
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }
}

pub struct Writer {
    client: Client,
    metrics: Metrics,
    /// The versions of each object that this process has overwritten.
    superseded: Mutex<HashMap<ObjectKey, Vec<String>>>,
}

impl Writer {
    pub fn new(client: &Client, metrics: &Metrics) -> Self {
        Self { client: client.clone(), metrics: metrics.clone(), superseded: Mutex::default() }
    }

    /// If so, a reconcile would only repeat those writes. It says yes only once for a version, so that nothing can keep
    /// an object from being reconciled.
    pub fn has_overwritten(&self, key: &ObjectKey, revision: &Revision) -> bool {
        let all = &mut *self.superseded.lock();
        let mut versions = all.remove(key).unwrap_or_default();
        let Some(at) = versions.iter().position(|version| *version == revision.version) else { return false };
        all.insert(key.clone(), versions.split_off(at + 1));
        true
    }

    pub fn forget(&self, key: &ObjectKey) {
        self.superseded.lock().remove(key);
    }

    pub async fn set_finalizer(
        &self,
        of: &Owner,
        revision: &mut Revision,
        name: &str,
        present: bool,
    ) -> kube::Result<()> {
        if revision.has_finalizer(name) == present {
            return Ok(());
        }
        revision.finalizers.retain(|finalizer| finalizer != name);
        revision.finalizers.extend(present.then(|| name.to_owned()));
        let finalizers = revision.finalizers.clone().into();
        match self.set(of, revision, "finalizer", "/metadata/finalizers", finalizers).await {
            Err(kube::Error::Api(status)) if status.is_not_found() && !present => Ok(()),
            result => result,
        }
    }

    /// Returns whether the object still exists.
    pub async fn set_status(&self, of: &Owner, revision: &mut Revision, status: Value) -> kube::Result<bool> {
        match self.set(of, revision, "status", "/status", status).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// For a default that must outlast the status, in an object that was stored without the webhook.
    pub async fn set_default(
        &self,
        of: &Owner,
        revision: &mut Revision,
        pointer: &str,
        value: Value,
    ) -> kube::Result<()> {
        self.set(of, revision, "default", pointer, value).await
    }

    async fn set(
        &self,
        of: &Owner,
        revision: &mut Revision,
        verb: &'static str,
        pointer: &str,
        value: Value,
    ) -> kube::Result<()> {
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": revision.version},
            {"op": "add", "path": pointer, "value": value},
        ]);
        let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..Default::default() };
        let api = of.kind.metadata_within(&self.client, &of.key.namespace);
        self.metrics.writing(of.kind, verb);
        let updated = match pointer {
            "/status" => api.patch_status(&of.key.name, &params, &patch).await?,
            _ => api.patch(&of.key.name, &params, &patch).await?,
        };
        let old = std::mem::replace(&mut revision.version, updated.metadata.resource_version.unwrap_or_default());
        if old != revision.version {
            self.superseded.lock().entry(of.key.clone()).or_default().push(old);
        }
        Ok(())
    }
}
