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
    wire::{Answer, Credibility, EdnsMode, Question, Rejected},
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

type Parsed = Result<Answer, Rejected>;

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
        let mut edns_mode = match self.upstream.fallback_edns_mode(Instant::now()) {
            // Signatures come only with EDNS, so it is worth a try.
            Some(_) if self.question.dnssec_ok => EdnsMode::Edns,
            fallback => fallback.unwrap_or(EdnsMode::Marked(self.context.mark)),
        };
        let mut retries = RETRIES;
        loop {
            let asked = Instant::now();
            let (mut parsed, answered) = self.over_udp(edns_mode).await?;
            let mut is_unreachable = false;
            if matches!(parsed, Err(Rejected::Truncated)) {
                self.count(Exchange::Truncated);
                match self.over_tcp(answered.without_mark()).await {
                    Ok(whole) => parsed = whole,
                    Err(_) => is_unreachable = true,
                }
            }
            // Some servers that do not know EDNS deny the name instead of saying so. One that took its time has looked
            // the name up, and to ask again would outlast the client.
            let is_prompt = asked.elapsed() < self.context.limits.resend;
            let rejects_edns = answered != EdnsMode::Plain
                && match &parsed {
                    Ok(answer) => is_prompt && answer.is_empty() && !answer.has_edns,
                    Err(rejected) => *rejected == Rejected::NotUnderstood,
                };
            let is_valid =
                !rejects_edns && parsed.as_ref().is_ok_and(|answer| answer.credibility == Credibility::Valid);
            if is_valid || retries == 0 || self.context.take_looped(&self.question.name) {
                return match parsed {
                    Ok(answer) if answer.credibility != Credibility::Referral => Ok(answer),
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
            edns_mode = if keeps_edns { answered.without_mark() } else { EdnsMode::Plain };
        }
    }

    /// A fresh socket gets a random port from the kernel, and once connected hears only the upstream (RFC 5452 §9.2).
    /// Returns the reply, and the EDNS mode of the copy that it is to.
    async fn over_udp(&self, first: EdnsMode) -> Result<(Parsed, EdnsMode), Exchange> {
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
                if copy.1 != EdnsMode::Plain {
                    copy = (rand::random(), copy.1.simpler());
                    sent.push(copy);
                }
            }
        };
        let (reply, now) = (exchange.await, Instant::now());
        match &reply {
            Ok((_, edns_mode)) => {
                self.upstream.heard(now);
                self.upstream.note_edns_mode(first, *edns_mode, now);
            }
            Err(_) => self.upstream.missed(asked, now),
        }
        reply.map_err(|_| Exchange::Unreachable)
    }

    async fn receive(&self, socket: &UdpSocket, sent: &[(u16, EdnsMode)]) -> io::Result<(Parsed, EdnsMode)> {
        loop {
            // The buffer is not held while we wait. An ICMP error shows as ERROR alone.
            let read = || {
                let mut buffer = [0; RECEIVE_BUFFER];
                let length = io::Read::read(&mut &*socket2::SockRef::from(socket), &mut buffer)?;
                let message = buffer.get(..length).unwrap_or_default();
                let copy = sent.iter().find(|(id, _)| message.starts_with(&id.to_be_bytes()));
                Ok(copy.map(|(id, edns_mode)| (Answer::parse(message, *id, &self.question), *edns_mode)))
            };
            match socket.async_io(Interest::READABLE | Interest::ERROR, read).await? {
                None | Some((Err(Rejected::Unrelated), _)) => self.count(Exchange::Unrelated),
                Some(reply) => return Ok(reply),
            }
        }
    }

    async fn over_tcp(&self, edns_mode: EdnsMode) -> io::Result<Parsed> {
        let id = rand::random();
        let query = self.question.to_query(id, edns_mode);
        let mut stream = TcpStream::connect(self.upstream.address).await?;
        stream.write_all(&[&(query.len() as u16).to_be_bytes(), query.as_slice()].concat()).await?;
        loop {
            let mut message = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut message).await?;
            match Answer::parse_whole(&mut message, id, &self.question) {
                Err(Rejected::Unrelated) => self.count(Exchange::Unrelated),
                parsed => return Ok(parsed),
            }
        }
    }

    fn count(&self, result: Exchange) {
        self.context.metrics.exchanges.count(result);
    }
}
