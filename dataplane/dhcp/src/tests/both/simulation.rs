//! Pods around one ledger, with a clock and an API server under the test's control. Nothing runs unless it is polled.

use std::{
    collections::VecDeque,
    future::poll_fn,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    task::{self, Poll, Waker},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tempfile::TempDir;
use tombolo_api::dataplane::{DhcpConfig, MAX_LEASES, Machine};

use super::{client::*, fixture::START};
use crate::{
    Blob, BlobError, BlobFuture, Blobs, Metrics,
    engine::{Engine, Health, Policy},
    store::{Context, Ledger, LocalCopy, Pause},
};

#[derive(Clone, Copy, Debug)]
pub enum WriteFault {
    Refused,
    /// The write happens, and its answer is lost.
    Unanswered,
    /// The write is reported as failed, and happens later.
    Late,
}

#[derive(Default)]
pub struct Api {
    pub shards: Vec<Blob>,
    pub is_down: bool,
    /// What becomes of the next writes.
    pub faults: VecDeque<WriteFault>,
    pub writes: usize,
    pub bytes: usize,
    late: Vec<(u32, Vec<u8>, String)>,
    revision: u64,
}

impl Api {
    pub fn set(&mut self, shard: u32, bytes: Vec<u8>) -> String {
        self.revision += 1;
        self.shards[shard as usize] = Blob { bytes, version: self.revision.to_string() };
        self.revision.to_string()
    }

    pub fn land_late_writes(&mut self) {
        for (shard, bytes, version) in std::mem::take(&mut self.late) {
            let _ = self.swap(shard, bytes, &version);
        }
    }

    fn swap(&mut self, shard: u32, bytes: Vec<u8>, version: &str) -> Result<String, BlobError> {
        let stored = &self.shards[shard as usize];
        if stored.version != version {
            return Err(BlobError::Conflict);
        }
        // As in Kubernetes, an update that changes nothing keeps the version.
        if stored.bytes == bytes {
            return Ok(version.into());
        }
        (self.writes, self.bytes) = (self.writes + 1, self.bytes + bytes.len());
        Ok(self.set(shard, bytes))
    }
}

struct Connection(Arc<Mutex<Api>>);

impl Connection {
    /// Other things can happen while a request is on its way, longer for some shards, and while its answer is.
    async fn call<T>(&self, shard: u32, act: impl FnOnce(&mut Api) -> Result<T, BlobError>) -> Result<T, BlobError> {
        let pause = |mut polls: u32| {
            poll_fn(move |task| {
                polls.checked_sub(1).map_or(Poll::Ready(()), |left| {
                    polls = left;
                    task.waker().wake_by_ref();
                    Poll::Pending
                })
            })
        };
        pause(1 + shard % 2).await;
        let outcome = match &mut *self.0.lock() {
            Api { is_down: true, .. } => Err(BlobError::Unavailable("the API is down".into())),
            api => act(api),
        };
        pause(1).await;
        outcome
    }
}

impl Blobs for Connection {
    fn read(&self, shard: u32) -> BlobFuture<'_, Blob> {
        Box::pin(self.call(shard, move |api| Ok(api.shards[shard as usize].clone())))
    }

    fn write<'a>(&'a self, shard: u32, bytes: Vec<u8>, version: &'a str) -> BlobFuture<'a, String> {
        Box::pin(self.call(shard, move |api| {
            match api.faults.pop_front() {
                None => return api.swap(shard, bytes, version),
                Some(WriteFault::Refused) => {}
                Some(WriteFault::Unanswered) => drop(api.swap(shard, bytes, version)),
                Some(WriteFault::Late) => api.late.push((shard, bytes, version.into())),
            }
            Err(BlobError::Unavailable("the write failed".into()))
        }))
    }
}

pub struct Pod {
    pub context: Context,
    shards: Arc<AtomicU32>,
    step: BoxFuture<'static, (Ledger, Pause)>,
    /// The pause that the last step asked for, and when it ends.
    resting: Option<(Pause, Duration)>,
    dir: TempDir,
}

fn step(mut ledger: Ledger) -> BoxFuture<'static, (Ledger, Pause)> {
    Box::pin(async move {
        let pause = ledger.step().await;
        (ledger, pause)
    })
}

impl Pod {
    pub fn set_active(&self, active: bool) {
        self.context.engine.lock().set_active(active, self.context.now());
    }

    pub fn set_peer_stands_by(&self, stands_by: bool) {
        self.context.engine.lock().set_peer_stands_by(stands_by, self.context.now());
    }

    pub fn health(&self) -> Health {
        self.context.engine.lock().health().clone()
    }

    pub fn receive(&self, message: &Message) {
        message.deliver(&mut self.context.engine.lock(), self.context.now());
    }

