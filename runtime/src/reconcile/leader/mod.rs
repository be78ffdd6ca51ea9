//! Leader election, so that of a controller's replicas only one writes.
//!
//! A controller is built on [`Leadership::client`], which enforces that: it holds a standby's requests back, so that
//! its caches stay empty, and it refuses the writes of a leader whose Lease may have run out.

mod election;

use std::{
    fmt,
    time::{Duration, SystemTime},
};

pub use election::Candidate;
use election::Election;
use hyper::{Method, Request};
use kube::{Client, client::Body};
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tower::{BoxError, service_fn};

use crate::process::Shutdown;

/// How long after asking for a renewal a leader may write. The rest of the Lease's duration is for writes in flight.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
enum Role {
    /// It has yet to read the Lease, or to write one that is free.
    Undecided,
    Standby,
    /// As of this renewal, by both clocks: the monotonic one stops while a laptop sleeps.
    Leader(Instant, SystemTime),
    /// There is no election.
    Alone,
}

impl Role {
    fn renewed_now() -> Self {
        Self::Leader(Instant::now(), SystemTime::now())
    }

    fn was_elected(&self) -> bool {
        matches!(self, Self::Leader(..) | Self::Alone)
    }

    fn may_write(&self) -> bool {
        match self {
            Self::Leader(asked, wall) => asked.elapsed().max(wall.elapsed().unwrap_or_default()) < RENEW_DEADLINE,
            other => other.was_elected(),
        }
    }
}

pub enum Ended {
    Stopped,
    /// Another process leads. What this one remembers is stale, so it can stand by only by starting afresh.
    Displaced,
}

#[derive(Clone)]
pub struct Leadership {
    client: Client,
    candidate: Option<Candidate>,
    role: watch::Sender<Role>,
}

impl Leadership {
    /// With no candidate, this process leads from the start.
    pub fn new(client: &Client, candidate: Option<Candidate>) -> Self {
        let role = watch::Sender::new(if candidate.is_some() { Role::Undecided } else { Role::Alone });
        Self { client: client.clone(), candidate, role }
    }

    pub fn is_leading(&self) -> bool {
        self.role.borrow().may_write()
    }

    /// A standby is ready as it is, and a leader once its `caches` are.
    pub fn readiness(&self, caches: Result<(), String>) -> Result<(), String> {
        match *self.role.borrow() {
            Role::Undecided => Err("still looking for the leader".to_owned()),
            Role::Standby => Ok(()),
            Role::Leader(..) | Role::Alone => caches,
        }
    }

    pub fn client(&self) -> Client {
        let (client, role) = (self.client.clone(), self.role.subscribe());
        let fenced = service_fn(move |request: Request<Body>| {
            let (client, mut role) = (client.clone(), role.clone());
            async move {
                let may_write = role.wait_for(Role::was_elected).await?.may_write();
                if request.method() != Method::GET && !may_write {
                    // Reconciles that failed and came again at once would keep a starved process from its renewal.
                    // The write is refused even then, since it may be stale.
                    let _ = timeout(RENEW_DEADLINE, role.wait_for(Role::may_write)).await;
                    return Err(BoxError::from("this controller has not renewed its Lease, so it does not write"));
                }
                Ok(client.send(request).await?)
            }
        });
        Client::new(fenced, self.client.default_namespace())
    }

    /// Takes part in the election until `work` ends, which it must once `shutdown` is cancelled. Cancels that to give
    /// way. Only a take-over can fail.
    pub async fn run(&self, work: impl Future<Output = ()>, shutdown: &Shutdown) -> anyhow::Result<Ended> {
        let Some(candidate) = &self.candidate else {
            work.await;
            return Ok(Ended::Stopped);
        };
        let mut election = Election::new(&self.client, candidate, &self.role);
        let outcome = tokio::select! {
            () = work => None,
            lost = election.campaign(shutdown) => Some(lost.map(|()| Ended::Displaced)),
        };
        self.role.send_replace(Role::Undecided);
        shutdown.cancel();
        match outcome {
            Some(outcome) => outcome,
            None => Ok(election.resign().await),
        }
    }

    /// Mutes `collector` while another replica may lead, so that no series counts twice.
    pub fn only_while_leading(&self, collector: impl Collector) -> Box<dyn Collector> {
        Box::new(WhileLeading(self.clone(), collector))
    }
}

impl Collector for Leadership {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let help = "Whether this replica is the one that reconciles.";
        let mut gauge = encoder.encode_descriptor("tombolo_controller_leader", help, None, MetricType::Gauge)?;
        gauge.encode_gauge(&i64::from(self.is_leading()))
    }
}

impl fmt::Debug for Leadership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.role.borrow().fmt(f)
    }
}

#[derive(Debug)]
struct WhileLeading<C>(Leadership, C);

impl<C: Collector> Collector for WhileLeading<C> {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        if self.0.is_leading() { self.1.encode(encoder) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_write_with_no_lease_is_never_sent_and_fails_only_once_a_retry_can_succeed() {
        let sent = service_fn(async |_: Request<Body>| Ok::<_, BoxError>(hyper::Response::new(Body::empty())));
        let leadership = Leadership::new(&Client::new(sent, "default"), None);
        leadership.role.send_replace(Role::Leader(Instant::now(), SystemTime::now() - RENEW_DEADLINE));
        let client = leadership.client();
        let write = || client.send(Request::post("/").body(Body::empty()).unwrap());
        let mut refused = std::pin::pin!(write());
        for _ in 0..100 {
            assert!(futures::poll!(&mut refused).is_pending());
            tokio::task::yield_now().await;
        }
        leadership.role.send_replace(Role::renewed_now());
        assert!(refused.await.unwrap_err().to_string().contains("has not renewed its Lease"));
        assert!(write().await.is_ok());
    }

    #[test]
    fn a_leader_stops_writing_when_either_clock_says_so_and_a_clock_set_back_buys_no_time() {
        let (now, wall) = (Instant::now(), SystemTime::now());
        assert!(Role::Leader(now, wall + RENEW_DEADLINE).may_write());
        assert!(!Role::Leader(now, wall - RENEW_DEADLINE).may_write());
        assert!(!Role::Leader(now - RENEW_DEADLINE, wall + RENEW_DEADLINE).may_write());
        assert!(!Role::Standby.may_write());
    }
}
