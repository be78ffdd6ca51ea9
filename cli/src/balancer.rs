//! `tombolo balancer`.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use tombolo_balancer::Options;
use tombolo_runtime::process::Shutdown;

#[derive(clap::Args)]
pub struct Args {
    /// The ports, the hosts and their check, as the controller writes them. Edits to it are followed
    #[arg(long, env = "TOMBOLO_BALANCER_CONFIG", value_name = "FILE")]
    config: PathBuf,

    /// Listen only on this address, not on all
    #[arg(long, env = "TOMBOLO_BALANCER_ADDRESS", value_name = "IP")]
    address: Option<IpAddr>,

    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, env = "TOMBOLO_METRICS_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:8080")]
    metrics_listen: SocketAddr,
}

pub async fn run(Args { config, address, metrics_listen }: Args, shutdown: Shutdown) -> anyhow::Result<()> {
    tombolo_balancer::run(Options { config, address, metrics_listen }, shutdown).await
}
