//! Backends that are a cluster's VMs. There is a pool for each cluster and port that a route uses.

mod pool;

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
    sync::Arc,
};

use arc_swap::ArcSwap;
pub use pool::Pool;
use pool::Reach;
use tokio::{runtime::Handle, task::AbortHandle};
use tombolo_api::{
    dataplane::{Backend, ProxyConfig},
    value::ObjectKey,
};

use crate::{Limits, members::Members, metrics::Metrics};

/// The pools, and the tasks that check their workers. Dropping it stops the checks.
pub struct Workers {
    reach: Arc<Reach>,
    metrics: Arc<Metrics>,
    members: Arc<ArcSwap<Members>>,
    pools: HashMap<(ObjectKey, u16), Checked>,
}

struct Checked {
    pool: Arc<Pool>,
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
        Self { reach: Arc::new(Reach::new(vlan, limits)), metrics, members, pools: HashMap::new() }
    }

    pub fn set_members(&mut self, members: Members) {
        for ((cluster, _), checked) in &mut self.pools {
            checked.follow(cluster, &members);
        }
        self.members.store(Arc::new(members));
    }

    /// Ends the pools that `config` does not use. The others keep what they know.
    pub fn reload(&mut self, config: Option<&ProxyConfig>) {
        let mut used = HashSet::new();
        if let Some(config) = config {
            self.reach.set_source(config.server);
            for route in config.listeners.iter().flat_map(|listener| &listener.routes) {
                if let Backend::Workers { cluster, port } = &route.backend {
                    used.insert((cluster.clone(), *port));
                }
            }
        }
        for ((cluster, port), _) in self.pools.extract_if(|key, _| !used.contains(key)) {
            self.metrics.healthy_workers.remove(&labels(&cluster, port));
        }
    }

    pub fn pool(&mut self, cluster: &ObjectKey, port: u16) -> Arc<Pool> {
        let checked = self.pools.entry((cluster.clone(), port)).or_insert_with(|| {
            let healthy = self.metrics.healthy_workers.get_or_create_owned(&labels(cluster, port));
            let pool = Arc::new(Pool::new(port, self.reach.clone(), healthy));
            let mut checked = Checked { pool, runtime: Handle::current(), checks: HashMap::new() };
            checked.follow(cluster, &self.members.load());
            checked
        });
        checked.pool.clone()
    }
}

impl Checked {
    fn follow(&mut self, cluster: &ObjectKey, members: &Members) {
        let addresses = members.of(cluster);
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
