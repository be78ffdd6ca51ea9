//! The controller of the `Infra` kind.

mod claims;
mod context;
mod facts;
mod guests;
mod health;
mod hosted;
mod machines;
mod pod;
mod policies;
mod provision;
mod reconcile;
mod reloads;
mod render;
mod running;
mod status;
mod stored;
mod teardown;
mod trouble;
mod upkeep;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use kube::runtime::{
    Controller, WatchStreamExt,
    controller::{Action, Config},
    reflector::{ObjectRef, store::Writer},
    utils::Backoff,
    watcher,
};
use tokio::time::{Instant, sleep};

use tombolo_cluster::{Object, RETRY, kinds::INFRA};
use tombolo_process::Shutdown;

pub use context::Context;

const CONCURRENCY: u16 = 16;
/// Gathers the events that one reconcile's writes cause into one more reconcile.
const DEBOUNCE: Duration = Duration::from_millis(25);
const ERROR_RETRY: Duration = Duration::from_secs(2);

pub async fn run(context: Arc<Context>, changes: context::Changes, shutdown: Shutdown) {
    context.metrics.will_reconcile(INFRA);
    // An empty cache would read as "everything is missing".
    while context.readiness().is_err() {
        if shutdown.run_until_cancelled(sleep(Duration::from_millis(50))).await.is_none() {
            return;
        }
    }
    tracing::info!("reconciling");
    // Infras stay plain JSON, so that one that does not decode still gets a status and can still be deleted.
    let store = Writer::new(INFRA.resource());
    let reader = store.as_reader();
    let infras =
        watcher(INFRA.everywhere(&context.client), watcher::Config::default()).reflect(store).applied_objects();
    let controller = Controller::for_stream_with(infras, reader, INFRA.resource())
        .with_config(Config::default().concurrency(CONCURRENCY).debounce(DEBOUNCE))
        .trigger_backoff(Steady)
        .reconcile_on(changes.infras.map(|key| ObjectRef::new_with(&key.name, INFRA.resource()).within(&key.namespace)))
        .graceful_shutdown_on(shutdown.clone().cancelled_owned())
        .run(measured, |_, _, _| Action::requeue(ERROR_RETRY), context.clone());
    tokio::join!(
        controller.for_each(async |_| {}),
        shutdown.run_until_cancelled(teardown::sweep_forever(&context)),
        shutdown.run_until_cancelled(provision::run(&context, changes.hosted_clusters))
    );
}

#[tracing::instrument(name = "reconcile", skip_all, fields(namespace = object.metadata.namespace, name = object.metadata.name))]
async fn measured(object: Arc<Object>, context: Arc<Context>) -> Result<Action, kube::Error> {
    let started = Instant::now();
    let result = match reconcile::reconcile(stored::Stored::read(&object), &context).await {
        // The cache was behind. The newer object is on its way and causes another reconcile.
        Err(kube::Error::Api(status)) if status.is_conflict() => Ok(Action::requeue(ERROR_RETRY)),
        result => result.inspect_err(|error| tracing::warn!(%error, "failed; retrying")),
    };
    context.metrics.reconciled(INFRA, result.is_ok(), started.elapsed());
    result
}

/// Retries the watch at the pace of the caches.
struct Steady;

impl Iterator for Steady {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(RETRY)
    }
}

impl Backoff for Steady {
    fn reset(&mut self) {}
}
