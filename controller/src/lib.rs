//! The controller: pure rendering, then a thin shell that makes the cluster match it.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

mod children;
mod drift;
mod handover;
mod infra;
mod metrics;
mod owner;
mod quantity;
mod queue;
pub mod settings;
mod wakeups;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context as _;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tombolo_process::{Limits, Shutdown, probes, serve};

pub use handover::TakeOver;
pub use infra::{WatchedNamespaces, oooi};
pub use settings::Settings;

pub struct Options {
    pub client: kube::Client,
    /// Where the claims on networks are kept.
    pub namespace: String,
    pub watched: WatchedNamespaces,
    /// Whether this process holds a [`TakeOver`]. If not, it gives way to one that does.
    pub has_taken_over: bool,
    pub metrics_listen: SocketAddr,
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
    let address = options.metrics_listen;
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let mut registry = Registry::default();
    let (context, changes) = infra::Context::watch(options, metrics::Metrics::new(&mut registry));
    let context = Arc::new(context);
    let watched = context.clone();
    let probes = probes(registry, move || watched.readiness());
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
    tokio::join!(serve(listener, None, probes, Limits::default(), shutdown.clone()), reconcile);
    Ok(if signalled.is_cancelled() { Ended::Stopped } else { Ended::Displaced })
}
