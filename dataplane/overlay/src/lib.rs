//! The node agent of `OverlayNetwork`. It makes its node match the controller's config, and reports what is there.
//!
//! The kernel carries the packets and holds all the state. The agent changes only what differs, and undoes nothing
//! when it ends, so its restart drops no packet.

mod attribute;
mod events;
mod firewall;
mod flood;
mod links;
mod nftables;
mod node;
mod ports;
mod probe;
mod rules;
mod segment;
mod underlay;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::ConfigMap},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};
use tombolo_api::{
    kinds,
    meta::Meta,
    overlay::agent::{CONFIG_NAME, Config, Node, REPORT_ANNOTATION, Report},
    value::{ObjectKey, parse_label, parse_object_name},
};
use tombolo_runtime::{
    cluster::{Projection, Watch},
    process::Shutdown,
    reconcile::owner::MANAGER,
};

/// How soon it notices what no event shows: a route or a socket.
const ROUND: Duration = Duration::from_secs(5);
/// Gathers a burst of events into one round.
const PAUSE: Duration = Duration::from_millis(200);
/// A report that has not changed is written again after this, in case its Lease was deleted.
const REPEAT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// This node's name in the cluster.
    #[arg(long, env = "TOMBOLO_NODE_NAME", value_name = "NAME", value_parser = parse_object_name)]
    node_name: String,
    /// The operator's namespace, with the controller's config.
    #[arg(long, env = "TOMBOLO_OPERATOR_NAMESPACE", value_name = "NAME", value_parser = parse_label, default_value = "tombolo-system")]
    operator_namespace: String,
    /// Where to report.
    #[arg(long, env = "TOMBOLO_AGENT_NAMESPACE", value_name = "NAME", value_parser = parse_label, default_value = "tombolo-overlay")]
    agent_namespace: String,
}

#[derive(PartialEq)]
struct Published(Config);

impl Projection for Published {
    type Source = ConfigMap;

    fn project(_: &ObjectKey, map: &ConfigMap) -> Option<Self> {
        Config::read(map).map(Self)
    }
}

pub async fn run(args: Args, client: Client, shutdown: Shutdown) -> anyhow::Result<()> {
    shutdown.run_until_cancelled(follow(args, client)).await.unwrap_or(Ok(()))
}

async fn follow(Args { node_name, operator_namespace, agent_namespace }: Args, client: Client) -> anyhow::Result<()> {
    let (changed, key) = (Arc::new(Notify::new()), ObjectKey::new(operator_namespace, CONFIG_NAME));
    events::watch_links(changed.clone()).context("cannot listen for changes of links")?;
    events::watch_rules(changed.clone()).context("cannot listen for changes of nftables")?;
    let (watch, notify) =
        (Watch::new(&client, kinds::CONFIG_MAP).within(&key.namespace).named(&key.name), changed.clone());
    let published = watch.start_with(move |_, _: &Published| notify.notify_one());
    // Apart from the rounds, so that an API server that hangs holds up no repair.
    let (reports, latest) = watch::channel(None);
    tokio::spawn(keep_reported(Api::namespaced(client, &agent_namespace), latest));
    let (mut local, mut config) = (node::LocalNode::new(node_name.clone()), None);
    loop {
        // With no config, as when someone has deleted it, the last one stays in force.
        config = published.get(&key).or(config);
        if let Some(config) = config.clone() {
            let node = config.0.nodes.iter().find(|node| node.name == node_name).cloned();
            let report;
            (report, local) = spawn_blocking(move || (local.converge(&config.0), local)).await?;
            reports.send_replace(node.map(|node| (node, report)));
        }
        let _ = tokio::join!(timeout(local.next_round().unwrap_or(ROUND), changed.notified()), sleep(PAUSE));
    }
}

async fn keep_reported(leases: Api<Lease>, mut latest: watch::Receiver<Option<(Node, Report)>>) {
    let mut last = None::<(Report, Instant)>;
    while latest.changed().await.is_ok() {
        let Some((node, report)) = latest.borrow_and_update().clone() else { continue };
        let pause = if node.underlay == report.underlay { REPEAT } else { ROUND };
        if last.as_ref().is_none_or(|(last, at)| *last != report || at.elapsed() >= pause) {
            match timeout(ROUND, send(&leases, &node, &report)).await.context("timed out").flatten() {
                Ok(()) => last = Some((report, Instant::now())),
                Err(error) => tracing::warn!("cannot report; retrying: {error:#}"),
            }
        }
    }
}

async fn send(leases: &Api<Lease>, node: &Node, report: &Report) -> anyhow::Result<()> {
    let (name, uid) = (node.name.clone(), node.uid.clone());
    let owner = OwnerReference { api_version: "v1".into(), kind: "Node".into(), name, uid, ..Default::default() };
    let metadata =
        ObjectMeta { name: Some(node.name.clone()), owner_references: Some(vec![owner]), ..Default::default() };
    let lease = Lease {
        metadata: metadata.with_annotations([(REPORT_ANNOTATION, serde_json::to_string(report)?)]),
        spec: None,
    };
    leases.patch(&node.name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(lease)).await?;
    Ok(())
}
