//! The running server: one task takes packets, one gives the store its turns, and one checks addresses.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    io,
    net::IpAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    task::Poll,
    time::{Duration, Instant},
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use tombolo_api::{
    dataplane::{
        Component, ComponentError, ComponentErrorReason, DhcpConfig, LEASES_PER_SHARD, MAX_LEASES, Machine, Member,
        PoolUse,
    },
    value::{Family, Mac},
};
use tombolo_net::History;

use crate::{
    Blobs, Hosts, Metrics, OpenError, clock,
    dropped::Dropped,
    engine::{Engine, Health, Policy},
    lease::Record,
    prober::Prober,
    sockets::Sockets,
    store::{Context, Ledger, LocalCopy, Pause, Standalone, Store, TimeLimited},
    wire::{v4, v6},
};

/// How often the pool's use is worked out under load.
const PUBLISH_EVERY: Duration = Duration::from_millis(250);
/// How often the neighbour table is read: while a client may wait for it, for late answers, and at rest.
const PROBE_BUSY: Duration = Duration::from_millis(25);
const PROBE_OPEN: Duration = Duration::from_millis(250);
const PROBE_IDLE: Duration = Duration::from_secs(1);
/// How many squatters the status names.
const NAMED_SQUATTERS: usize = 8;
/// With the longest names, a shard that is this many times overfull is under a third of a ConfigMap's 1 MiB.
const OVERFILL: u32 = 5;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// Where leases are kept.
pub enum Storage {
    /// The standalone form: a synced journal in `dir`.
    Journal { dir: PathBuf },
    /// In a pod: the ledger, with a local copy in `dir`.
    Ledger { dir: PathBuf, blobs: Arc<dyn Blobs> },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// False from when serving begins until the stored leases have been read, or reading them has failed.
    pub loaded: bool,
    /// `None` while DHCP is off, or its leases are not known.
    pub pool: Option<PoolUse>,
    /// Whether no address is left for a new client.
    pub is_exhausted: bool,
    /// The lowest addresses of the pool that answer on the link with no lease.
    pub squatters: BTreeMap<IpAddr, Mac>,
    /// Why new clients get no lease.
    pub fault: Option<ComponentError>,
}

/// The DHCP server of one family. It starts with no configuration and not serving. Dropping it stops it.
pub struct Dhcp {
    shared: Arc<Shared>,
    /// `None` with a journal.
    shards: Option<Arc<AtomicU32>>,
    runtime: Handle,
    tasks: JoinSet<()>,
}

struct Shared {
    context: Context,
    /// Locked before the engine, where both are.
    link: Mutex<Link>,
    receiver: AtomicWaker,
    /// Gives the store a turn.
    work: Notify,
    /// Says that more addresses may need a check.
    demand: Notify,
    store: tokio::sync::Mutex<Store>,
    status: watch::Sender<Status>,
}

#[derive(Default)]
struct Link {
    /// Set while the server should serve.
    interface: Option<String>,
    sockets: Option<Sockets>,
    /// Why the sockets could not follow a new configuration.
    failure: Option<String>,
    /// Why addresses cannot be checked.
    probe_failure: Option<String>,
    deadline: Option<Instant>,
}

