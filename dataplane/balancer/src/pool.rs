//! One port of all hosts: which of them are healthy, and whose turn it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    net::TcpStream,
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tombolo_api::balancer::Check;
use tombolo_proxy::dial_directly;

use crate::{
    check::{Checker, Outcome},
    metrics::Lost,
};

/// How long a client waits for one host. It covers one lost SYN.
const ATTEMPT: Duration = Duration::from_millis(1500);
const MAX_ATTEMPTS: usize = 4;
/// The pause before a failed check is repeated, and the least between any two.
const RECHECK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Health {
    Unchecked,
    Up,
    Down,
}

struct Member {
    health: Health,
    /// Asks for an early check.
    doubted: Arc<Notify>,
    _checking: AbortOnDropHandle<()>,
}

pub struct Pool {
    port: u16,
    check: Mutex<Check>,
    checker: Arc<Checker>,
    members: Mutex<BTreeMap<IpAddr, Member>>,
    turn: AtomicUsize,
    healthy: Gauge,
}

impl Pool {
    pub fn new(port: u16, checker: Arc<Checker>, healthy: Gauge) -> Arc<Self> {
        let check = Check::Connect.into();
        Arc::new(Self { port, check, checker, members: Mutex::default(), turn: AtomicUsize::new(0), healthy })
    }

    /// What is known of a host that stays is kept. Each host's checks hold the pool, until it is given none.
    pub fn set_hosts(self: &Arc<Self>, hosts: &BTreeSet<IpAddr>, check: Check) {
        *self.check.lock() = check;
        let mut members = self.members.lock();
        members.retain(|host, _| hosts.contains(host));
        for &host in hosts {
            members.entry(host).or_insert_with(|| {
                let doubted = Arc::<Notify>::default();
                let checking = tokio::spawn(self.clone().keep_checking(host, doubted.clone()));
                Member { health: Health::Unchecked, doubted, _checking: AbortOnDropHandle::new(checking) }
            });
        }
        self.healthy.set(having(&members, Health::Up).len() as i64);
    }

    /// Tries the healthy hosts, from the one whose turn it is.
    pub async fn connect(&self) -> Result<TcpStream, Lost> {
        let mut failure = Lost::NoHealthyHost;
        for host in self.candidates().into_iter().take(MAX_ATTEMPTS) {
            if let Ok(stream) = dial_directly(SocketAddr::new(host, self.port), ATTEMPT).await {
                return Ok(stream);
            }
            failure = Lost::HostUnreachable;
            if let Some(member) = self.members.lock().get(&host) {
                member.doubted.notify_one();
            }
        }
        Err(failure)
    }

    /// A host that awaits its first check serves only while none is known to be healthy, as just after a start.
    fn candidates(&self) -> Vec<IpAddr> {
        let members = self.members.lock();
        let mut hosts = having(&members, Health::Up);
        if hosts.is_empty() {
            hosts = having(&members, Health::Unchecked);
        }
        let first = self.turn.fetch_add(1, Relaxed).checked_rem(hosts.len()).unwrap_or(0);
        hosts.rotate_left(first);
        hosts
    }

    async fn keep_checking(self: Arc<Self>, host: IpAddr, doubted: Arc<Notify>) {
        let mut last_passed = false;
        loop {
            let check = *self.check.lock();
            let outcome = self.checker.check(check, SocketAddr::new(host, self.port)).await;
            let is_first_failure = is_first_failure(&mut last_passed, &outcome);
            match outcome {
                Outcome::Passed => self.record(host, Health::Up, "it passes its check"),
                Outcome::Failed(why) if !is_first_failure => self.record(host, Health::Down, &why),
                Outcome::Failed(_) | Outcome::Unknown => {}
            }
            sleep(RECHECK).await;
            if !is_first_failure {
                let _ = timeout(self.checker.period().saturating_sub(RECHECK), doubted.notified()).await;
            }
        }
    }

    fn record(&self, host: IpAddr, health: Health, why: &str) {
        let mut members = self.members.lock();
        if let Some(member) = members.get_mut(&host).filter(|member| member.health != health) {
            tracing::info!(%host, port = self.port, ?health, "{why}");
            member.health = health;
            self.healthy.set(having(&members, Health::Up).len() as i64);
        }
    }
}

fn having(members: &BTreeMap<IpAddr, Member>, health: Health) -> Vec<IpAddr> {
    members.iter().filter(|(_, member)| member.health == health).map(|(host, _)| *host).collect()
}

/// One lost packet must not take a healthy host out. A check that could not be made says nothing either way.
fn is_first_failure(last_passed: &mut bool, outcome: &Outcome) -> bool {
    match outcome {
        Outcome::Passed => *last_passed = true,
        Outcome::Failed(_) => return std::mem::take(last_passed),
        Outcome::Unknown => {}
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_after_an_unknown_result_is_still_the_first() {
        let (failed, mut last_passed) = (|| Outcome::Failed(String::new()), false);
        let outcomes = [Outcome::Passed, Outcome::Unknown, failed(), Outcome::Unknown, failed()];
        assert_eq!(outcomes.map(|it| is_first_failure(&mut last_passed, &it)), [false, false, true, false, false]);
    }
}
