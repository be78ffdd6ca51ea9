//! A pod's store: leases in shards that are written by compare-and-swap.
//!
//! Before it grants anything, a server *claims* the ledger: it reads every shard, and then writes every shard. If all
//! those writes succeed, it has seen every lease, and the next write of any other server fails, whichever shard that
//! goes to. After any failure, a server reads everything again before it writes.

mod claim;
mod snapshot;

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;

use super::{
    BlobError, Blobs, Context, IDLE, LocalCopy, Pause,
    budget::Budget,
    placement::Placement,
    shard::{self, Header},
};
use crate::engine::{Engine, Health, Ticket};

/// How soon releases, expiries and adoptions are written. Renewals wait for an eighth of the lease time.
const LAZY_END: Duration = Duration::from_secs(2);
/// How often a server at rest looks at one shard, to notice another writer.
const CHECK_EVERY: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);

enum Failure {
    Conflict,
    Unavailable(String),
}

impl From<BlobError> for Failure {
    fn from(error: BlobError) -> Self {
        match error {
            BlobError::Conflict => Self::Conflict,
            BlobError::Unavailable(cause) => Self::Unavailable(cause),
        }
    }
}

pub struct Ledger {
    context: Context,
    blobs: Arc<dyn Blobs>,
    /// How many shards the configuration says there are.
    configured: Arc<AtomicU32>,
    copy: LocalCopy,
    placement: Placement,
    budget: Budget,
    /// What we put on each shard.
    header: Header,
    /// The epoch of our last claim in this session that succeeded.
    claimed: Option<u64>,
    /// Whether a claim was begun and not finished.
    must_claim: bool,
    session: Option<u64>,
    /// When to next read, to check, to follow or to try again.
    next_read: Duration,
    checks: u32,
}

impl Ledger {
    pub fn new(context: Context, blobs: Arc<dyn Blobs>, configured: Arc<AtomicU32>, copy: LocalCopy) -> Self {
        Self {
            budget: Budget::new((context.clock)()),
            context,
            blobs,
            configured,
            copy,
            placement: Placement::default(),
            header: Header::default(),
            claimed: None,
            must_claim: true,
            session: None,
            next_read: Duration::ZERO,
            checks: 0,
        }
    }

    pub async fn step(&mut self) -> Pause {
        let time = (self.context.clock)();
        self.budget.refill(time);
        let (health, has_tickets, follows) = {
            let engine = self.context.engine.clone();
            let mut engine = engine.lock();
            if engine.session() != self.session {
                (self.session, self.claimed, self.must_claim) = (engine.session(), None, true);
                self.header.writer = RandomState::new().hash_one(time);
                self.next_read = time;
            }
            self.note_changes(&mut engine);
            engine.is_throttled = self
                .budget
                .is_throttling(engine.has_tickets() || (engine.has_parked() && *engine.health() != Health::Ready));
            (engine.health().clone(), engine.has_tickets(), engine.has_peer && engine.policy().is_some())
        };
        let may_read = time >= self.next_read;
        let outcome = match health {
            _ if self.session.is_none() && follows && may_read => return self.follow().await,
            _ if self.session.is_none() => return Pause::Idle(IDLE),
            Health::Ready if self.configured() > self.placement.count() => Err(Failure::Conflict),
            Health::Ready if self.budget.is_spent() => return Pause::For(IDLE),
            Health::Ready if has_tickets => self.grant().await,
            Health::Ready => match self.placement.due(time).first().filter(|_| self.budget.is_ample()) {
                Some(&index) => self.write(&[index], &[]).await,
                None if may_read => self.check().await,
                None => return Pause::Idle(IDLE),
            },
            _ if may_read && !self.budget.is_spent() => self.sync().await,
            _ => return Pause::Idle(IDLE),
        };
        match outcome {
            Ok(()) => Pause::For(self.budget.gap()),
            Err(failure) => self.fail(failure),
        }
    }

    pub async fn flush(&mut self) {
        self.note_changes(&mut self.context.engine.clone().lock());
        let due = self.placement.due(Duration::MAX);
        if !self.must_claim && !self.budget.is_spent() {
            let _ = self.write(&due, &[]).await;
        }
    }

    fn configured(&self) -> u32 {
        self.configured.load(Ordering::Relaxed)
    }

    fn fail(&mut self, failure: Failure) -> Pause {
        let time = (self.context.clock)();
        let mut engine = self.context.engine.lock();
        let (health, delay) = match failure {
            // Two servers that claim at once can both fail, so they must not try again in step.
            Failure::Conflict => (Health::Syncing, Duration::from_millis(RandomState::new().hash_one(time) % 100)),
            Failure::Unavailable(cause) => (Health::Failed(cause), RETRY),
        };
        self.next_read = time + delay;
        if engine.session() == self.session {
            engine.set_health(health, time.as_secs());
        }
        Pause::For(delay.min(IDLE))
    }

