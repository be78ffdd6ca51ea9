//! The controller of the `Infra` kind.

mod allowlist;
mod children;
mod claims;
mod conditions;
mod context;
mod dependency;
mod events;
mod facts;
mod grant_records;
mod grants;
mod guests;
mod health;
mod hosted;
mod isolation;
mod ledgers;
mod link_checks;
mod machines;
pub mod oooi;
mod outages;
mod pod;
mod policies;
mod preview;
mod problem;
mod provision;
mod reconcile;
mod reloads;
mod render;
mod running;
mod status;
mod stored;
mod teardown;
mod upkeep;
mod watched;

use std::sync::Arc;

pub use context::Context;
use tokio::time::Instant;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::kinds::INFRA,
    process::Shutdown,
    reconcile::queue::{self, Action, ERROR_RETRY},
};
pub use watched::WatchedNamespaces;

pub async fn run(context: Arc<Context>, changes: context::Changes, shutdown: Shutdown) {
    context.metrics.will_reconcile(INFRA);
    if !queue::wait_until(|| context.readiness().is_ok(), &shutdown).await {
        return;
    }
    tokio::join!(
        queue::run(changes.infras, &shutdown, |key| measured(key, context.clone())),
        shutdown.run_until_cancelled(teardown::sweep_forever(&context)),
        shutdown.run_until_cancelled(grant_records::sweep_forever(&context)),
        shutdown.run_until_cancelled(provision::run(&context, changes.hosted_clusters))
    );
}

#[tracing::instrument(name = "reconcile", skip_all, fields(namespace = key.namespace, name = key.name))]
async fn measured(key: ObjectKey, context: Arc<Context>) -> Action {
    let Some(infra) = context.infras.get(&key) else {
        context.forget(&key);
        return None;
    };
    // The cache is behind. The newer object is on its way and causes another reconcile.
    if context.writer.has_overwritten(&key, &infra.revision) {
        return Some(ERROR_RETRY);
    }
    let started = Instant::now();
    let again = queue::measured(INFRA, &context.metrics, reconcile::reconcile(infra.as_ref().clone(), &context)).await;
    tracing::debug!(took = ?started.elapsed(), "reconciled");
    again
}
