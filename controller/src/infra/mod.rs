//! The controller of the `Infra` kind. Start at [`reconcile`].
//!
//! Each of these uses only those before it: `render`, `observe`, `store`, `controller`, `hosted`, `check`, `apply`,
//! `status`, `reconcile`.

mod apply;
mod check;
mod controller;
mod hosted;
mod observe;
pub mod oooi;
mod preview;
mod problem;
mod reconcile;
mod render;
mod status;
mod store;

use std::sync::Arc;

use controller::InfraController;
use observe::{Queues, Triggered};
use prometheus_client::registry::Registry;
use tombolo_runtime::{
    process::Shutdown,
    reconcile::{driver::Driver, metrics::Metrics},
};

use crate::options::Options;

/// Starts the watches.
pub fn watch(options: Options, registry: &mut Registry) -> (Arc<Driver<InfraController>>, Triggered) {
    let (queues, triggered) = Queues::new();
    let controller = InfraController::watch(options, Metrics::new(registry), queues);
    registry.register_collector(Box::new(status::ConditionMetric::new(&controller)));
    let infras = controller.infras.clone();
    (Driver::new(controller, infras), triggered)
}

pub async fn run(driver: &Arc<Driver<InfraController>>, triggered: Triggered, shutdown: &Shutdown) {
    let controller = &driver.controller;
    if driver.wait_for_caches(shutdown).await {
        tokio::join!(
            driver.run(triggered.infras, shutdown),
            shutdown.run_until_cancelled(apply::teardown::sweep_forever(controller)),
            shutdown.run_until_cancelled(controller.grant_records.sweep_forever(&controller.caches.hosted)),
            shutdown.run_until_cancelled(hosted::provision::run(controller, triggered.hosted_clusters))
        );
    }
}
