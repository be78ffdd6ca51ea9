//! One Infra, and what both directions do to it.

use std::{fmt::Display, time::Duration};

use anyhow::{Context, Result, ensure};
use kube::api::{Patch, PatchParams};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tombolo_api::{
    dataplane::{Component, ObjectNames, UID_LABEL},
    infra::InfraStatus,
    value::ObjectKey,
};
use tombolo_controller::oooi::{self, Owner, SELECTOR, SERVED_BY_ANNOTATION, ServedBy, Server};
use tombolo_runtime::cluster::{
    Apis, Projection,
    kinds::{self, ResourceKind},
};

use crate::migrate::{
    Options,
    scene::{self, DEPLOYMENT, Scene, plainly},
};

pub const FIELD_MANAGER: &str = "tombolo-migrate";
const POLL: Duration = Duration::from_millis(250);

pub struct Site<'a> {
    pub options: &'a Options,
    pub owner: Owner,
    pub names: ObjectNames,
    /// As the scene has it.
    pub infra: &'a Value,
}

impl<'a> Site<'a> {
    pub fn chosen(scene: &'a Scene, options: &'a Options) -> Result<Vec<Self>> {
        if let Some(key) = &options.infra {
            ensure!(scene.infras.contains_key(key), "no Infra {} in namespace {}", key.name, key.namespace);
        }
        let site = |(key, infra): (&ObjectKey, &'a Value)| {
            let uid = infra["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
            Self {
                options,
                owner: Owner::new(kinds::INFRA, key.clone(), uid),
                names: ObjectNames::of(&key.name),
                infra,
            }
        };
        let is_chosen = |key| options.infra.as_ref().is_none_or(|chosen| chosen == key);
        Ok(scene.infras.iter().filter(|(key, _)| is_chosen(*key)).map(site).collect())
    }

    pub fn tell(&self, line: impl Display) {
        (self.options.tell)(&format!("{}: {line}", self.owner.key));
    }

    pub fn stated(&self) -> Option<ServedBy> {
        ServedBy::stated(self.infra["metadata"]["annotations"][SERVED_BY_ANNOTATION].as_str())
    }

    /// An object in the Infra's namespace, or null.
    pub async fn get(&self, kind: ResourceKind, name: &str) -> Result<Value> {
        match kind.within(&self.options.client, &self.owner.key.namespace).get(name).await {
            // A kind that the cluster lacks has no reason in its answer.
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Value::Null),
            result => Ok(json!(result.map_err(plainly).with_context(|| format!("cannot read {} {name}", kind.name))?)),
        }
    }

    pub async fn patch(&self, kind: ResourceKind, name: &str, patch: Patch<Value>, dry_run: bool) -> Result<()> {
        let force = matches!(patch, Patch::Apply(_));
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run, force, ..Default::default() };
        let patched = kind.within(&self.options.client, &self.owner.key.namespace).patch(name, &params, &patch).await;
        patched.map(drop).map_err(plainly).with_context(|| format!("cannot write {} {name}", kind.name))
    }

    /// Says who serves the Infra, along with any other change.
    pub async fn assign(&self, server: ServedBy, mut patch: Value, dry_run: bool) -> Result<()> {
        let metadata = json!({"uid": self.owner.uid, "annotations": {SERVED_BY_ANNOTATION: server.as_str()}});
        json_patch::merge(&mut patch, &json!({"metadata": metadata}));
        self.patch(kinds::INFRA, &self.owner.key.name, Patch::Merge(patch), dry_run).await
    }

    /// The names of oooi's Deployments or pods for this Infra.
    pub async fn ooois(&self, kind: ResourceKind) -> Result<Vec<String>> {
        Ok(self.servers(kind).await?.into_iter().map(|(name, _)| name).collect())
    }

    /// The same, each with what it serves.
    pub async fn servers(&self, kind: ResourceKind) -> Result<Vec<(String, Component)>> {
        let objects = scene::list(kind, kind.within(&self.options.client, &self.owner.key.namespace), SELECTOR).await?;
        let ours = |(key, object): (ObjectKey, Value)| {
            let server = Server::read(&key, &object).filter(|server| server.infra.as_ref() == Some(&self.owner.key))?;
            Some((key.name, server.component))
        };
        Ok(objects.into_iter().filter_map(ours).collect())
    }

    /// oooi's operator never sets the number again.
    pub async fn scale(&self, deployments: &[String], replicas: u32) -> Result<()> {
        for name in deployments {
            self.patch(DEPLOYMENT, name, Patch::Merge(json!({"spec": {"replicas": replicas}})), false).await?;
        }
        Ok(())
    }

    /// Empty while it is of an earlier spec.
    pub async fn status(&self) -> Result<InfraStatus> {
        let infra = self.get(kinds::INFRA, &self.owner.key.name).await?;
        let is_current = infra["status"]["observedGeneration"] == infra["metadata"]["generation"];
        Ok(if is_current { status_of(&infra) } else { InfraStatus::default() })
    }

    /// Waits until the controller says that it holds back, and its pods are gone.
    pub async fn wait_until_tombolo_stands_aside(&self) -> Result<()> {
        let selector = format!("{UID_LABEL}={}", self.owner.uid);
        let api = kinds::POD.within(&self.options.client, &self.owner.key.namespace);
        self.wait(async || {
            let advice = "install tombolo, and see that its controller runs and serves this namespace";
            ensure!(oooi::is_awaited(&self.status().await?), "Ready's reason is not AwaitingMigration: {advice}");
            let is_gone = self.get(kinds::STATEFUL_SET, &self.names.base).await?.is_null()
                && scene::list(kinds::POD, api.clone(), &selector).await?.is_empty();
            ensure!(is_gone, "the data plane {} has not ended", self.names.base);
            Ok(())
        })
        .await
    }

    /// Calls `check` until it succeeds, or the time is up.
    pub async fn wait<T>(&self, check: impl AsyncFn() -> Result<T>) -> Result<T> {
        let (started, timeout) = (Instant::now(), self.options.timeout);
        loop {
            match check().await {
                Err(_) if started.elapsed() < timeout => sleep(POLL).await,
                result => return result.with_context(|| format!("{}: gave up after {timeout:?}", self.owner.key)),
            }
        }
    }

    /// The command for this Infra alone.
    pub fn command(&self) -> String {
        format!("tombolo migrate {} --namespace {}", self.owner.key.name, self.owner.key.namespace)
    }
}

pub fn status_of(infra: &Value) -> InfraStatus {
    InfraStatus::deserialize(&infra["status"]).unwrap_or_default()
}
