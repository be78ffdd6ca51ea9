use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Instant,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use super::{Context, Upstream};
use crate::{
    metrics::Exchange,
    wire::{Answer, Dialect, Question, Rejected},
};

/// Well over what we invite, for servers that overshoot.
const RECEIVE_BUFFER: usize = 4096;

/// One question put to one upstream.
pub struct Attempt {
    pub context: Arc<Context>,
    pub upstream: Arc<Upstream>,
    pub question: Arc<Question>,
    pub asker: Asker,
}

#[derive(Clone, Copy, Debug)]
pub enum Asker {
    /// Fails while the upstream has no socket to spare.
    Client,
    /// The check of a host's name, which no client may crowd out. It is bounded on its own.
    NameCheck,
}

type Verdict = Result<Answer, Rejected>;

impl Attempt {
    pub async fn run(self) -> Result<Answer, Exchange> {
        let result = timeout(self.context.limits.deadline, self.ask()).await.unwrap_or(Err(Exchange::TimedOut));
        self.count(result.as_ref().err().copied().unwrap_or(Exchange::Answered));
        result
    }

    async fn ask(&self) -> Result<Answer, Exchange> {
        let _permit = match self.asker {
            Asker::Client => Some(self.upstream.sockets.try_acquire().map_err(|_| Exchange::NoSocket)?),
            Asker::NameCheck => None,
        };
        let mut dialect = Dialect::Marked(self.context.mark);
        let mut verdict = self.over_udp(dialect).await?;
        if matches!(verdict, Err(Rejected::NotUnderstood)) {
            self.count(Exchange::NoEdns);
            dialect = Dialect::Plain;
            verdict = self.over_udp(dialect).await?;
        }
        if matches!(verdict, Err(Rejected::Truncated)) {
            self.count(Exchange::Truncated);
            verdict = self.over_tcp(dialect.without_mark()).await.map_err(|_| Exchange::Unreachable)?;
        }
        verdict.map_err(|rejected| match rejected {
            Rejected::Refused => Exchange::Refused,
            Rejected::Failed | Rejected::NotUnderstood => Exchange::Failed,
            Rejected::Malformed | Rejected::Truncated | Rejected::Unrelated => Exchange::Malformed,
        })
    }

    /// A fresh socket gets a random port from the kernel, and once connected hears only the upstream (RFC 5452 §9.2).
    async fn over_udp(&self, mut dialect: Dialect) -> Result<Verdict, Exchange> {
        let any: IpAddr =
            if self.upstream.address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await.map_err(|_| Exchange::NoSocket)?;
        let (id, asked) = (rand::random(), Instant::now());
        let exchange = async {
            socket.connect(self.upstream.address).await?;
            loop {
                socket.send(&self.question.to_query(id, dialect)).await?;
                // Some firewalls drop a query that has an option which they do not know.
                dialect = dialect.without_mark();
                match timeout(self.context.limits.resend, self.receive(&socket, id)).await {
                    Ok(received) => return received,
                    Err(_) => self.upstream.missed(asked, Instant::now()),
                }
            }
        };
        let verdict = exchange.await;
        match &verdict {
            Ok(_) => self.upstream.heard(Instant::now()),
            Err(_) => self.upstream.missed(asked, Instant::now()),
        }
        verdict.map_err(|_| Exchange::Unreachable)
    }

    async fn receive(&self, socket: &UdpSocket, id: u16) -> io::Result<Verdict> {
        loop {
            // The buffer is not held while we wait. An ICMP error shows as ERROR alone.
            let read = || {
                let mut buffer = [0; RECEIVE_BUFFER];
                let length = io::Read::read(&mut &*socket2::SockRef::from(socket), &mut buffer)?;
                Ok(match Answer::parse(buffer.get(..length).unwrap_or_default(), id, &self.question) {
                    Err(Rejected::Malformed) if length == RECEIVE_BUFFER => Err(Rejected::Truncated),
                    verdict => verdict,
                })
            };
            match socket.async_io(Interest::READABLE | Interest::ERROR, read).await? {
                Err(Rejected::Unrelated) => self.count(Exchange::Unrelated),
                verdict => return Ok(verdict),
            }
        }
    }

    async fn over_tcp(&self, dialect: Dialect) -> io::Result<Verdict> {
        let id = rand::random();
        let query = self.question.to_query(id, dialect);
        let mut stream = TcpStream::connect(self.upstream.address).await?;
        stream.write_all(&[&(query.len() as u16).to_be_bytes(), query.as_slice()].concat()).await?;
        let mut message = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut message).await?;
        Ok(Answer::parse(&message, id, &self.question))
    }

    fn count(&self, result: Exchange) {
        self.context.metrics.exchanges.count(result);
    }
}
