//! Runs the controller of any kind: it watches the objects, calls `reconcile` or `finalize`, writes the status on every
//! path, and backs off after an error.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{Stream, future::OptionFuture};
use kube::{
    Client,
    runtime::events::{Event, Recorder},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;
use tombolo_api::{
    condition::Problem,
    kinds::ResourceKind,
    meta::{self, Meta},
    value::ObjectKey,
};

use super::{
    children::{explain, is_refusal},
    events,
    metrics::Metrics,
    owner::{MANAGER, Owner},
    queue::{self, Action, ERROR_RETRY},
    writer::{Revision, Writer},
};
use crate::{
    cluster::{Apis, Cache, Projection},
    process::Shutdown,
};

/// A quota, a policy or a missing right can be fixed with no change that we watch.
pub const RECHECK: Duration = Duration::from_secs(10);
/// The pause after an error doubles from the first to the last. A longer one would prolong an outage that has ended.
const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(8)];

pub trait Controller: Sized + Send + Sync + 'static {
    const KIND: ResourceKind;
    /// The one that [`Stored::set_finalizer`] adds, for a kind that has more to clean up than its children.
    const FINALIZER: &str = "";
    /// When to try again what the API server has refused.
    const RECHECK: Duration = RECHECK;

    /// What is kept of an object, besides its status.
    type Object: Clone + PartialEq + Send + Sync;
    type Status: Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync;

    /// Cannot fail, so that an object that does not decode still gets a status and can still be deleted.
    fn decode(key: &ObjectKey, object: &Value) -> Self::Object;

    fn context(&self) -> &Context;

    /// Whether each of its own caches has had its first list.
    fn is_synced(&self) -> bool;

    /// Drops what is remembered of an object's dependencies: before each reconcile, and once the object has gone.
    fn forget(&self, _key: &ObjectKey) {}

    /// For a kind whose objects compete for something. Each holds this from before `reconcile` or `finalize` until its
    /// status is written, and is put off if it changed while it waited.
    fn lock(&self) -> Option<&tokio::sync::Mutex<()>> {
        None
    }

    /// Observe, default and validate, check the change, render, apply.
    fn reconcile(&self, stored: &mut Stored<Self>) -> impl Future<Output = kube::Result<Report<Self>>> + Send;

    /// For an object that is being deleted and has the finalizer. `None` lets it go.
    fn finalize(&self, _stored: &mut Stored<Self>) -> impl Future<Output = kube::Result<Option<Report<Self>>>> + Send {
        async { Ok(None) }
    }

    /// For an object that is being deleted and does not have the finalizer, or has just lost it.
    fn released(&self, _stored: &Stored<Self>) -> impl Future<Output = kube::Result<()>> + Send {
        async { Ok(()) }
    }

    /// The status of an object whose reconcile stopped short, and left whatever runs as it is.
    fn blocked(&self, stored: &Stored<Self>, why: Problem) -> impl Future<Output = kube::Result<Self::Status>> + Send;

    /// The Events that a change of status calls for.
    fn events(_before: &Self::Status, _now: &Self::Status) -> Vec<Event> {
        Vec::new()
    }

    /// For writes that must follow the status of a reconcile.
    fn reported(&self, _stored: &mut Stored<Self>) -> impl Future<Output = kube::Result<()>> + Send {
        async { Ok(()) }
    }
}

/// What a reconcile found.
pub struct Report<C: Controller> {
    pub status: C::Status,
    pub action: Action,
}

/// What every controller writes with.
pub struct Context {
    pub client: Client,
    pub metrics: Metrics,
    pub writer: Writer,
    recorder: Recorder,
}

impl Context {
    pub fn new(client: Client, metrics: Metrics) -> Self {
        let (writer, recorder) = (Writer::new(&client, &metrics), Recorder::new(client.clone(), MANAGER.into()));
        Self { client, metrics, writer, recorder }
    }

