//! Reaches an allowed name, directly or through the site's HTTP proxy.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{Instant, timeout_at},
};
use tombolo_net::Source;

use super::Outside;
use crate::{
    backend::dial_each,
    http_status,
    metrics::Dropped,
    ports::Next,
    routes::{Routes, Target},
    shared::Shared,
};

impl Outside {
    pub async fn connect(
        &self,
        shared: &Shared,
        routes: &Routes,
        holder: Source,
        next: Next,
    ) -> Result<TcpStream, Dropped> {
        let (started, limit) = (Instant::now(), shared.limits.connect);
        let egress = routes.egress.as_ref().ok_or(Dropped::EgressUnlisted)?;
        // Where only the site's proxy can resolve outside names, our own lookup must not use up the time.
        let lookup_ends = started + if self.http_proxy.is_some() { limit / 2 } else { limit };
        let found = timeout_at(lookup_ends, shared.lookups.addresses(&self.host, holder)).await;
        let addresses: Arc<[IpAddr]> = found.unwrap_or_else(|_| Ok(Arc::default()))?;
        let nat64 = match addresses.iter().any(IpAddr::is_ipv6) {
            true => shared.lookups.nat64.prefixes().await,
            false => None,
        };
        if addresses.iter().any(|address| egress.forbidden.contains(*address, nat64.as_deref().unwrap_or_default())) {
            return Err(Dropped::EgressForbidden);
        }
        let stream = match &self.http_proxy {
            Some(proxy) => self.tunnel(proxy, shared, routes, Instant::now() + limit).await?,
            None => {
                let checked = addresses.iter().filter(|address| address.is_ipv4() || nat64.is_some());
                let addresses = Vec::from_iter(checked.map(|address| SocketAddr::new(*address, self.port)));
                let (stream, reached) = dial_each(&addresses, routes, Instant::now() + limit, next).await?;
                // A standalone host's own addresses are in no list.
                if stream.local_addr().is_ok_and(|local| local.ip() == reached.ip()) {
                    return Err(Dropped::EgressForbidden);
                }
                stream
            }
        };
        shared.metrics.egress.inc();
        Ok(stream)
    }

    /// Plain HTTP is tunnelled too. Passed on as a request, it could be followed by one for any other host.
    async fn tunnel(
        &self,
        proxy: &Target,
        shared: &Shared,
        routes: &Routes,
        deadline: Instant,
    ) -> Result<TcpStream, Dropped> {
        let connecting = proxy.connect(routes, shared.limits.connect, Next::Write);
        let mut stream = connecting.await.inspect_err(|_| shared.outliers.note(proxy))?;
        let Self { host, port, .. } = self;
        let asking = async {
            stream
                .write_all(format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n").as_bytes())
                .await?;
            http_status::read(&mut stream).await
        };
        match timeout_at(deadline, asking).await.map_err(|_| Dropped::BackendTimeout)? {
            Ok(200..300) => Ok(stream),
            answer => {
                tracing::debug!(%host, port, ?answer, "the HTTP proxy made no tunnel");
                Err(Dropped::EgressProxyRefused)
            }
        }
    }
}
