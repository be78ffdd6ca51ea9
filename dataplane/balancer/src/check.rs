//! One health check of one port of one host.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, sink},
    net::TcpStream,
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tombolo_api::balancer::Check;
use tombolo_proxy::{Dropped, dial_directly};
use tombolo_runtime::process::{Trust, client_tls};

/// Long enough for one lost SYN to be sent again.
const PATIENCE: Duration = Duration::from_secs(2);
const PERIOD: Duration = Duration::from_secs(2);
/// With many hosts and ports, the period grows so that there are no more checks than this.
const PER_SECOND: u64 = 500;
/// Each takes a descriptor.
const AT_ONCE: usize = 128;
const MAX_ANSWER: u64 = 16 << 10;

pub enum Outcome {
    Passed,
    Failed(String),
    /// Our own shortage of sockets says nothing about the host.
    Unknown,
}

pub struct Checker {
    /// The tenant's authority is not known here, and nothing secret is sent.
    tls: TlsConnector,
    slots: Semaphore,
    targets: AtomicU64,
}

impl Checker {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { tls: client_tls(Trust::Anyone)?, slots: Semaphore::new(AT_ONCE), targets: AtomicU64::new(0) })
    }

    pub fn set_targets(&self, count: usize) {
        self.targets.store(count as u64, Relaxed);
    }

    pub fn period(&self) -> Duration {
        PERIOD.max(Duration::from_secs(self.targets.load(Relaxed) / PER_SECOND))
    }

    pub async fn check(&self, check: Check, address: SocketAddr) -> Outcome {
        let _slot = self.slots.acquire().await;
        let stream = match dial_directly(address, PATIENCE).await {
            Ok(stream) => stream,
            Err(Dropped::NoSocket) => return Outcome::Unknown,
            Err(Dropped::BackendRefused) => return Outcome::Failed("it refuses connections".to_owned()),
            Err(_) => return Outcome::Failed("it cannot be reached".to_owned()),
        };
        match check {
            Check::Connect => Outcome::Passed,
            Check::Readyz => match timeout(PATIENCE, self.ask_readyz(stream, address)).await {
                Ok(Ok(())) => Outcome::Passed,
                Ok(Err(error)) => Outcome::Failed(format!("{error:#}")),
                Err(_) => Outcome::Failed(format!("/readyz did not answer within {PATIENCE:?}")),
            },
        }
    }

    async fn ask_readyz(&self, stream: TcpStream, address: SocketAddr) -> anyhow::Result<()> {
        let mut stream = self.tls.connect(address.ip().into(), stream).await.context("no TLS")?;
        let request =
            format!("GET /readyz HTTP/1.1\r\nHost: {address}\r\nUser-Agent: tombolo\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        let (mut stream, mut answer) = (stream.take(MAX_ANSWER), Vec::new());
        let code = loop {
            ensure!(stream.read_buf(&mut answer).await? > 0, "/readyz gave no whole answer");
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut response = httparse::Response::new(&mut headers);
            if response.parse(&answer).context("/readyz did not answer in HTTP")?.is_complete() {
                break response.code.unwrap_or_default();
            }
        };
        // Closing over unread input would reset the connection, which the server logs.
        let _ = timeout(PATIENCE / 10, copy(&mut stream, &mut sink())).await;
        match code {
            200 => Ok(()),
            _ => bail!("/readyz answers {code}"),
        }
    }
}