    pub async fn publish(&self, about: &Owner, all: impl IntoIterator<Item = Event>) {
        events::publish(about, all, &self.recorder, &self.metrics).await;
    }
}

/// An object of a controller's kind, as it was read.
pub struct Stored<C: Controller> {
    pub owner: Owner,
    pub revision: Revision,
    pub generation: Option<i64>,
    pub is_terminating: bool,
    pub object: C::Object,
    /// Empty if it does not decode.
    pub status: C::Status,
}

impl<C: Controller> Stored<C> {
    pub fn has_finalizer(&self) -> bool {
        self.revision.has_finalizer(C::FINALIZER)
    }

    pub async fn set_finalizer(&mut self, present: bool, context: &Context) -> kube::Result<()> {
        context.writer.set_finalizer(&self.owner, &mut self.revision, C::FINALIZER, present).await
    }

    /// Asks the API server.
    async fn is_current(&self, client: &Client) -> kube::Result<bool> {
        let key = &self.owner.key;
        let live = C::KIND.metadata_within(client, &key.namespace).get_opt(&key.name).await?;
        Ok(live.is_some_and(|live| live.metadata.resource_version.as_ref() == Some(&self.revision.version)))
    }

    /// Each Event follows a write by compare-and-swap, so there is none at rest, and none comes twice.
    async fn set_status(&mut self, status: C::Status, context: &Context) -> kube::Result<()> {
        if status != self.status {
            let json = serde_json::to_value(&status).map_err(kube::Error::SerdeError)?;
            if context.writer.set_status(&self.owner, &mut self.revision, json).await? {
                context.publish(&self.owner, C::events(&self.status, &status)).await;
            }
            self.status = status;
        }
        Ok(())
    }
}

impl<C: Controller> Clone for Stored<C> {
    fn clone(&self) -> Self {
        let (owner, revision) = (self.owner.clone(), self.revision.clone());
        Self { owner, revision, object: self.object.clone(), status: self.status.clone(), ..*self }
    }
}

impl<C: Controller> PartialEq for Stored<C> {
    fn eq(&self, other: &Self) -> bool {
        (&self.owner, &self.revision) == (&other.owner, &other.revision)
    }
}

impl<C: Controller> Projection for Stored<C> {
    type Source = Value;

    fn project(key: &ObjectKey, object: &Value) -> Option<Self> {
        let metadata = meta::of(object);
        Some(Self {
            owner: Owner::new(C::KIND, key.clone(), metadata.uid()),
            revision: Revision::of(&metadata),
            generation: metadata.generation,
            is_terminating: metadata.is_terminating(),
            object: C::decode(key, object),
            status: C::Status::deserialize(&object["status"]).unwrap_or_default(),
        })
    }
}

pub struct Driver<C: Controller> {
    pub controller: C,
    objects: Cache<Stored<C>>,
    /// How many reconciles in a row have failed for each object.
    failures: Mutex<HashMap<ObjectKey, u32>>,
}

impl<C: Controller> Driver<C> {
    pub fn new(controller: C, objects: Cache<Stored<C>>) -> Arc<Self> {
        controller.context().metrics.will_reconcile(C::KIND);
        Arc::new(Self { controller, objects, failures: Mutex::default() })
    }

    pub fn readiness(&self) -> Result<(), String> {
        let is_synced = self.objects.is_synced() && self.controller.is_synced();
        if is_synced { Ok(()) } else { Err("still reading the cluster".to_owned()) }
    }

    /// Waits for the caches, since an empty one would read as "everything is missing". False if a shutdown came first.
    pub async fn wait_for_caches(&self, shutdown: &Shutdown) -> bool {
        queue::wait_until(|| self.readiness().is_ok(), shutdown).await
    }

