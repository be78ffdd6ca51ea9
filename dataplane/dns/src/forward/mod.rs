//! Names that are not ours: from the cache, or from an upstream.

mod attempt;
mod cache;
mod failover;
mod search;
mod upstream;

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::SetOnce, task::JoinSet, time::timeout};
use tombolo_net::{Exhausted, Share, Shares, Transport, WireName};

use self::{attempt::Attempt, cache::Cache, upstream::Upstream};
pub use self::{search::SearchDomain, upstream::UpstreamHealth};
use crate::{
    Limits,
    metrics::{Dropped, Metrics, Outcome},
    wire::{Answer, LoopMark, Query, Question, Rcode, kind},
};

/// What outlives a change of upstreams.
#[derive(Debug)]
pub struct Context {
    pub limits: Limits,
    pub metrics: Metrics,
    mark: LoopMark,
    forwards: Shares,
    waiting: Shares,
}

impl Context {
    pub fn new(limits: Limits, metrics: Metrics) -> Self {
        let (forwards, waiting) = (Shares::new(limits.forwards), Shares::new(limits.waiting));
        Self { limits, metrics, mark: rand::random(), forwards, waiting }
    }
}

/// One list of upstreams, and what they have told us.
#[derive(Debug)]
pub struct Forwarder {
    context: Arc<Context>,
    runtime: Handle,
    upstreams: Vec<Arc<Upstream>>,
    search: Option<SearchDomain>,
    /// Under one lock, so that a question is never missing from both just as its answer arrives.
    known: Mutex<Known>,
}

#[derive(Debug)]
struct Known {
    cache: Cache,
    in_flight: HashMap<Arc<[u8]>, Flight>,
}

type Flight = Arc<SetOnce<Result<Arc<Answer>, Rcode>>>;

/// A query that waits for an upstream.
#[derive(Debug)]
pub struct Waiting {
    query: Query,
    flight: Flight,
    /// Set for a query that may be our own, come round through a resolver that dropped the loop mark.
    patience: Option<Duration>,
    context: Arc<Context>,
    _share: Share,
}

/// A query whose wait is over.
#[derive(Debug)]
pub struct Settled {
    query: Query,
    result: Result<Arc<Answer>, Rcode>,
}

impl Forwarder {
    /// Keeps `old` if its upstreams and domain are the same. Else only the health of those that stay is kept: other upstreams may
    /// give other answers.
    pub fn succeed(
        old: Option<&Arc<Self>>,
        context: &Arc<Context>,
        addresses: &[SocketAddr],
        search: Option<SearchDomain>,
    ) -> Arc<Self> {
        let known = old.map(|old| old.upstreams.as_slice()).unwrap_or_default();
        if let Some(old) =
            old.filter(|old| old.search == search && known.iter().map(|upstream| &upstream.address).eq(addresses))
        {
            return old.clone();
        }
        let (metrics, label) = (&context.metrics, |address: SocketAddr| [("upstream", address.to_string())]);
        for gone in known.iter().filter(|upstream| !addresses.contains(&upstream.address)) {
            metrics.upstream_up.remove(&label(gone.address));
        }
        let upstream = |address: &SocketAddr| {
            known.iter().find(|upstream| upstream.address == *address).cloned().unwrap_or_else(|| {
                let up = metrics.upstream_up.get_or_create_owned(&label(*address));
                Arc::new(Upstream::new(*address, context.limits.forwards.total, up))
            })
        };
        metrics.cache_bytes.set(0);
        Arc::new(Self {
            context: context.clone(),
            runtime: Handle::current(),
            upstreams: addresses.iter().map(upstream).collect(),
            search,
            known: Mutex::new(Known { cache: Cache::new(context.limits.cache_bytes), in_flight: HashMap::new() }),
        })
    }

    pub fn health(&self) -> Vec<UpstreamHealth> {
        self.upstreams.iter().map(|upstream| upstream.health()).collect()
    }

