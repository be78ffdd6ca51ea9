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
use tombolo_api::{optional::OptionalKind, value::ObjectKey};
use tombolo_cluster::{Cache, Digest, Watch, kinds::Kind};
use tombolo_process::{Limits, Shutdown, probes, serve};

use crate::{
    events,
    metrics::Metrics,
    owner::{MANAGER, Owner},
    permission,
    queue::{self, Again, ERROR_RETRY},
    wakeups::Wakeups,
    writer::{Revision, Writer},
};

pub trait Controller: Send + Sync + 'static {
    const KIND: Kind;

    /// Whether each of its caches has had its first list.
    fn is_synced(&self) -> bool;

    /// An error is retried.
    fn reconcile(&self, stored: Stored, shell: &Shell) -> impl Future<Output = kube::Result<Again>> + Send;
}

/// What a controller is given.
pub struct Shell {
    pub client: Client,
    pub metrics: Metrics,
    /// A topic is another's object. What a reconcile has noted is forgotten before the next.
    pub wakeups: Wakeups<(Kind, ObjectKey)>,
    pub writer: Writer,
    /// Where it serves and has rights. With none, everywhere.
    pub namespaces: Vec<String>,
    recorder: Recorder,
}

impl Shell {
    /// Of a namespaced kind, in the namespaces that it serves.
    pub fn watch(&self, kind: Kind) -> Watch {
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
    pub is_leaving: bool,
    /// Why its spec must not be served in place of `status.applied`. For the reason `RefNotPermitted`.
    pub refusal: Option<String>,
    /// Plain JSON, so that one that does not decode still gets a status and can still be deleted.
    pub object: Value,
}

/// All that is kept of an object that is only to be heard of. It differs after any change.
#[derive(PartialEq)]
pub struct Version(Box<str>);

impl Digest for Version {
    fn read(_: &ObjectKey, object: &Value) -> Option<Self> {
        Some(Self(object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into()))
    }
}

#[derive(PartialEq)]
struct Whole(Value);

impl Digest for Whole {
    fn read(_: &ObjectKey, object: &Value) -> Option<Self> {
        Some(Self(object.clone()))
    }
}

struct Running<C> {
    kind: &'static OptionalKind,
    controller: C,
    shell: Shell,
    objects: Cache<Whole>,
}

/// `watch` starts the controller's own watches.
pub async fn run<C: Controller>(
    kind: &'static OptionalKind,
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
    let (wakeups, woken) = Wakeups::new();
    let on_change = wakeups.clone();
    let objects = Watch::new(&client, C::KIND).within_each(&namespaces).start_with(move |key, _| on_change.wake(key));
    let recorder = Recorder::new(client.clone(), MANAGER.into());
    let shell = Shell { writer: Writer::new(&client, &metrics), client, metrics, wakeups, namespaces, recorder };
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
    async fn reconcile(self: Arc<Self>, key: ObjectKey) -> Again {
        let Shell { metrics, wakeups, writer, .. } = &self.shell;
        wakeups.forget(&key);
        let Some(object) = self.objects.get(&key).map(|whole| whole.0.clone()) else {
            writer.forget(&key);
            return None;
        };
        let (metadata, revision) = (&object["metadata"], Revision::of(&object));
        if writer.has_overwritten(&key, &revision) {
            return Some(ERROR_RETRY);
        }
        let mut stored = Stored {
            owner: Owner::new(C::KIND, key, metadata["uid"].as_str().unwrap_or_default()),
            revision,
            generation: metadata["generation"].as_i64(),
            is_leaving: !metadata["deletionTimestamp"].is_null(),
            refusal: None,
            object,
        };
        let reconcile = async {
            match permission::check(self.kind, &mut stored, &self.shell).await? {
                true => self.controller.reconcile(stored, &self.shell).await,
                false => Ok(None),
            }
        };
        queue::measured(C::KIND, metrics, reconcile).await
    }
}