    /// Reconciles each key that is `triggered`, until the shutdown.
    pub async fn run(self: &Arc<Self>, triggered: impl Stream<Item = ObjectKey>, shutdown: &Shutdown) {
        queue::run(triggered, shutdown, |key| self.clone().handle(key)).await;
    }

    // The manual's filter for the controllers' log is `tombolo_controller=debug`.
    #[tracing::instrument(name = "reconcile", target = "tombolo_controller", skip_all, fields(namespace = key.namespace, name = key.name))]
    async fn handle(self: Arc<Self>, key: ObjectKey) -> Action {
        let Context { metrics, writer, .. } = self.controller.context();
        let Some(stored) = self.objects.get(&key) else {
            self.controller.forget(&key);
            self.failures.lock().remove(&key);
            writer.forget(&key);
            return None;
        };
        // The cache is behind. The newer object is on its way and causes another reconcile.
        if writer.has_overwritten(&key, &stored.revision) {
            return Some(ERROR_RETRY);
        }
        self.controller.forget(&key);
        let started = Instant::now();
        let result = match self.reconcile(stored.as_ref().clone()).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(Some(ERROR_RETRY)),
            result => result,
        };
        metrics.reconciled(C::KIND, result.is_ok(), started.elapsed());
        tracing::debug!(target: "tombolo_controller", took = ?started.elapsed(), "reconciled");
        let failures = &mut *self.failures.lock();
        let count = failures.remove(&key).unwrap_or_default();
        result.unwrap_or_else(|error| {
            tracing::warn!(%error, "failed; retrying");
            failures.insert(key, count.saturating_add(1));
            Some(backoff(count, rand::random()))
        })
    }

    async fn reconcile(&self, mut stored: Stored<C>) -> kube::Result<Action> {
        let (controller, context) = (&self.controller, self.controller.context());
        let guard = OptionFuture::from(controller.lock().map(|lock| lock.lock())).await;
        if guard.is_some() && !stored.is_current(&context.client).await? {
            return Ok(Some(ERROR_RETRY));
        }
        let outcome = match (stored.is_terminating, stored.has_finalizer()) {
            (false, _) => controller.reconcile(&mut stored).await.map(Some),
            (true, true) => self.finalize(&mut stored).await,
            // The garbage collector removes the children.
            (true, false) => controller.released(&stored).await.map(|()| None),
        };
        match outcome {
            Ok(None) => Ok(None),
            Ok(Some(Report { status, action })) => {
                stored.set_status(status, context).await?;
                controller.reported(&mut stored).await.map(|()| action)
            }
            Err(error) if is_refusal(&error) => {
                let reason = if stored.is_terminating { "DeleteFailed" } else { "ApplyFailed" };
                let status = controller.blocked(&stored, Problem::new(reason, explain(&error))).await?;
                stored.set_status(status, context).await.map(|()| Some(C::RECHECK))
            }
            Err(error) => Err(error),
        }
    }

    async fn finalize(&self, stored: &mut Stored<C>) -> kube::Result<Option<Report<C>>> {
        let waiting = self.controller.finalize(stored).await?;
        if waiting.is_none() {
            stored.set_finalizer(false, self.controller.context()).await?;
            self.controller.released(stored).await?;
        }
        Ok(waiting)
    }
}

/// `jitter`, from 0 to 1, takes off up to a half, so that objects that failed together do not retry together.
fn backoff(earlier_failures: u32, jitter: f64) -> Duration {
    let [first, last] = BACKOFF;
    first.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(last).mul_f64(1.0 - jitter / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_after_errors_doubles_up_to_its_limit_and_jitter_takes_off_up_to_a_half() {
        let pauses = |jitter| [0, 1, 2, 3, 4, u32::MAX].map(|failures| backoff(failures, jitter).as_millis());
        assert_eq!(pauses(0.0), [1000, 2000, 4000, 8000, 8000, 8000]);
        assert_eq!(pauses(1.0), [500, 1000, 2000, 4000, 4000, 4000]);
    }
}
