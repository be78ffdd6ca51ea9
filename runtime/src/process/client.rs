//! An HTTP/1.1 client for servers that others choose. Each request has a connection of its own, time and size are
//! bounded, and no redirect is followed.

use std::{
    error::Error as StdError,
    io, iter,
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http_body_util::{BodyExt, Limited};
use hyper::{
    Response, Uri,
    body::Bytes,
    header::{self, HeaderValue},
    http::request,
};
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{
        self,
        connect::{Connected, Connection, proxy::Tunnel},
    },
    rt::{TokioExecutor, TokioIo},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::{TlsConnector, rustls};
use tombolo_api::url::Origin;
use tower::{ServiceExt, service_fn};

#[derive(Clone)]
pub struct Client {
    pub server: Origin,
    /// Unused if the server has no TLS.
    pub tls: TlsConnector,
    pub proxy: Option<Proxy>,
    pub policy: Policy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proxy {
    pub origin: Origin,
    /// For `Proxy-Authorization`.
    pub credentials: Option<HeaderValue>,
}

#[derive(Clone, Copy)]
pub struct Policy {
    /// For the whole exchange.
    pub timeout: Duration,
    /// For each address, so that one that drops packets leaves time for the next.
    pub connect_timeout: Duration,
    pub max_body: usize,
    pub may_dial: fn(IpAddr) -> bool,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub kind: ErrorKind,
    /// It may quote the server.
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Request,
    Resolve,
    /// The policy allows none of its addresses.
    Forbidden,
    Connect,
    Tunnel,
    Certificate,
    Tls,
    Protocol,
    Body,
    Timeout,
}

impl Error {
    fn new(kind: ErrorKind, cause: impl ToString) -> Self {
        Self { kind, cause: cause.to_string() }
    }

    /// `kind` serves unless a cause of `error` tells more.
    fn wrap(mut kind: ErrorKind, error: &(dyn StdError + 'static)) -> Self {
        // The `source` of an `io::Error` skips the error that it holds.
        let causes = iter::successors(Some(error), |&cause| match cause.downcast_ref::<io::Error>() {
            Some(io) => io.get_ref().map(|inner| inner as &(dyn StdError + 'static)),
            None => cause.source(),
        });
        let root = causes.last().unwrap_or(error);
        if let Some(rustls::Error::InvalidCertificate(_)) = root.downcast_ref() {
            kind = ErrorKind::Certificate;
        }
        root.downcast_ref::<Self>().cloned().unwrap_or_else(|| Self::new(kind, root))
    }
}

impl Client {
    /// `path` may have a query, and is encoded already. A body is JSON.
    pub async fn send(
        &self,
        head: request::Builder,
        path: &str,
        body: Option<String>,
    ) -> Result<Response<Bytes>, Error> {
        let url = format!("{}://{}{path}", self.server.scheme(), self.server.authority());
        let mut head = head.uri(url).header(header::ACCEPT, "application/json");
        if body.is_some() {
            head = head.header(header::CONTENT_TYPE, "application/json");
        }
        // With TLS, they go into the request for the tunnel.
        if let Some(Proxy { credentials: Some(credentials), .. }) = self.proxy.as_ref().filter(|_| !self.server.is_tls)
        {
            head = head.header(header::PROXY_AUTHORIZATION, credentials);
        }
        let request = head.body(body.unwrap_or_default()).map_err(|error| Error::new(ErrorKind::Request, error))?;

        let this = self.clone();
        let connector = service_fn(move |url| Box::pin(this.clone().connect(url)));
        let client = legacy::Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            // Some BMCs know a header only by its usual spelling.
            .http1_title_case_headers(true)
            .build(HttpsConnector::from((connector, self.tls.config().clone())));
        let (response, max_body) = (client.request(request), self.policy.max_body);
        let exchange = async move {
            let kind = |error: &legacy::Error| if error.is_connect() { ErrorKind::Tls } else { ErrorKind::Protocol };
            let (head, body) = response.await.map_err(|error| Error::wrap(kind(&error), &error))?.into_parts();
            let body = Limited::new(body, max_body).collect().await;
            Ok(Response::from_parts(head, body.map_err(|error| Error::new(ErrorKind::Body, error))?.to_bytes()))
        };
        timeout(self.policy.timeout, exchange).await.map_err(|error| Error::new(ErrorKind::Timeout, error))?
    }

    async fn connect(self, url: Uri) -> Result<TokioIo<Stream>, Error> {
        let Self { server, proxy, policy, .. } = self;
        let Some(Proxy { origin, credentials }) = proxy else { return dial(server, policy, false).await };
        if !server.is_tls {
            return dial(origin, policy, true).await;
        }
        let mut tunnel = Tunnel::new(Uri::default(), service_fn(move |_: Uri| dial(origin.clone(), policy, false)));
        if let Some(credentials) = credentials {
            tunnel = tunnel.with_auth(credentials);
        }
        tunnel.oneshot(url).await.map_err(|error| Error::wrap(ErrorKind::Tunnel, &error))
    }
}

/// In place of hyper-util's `HttpConnector`, whose only place for a filter is the resolver, which never sees a literal.
async fn dial(peer: Origin, policy: Policy, is_proxy: bool) -> Result<TokioIo<Stream>, Error> {
    let addresses = lookup_host((peer.host, peer.port)).await.map_err(|error| Error::new(ErrorKind::Resolve, error))?;
    let mut failure = Error::new(ErrorKind::Forbidden, "none of its addresses is allowed");
    for address in addresses {
        if (policy.may_dial)(address.ip()) {
            match timeout(policy.connect_timeout, TcpStream::connect(address)).await.unwrap_or_else(|it| Err(it.into()))
            {
                Ok(socket) => return Ok(TokioIo::new(Stream { socket, is_proxy })),
                Err(error) => failure = Error::new(ErrorKind::Connect, error),
            }
        }
    }
    Err(failure)
}

/// Tells hyper-util whether it talks to a proxy, which is asked for the whole URL (RFC 9112 section 3.2.2).
struct Stream {
    socket: TcpStream,
    is_proxy: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxy)
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
