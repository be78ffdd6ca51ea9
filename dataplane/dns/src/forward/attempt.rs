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
    wire::{Answer, Dialect, Question, Rejected, Standing},
};

/// Any datagram, for servers that send more than we invite.
const RECEIVE_BUFFER: usize = 65_535;
/// After a failure: glibc's two tries, which have no EDNS. With the first, that is all that RFC 9520 §3.1 allows.
const RETRIES: usize = 2;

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
        let mut dialect = match self.upstream.fallback_dialect(Instant::now()) {
            // Signatures come only with EDNS, so it is worth a try.
            Some(_) if self.question.dnssec_ok => Dialect::Edns,
            fallback => fallback.unwrap_or(Dialect::Marked(self.context.mark)),
        };
        let mut retries = RETRIES;
        loop {
            let asked = Instant::now();
            let (mut verdict, answered) = self.over_udp(dialect).await?;
            let mut is_unreachable = false;
            if matches!(verdict, Err(Rejected::Truncated)) {
                self.count(Exchange::Truncated);
                match self.over_tcp(answered.without_mark()).await {
                    Ok(whole) => verdict = whole,
                    Err(_) => is_unreachable = true,
                }
            }
            // Some servers that do not know EDNS deny the name instead of saying so. One that took its time has looked
            // the name up, and to ask again would outlast the client.
            let is_prompt = asked.elapsed() < self.context.limits.resend;
            let rejects_edns = answered != Dialect::Plain
                && match &verdict {
                    Ok(answer) => is_prompt && answer.is_empty() && !answer.has_edns,
                    Err(rejected) => *rejected == Rejected::NotUnderstood,
                };
            let is_sound = !rejects_edns && verdict.as_ref().is_ok_and(|answer| answer.standing == Standing::Sound);
            if is_sound || retries == 0 || self.context.take_looped(&self.question.name) {
                return match verdict {
                    Ok(answer) if answer.standing != Standing::Referral => Ok(answer),
                    _ if is_unreachable => Err(Exchange::Unreachable),
                    Err(Rejected::Refused) => Err(Exchange::Refused),
                    Ok(_) | Err(Rejected::Failed | Rejected::NotUnderstood) => Err(Exchange::Failed),
                    Err(Rejected::Malformed | Rejected::Truncated | Rejected::Unrelated) => Err(Exchange::Malformed),
                };
            }
            if rejects_edns {
                self.count(Exchange::NoEdns);
            }
            retries -= 1;
            let keeps_edns = self.question.dnssec_ok && !rejects_edns && retries > 0;
            dialect = if keeps_edns { answered.without_mark() } else { Dialect::Plain };
        }
    }

    /// A fresh socket gets a random port from the kernel, and once connected hears only the upstream (RFC 5452 §9.2).
    /// Returns the reply, and the dialect of the copy that it is to.
    async fn over_udp(&self, first: Dialect) -> Result<(Verdict, Dialect), Exchange> {
        let any: IpAddr =
            if self.upstream.address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await.map_err(|_| Exchange::NoSocket)?;
        let (mut copy, asked) = ((rand::random::<u16>(), first), Instant::now());
        let exchange = async {
            socket.connect(self.upstream.address).await?;
            let mut sent = vec![copy];
            loop {
                socket.send(&self.question.to_query(copy.0, copy.1)).await?;
                match timeout(self.context.limits.resend, self.receive(&socket, &sent)).await {
                    Ok(received) => return received,
                    Err(_) => self.upstream.missed(asked, Instant::now()),
                }
                // Some firewalls drop a query that has an option which they do not know, and some any with EDNS.
                if copy.1 != Dialect::Plain {
                    copy = (rand::random(), copy.1.simpler());
                    sent.push(copy);
                }
            }
        };
        let (reply, now) = (exchange.await, Instant::now());
        match &reply {
            Ok((_, dialect)) => {
                self.upstream.heard(now);
                self.upstream.note_dialect(first, *dialect, now);
            }
            Err(_) => self.upstream.missed(asked, now),
        }
        reply.map_err(|_| Exchange::Unreachable)
    }

    async fn receive(&self, socket: &UdpSocket, sent: &[(u16, Dialect)]) -> io::Result<(Verdict, Dialect)> {
        loop {
            // The buffer is not held while we wait. An ICMP error shows as ERROR alone.
            let read = || {
                let mut buffer = [0; RECEIVE_BUFFER];
                let length = io::Read::read(&mut &*socket2::SockRef::from(socket), &mut buffer)?;
                let message = buffer.get(..length).unwrap_or_default();
                let copy = sent.iter().find(|(id, _)| message.starts_with(&id.to_be_bytes()));
                Ok(copy.map(|(id, dialect)| (Answer::parse(message, *id, &self.question), *dialect)))
            };
            match socket.async_io(Interest::READABLE | Interest::ERROR, read).await? {
                None | Some((Err(Rejected::Unrelated), _)) => self.count(Exchange::Unrelated),
                Some(reply) => return Ok(reply),
            }
        }
    }

    async fn over_tcp(&self, dialect: Dialect) -> io::Result<Verdict> {
        let id = rand::random();
        let query = self.question.to_query(id, dialect);
        let mut stream = TcpStream::connect(self.upstream.address).await?;
        stream.write_all(&[&(query.len() as u16).to_be_bytes(), query.as_slice()].concat()).await?;
        loop {
            let mut message = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut message).await?;
            match Answer::parse_whole(&mut message, id, &self.question) {
                Err(Rejected::Unrelated) => self.count(Exchange::Unrelated),
                verdict => return Ok(verdict),
            }
        }
    }

    fn count(&self, result: Exchange) {
        self.context.metrics.exchanges.count(result);
    }
}
