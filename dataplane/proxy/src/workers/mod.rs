//! Backends that are a cluster's VMs. There is a pool for each cluster and port that a route or a check uses.

mod pool;

use std::{
    collections::{BTreeMap, HashMap},
    net::Ipv4Addr,
    sync::Arc,
};

use arc_swap::ArcSwap;
pub use pool::Pool;
use pool::Reach;
use tokio::{runtime::Handle, task::AbortHandle};
use tombolo_api::{
    dataplane::{Backend, IngressCheck, ProxyConfig},
    value::ObjectKey,
};

use crate::{Limits, members::Members, metrics::Metrics};

/// The pools, and the tasks that check their workers. Dropping it stops the checks.
pub struct Workers {
    reach: Arc<Reach>,
    metrics: Arc<Metrics>,
    members: Arc<ArcSwap<Members>>,
    pools: HashMap<(ObjectKey, u16), Checked>,
    ingress_checks: Vec<IngressCheck>,
}

struct Checked {
    pool: Arc<Pool>,
    /// In place of the cluster's members.
    address: Option<Ipv4Addr>,
    /// Members may be set from any thread.
    runtime: Handle,
    checks: HashMap<Ipv4Addr, Check>,
}

struct Check(AbortHandle);

impl Drop for Check {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Workers {
    pub fn new(vlan: &str, limits: Limits, metrics: Arc<Metrics>, members: Arc<ArcSwap<Members>>) -> Self {
        Self {
            reach: Arc::new(Reach::new(vlan, limits)),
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
            self.reach.set_source(config.server);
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

    pub fn pool(&mut self, cluster: &ObjectKey, port: u16) -> Arc<Pool> {
        self.start(cluster, port, None)
    }

    /// Whether a router answers each ingress check, by its label, as far as that is known.
    pub fn routers(&self) -> BTreeMap<String, bool> {
        let outcome = |check: &IngressCheck| {
            Some((check.label(), self.pools.get(&(check.cluster.clone(), check.port))?.pool.is_up()?))
        };
        self.ingress_checks.iter().filter_map(outcome).collect()
    }

    fn start(&mut self, cluster: &ObjectKey, port: u16, address: Option<Ipv4Addr>) -> Arc<Pool> {
        let checked = self.pools.entry((cluster.clone(), port)).or_insert_with(|| {
            let healthy = self.metrics.healthy_workers.get_or_create_owned(&labels(cluster, port));
            let pool = Arc::new(Pool::new(cluster.clone(), port, self.reach.clone(), healthy));
            let mut checked = Checked { pool, address, runtime: Handle::current(), checks: HashMap::new() };
            checked.follow(cluster, &self.members.load());
            checked
        });
        checked.pool.clone()
    }
}

impl Checked {
    fn follow(&mut self, cluster: &ObjectKey, members: &Members) {
        let addresses = self.address.map_or_else(|| members.of(cluster), |address| [address].into());
        self.checks.retain(|address, _| addresses.contains(address));
        for (address, doubted) in self.pool.set_workers(&addresses) {
            let task = self.runtime.spawn(self.pool.clone().keep_checking(address, doubted));
            self.checks.insert(address, Check(task.abort_handle()));
        }
    }
}

fn labels(cluster: &ObjectKey, port: u16) -> [(&'static str, String); 2] {
    // Not `cluster`, which many a Prometheus adds to every series.
    [("hosted_cluster", cluster.to_string()), ("port", port.to_string())]
}
