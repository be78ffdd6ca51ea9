//! The controller of the `Infra` kind.

mod claims;
mod conditions;
mod context;
mod events;
mod facts;
mod guests;
mod health;
mod hosted;
mod machines;
pub mod oooi;
mod outages;
mod pod;
mod policies;
mod preview;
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
mod watched;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use tombolo_api::value::ObjectKey;
use tombolo_cluster::kinds::INFRA;
use tombolo_process::Shutdown;

pub use context::Context;
pub use preview::{Preview, Scenery};
pub use watched::WatchedNamespaces;

use crate::queue::{self, Again, ERROR_RETRY};

pub async fn run(context: Arc<Context>, changes: context::Changes, shutdown: Shutdown) {
    context.metrics.will_reconcile(INFRA);
    // An empty cache would read as "everything is missing".
    while context.readiness().is_err() {
        if shutdown.run_until_cancelled(sleep(Duration::from_millis(50))).await.is_none() {
            return;
        }
    }
    tracing::info!("reconciling");
    tokio::join!(
        queue::run(changes.infras, &shutdown, |key| measured(key, context.clone())),
        shutdown.run_until_cancelled(teardown::sweep_forever(&context)),
        shutdown.run_until_cancelled(provision::run(&context, changes.hosted_clusters))
    );
}

#[tracing::instrument(name = "reconcile", skip_all, fields(namespace = key.namespace, name = key.name))]
async fn measured(key: ObjectKey, context: Arc<Context>) -> Again {
    let Some(infra) = context.infras.get(&key) else {
        context.forget(&key);
        return None;
    };
    // In both cases the cache is behind. The newer object is on its way and causes another reconcile.
    if context.superseded.take(&infra) {
        return Some(ERROR_RETRY);
    }
    let started = Instant::now();
    let result = match reconcile::reconcile(infra.as_ref().clone(), &context).await {
        Err(kube::Error::Api(status)) if status.is_conflict() => Ok(Some(ERROR_RETRY)),
        result => result.inspect_err(|error| tracing::warn!(%error, "failed; retrying")),
    };
    context.metrics.reconciled(INFRA, result.is_ok(), started.elapsed());
    tracing::debug!(took = ?started.elapsed(), "reconciled");
    result.unwrap_or(Some(ERROR_RETRY))
}
