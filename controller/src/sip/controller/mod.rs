//! The thin shell that makes the hosts' labels and the services match the plan.

mod deploy;
mod digests;
mod hosts;
mod reconcile;
mod reload;
mod report;
mod secrets;
mod teardown;

use std::collections::{BTreeMap, BTreeSet};

use digests::{HostSketch, PodState};
use secrets::SecretReader;
use tokio::sync::Mutex;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::{Cache, kinds::ResourceKind},
    reconcile::{
        children::Children,
        legacy::{Controller, Shell, Stored},
        owner::uid_label,
        queue::Action,
    },
};

use crate::sip::{Settings, kinds, status::Obstacles};

const FINALIZER: &str = "sip.airship.airshipit.org/finalizer";

pub struct Sip {
    settings: Settings,
    children: Children,
    hosts: Cache<HostSketch>,
    secrets: SecretReader,
    pods: Cache<PodState>,
    /// The hash of the configuration that each load balancer's pod was last seen to run.
    loaded: parking_lot::Mutex<BTreeMap<ObjectKey, String>>,
    /// Two clusters that chose at once could each get part of what they need, and then neither the rest.
    turn: Mutex<()>,
}

/// One reconcile of one cluster.
struct Pass<'a> {
    sip: &'a Sip,
    shell: &'a Shell,
    cluster: Stored,
    obstacles: Obstacles,
    /// Whether a load balancer is known to run an earlier configuration.
    is_reloading: bool,
}

impl Sip {
    pub fn watch(shell: &Shell, settings: Settings) -> Self {
        let beside_hosts = |kind| shell.watch(kind).within_each(&host_scope(shell, &settings));
        let ours = |kind| shell.watch(kind).labelled(&uid_label(kinds::SIP_CLUSTER));
        let children = [
            kinds::SERVICE,
            kinds::DEPLOYMENT,
            kinds::SECRET,
            kinds::CONFIG_MAP,
            kinds::NETWORK_POLICY,
            kinds::DISRUPTION_BUDGET,
        ]
        .map(ours)
        .into();
        let (for_hosts, for_pods) = (shell.triggers.clone(), shell.triggers.clone());
        Self {
            children: Children::watch(kinds::SIP_CLUSTER, children, &shell.client, &shell.metrics, &shell.triggers),
            hosts: beside_hosts(kinds::BARE_METAL_HOST)
                .start_comparing(move |key, _| for_hosts.changed(&hosts_in(&key.namespace))),
            secrets: SecretReader::watch(beside_hosts(kinds::SECRET), shell),
            pods: ours(kinds::POD).start_with(move |_, pod: &PodState| for_pods.wake(&pod.owner)),
            loaded: parking_lot::Mutex::default(),
            turn: Mutex::new(()),
            settings,
        }
    }
}

/// The namespaces in which it has rights to hosts and their Secrets. With none, it has them everywhere.
fn host_scope(shell: &Shell, settings: &Settings) -> Vec<String> {
    let all = shell.namespaces.iter().chain(&settings.host_namespaces);
    BTreeSet::from_iter(all.filter(|it| !it.is_empty() && !shell.namespaces.is_empty()).cloned()).into_iter().collect()
}

/// The topic of all the hosts of a namespace.
fn hosts_in(namespace: &str) -> (ResourceKind, ObjectKey) {
    (kinds::BARE_METAL_HOST, ObjectKey::new(namespace, ""))
}

impl Controller for Sip {
    const KIND: ResourceKind = kinds::SIP_CLUSTER;

    fn is_synced(&self) -> bool {
        self.children.is_synced() && self.hosts.is_synced() && self.secrets.is_synced() && self.pods.is_synced()
    }

    async fn reconcile(&self, cluster: Stored, shell: &Shell) -> kube::Result<Action> {
        let _turn = self.turn.lock().await;
        Pass { sip: self, shell, cluster, obstacles: Obstacles::default(), is_reloading: false }.reconcile().await
    }
}
