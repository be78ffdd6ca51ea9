//! One JSON request to a server that a tenant chose. Nothing that the server sends gets into a message but its status
//! code.

use std::{net::IpAddr, time::Duration};

use hyper::{Method, Request, Response, body::Bytes};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tombolo_api::{condition::Problem, url::BaseUrl};
use tombolo_runtime::process::{
    Trust,
    client::{Client, ErrorKind, Policy},
    client_tls,
};

const POLICY: Policy =
    Policy { timeout: Duration::from_secs(15), connect_timeout: Duration::from_secs(5), max_body: 1 << 20, may_dial };

pub type Reply = Response<Bytes>;

pub struct Http {
    base: BaseUrl,
    client: Client,
}

impl Http {
    pub fn new(base: &BaseUrl, ca_bundle: Option<&str>) -> Result<Self, Problem> {
        let (server, mut roots) = (base.origin.clone(), RootCertStore::empty());
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(ca_bundle.unwrap_or_default().as_bytes()).flatten(),
        );
        let tls = (!server.is_tls || !roots.is_empty()).then(|| client_tls(Trust::Roots(roots)).ok()).flatten();
        let missing = "Keystone's URL is https, so spec.tls.caBundleSecretName must hold its CA";
        let tls = tls.ok_or_else(|| Problem::new("CABundleMissing", missing))?;
        Ok(Self { base: base.clone(), client: Client { server, tls, proxy: None, policy: POLICY } })
    }

    /// `path` follows the base, and is encoded already.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        token: Option<&str>,
        body: Option<String>,
    ) -> Result<Reply, Problem> {
        let mut head =
            Request::builder().method(method).header("host", &self.base.authority).header("user-agent", "tombolo");
        if let Some(token) = token {
            head = head.header("x-auth-token", token);
        }
        self.client.send(head, &format!("{}/{path}", self.base.path), body).await.map_err(|error| {
            let why = match error.kind {
                ErrorKind::Request => "it gave a name that fits in no request",
                ErrorKind::Resolve => "its name does not resolve; a Service is NAME.NAMESPACE.svc",
                ErrorKind::Forbidden => "its address is link-local, or no host's",
                ErrorKind::Connect | ErrorKind::Tunnel => "it takes no connection",
                ErrorKind::Certificate => {
                    "its certificate has expired, has another name, or is not signed by the CA bundle"
                }
                ErrorKind::Tls => "the TLS handshake fails",
                ErrorKind::Protocol => "its answer is not HTTP, or breaks off",
                ErrorKind::Body => "its answer is over 1 MiB, or breaks off",
                ErrorKind::Timeout => "it does not answer in time",
            };
            Problem::new("KeystoneUnreachable", format!("cannot use Keystone at {}: {why}", self.base))
        })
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

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    /// From a server on loopback that sends `answer` once, and then keeps the connection open.
    async fn get(answer: Vec<u8>, timeout: Duration) -> Result<Reply, Problem> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base: BaseUrl = format!("http://{}/v3", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            let _ = stream.read(&mut [0; 1024]).await;
            let _ = stream.write_all(&answer).await;
            let _ = stream.read_to_end(&mut Vec::new()).await;
        });
        let mut http = Http::new(&base, None)?;
        http.client.policy.timeout = timeout;
        http.send(Method::GET, "services", None, None).await
    }

    #[tokio::test]
    async fn a_redirect_is_an_answer_and_is_not_followed() {
        let redirect = b"HTTP/1.1 307 hush\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n";
        assert_eq!(get(redirect.into(), POLICY.timeout).await.unwrap().status(), 307);
    }

    #[tokio::test]
    async fn an_endless_silent_or_garbled_answer_is_given_up_on_and_not_quoted() {
        let endless = [b"HTTP/1.1 200 OK\r\n\r\n".to_vec(), b"hush".repeat(POLICY.max_body)].concat();
        let stalled = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhush".to_vec();
        let short = Duration::from_millis(50);
        let cases = [
            (endless, POLICY.timeout, "over 1 MiB"),
            (stalled, short, "in time"),
            (b"hush\r\n\r\n".into(), POLICY.timeout, "not HTTP"),
        ];
        for (answer, timeout, why) in cases {
            let message = get(answer, timeout).await.err().unwrap().message;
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