impl Link {
    fn is_overdue(&self) -> bool {
        self.sockets.is_some() && self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

impl Dhcp {
    /// Locks and reads the state directory, and spawns the server's tasks on the current runtime. Needs no API server.
    /// The two families may share a directory.
    pub fn open(family: Family, storage: Storage, metrics: Metrics, history: History) -> Result<Self, OpenError> {
        let clock = clock::steady();
        let context = |records: Vec<Record>| {
            let mut engine = Engine::new(records, metrics.clone(), clock().as_secs());
            engine.clients = history;
            Context { family, engine: Arc::new(Mutex::new(engine)), clock, metrics }
        };
        let (context, store, shards) = match storage {
            Storage::Journal { dir } => {
                let (journal, records) = Standalone::open(&dir, family)?;
                let context = context(records);
                (context.clone(), Store::Journal(Box::new(Standalone::new(journal, context))), None)
            }
            Storage::Ledger { dir, blobs } => {
                let (copy, records) = LocalCopy::open(&dir, family)?;
                let (context, shards) = (context(records), Arc::<AtomicU32>::default());
                let ledger = Ledger::new(context.clone(), Arc::new(TimeLimited(blobs)), shards.clone(), copy);
                (context, Store::Ledger(Box::new(ledger)), Some(shards))
            }
        };
        let shared = Arc::new(Shared {
            context,
            link: Mutex::default(),
            receiver: AtomicWaker::new(),
            work: Notify::new(),
            demand: Notify::new(),
            store: store.into(),
            status: watch::Sender::new(Status { loaded: true, ..Status::default() }),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(shared.clone().receive());
        tasks.spawn(shared.clone().keep());
        tasks.spawn(shared.clone().probe());
        Ok(Self { shared, shards, runtime: Handle::current(), tasks })
    }

    /// Says that a second pod shares the ledger, as in ActiveStandby. Call it before [`Self::serve`].
    pub fn expect_peer(&self) {
        self.shared.context.engine.lock().expect_peer();
    }

    /// Unless the peer is known to stand by, no lease that it could be renewing runs out.
    pub fn set_peer_stands_by(&self, stands_by: bool) {
        self.shared.context.engine.lock().set_peer_stands_by(stands_by, self.shared.context.now());
    }

    /// Sets or replaces the configuration. `None` turns DHCP off and keeps the leases.
    pub fn configure(&self, config: Option<&DhcpConfig>, machines: &[Machine], members: &[Member], ledger_shards: u32) {
        // While a range moves, leases in the old one and the new one are live together.
        let capacity = self.shards.as_ref().map_or(MAX_LEASES, |shards| {
            shards.store(ledger_shards, Ordering::Relaxed);
            ledger_shards.saturating_mul(2 * LEASES_PER_SHARD).min(MAX_LEASES)
        });
        // IPv6's ledger grows only once the controller has heard of the leases, and a rush must not wait for that.
        let limit = self.shared.context.family.pick(capacity, capacity.saturating_mul(OVERFILL).min(MAX_LEASES));
        if config.is_some() {
            self.shared.context.metrics.export();
        }
        let policy = config.map(|it| Policy::new(it, capacity, limit).with_machines(machines).with_members(members));
        self.shared.context.engine.lock().configure(policy, self.shared.context.now());
        // A failure shows in the status.
        let _ = self.relink(|_| {});
    }

    /// Opens the sockets on `interface` and answers clients. Calling it again replaces the sockets.
    pub fn serve(&self, interface: &str) -> io::Result<()> {
        self.relink(|link| (link.interface, link.sockets) = (Some(interface.into()), None))
    }

    /// Past `deadline`, packets are dropped and nothing is written. So a process that was frozen does not answer from
    /// what it knew before, while it has yet to learn that its peer took over.
    pub fn serve_until(&self, deadline: Instant) {
        let mut link = self.shared.link.lock();
        if link.is_overdue() && deadline > Instant::now() {
            let (mut engine, now) = (self.shared.context.engine.lock(), self.shared.context.now());
            engine.set_active(false, now);
            engine.set_active(true, now);
            self.shared.work.notify_one();
        }
        link.deadline = Some(deadline);
    }

    /// Closes the sockets and stops writing. A server that has a peer then follows the ledger.
    pub fn stand_by(&self) {
        let _ = self.relink(|link| link.interface = None);
    }

    pub fn is_listening(&self) -> bool {
        self.shared.link.lock().sockets.is_some()
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.shared.status.subscribe()
    }

    pub fn hosts(&self) -> Hosts {
        self.shared.context.engine.lock().table.hosts.clone()
    }

    /// Stops serving and tries, for at most a second, to write what is still unwritten.
    pub async fn shutdown(mut self) {
        *self.shared.link.lock() = Link::default();
        let flush = async {
            let mut store = self.shared.store.lock().await;
            self.tasks.shutdown().await;
            if self.shared.context.engine.lock().has_served() {
                store.flush().await;
            }
        };
        let _ = timeout(FLUSH_LIMIT, flush).await;
    }

    fn relink(&self, change: impl FnOnce(&mut Link)) -> io::Result<()> {
        let Shared { context, link, .. } = &*self.shared;
        let (mut link, _runtime) = (link.lock(), self.runtime.enter());
        change(&mut link);
        let mut engine = context.engine.lock();
        let wanted = link.interface.clone().zip(engine.policy().map(|policy| policy.server));
        let mut outcome = Ok(());
        if link.sockets.as_ref().map(|sockets| sockets.server) != wanted.as_ref().map(|(_, server)| *server) {
            link.sockets = None;
            if let Some((interface, server)) = wanted {
                outcome =
                    Sockets::open(&interface, server, context.metrics.clone()).map(|new| link.sockets = Some(new));
            }
        }
        let port = context.family.pick(v4::SERVER_PORT, v6::SERVER_PORT);
        link.failure = outcome.as_ref().err().map(|error| format!("cannot listen on UDP port {port}: {error}"));
        engine.set_active(link.sockets.is_some(), context.now());
        self.shared.publish(&link, &engine);
        self.shared.receiver.wake();
        self.shared.work.notify_one();
        self.shared.demand.notify_one();
        outcome
    }
}

impl Shared {
    async fn receive(self: Arc<Self>) {
        loop {
            poll_fn(|task| {
                self.receiver.register(task.waker());
                let mut link = self.link.lock();
                let is_overdue = link.is_overdue();
                let Some(sockets) = &mut link.sockets else { return Poll::Pending };
                let (mut engine, now) = (self.context.engine.lock(), self.context.now());
                let progress = sockets.poll_receive(task, (!is_overdue).then_some(&mut *engine), now);
                self.send(&link, &mut engine);
                if engine.has_tickets() {
                    self.work.notify_one();
                }
                if progress.is_ready() {
                    self.demand.notify_one();
                }
                progress
            })
            .await;
            // Under a flood the sockets are never empty, and the runtime's other tasks need turns too.
            tokio::task::yield_now().await;
        }
    }

    async fn keep(self: Arc<Self>) {
        let (mut published, mut health) = (Duration::ZERO, Health::Syncing);
        loop {
            while self.context.engine.lock().policy().is_none() {
                self.work.notified().await;
            }
            let is_overdue = self.link.lock().is_overdue();
            let pause = if is_overdue { Pause::Idle(PUBLISH_EVERY) } else { self.store.lock().await.step().await };
            {
                let (link, mut engine, time) = (self.link.lock(), self.context.engine.lock(), (self.context.clock)());
                engine.tick(time.as_secs());
                self.send(&link, &mut engine);
                let is_new = *engine.health() != health;
                if is_new || !self.status.borrow().loaded || time >= published + PUBLISH_EVERY {
                    (published, health) = (time, engine.health().clone());
                    self.publish(&link, &engine);
                }
                // Requests that waited for the store have just been decided again.
                if is_new && engine.has_tickets() {
                    self.work.notify_one();
                }
                if is_new || engine.has_parked() {
                    self.demand.notify_one();
                }
            }
            match pause {
                Pause::For(time) => sleep(time).await,
                Pause::Idle(time) => drop(timeout(time, self.work.notified()).await),
            }
        }
    }

    async fn probe(self: Arc<Self>) {
        let mut prober = Prober::default();
        loop {
            let server = self.context.engine.lock().policy().map(|policy| policy.server);
            let Some(server) = server else {
                prober = Prober::default();
                self.demand.notified().await;
                continue;
            };
            let interface = self.link.lock().interface.clone();
            let wanted = self.context.engine.lock().addresses_to_check(self.context.now());
            let mut results = Vec::new();
            let outcome = interface.map_or(Ok(()), |interface| prober.step(&interface, server, &wanted, &mut results));
            {
                let (mut link, mut engine) = (self.link.lock(), self.context.engine.lock());
                if link.interface.is_none() {
                    prober = Prober::default();
                }
                let means = self.context.family.pick("ARP", "neighbour discovery");
                link.probe_failure =
                    outcome.as_ref().err().map(|error| format!("cannot ask by {means} who has an address: {error}"));
                engine.observe(&results, self.context.now());
                self.send(&link, &mut engine);
                if engine.has_tickets() {
                    self.work.notify_one();
                }
            }
            sleep(PROBE_BUSY).await;
            if !prober.is_busy() {
                let _ = timeout(if prober.is_idle() { PROBE_IDLE } else { PROBE_OPEN }, self.demand.notified()).await;
            }
        }
    }

    fn send(&self, link: &Link, engine: &mut Engine) {
        for reply in engine.outbox.drain(..) {
            match link.sockets.as_ref().filter(|_| !link.is_overdue()) {
                Some(sockets) => sockets.send(&reply),
                None => self.context.metrics.dropped(Dropped::NotServing, 1),
            }
        }
    }

    fn publish(&self, link: &Link, engine: &Engine) {
        let (metrics, now) = (&self.context.metrics, self.context.now());
        let pool = engine.pool_use();
        metrics.set_state(pool, engine.squatters().count(), engine.queued(), *engine.health() == Health::Ready);

        let fault = match (&link.failure, engine.health()) {
            (Some(cause), _) => Some((ComponentErrorReason::ListenFailed, cause.clone())),
            _ if engine.policy().is_none() => None,
            (None, Health::Failed(cause)) => Some((
                ComponentErrorReason::LedgerUnavailable,
                format!("renewing leases, but granting no new ones: {cause}"),
            )),
            _ if let Some(cause) = &link.probe_failure => Some((ComponentErrorReason::ListenFailed, cause.clone())),
            _ if engine.is_recovering(now) => Some((ComponentErrorReason::LedgerUnavailable, RECOVERING.into())),
            _ if engine.is_throttled => Some((ComponentErrorReason::LedgerUnavailable, THROTTLED.into())),
            _ => None,
        };
        let fault = fault.map(|(reason, message)| ComponentError { component: Some(Component::Dhcp), reason, message });
        let loaded = engine.session().is_none() || engine.has_tried_store();
        let squatters = engine.squatters().take(NAMED_SQUATTERS).collect();
        let status = Status { loaded, pool, is_exhausted: engine.is_exhausted(), squatters, fault };
        self.status.send_if_modified(|current| std::mem::replace(current, status) != *current);
    }
}

const RECOVERING: &str = "a ledger ConfigMap was emptied or damaged, or not all of an earlier server's leases could be \
    read, so any address may be in use. New clients wait for one lease time, while the others renew. To accept the \
    risk and serve them now, empty every ledger ConfigMap and then delete all of this Infra's pods";

const THROTTLED: &str = "new leases are slow, because so many were asked for that the ledger's write budget is spent. \
    Look on the VLAN for a guest that keeps changing its MAC address or client identifier";
