//! One attempt to connect, and the reason that is counted if it fails.

use std::{io, net::SocketAddr, time::Duration};

use nix::errno::Errno;
use tokio::{net::TcpStream, time::timeout};

use crate::{
    metrics::Dropped,
    ports::{self, Next, Origin},
};

/// For a caller with no routes, which knows that `address` is not its own.
pub async fn dial_directly(address: SocketAddr, time_limit: Duration) -> Result<TcpStream, Dropped> {
    dial_from(None, address, time_limit, Next::Wait).await
}

pub async fn dial_from(
    origin: Option<Origin<'_>>,
    address: SocketAddr,
    time_limit: Duration,
    next: Next,
) -> Result<TcpStream, Dropped> {
    timeout(time_limit, ports::connect(origin, address, next)).await.map_err(|_| Dropped::BackendTimeout)?.map_err(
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
