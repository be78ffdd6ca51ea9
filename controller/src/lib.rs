//! The controller: pure rendering, then a thin shell that makes the cluster match it.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

mod handover;
mod infra;
mod monitor;
pub mod network_addons;
pub mod optional;
pub mod placement;
pub mod preview;
mod scrapers;
pub mod settings;
pub mod sip;

use std::{net::SocketAddr, sync::Arc};

pub use handover::TakeOver;
pub use infra::{WatchedNamespaces, oooi};
pub use monitor::SecureMetrics;
use prometheus_client::registry::Registry;
pub use settings::Settings;
use tombolo_runtime::{process::Shutdown, reconcile::metrics::Metrics};

/// Every kind that tombolo serves.
pub const KINDS: [&dyn preview::Render; 4] =
    [&tombolo_api::InfraKind, &network_addons::NetworkAddonsKind, &placement::PlacementKind, &sip::SipKind];

pub struct Options {
    pub client: kube::Client,
    /// Where the claims on networks and the grants are kept.
    pub namespace: String,
    pub watched: WatchedNamespaces,
    /// The cluster's own ranges, beyond those that its API shows.
    pub ranges: Vec<ipnet::IpNet>,
    /// Anyone may use the attachments in these.
    pub shared_attachment_namespaces: Vec<String>,
    /// Whether this process holds a [`TakeOver`]. If not, it gives way to one that does.
    pub has_taken_over: bool,
    pub metrics_listen: SocketAddr,
    pub secure_metrics: Option<SecureMetrics>,
    pub settings: Settings,
}

pub enum Ended {
    Stopped,
    /// A local controller has taken over. The next [`run`] tells it to go ahead, and stands by.
    Displaced,
}

pub async fn run(options: Options, signalled: Shutdown) -> anyhow::Result<Ended> {
    options.settings.pod.check_priority_class(&options.client).await?;
    let shutdown = signalled.child_token();
    let turn = (!options.has_taken_over).then(|| handover::Turn::watch(&options.client, &options.namespace));
    let mut registry = Registry::default();
    let monitor = monitor::Monitor::listen(&options, &mut registry).await?;
    let (context, changes) = infra::Context::watch(options, Metrics::new(&mut registry));
    registry.register_collector(context.conditions());
    let context = Arc::new(context);
    let (watched, asked) = (context.clone(), turn.clone());
    let readiness = move || watched.readiness().and_then(|()| asked.as_ref().map_or(Ok(()), handover::Turn::readiness));
    let monitor = monitor.serve(registry, readiness, shutdown.clone());
    let reconcile = async {
        let Some(turn) = turn else { return infra::run(context, changes, shutdown.clone()).await };
        if shutdown.run_until_cancelled(turn.begins()).await.is_some() {
            let give_way = async {
                shutdown.run_until_cancelled(turn.ends()).await;
                shutdown.cancel();
            };
            tokio::join!(infra::run(context, changes, shutdown.clone()), give_way);
        }
    };
    tokio::join!(monitor, reconcile);
    Ok(if signalled.is_cancelled() { Ended::Stopped } else { Ended::Displaced })
}
