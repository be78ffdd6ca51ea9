//! One port of one cluster's VMs: which of them accept connections, and whose turn it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    net::TcpStream,
    sync::{Notify, Semaphore},
    time::{Instant, sleep, timeout},
};
use tombolo_api::value::ObjectKey;

use crate::{
    Limits,
    backend::dial_from,
    metrics::Dropped,
    ports::{Next, Origin},
};

/// Over all pools. Each takes a descriptor.
const MAX_CHECKS: usize = 64;
/// For how many periods a worker counts as new.
const NEW_FOR: u32 = 5;

/// How all pools reach their workers.
#[derive(Debug)]
pub struct Reach {
    vlan: String,
    source: AtomicU32,
    limits: Limits,
    checks: Semaphore,
}

impl Reach {
    pub fn new(vlan: &str, limits: Limits) -> Self {
        Self { vlan: vlan.to_owned(), source: AtomicU32::new(0), limits, checks: Semaphore::new(MAX_CHECKS) }
    }

    pub fn set_source(&self, source: Ipv4Addr) {
        self.source.store(source.to_bits(), Relaxed);
    }

    /// A guest may report any address, so this never leaves the VLAN or comes back to the proxy.
    async fn dial(&self, address: Ipv4Addr, port: u16, patience: Duration) -> Result<TcpStream, Dropped> {
        let source = Ipv4Addr::from_bits(self.source.load(Relaxed));
        if address == source || address.is_unspecified() {
            return Err(Dropped::Loop);
        }
        dial_from(Some(Origin { device: &self.vlan, address: source }), (address, port).into(), patience, Next::Wait)
            .await
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Health {
    Unchecked,
    Up,
    Down,
}

#[derive(Debug)]
struct Worker {
    health: Health,
    /// Asks for an early check.
    doubted: Arc<Notify>,
}

#[derive(Debug)]
pub struct Pool {
    pub cluster: ObjectKey,
    pub port: u16,
    reach: Arc<Reach>,
    workers: Mutex<BTreeMap<Ipv4Addr, Worker>>,
    turn: AtomicUsize,
    healthy: Gauge,
}

impl Pool {
    pub(super) fn new(cluster: ObjectKey, port: u16, reach: Arc<Reach>, healthy: Gauge) -> Self {
        Self { cluster, port, reach, workers: Mutex::default(), turn: AtomicUsize::new(0), healthy }
    }

    /// Returns the workers that are new, each for [`keep_checking`](Self::keep_checking).
    pub(super) fn set_workers(&self, addresses: &BTreeSet<Ipv4Addr>) -> Vec<(Ipv4Addr, Arc<Notify>)> {
        let mut workers = self.workers.lock();
        workers.retain(|address, _| addresses.contains(address));
        let new = addresses.iter().filter(|address| !workers.contains_key(address));
        let new: Vec<(_, Arc<Notify>)> = new.map(|address| (*address, Arc::default())).collect();
        for (address, doubted) in &new {
            workers.insert(*address, Worker { health: Health::Unchecked, doubted: doubted.clone() });
        }
        self.healthy.set(having(&workers, Health::Up).count() as i64);
        new
    }

    /// Whether any worker takes connections. `None` while that depends on a first check.
    pub(super) fn is_up(&self) -> Option<bool> {
        let workers = self.workers.lock();
        let any = |health| having(&workers, health).next().is_some();
        (any(Health::Up) || !any(Health::Unchecked)).then(|| any(Health::Up))
    }

    /// Tries the healthy workers from the one whose turn it is, then those whose first check has not ended.
    pub async fn connect(&self, deadline: Instant) -> Result<TcpStream, Dropped> {
        let (candidates, healthy) = self.candidates();
        let mut failure = Dropped::NoHealthyWorker;
        for (index, address) in candidates.iter().enumerate() {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                break;
            }
            let patience = if index + 1 == candidates.len() { left } else { left.min(self.reach.limits.attempt) };
            match self.reach.dial(*address, self.port, patience).await {
                Ok(stream) => return Ok(stream),
                Err(dropped) if index < healthy => {
                    failure = dropped;
                    if let Some(worker) = self.workers.lock().get(address) {
                        worker.doubted.notify_one();
                    }
                }
                Err(_) => {}
            }
        }
        Err(failure)
    }

    /// In the order to try them, and how many of them are healthy.
    fn candidates(&self) -> (Vec<Ipv4Addr>, usize) {
        let workers = self.workers.lock();
        let turn = self.turn.fetch_add(1, Relaxed);
        let [mut up, unchecked] = [Health::Up, Health::Unchecked].map(|health| {
            let mut addresses: Vec<_> = having(&workers, health).collect();
            let first = turn.checked_rem(addresses.len()).unwrap_or(0);
            addresses.rotate_left(first);
            addresses
        });
        let healthy = up.len();
        up.extend(unchecked);
        (up, healthy)
    }

    pub(super) async fn keep_checking(self: Arc<Self>, address: Ipv4Addr, doubted: Arc<Notify>) {
        let Limits { check, recheck, attempt, .. } = self.reach.limits;
        let since = Instant::now();
        loop {
            let outcome = {
                let _slot = self.reach.checks.acquire().await;
                // Long enough for one lost SYN to be sent again.
                self.reach.dial(address, self.port, attempt + attempt / 2).await.map(drop)
            };
            match outcome {
                Ok(()) => self.record(address, Health::Up),
                // Our own shortage says nothing about the worker.
                Err(Dropped::NoSocket) => {}
                Err(_) => self.record(address, Health::Down),
            }
            // Most workers of a large cluster run no router, so being down is not enough to be checked more often.
            let is_awaited = outcome.is_err() && (since.elapsed() < check * NEW_FOR || self.healthy.get() == 0);
            let crowd = (1 + self.workers.lock().len() / MAX_CHECKS) as u32;
            let pause = if is_awaited { check.min(recheck * crowd) } else { check };
            sleep(recheck.min(pause)).await;
            let _ = timeout(pause.saturating_sub(recheck), doubted.notified()).await;
        }
    }

    fn record(&self, address: Ipv4Addr, health: Health) {
        let mut workers = self.workers.lock();
        if let Some(worker) = workers.get_mut(&address).filter(|worker| worker.health != health) {
            tracing::debug!(%address, port = self.port, ?health, "a worker's health changed");
            worker.health = health;
            self.healthy.set(having(&workers, Health::Up).count() as i64);
        }
    }
}

fn having(workers: &BTreeMap<Ipv4Addr, Worker>, health: Health) -> impl Iterator<Item = Ipv4Addr> {
    workers.iter().filter(move |(_, worker)| worker.health == health).map(|(address, _)| *address)
}