    pub fn answers(&self) -> Vec<Answer> {
        self.context.engine.lock().outbox.drain(..).map(Answer::new).filter(|answer| !answer.is_empty()).collect()
    }

    /// Lets the store go on to its next wait. False if it is resting.
    pub fn poll(&mut self) -> bool {
        let time = (self.context.clock)();
        match self.resting {
            Some((Pause::Idle(_), _)) if self.context.engine.lock().has_tickets() => {}
            Some((_, until)) if time < until => return false,
            _ => {}
        }
        self.resting = None;
        if let Poll::Ready((ledger, pause)) = self.step.poll_unpin(&mut task::Context::from_waker(Waker::noop())) {
            let (Pause::For(length) | Pause::Idle(length)) = pause;
            (self.step, self.resting) = (step(ledger), Some((pause, time + length)));
            self.context.engine.lock().tick(time.as_secs());
        }
        true
    }
}

pub struct Simulation {
    pub api: Arc<Mutex<Api>>,
    pub pods: Vec<Pod>,
    pub config: DhcpConfig,
    /// What the next reload or start lists.
    pub machines: Vec<Machine>,
    time: Arc<Mutex<Duration>>,
    has_peer: bool,
}

impl Simulation {
    /// One pod, or two that are peers. The first is active and has yet to read the ledger.
    pub fn new(config: DhcpConfig, shards: usize, pods: usize) -> Self {
        let api = Arc::new(Mutex::new(Api { shards: vec![Blob::default(); shards], ..Api::default() }));
        let time = Arc::new(Mutex::new(Duration::from_secs(START)));
        let mut simulation = Self { api, pods: Vec::new(), config, machines: Vec::new(), time, has_peer: pods > 1 };
        simulation.pods = (0..pods).map(|_| simulation.start(TempDir::new().unwrap())).collect();
        simulation.pods[0].set_active(true);
        simulation
    }

    pub fn time(&self) -> Duration {
        *self.time.lock()
    }

    /// Moves the clock, and runs nothing.
    pub fn skip(&self, length: Duration) {
        *self.time.lock() += length;
    }

    pub fn run(&mut self, seconds: u64) {
        for _ in 0..2 * seconds {
            self.settle();
            self.skip(Duration::from_millis(500));
        }
        self.settle();
    }

    pub fn settle(&mut self) {
        while self.pods.iter_mut().map(Pod::poll).filter(|worked| *worked).count() > 0 {}
    }

    /// `kill -9`, then a new container in the same pod, or else a new pod. It is not active.
    pub fn restart(&mut self, index: usize, keep_dir: bool) {
        let dir = { self.pods.remove(index) }.dir;
        let pod = self.start(if keep_dir { dir } else { TempDir::new().unwrap() });
        self.pods.insert(index, pod);
    }

    pub fn reload(&mut self, change: impl FnOnce(&mut DhcpConfig, &mut Vec<Blob>)) {
        change(&mut self.config, &mut self.api.lock().shards);
        self.pods.iter().for_each(|pod| self.configure(pod));
    }

    /// The kind and address of the answer that comes within 2 s.
    pub fn ask(&mut self, pod: usize, message: Message) -> Option<(u8, IpAddr)> {
        self.pods[pod].receive(&message);
        (0..20).find_map(|_| {
            self.settle();
            let answer = self.pods[pod].answers().pop().map(|answer| answer.summary());
            self.skip(Duration::from_millis(100));
            answer
        })
    }

    pub fn lease(&mut self, pod: usize, client: u32) -> Option<IpAddr> {
        let (_, address) = self.ask(pod, Message::discover(client))?;
        (self.ask(pod, Message::select(client, address))? == (ACK, address)).then_some(address)
    }

    fn start(&self, dir: TempDir) -> Pod {
        let (copy, records) = LocalCopy::open(dir.path(), FAMILY).unwrap();
        let (metrics, time, shards) = (Metrics::default(), self.time.clone(), Arc::<AtomicU32>::default());
        let mut engine = Engine::new(records, metrics.clone(), self.time().as_secs());
        if self.has_peer {
            engine.expect_peer();
            engine.set_peer_stands_by(true, self.time().as_secs());
        }
        let context = Context {
            family: FAMILY,
            engine: Arc::new(Mutex::new(engine)),
            clock: Arc::new(move || *time.lock()),
            metrics,
        };
        let ledger = Ledger::new(context.clone(), Arc::new(Connection(self.api.clone())), shards.clone(), copy);
        let pod = Pod { context, shards, step: step(ledger), resting: None, dir };
        self.configure(&pod);
        pod
    }

    fn configure(&self, pod: &Pod) {
        pod.shards.store(self.api.lock().shards.len() as u32, Ordering::Relaxed);
        let policy = Policy::new(&self.config, MAX_LEASES, MAX_LEASES).with_machines(&self.machines);
        pod.context.engine.lock().configure(Some(policy), pod.context.now());
    }
}
