//! The process around the controller of an optional kind.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use kube::{
    Client,
    runtime::events::{Event, Recorder},
};
use prometheus_client::registry::Registry;
use serde_json::Value;
use tokio::net::TcpListener;
use tombolo_api::{kind::Kind, value::ObjectKey};

use crate::{
    cluster::{Cache, Projection, Watch, kinds::ResourceKind},
    process::{Limits, Shutdown, probes, serve},
    reconcile::{
        events, legacy_permission,
        metrics::Metrics,
        owner::{MANAGER, Owner},
        queue::{self, Action, ERROR_RETRY},
        triggers::Triggers,
        writer::{Revision, Writer},
    },
};

pub trait Controller: Send + Sync + 'static {
    const KIND: ResourceKind;

    /// Whether each of its caches has had its first list.
    fn is_synced(&self) -> bool;

    /// An error is retried.
    fn reconcile(&self, stored: Stored, shell: &Shell) -> impl Future<Output = kube::Result<Action>> + Send;
}

/// What a controller is given.
pub struct Shell {
    pub client: Client,
    pub metrics: Metrics,
    /// A topic is another's object. What a reconcile has noted is forgotten before the next.
    pub triggers: Triggers<(ResourceKind, ObjectKey)>,
    pub writer: Writer,
    /// Where it serves and has rights. With none, everywhere.
    pub namespaces: Vec<String>,
    recorder: Recorder,
}

impl Shell {
    /// Of a namespaced kind, in the namespaces that it serves.
    pub fn watch(&self, kind: ResourceKind) -> Watch {
        Watch::new(&self.client, kind).within_each(&self.namespaces)
    }

    pub async fn publish(&self, about: &Owner, event: Event) {
        events::publish(about, [event], &self.recorder, &self.metrics).await;
    }
}

/// An object of the controller's kind.
pub struct Stored {
    pub owner: Owner,
    pub revision: Revision,
    pub generation: Option<i64>,
    pub is_terminating: bool,
    /// Why its spec must not be served in place of `status.applied`. For the reason `RefNotPermitted`.
    pub refusal: Option<String>,
    /// Plain JSON, so that one that does not decode still gets a status and can still be deleted.
    pub object: Value,
}

/// All that is kept of an object that is only to be heard of. It differs after any change.
#[derive(PartialEq)]
pub struct Version(Box<str>);

impl Projection for Version {
    type Source = Value;

    fn project(_: &ObjectKey, object: &Value) -> Option<Self> {
        Some(Self(object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into()))
    }
}

#[derive(PartialEq)]
struct Whole(Value);

impl Projection for Whole {
    type Source = Value;

    fn project(_: &ObjectKey, object: &Value) -> Option<Self> {
        Some(Self(object.clone()))
    }
}

struct Running<C> {
    kind: &'static dyn Kind,
    controller: C,
    shell: Shell,
    objects: Cache<Whole>,
}

/// `watch` starts the controller's own watches.
pub async fn run<C: Controller>(
    kind: &'static dyn Kind,
    client: Client,
    namespaces: Vec<String>,
    metrics_listen: SocketAddr,
    shutdown: Shutdown,
    watch: impl FnOnce(&Shell) -> C,
) -> anyhow::Result<()> {
    let listener =
        TcpListener::bind(metrics_listen).await.with_context(|| format!("cannot listen on {metrics_listen}"))?;
    let mut registry = Registry::default();
    let metrics = Metrics::new(&mut registry);
    metrics.will_reconcile(C::KIND);
    let (triggers, woken) = Triggers::new();
    let on_change = triggers.clone();
    let objects = Watch::new(&client, C::KIND).within_each(&namespaces).start_with(move |key, _| on_change.wake(key));
    let recorder = Recorder::new(client.clone(), MANAGER.into());
    let shell = Shell { writer: Writer::new(&client, &metrics), client, metrics, triggers, namespaces, recorder };
    let running = Arc::new(Running { kind, controller: watch(&shell), shell, objects });

    let watched = running.clone();
    let probes = probes(registry, move || watched.readiness());
    tokio::join!(serve(listener, None, probes, Limits::default(), shutdown.clone()), async {
        if queue::wait_until(|| running.readiness().is_ok(), &shutdown).await {
            queue::run(woken, &shutdown, |key| running.clone().reconcile(key)).await;
        }
    });
    Ok(())
}

impl<C: Controller> Running<C> {
    fn readiness(&self) -> Result<(), String> {
        let is_synced = self.objects.is_synced() && self.controller.is_synced();
        if is_synced { Ok(()) } else { Err("still reading the cluster".to_owned()) }
    }

    #[tracing::instrument(skip_all, fields(namespace = key.namespace, name = key.name))]
    async fn reconcile(self: Arc<Self>, key: ObjectKey) -> Action {
        let Shell { metrics, triggers, writer, .. } = &self.shell;
        triggers.forget(&key);
        let Some(object) = self.objects.get(&key).map(|whole| whole.0.clone()) else {
            writer.forget(&key);
            return None;
        };
        let (metadata, revision) = (&object["metadata"], Revision::of(&tombolo_api::meta::of(&object)));
        if writer.has_overwritten(&key, &revision) {
            return Some(ERROR_RETRY);
        }
        let mut stored = Stored {
            owner: Owner::new(C::KIND, key, metadata["uid"].as_str().unwrap_or_default()),
            revision,
            generation: metadata["generation"].as_i64(),
            is_terminating: !metadata["deletionTimestamp"].is_null(),
            refusal: None,
            object,
        };
        let reconcile = async {
            match legacy_permission::check(self.kind, &mut stored, &self.shell).await? {
                true => self.controller.reconcile(stored, &self.shell).await,
                false => Ok(None),
            }
        };
        queue::measured(C::KIND, metrics, reconcile).await
    }
}
