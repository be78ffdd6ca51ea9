//! The controller: pure rendering, then a thin shell that makes the cluster match it.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

mod children;
mod drift;
mod infra;
mod metrics;
mod owner;
mod queue;
mod quantity;
pub mod settings;
mod wakeups;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context as _;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tombolo_process::{Limits, Shutdown, probes, serve};

pub use settings::Settings;

pub struct Options {
    pub client: kube::Client,
    /// Where the claims on networks are kept.
    pub namespace: String,
    pub metrics_listen: SocketAddr,
    pub settings: Settings,
}

pub async fn run(options: Options, shutdown: Shutdown) -> anyhow::Result<()> {
    let address = options.metrics_listen;
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let mut registry = Registry::default();
    let (context, changes) = infra::Context::watch(options, metrics::Metrics::new(&mut registry));
    let context = Arc::new(context);
    let watched = context.clone();
    let probes = probes(registry, move || watched.readiness());
    tokio::join!(
        serve(listener, None, probes, Limits::default(), shutdown.clone()),
        infra::run(context, changes, shutdown)
    );
    Ok(())
}
