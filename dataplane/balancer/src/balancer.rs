//! The listeners, and the way of a connection: admit, choose a host, relay.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use socket2::{Domain, Socket, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use tombolo_api::balancer::{Check, Config, VERSION};
use tombolo_net::accept;
use tombolo_proxy::{Limits, Pipes, Relay, raise_open_file_limit, tune};

use crate::{
    check::Checker,
    metrics::{Lost, Metrics, of_port},
    pool::Pool,
};

const BACKLOG: i32 = 4096;

pub struct Balancer {
    address: Option<IpAddr>,
    shared: Arc<Shared>,
    checker: Arc<Checker>,
    ports: BTreeMap<u16, Port>,
}

struct Shared {
    metrics: Metrics,
    /// Behind a NodePort most clients have a node's address, so there is no limit for each source.
    room: Arc<Semaphore>,
    pipes: Pipes,
    connections: TaskTracker,
    cut: CancellationToken,
}

struct Port {
    pool: Arc<Pool>,
    listening: AbortOnDropHandle<()>,
}

impl Drop for Port {
    fn drop(&mut self) {
        self.pool.set_hosts(&BTreeSet::new(), Check::Connect);
    }
}

impl Balancer {
    /// With no address it listens on all, of both families. Registers the `tombolo_balancer_*` metrics.
    pub fn new(address: Option<IpAddr>, registry: &mut Registry) -> anyhow::Result<Self> {
        let limits = Limits::for_open_files(raise_open_file_limit());
        let shared = Arc::new(Shared {
            metrics: Metrics::register(registry),
            room: Arc::new(Semaphore::new(limits.connections.total)),
            pipes: Pipes::new(limits.pipes, Gauge::default()),
            connections: TaskTracker::new(),
            cut: CancellationToken::new(),
        });
        Ok(Self { address, shared, checker: Arc::new(Checker::new()?), ports: BTreeMap::new() })
    }

    /// Open connections stay, even if their port or host is gone. A port that cannot be opened holds up no other.
    pub async fn reload(&mut self, config: &Config) -> anyhow::Result<()> {
        ensure!(config.version == VERSION, "it is of version {}, and this release reads {VERSION}", config.version);
        self.close(|port| !config.ports.contains(&port)).await;
        let mut failures = Vec::new();
        for &number in &config.ports {
            if !self.ports.contains_key(&number) {
                match self.open(number) {
                    Ok(port) => drop(self.ports.insert(number, port)),
                    Err(error) => failures.push(format!("cannot listen on port {number}: {error}")),
                }
            }
        }
        self.checker.set_targets(config.ports.len() * config.hosts.len());
        self.shared.metrics.hosts.set(config.hosts.len() as i64);
        self.ports.values().for_each(|port| port.pool.set_hosts(&config.hosts, config.check));
        ensure!(failures.is_empty(), failures.join("; "));
        Ok(())
    }

    /// Stops listening, waits up to `drain` for open connections to end, and resets the rest.
    pub async fn shutdown(mut self, drain: Duration) {
        self.close(|_| true).await;
        let Shared { connections, cut, .. } = &*self.shared;
        connections.close();
        if timeout(drain, connections.wait()).await.is_err() {
            cut.cancel();
            connections.wait().await;
        }
    }

    async fn close(&mut self, is_unwanted: impl Fn(u16) -> bool) {
        let closing: Vec<_> = self.ports.extract_if(.., |number, _| is_unwanted(*number)).collect();
        for (number, mut port) in closing {
            port.listening.abort();
            let _ = (&mut port.listening).await;
            self.shared.metrics.healthy.remove(&of_port(number));
        }
    }

    fn open(&self, number: u16) -> io::Result<Port> {
        let listener = match self.address {
            Some(address) => bind((address, number).into())?,
            // The kernel may lack IPv6.
            None => bind((Ipv6Addr::UNSPECIFIED, number).into())
                .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, number).into()))?,
        };
        let healthy = self.shared.metrics.healthy.get_or_create_owned(&of_port(number));
        let pool = Pool::new(number, self.checker.clone(), healthy);
        let listening = tokio::spawn(listen(self.shared.clone(), listener, pool.clone()));
        Ok(Port { pool, listening: AbortOnDropHandle::new(listening) })
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    tune(&socket)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

async fn listen(shared: Arc<Shared>, listener: TcpListener, pool: Arc<Pool>) {
    let metrics = &shared.metrics;
    loop {
        let (client, _) = accept(&listener, || metrics.drops.count(Lost::AcceptFailed)).await;
        metrics.accepted.inc();
        let Ok(place) = shared.room.clone().try_acquire_owned() else {
            metrics.drops.count(Lost::ConnectionLimit);
            continue;
        };
        metrics.open.inc();
        let (own, pool) = (shared.clone(), pool.clone());
        shared.connections.spawn(async move {
            let ended = own.cut.run_until_cancelled(serve(&own, client, &pool)).await;
            if let Err(lost) = ended.unwrap_or(Err(Lost::Shutdown)) {
                own.metrics.drops.count(lost);
            }
            own.metrics.open.dec();
            drop(place);
        });
    }
}

async fn serve(shared: &Shared, client: TcpStream, pool: &Pool) -> Result<(), Lost> {
    let host = Box::pin(pool.connect()).await?;
    Relay::new(client, host, Vec::new(), &shared.pipes, &shared.metrics.bytes).run().await.map_err(|_| Lost::Reset)
}
