//! One HTTP request to a BMC, on a connection of its own.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use http_body_util::{BodyExt, Limited};
use hyper::{Method, Request, Response, body::Bytes, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, rustls::RootCertStore};
use tombolo_runtime::process::{Trust, client_tls};

use crate::sip::jump::{address::Origin, inventory::Bmc, proxy::Proxy};

/// BMCs are slow.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 4 << 20;
const MAX_HEAD: usize = 16 << 10;

pub struct Client {
    pub origin: Origin,
    credentials: String,
    proxy: Option<Proxy>,
    tls: Option<TlsConnector>,
}

/// `pair` is `user:password`.
pub fn basic(pair: &str) -> String {
    format!("Basic {}", STANDARD.encode(pair))
}

impl Client {
    pub fn new(origin: Origin, bmc: &Bmc, proxy: Option<Proxy>) -> Result<Self> {
        let trust = || if bmc.disable_certificate_verification { Trust::Anyone } else { Trust::Roots(system_roots()) };
        let tls = origin.tls.then(|| client_tls(trust())).transpose()?;
        Ok(Self { origin, credentials: basic(&format!("{}:{}", bmc.username, bmc.password)), proxy, tls })
    }

    /// A GET, or with a body of JSON a POST.
    pub async fn send(&self, path: &str, body: Option<&str>) -> Result<Response<Bytes>> {
        let answer = timeout(PATIENCE, self.connect_and_send(path, body)).await;
        answer.map_err(|_| anyhow!("{} did not answer within {PATIENCE:?}", self.origin))?
    }

    async fn connect_and_send(&self, path: &str, body: Option<&str>) -> Result<Response<Bytes>> {
        let (peer, what) = self.proxy.as_ref().map_or((&self.origin, "its BMC"), |proxy| (&proxy.origin, "the proxy"));
        let connected = TcpStream::connect((peer.host.as_str(), peer.port)).await;
        let mut stream = connected.with_context(|| format!("cannot reach {what} at {peer}"))?;
        let mut request = Request::builder()
            .uri(path)
            .header(header::HOST, self.origin.authority())
            .header(header::AUTHORIZATION, &self.credentials)
            .header(header::ACCEPT, "application/json")
            .header("OData-Version", "4.0");
        if body.is_some() {
            request = request.method(Method::POST).header(header::CONTENT_TYPE, "application/json");
        }
        let body = body.unwrap_or_default().to_owned();
        let Some(tls) = &self.tls else {
            if let Some(proxy) = &self.proxy {
                request = request.uri(format!("http://{}{path}", self.origin.authority()));
                if let Some(credentials) = &proxy.credentials {
                    request = request.header(header::PROXY_AUTHORIZATION, credentials);
                }
            }
            return exchange(stream, request.body(body)?).await;
        };
        if let Some(proxy) = &self.proxy {
            tunnel(&mut stream, proxy, &self.origin).await?;
        }
        let stream = tls.connect(self.origin.host.clone().try_into()?, stream).await.with_context(|| {
            let remedy = "if its certificate is at fault, put its authority in the image, or set the host's \
                          spec.bmc.disableCertificateVerification";
            format!("no TLS with {} ({remedy})", self.origin)
        })?;
        exchange(stream, request.body(body)?).await
    }
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

async fn tunnel(stream: &mut TcpStream, proxy: &Proxy, to: &Origin) -> Result<()> {
    let credentials = proxy.credentials.as_ref().map(|it| format!("Proxy-Authorization: {it}\r\n")).unwrap_or_default();
    stream.write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{credentials}\r\n").as_bytes()).await?;
    // The client speaks first in TLS, so nothing follows the head.
    let mut head = Vec::new();
    loop {
        ensure!(head.len() < MAX_HEAD && stream.read_buf(&mut head).await? > 0, "the proxy gave no whole answer");
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut answer = httparse::Response::new(&mut headers);
        if answer.parse(&head).context("the proxy does not speak HTTP")?.is_complete() {
            let code = answer.code.unwrap_or_default();
            ensure!((200..300).contains(&code), "the proxy at {} answers {code} for {to}", proxy.origin);
            return Ok(());
        }
    }
}

async fn exchange<S>(stream: S, request: Request<String>) -> Result<Response<Bytes>>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    // Some BMCs know a header only by its usual spelling.
    let (mut sender, connection) =
        http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body =
        Limited::new(body, MAX_BODY).collect().await.map_err(|error| anyhow!("the answer broke off: {error}"))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
