//! Backends that are a cluster's VMs. There is a pool for each cluster and port that a route or a check uses.

mod dialer;

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use arc_swap::ArcSwap;
use tombolo_api::{
    dataplane::{Backend, IngressCheck, ProxyConfig},
    value::ObjectKey,
};

use self::dialer::Dialer;
use crate::{
    members::Members,
    metrics::Metrics,
    options::Limits,
    pool::{CheckedPool, Pool},
};

/// One port of one cluster's VMs.
#[derive(Debug)]
pub struct WorkerPool {
    pub cluster: ObjectKey,
    pub pool: Arc<Pool>,
    pub dialer: Arc<Dialer>,
}

/// The pools, and the tasks that check their workers. Dropping it stops the checks.
pub struct Workers {
    dialer: Arc<Dialer>,
    metrics: Arc<Metrics>,
    members: Arc<ArcSwap<Members>>,
    pools: HashMap<(ObjectKey, u16), Checked>,
    ingress_checks: Vec<IngressCheck>,
}

struct Checked {
    hosts: CheckedPool<Dialer>,
    /// In place of the cluster's members.
    address: Option<Ipv4Addr>,
}

impl Workers {
    pub fn new(vlan: &str, limits: Limits, metrics: Arc<Metrics>, members: Arc<ArcSwap<Members>>) -> Self {
        Self {
            dialer: Arc::new(Dialer::new(vlan, limits)),
            metrics,
            members,
            pools: HashMap::new(),
            ingress_checks: Vec::new(),
        }
    }

    pub fn set_members(&mut self, members: Members) {
        for ((cluster, _), checked) in &mut self.pools {
            checked.follow(cluster, &members);
        }
        self.members.store(Arc::new(members));
    }

    /// Ends the pools that `config` does not use. The others keep what they know.
    pub fn reload(&mut self, config: Option<&ProxyConfig>) {
        self.ingress_checks = config.map(|config| config.ingress_checks.clone()).unwrap_or_default();
        let mut used: HashMap<_, _> =
            self.ingress_checks.iter().map(|check| ((check.cluster.clone(), check.port), check.address)).collect();
        if let Some(config) = config {
            self.dialer.set_source(config.server);
            for route in config.listeners.iter().flat_map(|listener| &listener.routes) {
                if let Backend::Workers { cluster, port } = &route.backend {
                    used.insert((cluster.clone(), *port), None);
                }
            }
        }
        for ((cluster, port), _) in self.pools.extract_if(|key, pool| used.get(key) != Some(&pool.address)) {
            self.metrics.healthy_workers.remove(&labels(&cluster, port));
        }
        for ((cluster, port), address) in used {
            self.start(&cluster, port, address);
        }
    }

    pub fn pool(&mut self, cluster: &ObjectKey, port: u16) -> Arc<WorkerPool> {
        let pool = self.start(cluster, port, None);
        Arc::new(WorkerPool { cluster: cluster.clone(), pool, dialer: self.dialer.clone() })
    }

    /// Whether a router answers each ingress check, by its label, as far as that is known.
    pub fn routers(&self) -> BTreeMap<String, bool> {
        let outcome = |check: &IngressCheck| {
            Some((check.label(), self.pools.get(&(check.cluster.clone(), check.port))?.hosts.pool.is_up()?))
        };
        self.ingress_checks.iter().filter_map(outcome).collect()
    }

    fn start(&mut self, cluster: &ObjectKey, port: u16, address: Option<Ipv4Addr>) -> Arc<Pool> {
        let checked = self.pools.entry((cluster.clone(), port)).or_insert_with(|| {
            let healthy = self.metrics.healthy_workers.get_or_create_owned(&labels(cluster, port));
            let mut checked = Checked { hosts: CheckedPool::new(port, self.dialer.clone(), healthy), address };
            checked.follow(cluster, &self.members.load());
            checked
        });
        checked.hosts.pool.clone()
    }
}

impl Checked {
    fn follow(&mut self, cluster: &ObjectKey, members: &Members) {
        let addresses = self.address.map_or_else(|| members.of(cluster), |address| [address].into());
        self.hosts.set_hosts(&addresses.into_iter().map(IpAddr::V4).collect());
    }
}

fn labels(cluster: &ObjectKey, port: u16) -> [(&'static str, String); 2] {
    // Not `cluster`, which many a Prometheus adds to every series.
    [("hosted_cluster", cluster.to_string()), ("port", port.to_string())]
}
