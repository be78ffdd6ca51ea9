use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use nix::errno::Errno;
use socket2::{Socket, TcpKeepalive};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout, timeout_at},
};

use crate::{
    metrics::Dropped,
    ports::{self, Next, Origin},
    resolver::Name,
    routes::Routes,
    workers::Pool,
};

/// There is no idle limit, so this is what frees the connections of a peer that has vanished: after 90 s. It also keeps
/// quiet ones in the tables of firewalls on the way. With data in flight, the kernel's limit on retransmissions applies
/// instead. `TCP_USER_TIMEOUT` would shorten that, but would also cut a client that has only paused its reading.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(15)).with_retries(4);
/// What a socket takes beyond the data in flight. Otherwise a peer that stops reading ties up megabytes.
const UNSENT_BYTES: u32 = 256 << 10;

/// Sets the options of both legs of a connection. An accepted socket inherits them from its listener.
pub fn tune(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
    socket.set_tcp_keepalive(&KEEPALIVE)
}

#[derive(Clone, Debug)]
pub enum Target {
    Address(SocketAddr),
    Name(Arc<Name>, u16),
    Workers(Arc<Pool>),
    Missing,
}

/// The same backend as configured, whatever addresses it has now. A name that is in use is never made twice.
impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Address(a), Self::Address(b)) => a == b,
            (Self::Name(a, a_port), Self::Name(b, b_port)) => Arc::ptr_eq(a, b) && a_port == b_port,
            (Self::Workers(a), Self::Workers(b)) => (&a.cluster, a.port) == (&b.cluster, b.port),
            (Self::Missing, Self::Missing) => true,
            _ => false,
        }
    }
}

impl Target {
    pub async fn connect(&self, routes: &Routes, patience: Duration, next: Next) -> Result<TcpStream, Dropped> {
        match self {
            Self::Address(address) => dial(*address, routes, patience, next).await,
            Self::Name(name, port) => dial_any(name, *port, routes, Instant::now() + patience, next).await,
            Self::Workers(pool) => pool.connect(Instant::now() + patience).await,
            Self::Missing => Err(Dropped::BackendMissing),
        }
    }
}

async fn dial_any(
    name: &Name,
    port: u16,
    routes: &Routes,
    deadline: Instant,
    next: Next,
) -> Result<TcpStream, Dropped> {
    let addresses = timeout_at(deadline, name.addresses()).await.unwrap_or_default();
    let mut failure = Dropped::BackendUnresolved;
    for (left, address) in (1..=addresses.len() as u32).rev().zip(addresses) {
        // One silent address must leave time for the others.
        let patience = deadline.saturating_duration_since(Instant::now()) / left;
        match dial(SocketAddr::new(address, port), routes, patience, next).await {
            Ok(stream) => {
                name.reached(address);
                return Ok(stream);
            }
            Err(dropped) => failure = dropped,
        }
    }
    name.doubt();
    Err(failure)
}

async fn dial(address: SocketAddr, routes: &Routes, patience: Duration, next: Next) -> Result<TcpStream, Dropped> {
    // Linux takes 0.0.0.0 to mean this host, and DNS filters answer with it.
    if routes.is_own(address) || address.ip().to_canonical().is_unspecified() {
        return Err(Dropped::Loop);
    }
    dial_from(None, address, patience, next).await
}

/// For a caller with no routes, which knows that `address` is not its own.
pub async fn dial_directly(address: SocketAddr, patience: Duration) -> Result<TcpStream, Dropped> {
    dial_from(None, address, patience, Next::Wait).await
}

pub async fn dial_from(
    origin: Option<Origin<'_>>,
    address: SocketAddr,
    patience: Duration,
    next: Next,
) -> Result<TcpStream, Dropped> {
    timeout(patience, ports::connect(origin, address, next)).await.map_err(|_| Dropped::BackendTimeout)?.map_err(
        |error| {
            // Workers that are down would fill the log with their checks.
            if origin.is_none() {
                tracing::debug!(%address, %error, "cannot connect to a backend");
            }
            let errno = error.raw_os_error().map(Errno::from_raw);
            let is_spent = matches!(errno, Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOBUFS | Errno::ENOMEM));
            match error.kind() {
                io::ErrorKind::ConnectionRefused => Dropped::BackendRefused,
                _ if is_spent || ports::is_taken(&error) => Dropped::NoSocket,
                _ => Dropped::BackendUnreachable,
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        net::{TcpListener, TcpStream},
    };

    use socket2::SockRef;

    use super::*;

    #[test]
    fn little_is_queued_for_a_client_that_does_not_read() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        tune(&SockRef::from(&listener)).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut accepted, _) = listener.accept().unwrap();
        accepted.set_nonblocking(true).unwrap();
        let taken: usize = std::iter::from_fn(|| accepted.write(&[0; 16 << 10]).ok()).sum();
        let received = SockRef::from(&client).recv_buffer_size().unwrap();
        assert!(taken < received + 2 * UNSENT_BYTES as usize, "{taken}");
    }
}
