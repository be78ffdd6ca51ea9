//! What the steps of one reconcile share: reads and writes in the PlacementAPI's namespace.

use kube::{
    api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams},
    runtime::events::EventType,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tombolo_api::{
    condition::Problem,
    kinds::{self, ResourceKind},
    meta::{self, Meta},
    value::{ObjectKey, parse_object_name},
};
use tombolo_runtime::{
    cluster::{Apis, Object},
    reconcile::{
        children::{ApplyError, Rendered},
        driver::Context,
        events::event,
        owner::{MANAGER, Owner},
    },
};

use super::watches::Placements;
use crate::placement::{
    inputs::{Admin, Secret},
    keystone::{Access, CLUSTER_ANNOTATION, Cluster},
    progress::{Progress, Step},
};

pub struct Reconciler<'a> {
    pub owner: &'a Owner,
    pub object: &'a Value,
    pub metadata: ObjectMeta,
    pub cluster: Cluster,
    pub all: &'a Placements,
    pub context: &'a Context,
}

/// Why a step did not get through.
pub enum StepError {
    /// It goes into the step's condition.
    Problem(Problem),
    /// The reconcile is tried again.
    Transient(Box<kube::Error>),
}

impl From<Problem> for StepError {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl From<kube::Error> for StepError {
    fn from(error: kube::Error) -> Self {
        Self::Transient(error.into())
    }
}

impl From<ApplyError> for StepError {
    fn from(error: ApplyError) -> Self {
        let reason = match &error {
            ApplyError::NameTaken { .. } => "NameTaken",
            ApplyError::Api { kind, source, .. } if kind.optional && has_code(source, 404) => {
                let message =
                    format!("the cluster has no kind {}; install the operator of {}", kind.name, kind.group());
                return Problem::new("OperatorMissing", message).into();
            }
            ApplyError::Api { .. } => "ApplyFailed",
        };
        error.into_refusal().map_or_else(Self::from, |message| Problem::new(reason, message).into())
    }
}

/// Separates what a user must hear of from what a retry fixes.
pub fn split_transient<T>(outcome: Result<T, StepError>) -> kube::Result<Result<T, Problem>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(StepError::Problem(problem)) => Ok(Err(problem)),
        Err(StepError::Transient(error)) => Err(*error),
    }
}

impl Progress {
    pub(super) fn record<T>(&mut self, step: Step, outcome: Result<T, StepError>) -> kube::Result<Option<T>> {
        Ok(self.note(step, split_transient(outcome)?))
    }
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

impl<'a> Reconciler<'a> {
    pub async fn new(all: &'a Placements, owner: &'a Owner, object: &'a Value) -> kube::Result<Self> {
        let (id, metadata) = (all.cluster_id().await?.clone(), meta::of(object));
        let restored_from = metadata.annotation(CLUSTER_ANNOTATION).filter(|named| *named != id).map(str::to_owned);
        Ok(Self { owner, object, metadata, cluster: Cluster { id, restored_from }, all, context: &all.scope.context })
    }

    /// `None` also if the cluster lacks the kind. A change to the object causes another reconcile.
    pub async fn read<T: DeserializeOwned>(&self, kind: ResourceKind, name: &str) -> kube::Result<Option<T>> {
        // It may come from another's object, and goes into a URL.
        if parse_object_name(name).is_err() {
            return Ok(None);
        }
        let namespace = &self.owner.key.namespace;
        self.all.scope.triggers.depend_on(&self.owner.key, (kind, ObjectKey::new(namespace, name)));
        match kind.within(&self.context.client, namespace).get(name).await {
            Err(error) if has_code(&error, 404) => Ok(None),
            result => result?.decode().map(Some),
        }
    }

    pub async fn list<T: DeserializeOwned>(&self, kind: ResourceKind, labels: &str) -> kube::Result<Vec<T>> {
        let namespace = &self.owner.key.namespace;
        self.all.scope.triggers.depend_on(&self.owner.key, (kind, ObjectKey::new(namespace, "")));
        match kind.within(&self.context.client, namespace).list(&ListParams::default().labels(labels)).await {
            Err(error) if has_code(&error, 404) => Ok(Vec::new()),
            result => result?.into_iter().map(Object::decode).collect(),
        }
    }

    pub async fn secret(&self, name: &str) -> Result<Secret, StepError> {
        Ok(Secret::new(name, self.read(kinds::SECRET, name).await?)?)
    }

    /// For what is made once, and then left as it is. Returns it as it then is.
    pub async fn read_or_create<T: DeserializeOwned>(
        &self,
        Rendered { kind, key, object }: &Rendered,
    ) -> Result<T, StepError> {
        if let Some(live) = self.read(*kind, &key.name).await? {
            return Ok(live);
        }
        self.context.metrics.writing(*kind, "create");
        let object = Object::deserialize(object).map_err(kube::Error::SerdeError)?;
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        let made = kind.within(&self.context.client, &key.namespace).create(&params, &object).await;
        Ok(made.map_err(|error| ApplyError::Api { kind: *kind, key: key.clone(), source: error.into() })?.decode()?)
    }

    /// Returns it as it then is.
    pub async fn apply<T: DeserializeOwned>(&self, child: &Rendered) -> Result<T, StepError> {
        let live = self.all.children.apply(self.owner, child).await?;
        Ok(serde_json::from_value(live).map_err(kube::Error::SerdeError)?)
    }

    /// Adds the labels and annotations of `marks`, and removes a reference to our PlacementAPI, such as the original
    /// operator writes.
    pub async fn disown(&self, kind: ResourceKind, live: &ObjectMeta, marks: ObjectMeta) -> Result<(), StepError> {
        let (to_us, to_others): (Vec<_>, Vec<_>) =
            live.owner_references.iter().flatten().cloned().partition(|owner| owner.uid == self.owner.uid);
        let is_marked = marks.labels.iter().flatten().all(|(name, value)| live.label(name) == Some(value.as_str()))
            && marks.annotations.iter().flatten().all(|(name, value)| live.annotation(name) == Some(value.as_str()));
        if to_us.is_empty() && is_marked {
            return Ok(());
        }
        let changes = ObjectMeta {
            labels: marks.labels,
            annotations: marks.annotations,
            owner_references: (!to_us.is_empty()).then_some(to_others),
            resource_version: live.resource_version.clone(),
            ..ObjectMeta::default()
        };
        let (key, patch) = (live.key(), Patch::Merge(json!({"metadata": changes})));
        self.context.metrics.writing(kind, "apply");
        let patched =
            kind.within(&self.context.client, &key.namespace).patch(&key.name, &PatchParams::default(), &patch).await;
        Ok(patched.map(drop).map_err(|error| ApplyError::Api { kind, key, source: error.into() })?)
    }

    pub fn access(&self, admin: Admin, ca_bundle: Option<String>) -> Access {
        Access { owner: self.owner.clone(), cluster: self.cluster.clone(), admin, ca_bundle }
    }

    pub async fn warn(&self, reason: &str, message: &str) {
        self.context.publish(self.owner, [event(EventType::Warning, "Observe", reason, message)]).await;
    }
}

/// 128 bits, in hexadecimal.
pub fn random() -> String {
    format!("{:032x}", rand::random::<u128>())
}
