//! One reconcile's view of its namespace.

use kube::{
    api::{ListParams, PostParams},
    runtime::events::EventType,
};
use serde::Deserialize;
use serde_json::Value;
use tombolo_api::value::{ObjectKey, parse_object_name};
use tombolo_runtime::{
    cluster::{Apis, Object, kinds::ResourceKind},
    reconcile::{
        children::{ApplyError, Rendered},
        events::event,
        legacy::Shell,
        legacy_health::Problem,
        owner::{MANAGER, Owner},
    },
};

use super::Placements;
use crate::placement::{
    inputs::{Admin, Secret},
    keystone::{Access, Cluster},
    kinds,
    status::{Progress, Step, fault},
};

pub struct Pass<'a> {
    pub owner: &'a Owner,
    pub object: &'a Value,
    pub cluster: Cluster,
    pub all: &'a Placements,
    pub shell: &'a Shell,
}

/// Why a step did not get through.
pub enum Halt {
    /// It goes into the step's condition.
    Problem(Problem),
    /// The reconcile is tried again.
    Hiccup(Box<kube::Error>),
}

impl From<Problem> for Halt {
    fn from(fault: Problem) -> Self {
        Self::Problem(fault)
    }
}

impl From<kube::Error> for Halt {
    fn from(error: kube::Error) -> Self {
        Self::Hiccup(error.into())
    }
}

impl From<ApplyError> for Halt {
    fn from(error: ApplyError) -> Self {
        let reason = match &error {
            ApplyError::NameTaken { .. } => "NameTaken",
            ApplyError::Api { kind, source, .. } if kind.optional && has_code(source, 404) => {
                let message =
                    format!("the cluster has no kind {}; install the operator of {}", kind.name, kind.group());
                return fault("OperatorMissing", message).into();
            }
            ApplyError::Api { .. } => "ApplyFailed",
        };
        error.into_refusal().map_or_else(Self::from, |message| fault(reason, message).into())
    }
}

/// Parts what a user must hear of from what a retry mends.
pub fn settle<T>(outcome: Result<T, Halt>) -> kube::Result<Result<T, Problem>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(Halt::Problem(fault)) => Ok(Err(fault)),
        Err(Halt::Hiccup(error)) => Err(*error),
    }
}

impl Progress {
    pub(super) fn record<T>(&mut self, step: Step, outcome: Result<T, Halt>) -> kube::Result<Option<T>> {
        Ok(self.note(step, settle(outcome)?))
    }
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

impl Pass<'_> {
    /// `None` also if the cluster lacks the kind. A change to the object causes another reconcile.
    pub async fn read(&self, kind: ResourceKind, name: &str) -> kube::Result<Option<Value>> {
        // It may come from another's object, and goes into a URL.
        if parse_object_name(name).is_err() {
            return Ok(None);
        }
        let namespace = &self.owner.key.namespace;
        self.shell.triggers.depend_on(&self.owner.key, (kind, ObjectKey::new(namespace, name)));
        match kind.within(&self.shell.client, namespace).get(name).await {
            Err(error) if has_code(&error, 404) => Ok(None),
            result => result.map(|object| Some(object.into())),
        }
    }

    pub async fn list(&self, kind: ResourceKind, labels: &str) -> kube::Result<Vec<Value>> {
        let namespace = &self.owner.key.namespace;
        self.shell.triggers.depend_on(&self.owner.key, (kind, ObjectKey::new(namespace, "")));
        match kind.within(&self.shell.client, namespace).list(&ListParams::default().labels(labels)).await {
            Err(error) if has_code(&error, 404) => Ok(Vec::new()),
            result => result.map(|list| list.into_iter().map(Value::from).collect()),
        }
    }

    pub async fn secret(&self, name: &str) -> Result<Secret, Halt> {
        Ok(Secret::new(name, self.read(kinds::SECRET, name).await?)?)
    }

    /// For what is made once, and then left as it is. Returns it as it then is.
    pub async fn read_or_create(&self, Rendered { kind, key, object }: &Rendered) -> Result<Value, Halt> {
        if let Some(live) = self.read(*kind, &key.name).await? {
            return Ok(live);
        }
        self.shell.metrics.writing(*kind, "create");
        let object = Object::deserialize(object).map_err(kube::Error::SerdeError)?;
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        let made = kind.within(&self.shell.client, &key.namespace).create(&params, &object).await;
        Ok(made.map_err(|error| ApplyError::Api { kind: *kind, key: key.clone(), source: error.into() })?.into())
    }

    pub async fn apply(&self, child: &Rendered) -> Result<Value, Halt> {
        Ok(self.all.children.apply(self.owner, child).await?)
    }

    pub fn access(&self, admin: Admin, ca_bundle: Option<String>) -> Access {
        Access { owner: self.owner.clone(), cluster: self.cluster.clone(), admin, ca_bundle }
    }

    pub async fn tell(&self, type_: EventType, reason: &str, message: &str) {
        self.shell.publish(self.owner, event(type_, "Observe", reason, message)).await;
    }
}

/// 128 bits, in hexadecimal.
pub fn random() -> String {
    format!("{:032x}", rand::random::<u128>())
}
