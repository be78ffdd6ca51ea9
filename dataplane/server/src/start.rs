//! Puts the parts together, for either form.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use prometheus_client::registry::Registry;
use tokio::{sync::watch, task::JoinSet};
use tombolo_api::dataplane::{ObjectNames, Outages};
use tombolo_dhcp::Storage;
use tombolo_dns::Devices;
use tombolo_runtime::process::Shutdown;

use crate::{
    cluster::{self, ConfigCache, Ledger},
    desired::Desired,
    election::{Elector, Key, Vitals},
    file::InfraFile,
    health::Health,
    leaks, link_checks, monitor,
    services::Services,
    supervisor::Supervisor,
    tenure::Tenure,
    vlan::Forwarding,
};

#[derive(Clone, Debug)]
pub struct Options {
    /// The interface on the VLAN.
    pub interface: String,
    pub state_dir: PathBuf,
    pub metrics_listen: Option<SocketAddr>,
    pub form: Form,
}

#[derive(Clone, Debug)]
pub enum Form {
    /// Serves the Infra in a file, on addresses that the interface already has.
    Standalone { infra: PathBuf },
    /// Serves what the controller wrote.
    Pod(Pod),
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub objects: ObjectNames,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The interface on the pod network.
    pub interface: String,
    /// The address of its node.
    pub node: Option<Ipv4Addr>,
    /// Turns ActiveStandby on.
    pub election_key_file: Option<PathBuf>,
}

/// Serves until `shutdown`. An error means that it could not start, or that one of its parts died.
pub async fn run(options: Options, shutdown: Shutdown) -> Result<()> {
    let Options { interface, state_dir: dir, metrics_listen, form } = options;
    let (desire, desired) = watch::channel(Desired::default());
    let (publish, health) = watch::channel(Health::default());
    let (found, outages) = watch::channel(Outages::default());
    let mut registry = Registry::default();
    // None of these ends unless it panics, and all stop when this function returns.
    let mut tasks = JoinSet::new();

    let mut infra_file = None;
    let (storage, tenure, pod_network) = match form {
        Form::Standalone { infra } => {
            infra_file = Some(InfraFile::open(infra, interface.clone(), &dir, desire)?);
            let is_forbidden = desired.borrow().revision.as_ref().is_some_and(|it| it.forbids_forwarding);
            if let Some(why) = Forwarding::read(&interface).explain(&interface).filter(|_| is_forbidden) {
                bail!(why);
            }
            create_state_dir(&dir)?;
            (Storage::Journal { dir }, Tenure::by_admin(&interface), None)
        }
        Form::Pod(pod) => {
            create_state_dir(&dir)?;
            let key = pod.election_key_file.as_deref().map(key).transpose()?;
            let api = cluster::connect(&pod.namespace).await?;
            let tenure = match key {
                Some(key) => {
                    let vitals = Vitals::default();
                    let elector = Elector::start(&interface, key, vitals.clone(), &mut registry)?;
                    let reached = move |reached| vitals.set_reaches_cluster(reached);
                    tasks.spawn(cluster::probe(api.clone(), pod.objects.config(), reached));
                    Tenure::by_election(&interface, elector)
                }
                None => Tenure::by_attachment(&interface),
            };
            tasks.spawn(cluster::follow_config(api.clone(), pod.objects.config(), ConfigCache::new(&dir), desire));
            let (probed, leaks) = watch::channel(None);
            tasks.spawn(leaks::watch(interface.clone(), pod.node, desired.clone(), probed));
            let interfaces = link_checks::Interfaces { vlan: interface.clone(), pod_network: pod.interface.clone() };
            tasks.spawn(link_checks::watch(interfaces, desired.clone(), health.clone(), found.clone()));
            tasks.spawn(cluster::report(api.clone(), pod.clone(), health.clone(), outages, leaks));
            (Storage::Ledger { dir, blobs: Arc::new(Ledger::new(api, pod.objects)) }, tenure, Some(pod.interface))
        }
    };

    let listener = metrics_listen.map(|address| monitor::listen(address, pod_network.as_deref())).transpose()?;
    let is_pod = pod_network.is_some();
    let services = Services::open(Devices { vlan: interface, pod_network }, storage, &mut registry)?;
    if let Some(file) = infra_file {
        tasks.spawn(file.follow());
    }
    if tenure.is_elected() {
        services.expect_peer();
    }
    tasks.spawn(services.share_hosts(desired.clone()));
    tasks.spawn(services.share_members(desired.clone()));
    if is_pod {
        tasks.spawn(services.watch_outages(health.clone(), found));
    }
    if let Some(listener) = listener {
        tasks.spawn(monitor::serve(listener, registry, health));
    }

    tokio::select! {
        outcome = Supervisor::new(services, tenure, desired, publish).run(shutdown) => outcome,
        Some(Err(error)) = tasks.join_next() => Err(error).context("a part of the data plane died"),
    }
}

fn create_state_dir(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create the state directory {}", dir.display()))
}

fn key(path: &Path) -> Result<Key> {
    let read = || anyhow::Ok(Key::new(&fs::read(path)?)?);
    read().with_context(|| format!("cannot use the election key in {}", path.display()))
}
