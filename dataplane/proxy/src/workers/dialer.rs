//! Connects to a cluster's VMs, for clients and for health checks.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use tokio::{net::TcpStream, sync::Semaphore, time::Instant};

use crate::{
    dial::dial_from,
    metrics::Dropped,
    options::Limits,
    pool::{Health, HealthCheck, Outcome, Pool},
    ports::{Next, Origin},
};

/// Over all pools. Each takes a descriptor.
const MAX_CHECKS: usize = 64;
/// For how many periods a worker counts as new.
const NEW_FOR: u32 = 5;

/// All pools of workers share one.
#[derive(Debug)]
pub struct Dialer {
    vlan: String,
    source: AtomicU32,
    limits: Limits,
    checks: Semaphore,
}

impl Dialer {
    pub fn new(vlan: &str, limits: Limits) -> Self {
        Self { vlan: vlan.to_owned(), source: AtomicU32::new(0), limits, checks: Semaphore::new(MAX_CHECKS) }
    }

    pub fn set_source(&self, source: Ipv4Addr) {
        self.source.store(source.to_bits(), Relaxed);
    }

    /// Tries the healthy workers from the one whose turn it is, then those whose first check has not ended.
    pub async fn connect(&self, pool: &Pool, deadline: Instant) -> Result<TcpStream, Dropped> {
        let [healthy, unchecked] = pool.candidates();
        let (count, mut failure) = (healthy.len() + unchecked.len(), Dropped::NoHealthyWorker);
        for (index, worker) in healthy.iter().chain(&unchecked).enumerate() {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                break;
            }
            let time_limit = if index + 1 == count { left } else { left.min(self.limits.attempt) };
            match self.dial(*worker, time_limit).await {
                Ok(stream) => return Ok(stream),
                Err(dropped) if index < healthy.len() => {
                    failure = dropped;
                    pool.recheck(worker.ip());
                }
                Err(_) => {}
            }
        }
        Err(failure)
    }

    /// A guest may report any address, so this never leaves the VLAN or comes back to the proxy.
    async fn dial(&self, worker: SocketAddr, time_limit: Duration) -> Result<TcpStream, Dropped> {
        let source = Ipv4Addr::from_bits(self.source.load(Relaxed));
        if worker.ip() == source || worker.ip().is_unspecified() {
            return Err(Dropped::Loop);
        }
        dial_from(Some(Origin { device: &self.vlan, address: source }), worker, time_limit, Next::Wait).await
    }
}

impl HealthCheck for Dialer {
    const RETRIES: bool = false;

    async fn run(&self, worker: SocketAddr) -> Outcome {
        let _slot = self.checks.acquire().await;
        // Long enough for one lost SYN to be sent again.
        match self.dial(worker, self.limits.attempt * 3 / 2).await {
            Ok(_) => Outcome::Passed,
            Err(Dropped::NoSocket) => Outcome::Unknown,
            Err(_) => Outcome::Failed(String::new()),
        }
    }

    fn pause(&self, pool: &Pool, age: Duration, passed: bool) -> (Duration, Duration) {
        let Limits { check, recheck, .. } = self.limits;
        // Most workers of a large cluster run no router, so being down is not enough to be checked more often.
        let is_awaited = !passed && (age < check * NEW_FOR || pool.healthy.get() == 0);
        let crowd = (1 + pool.size() / MAX_CHECKS) as u32;
        let pause = if is_awaited { check.min(recheck * crowd) } else { check };
        (recheck.min(pause), pause)
    }

    fn log_change(worker: SocketAddr, health: Health, _: &str) {
        tracing::debug!(address = %worker.ip(), port = worker.port(), ?health, "a worker's health changed");
    }
}
