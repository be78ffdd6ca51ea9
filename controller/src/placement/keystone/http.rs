//! One JSON request to a server that a tenant chose. Time and size are bounded, no redirect is followed, and nothing that
//! the server sends gets into a message but its status code.

use std::{net::IpAddr, time::Duration};

use http_body_util::{BodyExt, Full, Limited};
use hyper::{Method, Request, StatusCode, body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tombolo_runtime::{
    process::{Trust, client_tls},
    reconcile::legacy_health::Problem,
};

use crate::placement::{status::fault, url::Url};

const PATIENCE: Duration = Duration::from_secs(15);
/// So that an address that drops packets leaves time for the next.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const MAX_BODY: usize = 1 << 20;

pub struct Http {
    base: Url,
    tls: Option<TlsConnector>,
    patience: Duration,
}

pub struct Reply {
    pub status: StatusCode,
    /// Keystone sends a new token in a header.
    pub token: Option<String>,
    /// Null unless it is JSON.
    pub body: Value,
}

impl Http {
    pub fn new(base: &Url, ca_bundle: Option<&str>) -> Result<Self, Problem> {
        let tls = base.is_tls.then(|| connector(ca_bundle.unwrap_or_default())).transpose()?;
        Ok(Self { base: base.clone(), tls, patience: PATIENCE })
    }

    /// `path` follows the base, and is encoded already.
    pub async fn send(&self, method: Method, path: &str, token: Option<&str>, body: &Value) -> Result<Reply, Problem> {
        let mut request = Request::builder().method(method).uri(format!("{}/{path}", self.base.path));
        request = request.header("host", &self.base.authority).header("accept", "application/json");
        request = request.header("user-agent", "tombolo");
        if let Some(token) = token {
            request = request.header("x-auth-token", token);
        }
        let request = match body {
            Value::Null => request.body(Full::default()),
            json => request.header("content-type", "application/json").body(json.to_string().into()),
        };
        let attempt = async { self.exchange(request.map_err(|_| "it gave a name that fits in no request")?).await };
        let outcome = timeout(self.patience, attempt).await.unwrap_or(Err("it does not answer in time"));
        outcome.map_err(|why| fault("KeystoneUnreachable", format!("cannot use Keystone at {}: {why}", self.base)))
    }

    async fn exchange(&self, request: Request<Full<Bytes>>) -> Result<Reply, &'static str> {
        let stream = self.connect().await?;
        let Some(tls) = &self.tls else { return converse(stream, request).await };
        let name = ServerName::try_from(self.base.host.clone()).map_err(|_| "no certificate can have that name")?;
        let stream = tls.connect(name, stream).await.map_err(|error| {
            match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => {
                    "its certificate has expired, has another name, or is not signed by the CA bundle"
                }
                _ => "the TLS handshake fails",
            }
        })?;
        converse(stream, request).await
    }

    async fn connect(&self) -> Result<TcpStream, &'static str> {
        let addresses = lookup_host((self.base.host.as_str(), self.base.port)).await;
        let addresses = addresses.map_err(|_| "its name does not resolve; a Service is NAME.NAMESPACE.svc")?;
        let mut why = "its address is link-local, or no host's";
        for address in addresses.filter(|address| may_dial(address.ip())) {
            match timeout(CONNECT_PATIENCE, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok(stream),
                _ => why = "it takes no connection",
            }
        }
        Err(why)
    }
}

/// Link-local addresses are where clouds serve a node's credentials.
fn may_dial(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_link_local || address.is_unspecified() || address.is_multicast())
}

fn connector(ca_bundle: &str) -> Result<TlsConnector, Problem> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_bundle.as_bytes()).flatten());
    let connector = (!roots.is_empty()).then(|| client_tls(Trust::Roots(roots)).ok()).flatten();
    let missing = "Keystone's URL is https, so spec.tls.caBundleSecretName must hold its CA";
    connector.ok_or_else(|| fault("CABundleMissing", missing))
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
) -> Result<Reply, &'static str> {
    const BROKEN: &str = "its answer is not HTTP, or breaks off";
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(|_| BROKEN)?;
    // It drops the sender as it ends, and that ends the connection.
    let reply = async move {
        let (head, body) = sender.send_request(request).await.map_err(|_| BROKEN)?.into_parts();
        let body =
            Limited::new(body, MAX_BODY).collect().await.map_err(|_| "its answer is over 1 MiB, or breaks off")?;
        let token = head.headers.get("x-subject-token").and_then(|token| token.to_str().ok()).map(str::to_owned);
        Ok(Reply { status: head.status, token, body: serde_json::from_slice(&body.to_bytes()).unwrap_or_default() })
    };
    tokio::join!(reply, connection).0
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    /// From a server on loopback that sends `answer` once, and then keeps the connection open.
    async fn get(answer: Vec<u8>, patience: Duration) -> Result<Reply, Problem> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}/v3", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            let _ = stream.read(&mut [0; 1024]).await;
            let _ = stream.write_all(&answer).await;
            let _ = stream.read_to_end(&mut Vec::new()).await;
        });
        Http { base, tls: None, patience }.send(Method::GET, "services", None, &Value::Null).await
    }

    #[tokio::test]
    async fn a_redirect_is_an_answer_and_is_not_followed() {
        let redirect = b"HTTP/1.1 307 hush\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n";
        assert_eq!(get(redirect.into(), PATIENCE).await.unwrap().status, 307);
    }

    #[tokio::test]
    async fn an_endless_silent_or_garbled_answer_is_given_up_on_and_not_quoted() {
        let endless = [b"HTTP/1.1 200 OK\r\n\r\n".to_vec(), b"hush".repeat(MAX_BODY)].concat();
        let stalled = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhush".to_vec();
        let short = Duration::from_millis(50);
        let cases = [
            (endless, PATIENCE, "over 1 MiB"),
            (stalled, short, "in time"),
            (b"hush\r\n\r\n".into(), PATIENCE, "not HTTP"),
        ];
        for (answer, patience, why) in cases {
            let message = get(answer, patience).await.err().unwrap().message;
            assert!(message.contains(why) && !message.contains("hush"), "{message}");
        }
    }

    #[test]
    fn only_a_hosts_routable_or_loopback_address_passes() {
        let passes = |text: &str| may_dial(text.parse().unwrap());
        assert_eq!(["10.96.0.5", "127.0.0.1", "fd00::1"].map(passes), [true; 3]);
        assert_eq!(["169.254.0.1", "::ffff:169.254.0.1", "fe80::1", "0.0.0.0", "224.0.0.1"].map(passes), [false; 5]);
    }

    #[test]
    fn https_needs_a_bundle_with_a_certificate() {
        for bundle in [None, Some("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")] {
            assert_eq!(Http::new(&"https://a".parse().unwrap(), bundle).err().unwrap().reason, "CABundleMissing");
        }
    }
}