    /// Saves the table's changes in the local copy, and plans their writes to the ledger.
    fn note_changes(&mut self, engine: &mut Engine) {
        let (changes, adopted) = (engine.take_changes(), engine.take_adopted());
        self.copy.save(engine, &changes);
        if self.placement.count() == 0 {
            return;
        }
        let time = (self.context.clock)();
        for record in &changes {
            let is_renewal = record.is_open() && !adopted.contains(&record.address);
            let delay = if is_renewal { Duration::from_secs(record.term.into()) / 8 } else { LAZY_END };
            if !record.is_tombstone() || self.placement.home(record.address).is_some() {
                self.placement.mark_unwritten(record.address, time + delay);
            }
        }
    }

    /// Writes the leases that clients wait for, longest waiting first.
    async fn grant(&mut self) -> Result<(), Failure> {
        let (mut shards, mut seen) = (Vec::new(), BTreeSet::new());
        let mut tickets = {
            let engine = self.context.engine.clone();
            let mut engine = engine.lock();
            self.note_changes(&mut engine);
            let tickets = engine.tickets();
            let ended = tickets.iter().filter(|ticket| engine.table.live(ticket.address).is_none());
            ended.for_each(|ticket| self.placement.release(ticket.address));
            tickets
        };
        tickets.sort();
        self.placement.begin_batch();
        for ticket in &tickets {
            let index = self.placement.place(ticket.address);
            shards.extend(seen.insert(index).then_some(index));
        }
        self.write(&shards, &tickets).await
    }

    /// Writes shards at once, and answers the clients whose `tickets` went with them. With tickets, it takes only as
    /// many shards as the budget allows.
    async fn write(&mut self, shards: &[u32], tickets: &[Ticket]) -> Result<(), Failure> {
        let engine = self.context.engine.clone();
        let mut writes = Vec::new();
        {
            let mut engine = engine.lock();
            // A server that has stepped down may still write what it knew, but not under a later session.
            if engine.session().is_some_and(|session| Some(session) != self.session) {
                return Err(Failure::Conflict);
            }
            self.note_changes(&mut engine);
            let granted: BTreeSet<_> = tickets.iter().map(|ticket| ticket.address).collect();
            for &index in shards {
                if !tickets.is_empty() && self.budget.is_spent() {
                    break;
                }
                let record = |address| match granted.contains(&address) {
                    true => engine.wanted(address),
                    false => engine.table.get(address).map(|lease| &lease.record),
                };
                let shard = self.placement.shard(index);
                let version = shard.version.take().ok_or(Failure::Conflict)?;
                let bytes = shard::encode(self.header, shard.members.iter().copied().filter_map(record));
                let gone: Vec<_> = shard.members.iter().copied().filter(|address| record(*address).is_none()).collect();
                (shard.due, shard.unwritten) = (None, BTreeSet::new());
                gone.into_iter().for_each(|address| self.placement.remove(address));
                self.budget.spend(bytes.len());
                writes.push((index, bytes, version));
            }
        }
        let (blobs, metrics) = (&self.blobs, &self.context.metrics);
        let attempts = writes.into_iter().map(|(index, bytes, version)| async move {
            let size = bytes.len();
            let outcome = blobs.write(index, bytes, &version).await;
            metrics.wrote(size, outcome.is_ok());
            (index, outcome)
        });
        let (mut written, mut result) = (BTreeSet::new(), Ok(()));
        for (index, outcome) in join_all(attempts).await {
            match outcome {
                Ok(version) => {
                    self.placement.shard(index).version = Some(version);
                    written.insert(index);
                }
                Err(error) => result = Err(error.into()),
            }
        }
        let is_written = |ticket: &&Ticket| self.placement.home(ticket.address).is_some_and(|at| written.contains(&at));
        let durable: Vec<_> = tickets.iter().filter(is_written).copied().collect();
        let mut engine = engine.lock();
        let committed = engine.commit(&durable, self.context.now());
        // The replies leave only once the lock is released.
        self.copy.save(&engine, &committed);
        result
    }

    /// Looks whether the next shard is as we left it.
    async fn check(&mut self) -> Result<(), Failure> {
        self.next_read = (self.context.clock)() + CHECK_EVERY;
        self.checks = self.checks.wrapping_add(1);
        let index = self.checks % self.placement.count().max(1);
        let blob = self.blobs.read(index).await?;
        if self.placement.version(index) == Some(&blob.version) { Ok(()) } else { Err(Failure::Conflict) }
    }
}
