//! The optional kinds. This is the one place that names them.

use std::{
    hash::{BuildHasher, RandomState},
    net::SocketAddr,
};

use tombolo_api::{
    manifest::{Checked, Document, check_optional},
    optional::OptionalKind,
};
use tombolo_network_addons as network_addons;
use tombolo_placement as placement;
use tombolo_process::Shutdown;
use tombolo_reconcile::optional::run as control;

pub const KINDS: &[OptionalKind] = &[network_addons::KIND, placement::KIND, tombolo_sip::KIND];

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve /metrics, /healthz and /readyz.
    #[arg(long, env = "TOMBOLO_METRICS_LISTEN", global = true, value_name = "ADDR", default_value = "0.0.0.0:8080")]
    metrics_listen: SocketAddr,
    /// Serve only the objects in these namespaces, for a kind that has namespaces. [default: all]
    #[arg(long, env = "TOMBOLO_WATCH_NAMESPACES", global = true, value_name = "NAMES", value_delimiter = ',', value_parser = crate::settings::namespace)]
    watch_namespaces: Vec<String>,
    #[command(subcommand)]
    kind: Kind,
}

#[derive(clap::Subcommand)]
enum Kind {
    /// Install Multus, the bridge plugin and the other add-ons that a NetworkAddonsConfig names.
    NetworkAddons(Box<network_addons::Settings>),
    /// Run OpenStack Placement for each PlacementAPI.
    PlacementApi(placement::Settings),
    /// Pick Metal3 hosts for each SIPCluster, and run its load balancers, jump hosts and sign-in.
    SipCluster(Box<tombolo_sip::Settings>),
}

pub async fn run(Args { metrics_listen, watch_namespaces, kind }: Args, shutdown: Shutdown) -> anyhow::Result<()> {
    let (client, watched) = (crate::connect().await?, crate::non_empty(watch_namespaces));
    match kind {
        Kind::NetworkAddons(settings) => {
            control(&network_addons::KIND, client, Vec::new(), metrics_listen, shutdown, |shell| {
                network_addons::controller::Addons::watch(shell, *settings)
            })
            .await
        }
        Kind::PlacementApi(settings) => {
            control(&placement::KIND, client, watched, metrics_listen, shutdown, |shell| {
                placement::controller::Placements::watch(shell, settings)
            })
            .await
        }
        Kind::SipCluster(settings) => {
            control(&tombolo_sip::KIND, client, watched, metrics_listen, shutdown, |shell| {
                tombolo_sip::controller::Sip::watch(shell, *settings)
            })
            .await
        }
    }
}

/// The manifests of one kind among `new`, each as an update of its namesake among `old`.
pub fn check<'a>(
    kind: &OptionalKind,
    namespace: &str,
    new: &'a [(String, Document)],
    old: &[(String, Document)],
) -> Vec<Checked<'a>> {
    check_optional(kind, namespace, new, old, RandomState::new().hash_one(kind.name))
}
