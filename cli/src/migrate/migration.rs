//! The migration of one Infra: the steps that both directions take.

use std::{fmt::Display, time::Duration};

use anyhow::{Context, Result, ensure};
use kube::api::{Patch, PatchParams};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tombolo_api::{
    dataplane::{Component, ObjectNames, UID_LABEL},
    infra::InfraStatus,
    kinds::{self, DEPLOYMENT, ResourceKind},
    meta::{self, Meta},
    value::ObjectKey,
};
use tombolo_controller::oooi::{self, SELECTOR, SERVED_BY_ANNOTATION, ServedBy, Server};
use tombolo_runtime::{
    cluster::{Apis, Metadata, Projection},
    reconcile::owner::Owner,
};

use crate::reader::{ReadResult, Reader};

const FIELD_MANAGER: &str = "tombolo-migrate";
const POLL: Duration = Duration::from_millis(250);

pub struct Migration<'a> {
    pub reader: &'a Reader,
    pub owner: Owner,
    pub names: ObjectNames,
    /// As it was before any change.
    pub infra: &'a Value,
    /// Who serves it, by its annotation.
    pub served_by: Option<ServedBy>,
    /// How long to wait for each step.
    timeout: Duration,
}

impl<'a> Migration<'a> {
    pub fn new(reader: &'a Reader, infra: &'a Value, timeout: Duration) -> Self {
        let metadata = meta::of(infra);
        let owner = Owner::new(kinds::INFRA, metadata.key(), metadata.uid());
        let served_by = ServedBy::stated(metadata.annotation(SERVED_BY_ANNOTATION));
        Self { reader, names: ObjectNames::of(&owner.key.name), owner, infra, served_by, timeout }
    }

    pub fn print(&self, line: impl Display) {
        print_line(&format!("{}: {line}", self.owner.key));
    }

    /// An object in the Infra's namespace.
    pub async fn get<T: DeserializeOwned>(&self, kind: ResourceKind, name: &str) -> ReadResult<Option<T>> {
        self.reader.get(kind, &ObjectKey::new(&self.owner.key.namespace, name)).await
    }

    pub async fn patch<T>(&self, kind: ResourceKind, name: &str, patch: Patch<T>, dry_run: bool) -> Result<()>
    where
        T: Serialize + std::fmt::Debug,
    {
        let force = matches!(patch, Patch::Apply(_));
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run, force, ..Default::default() };
        let patched = kind.within(&self.reader.client, &self.owner.key.namespace).patch(name, &params, &patch).await;
        patched.map(drop).map_err(api_message).with_context(|| format!("cannot write {} {name}", kind.name))
    }

    /// Says who serves the Infra, along with any other change.
    pub async fn assign(&self, server: ServedBy, mut patch: Value, dry_run: bool) -> Result<()> {
        let metadata = json!({"uid": self.owner.uid, "annotations": {SERVED_BY_ANNOTATION: server.as_str()}});
        json_patch::merge(&mut patch, &json!({"metadata": metadata}));
        self.patch(kinds::INFRA, &self.owner.key.name, Patch::Merge(patch), dry_run).await
    }

    /// The names of oooi's Deployments or pods for this Infra.
    pub async fn oooi_names(&self, kind: ResourceKind) -> Result<Vec<String>> {
        Ok(self.servers(kind).await?.into_iter().map(|(name, _)| name).collect())
    }

    /// The same, each with what it serves.
    pub async fn servers(&self, kind: ResourceKind) -> Result<Vec<(String, Component)>> {
        let objects = self.reader.list(kind, &self.owner.key.namespace, SELECTOR).await?;
        let ours = |object: Value| {
            let key = ObjectKey::of(&object, "");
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
        let infra = self.get(kinds::INFRA, &self.owner.key.name).await?.unwrap_or_default();
        let status = Some(status_of(&infra));
        Ok(status.filter(|status| status.observed_generation == meta::of(&infra).generation).unwrap_or_default())
    }

    /// Waits until the controller says that it holds back, and its pods are gone.
    pub async fn wait_until_data_plane_is_stopped(&self) -> Result<()> {
        let selector = format!("{UID_LABEL}={}", self.owner.uid);
        self.wait(async || {
            let advice = "install tombolo, and see that its controller runs and serves this namespace";
            ensure!(oooi::is_awaited(&self.status().await?), "Ready's reason is not AwaitingMigration: {advice}");
            let is_gone = self.get::<Metadata>(kinds::STATEFUL_SET, &self.names.base).await?.is_none()
                && self.reader.list::<Metadata>(kinds::POD, &self.owner.key.namespace, &selector).await?.is_empty();
            ensure!(is_gone, "the data plane {} has not ended", self.names.base);
            Ok(())
        })
        .await
    }

    /// Calls `check` until it succeeds, or the time is up.
    pub async fn wait<T>(&self, check: impl AsyncFn() -> Result<T>) -> Result<T> {
        let (started, timeout) = (Instant::now(), self.timeout);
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

/// A closed pipe must not stop a move half-way.
pub fn print_line(line: &str) {
    drop(crate::output::print(&format!("{line}\n")));
}

/// The API server's own words, where there are any.
pub fn api_message(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::Error::msg(status.message.trim().to_owned()),
        other => other.into(),
    }
}