    /// Puts a question to each upstream that is down, or has been silent for `quiet`. Any reply is a sign of life.
    pub async fn check(&self, quiet: Duration) {
        // Resolvers answer this themselves (RFC 6303), so one that is cut off from the Internet does so promptly too.
        let Some(name) = WireName::from_text(b"1.0.0.127.in-addr.arpa") else { return };
        let question = Arc::new(Question { name, kind: kind::PTR, dnssec_ok: false, checking_disabled: false });
        let is_due = |upstream: &&Arc<Upstream>| !upstream.health().up || upstream.is_quiet(quiet, Instant::now());
        let attempt = |upstream: &Arc<Upstream>| {
            Attempt { context: self.context.clone(), upstream: upstream.clone(), question: question.clone() }.run()
        };
        self.upstreams.iter().filter(is_due).map(attempt).collect::<JoinSet<_>>().join_all().await;
    }

    /// Appends the reply to `out` if the cache has it. Else the query must wait.
    pub fn look_up(
        self: &Arc<Self>,
        query: &Query,
        source: IpAddr,
        transport: Transport,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Result<Option<Box<Waiting>>, Dropped> {
        if self.upstreams.is_empty() {
            return Err(Dropped::NoUpstream);
        }
        if query.bears(self.context.mark) {
            return Err(Dropped::Loop);
        }
        // The key borrows the end of `out` for a moment, so that a hit allocates nothing.
        let start = out.len();
        query.question.write_key(out);
        let mut known = self.known.lock();
        if let Some((answer, age)) = known.cache.get(out.get(start..).unwrap_or_default(), now) {
            out.truncate(start);
            query.reply_relayed(answer, age, transport, out);
            self.context.metrics.outcomes.count(Outcome::Cached);
            return Ok(None);
        }
        let key: Arc<[u8]> = out.drain(start..).collect();

        let over_limit = |exhausted| match exhausted {
            Exhausted::Source => Dropped::SourceForwardLimit,
            Exhausted::Total => Dropped::ForwardLimit,
        };
        let share = self.context.waiting.take(source).map_err(over_limit)?;
        let (outcome, flight) = match known.in_flight.get(&key) {
            Some(flight) => (Outcome::Coalesced, flight.clone()),
            None => {
                let (share, flight) = (self.context.forwards.take(source).map_err(over_limit)?, Flight::default());
                known.in_flight.insert(key.clone(), flight.clone());
                self.runtime.spawn(self.clone().fly(key, query.question.clone(), flight.clone(), share));
                (Outcome::Forwarded, flight)
            }
        };
        self.context.metrics.outcomes.count(outcome);
        let may_be_loop =
            outcome == Outcome::Coalesced && self.upstreams.iter().any(|upstream| upstream.address.ip() == source);
        let patience = may_be_loop.then_some(self.context.limits.resend);
        Ok(Some(Box::new(Waiting {
            query: query.clone(),
            flight,
            patience,
            context: self.context.clone(),
            _share: share,
        })))
    }

    async fn fly(self: Arc<Self>, key: Arc<[u8]>, question: Question, flight: Flight, share: Share) {
        let result = match (failover::resolve(&self.context, &self.upstreams, question.clone()).await, &self.search) {
            (Ok(answer), Some(search)) => search.screen(&question, answer, &self.context, &self.upstreams).await,
            (result, _) => result,
        };
        let result = result.map(Arc::new);
        let answer = result.clone().unwrap_or_else(|rcode| Arc::new(Answer::failure(rcode)));
        let mut known = self.known.lock();
        known.in_flight.remove(&key);
        known.cache.insert(key, answer, Instant::now());
        self.context.metrics.cache_bytes.set(known.cache.bytes() as i64);
        drop((known, share));
        let _ = flight.set(result);
    }
}

impl Waiting {
    pub async fn settle(self: Box<Self>) -> Settled {
        let landed = match self.patience {
            Some(patience) => timeout(patience, self.flight.wait()).await.ok(),
            None => Some(self.flight.wait().await),
        };
        match landed {
            Some(Ok(_)) => {}
            Some(Err(_)) => self.context.metrics.drops.count(Dropped::UpstreamsFailed),
            None => self.context.metrics.drops.count(Dropped::Loop),
        }
        let result = landed.cloned().unwrap_or(Err(Rcode::ServerFailure));
        Settled { query: self.query, result }
    }
}

impl Settled {
    pub fn reply(&self, transport: Transport, out: &mut Vec<u8>) {
        match &self.result {
            Ok(answer) => self.query.reply_relayed(answer, Duration::ZERO, transport, out),
            Err(rcode) => self.query.reply_error(*rcode, out),
        }
    }
}
