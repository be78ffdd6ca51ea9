//! The controllers, one for each kind. Each renders its objects with pure code, and then makes the cluster match them.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

mod handover;
mod infra;
mod monitor;
pub mod network_addons;
mod objects;
pub mod optional;
mod options;
pub mod placement;
pub mod preview;
mod scrapers;
pub mod settings;
pub mod sip;

pub use handover::TakeOver;
pub use infra::oooi;
pub use options::{Options, SecureMetrics, WatchedNamespaces};
use prometheus_client::registry::Registry;
pub use settings::Settings;
use tombolo_runtime::process::Shutdown;

/// Every kind that tombolo serves.
pub const KINDS: [&dyn preview::Render; 4] = [
    &tombolo_api::InfraKind,
    &tombolo_api::network_addons::NetworkAddonsKind,
    &tombolo_api::placement::PlacementKind,
    &tombolo_api::sip::SipKind,
];

pub enum Ended {
    Stopped,
    /// A local controller has taken over. The next [`run`] tells it to go ahead, and stands by.
    Displaced,
}

/// Runs the controller of Infras.
pub async fn run(options: Options, signalled: Shutdown) -> anyhow::Result<Ended> {
    options.settings.pod.check_priority_class(&options.client).await?;
    let shutdown = signalled.child_token();
    let turn = (!options.has_taken_over).then(|| handover::Turn::watch(&options.client, &options.namespace));
    let mut registry = Registry::default();
    let monitor = monitor::Monitor::listen(&options, &mut registry).await?;
    let (driver, triggered) = infra::watch(options, &mut registry);
    let (watched, asked) = (driver.clone(), turn.clone());
    let readiness = move || watched.readiness().and_then(|()| asked.as_ref().map_or(Ok(()), handover::Turn::readiness));
    let monitor = monitor.serve(registry, readiness, shutdown.clone());
    let reconcile = async {
        let Some(turn) = turn else { return infra::run(&driver, triggered, &shutdown).await };
        if shutdown.run_until_cancelled(turn.begins()).await.is_some() {
            let give_way = async {
                shutdown.run_until_cancelled(turn.ends()).await;
                shutdown.cancel();
            };
            tokio::join!(infra::run(&driver, triggered, &shutdown), give_way);
        }
    };
    tokio::join!(monitor, reconcile);
    Ok(if signalled.is_cancelled() { Ended::Stopped } else { Ended::Displaced })
}
