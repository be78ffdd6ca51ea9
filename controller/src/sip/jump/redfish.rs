//! The power of one ComputerSystem (DMTF DSP0266 and DSP0268).

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hyper::{
    Method, Request,
    header::{AUTHORIZATION, HeaderValue, LOCATION},
};
use rustls::RootCertStore;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_with::{DefaultOnError, serde_as};
use tombolo_runtime::process::{
    Trust,
    client::{self, Client, ErrorKind, Policy},
    client_tls,
};

use crate::sip::jump::{address, inventory::Bmc, proxy};

const SYSTEMS: &str = "/redfish/v1/Systems";
const MAX_REDIRECTS: usize = 3;
/// BMCs are slow.
const TIMEOUT: Duration = Duration::from_secs(30);
const POLICY: Policy = Policy { timeout: TIMEOUT, connect_timeout: TIMEOUT, max_body: 4 << 20, may_dial: |_| true };

#[derive(Default, Deserialize)]
struct Collection {
    #[serde(rename = "Members")]
    members: Vec<Link>,
}

#[derive(Deserialize)]
struct Link {
    #[serde(default, rename = "@odata.id")]
    id: String,
}

#[serde_as]
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ComputerSystem {
    #[serde_as(as = "DefaultOnError")]
    power_state: Option<String>,
    #[serde_as(as = "DefaultOnError")]
    actions: Actions,
}

#[derive(Default, Deserialize)]
struct Actions {
    #[serde(rename = "#ComputerSystem.Reset")]
    reset: ResetAction,
}

#[serde_as]
#[derive(Default, Deserialize)]
struct ResetAction {
    target: Option<String>,
    #[serde_as(as = "DefaultOnError")]
    #[serde(default, rename = "ResetType@Redfish.AllowableValues")]
    offered: Option<Vec<String>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct ResetRequest<'a> {
    reset_type: &'a str,
}

#[derive(Default, Deserialize)]
struct Refusal {
    error: Message,
}

/// An error, or one of its details.
#[serde_as]
#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    #[serde(alias = "Message")]
    message: Option<String>,
    #[serde_as(as = "DefaultOnError")]
    #[serde(rename = "@Message.ExtendedInfo")]
    details: Vec<Message>,
}

pub struct System {
    client: Client,
    credentials: HeaderValue,
    path: String,
}

impl System {
    pub async fn find(bmc: &Bmc, use_proxy: bool) -> Result<Self> {
        let (server, path) = address::parse(&bmc.address)?;
        let proxy = proxy::for_server(&server, |name| std::env::var(name).ok().filter(|_| use_proxy))?;
        let trust = if bmc.disable_certificate_verification { Trust::Anyone } else { Trust::Roots(system_roots()) };
        let client = Client { server, tls: client_tls(trust)?, proxy, policy: POLICY };
        let credentials = proxy::basic(&format!("{}:{}", bmc.username, bmc.password))?;
        let mut system = Self { client, credentials, path: path.unwrap_or_default() };
        if system.path.is_empty() {
            system.path = match system.call::<Collection>(SYSTEMS, None).await?.members.as_slice() {
                [only] => address::resolve(&system.client.server, &only.id)?,
                all => bail!("its BMC has {} systems, and spec.bmc.address does not say which", all.len()),
            };
        }
        Ok(system)
    }

    /// Such as `On`, `Off` or `PoweringOn`.
    pub async fn power(&self) -> Result<String> {
        let system: ComputerSystem = self.call(&self.path, None).await?;
        Ok(printable(&system.power_state.with_context(|| format!("{} has no PowerState", self.path))?))
    }

    pub async fn reset(&self, reset_type: &str) -> Result<()> {
        let action = self.call::<ComputerSystem>(&self.path, None).await?.actions.reset;
        let target = action.target.with_context(|| format!("{} has no Reset action", self.path))?;
        if let Some(offered) = action.offered.filter(|all| all.iter().all(|it| it != reset_type)) {
            bail!("its BMC has no {reset_type}, only {}", printable(&serde_json::to_string(&offered)?));
        }
        let body = serde_json::to_string(&ResetRequest { reset_type })?;
        self.call(&address::resolve(&self.client.server, &target)?, Some(body)).await
    }

    /// A GET, or with a body a POST. An answer that does not decode counts as empty.
    async fn call<T: DeserializeOwned + Default>(&self, path: &str, body: Option<String>) -> Result<T> {
        let mut path = path.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let head = Request::builder().method(if body.is_some() { Method::POST } else { Method::GET });
            let head = head.header(AUTHORIZATION, &self.credentials).header("OData-Version", "4.0");
            let answer = self.client.send(head, &path, body.clone()).await.map_err(|error| self.explain(error))?;
            let status = answer.status();
            match (status.as_u16(), answer.headers().get(LOCATION)) {
                (200..=299, _) => return Ok(decode(answer.body())),
                (301 | 302 | 307 | 308, Some(link)) => path = address::resolve(&self.client.server, link.to_str()?)?,
                (401, _) => bail!("its BMC refuses the user name or the password"),
                _ => {
                    let Message { message, details } = decode::<Refusal>(answer.body()).error;
                    let words = details.into_iter().next().and_then(|first| first.message).or(message);
                    let words = printable(words.as_deref().unwrap_or("no reason is given"));
                    bail!("its BMC answers {status} for {path}: {words}");
                }
            }
        }
        bail!("its BMC redirects over and over, last to {path}")
    }

    fn explain(&self, error: client::Error) -> anyhow::Error {
        let Client { server, proxy, .. } = &self.client;
        let (peer, what) = proxy.as_ref().map_or((server, "its BMC"), |proxy| (&proxy.origin, "the proxy"));
        let context = match error.kind {
            ErrorKind::Timeout => return anyhow::anyhow!("{server} did not answer within {TIMEOUT:?}"),
            ErrorKind::Request | ErrorKind::Protocol => return error.into(),
            ErrorKind::Resolve | ErrorKind::Forbidden | ErrorKind::Connect => format!("cannot reach {what} at {peer}"),
            ErrorKind::Tunnel => format!("the proxy at {peer} opens no tunnel to {server}"),
            ErrorKind::Certificate | ErrorKind::Tls => format!(
                "no TLS with {server} (if its certificate is at fault, put its authority in the image, or set the host's \
                 spec.bmc.disableCertificateVerification)"
            ),
            ErrorKind::Body => "the answer broke off".to_owned(),
        };
        anyhow::Error::new(error).context(context)
    }
}

/// By way of a `Value`, in which a repeated key is no error.
fn decode<T: DeserializeOwned + Default>(body: &[u8]) -> T {
    serde_json::from_slice(body).and_then(serde_json::from_value).unwrap_or_default()
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

/// A BMC's words go to a terminal.
fn printable(text: &str) -> String {
    text.chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
        task::JoinHandle,
    };

    use super::*;

    /// A BMC that gives these answers in turn. Its task returns the first line of each request.
    async fn scripted(path: &str, answers: Vec<(&'static str, Value)>) -> (Bmc, JoinHandle<Vec<String>>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("redfish+http://{}{path}", listener.local_addr().unwrap());
        let serve = async move {
            let mut lines = Vec::new();
            for (head, body) in answers {
                let (mut stream, mut request) = (listener.accept().await.unwrap().0, Vec::new());
                while !request.ends_with(b"\r\n\r\n") {
                    request.push(stream.read_u8().await.unwrap());
                }
                let body = body.to_string();
                let answer = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
                stream.write_all(answer.as_bytes()).await.unwrap();
                lines.extend(String::from_utf8(request).unwrap().lines().next().map(str::to_owned));
            }
            lines
        };
        let [username, password] = ["admin", "secret"].map(str::to_owned);
        (Bmc { address, disable_certificate_verification: false, username, password }, tokio::spawn(serve))
    }

    #[tokio::test]
    async fn the_only_system_is_found_and_a_redirect_on_the_same_bmc_is_followed() {
        let answers = vec![
            ("200 OK", json!({"Members": [{"@odata.id": "/s/1"}]})),
            ("308 Moved\r\nLocation: /s/1/", json!({})),
            ("200 OK", json!({"PowerState": "On\u{1b}[2J"})),
        ];
        let (bmc, requests) = scripted("", answers).await;
        assert_eq!(System::find(&bmc, false).await.unwrap().power().await.unwrap(), "On [2J");
        assert_eq!(requests.await.unwrap(), [SYSTEMS, "/s/1", "/s/1/"].map(|path| format!("GET {path} HTTP/1.1")));
    }

    #[tokio::test]
    async fn a_proxy_is_asked_for_a_plain_bmc_by_its_whole_url() {
        let (stand_in, requests) = scripted("", vec![("200 OK", json!({"PowerState": "Off"}))]).await;
        let proxy = client::Proxy { origin: address::parse(&stand_in.address).unwrap().0, credentials: None };
        let bmc = Bmc { address: "redfish+http://bmc.invalid/s".to_owned(), ..stand_in };
        let mut system = System::find(&bmc, false).await.unwrap();
        system.client.proxy = Some(proxy);
        assert_eq!(system.power().await.unwrap(), "Off");
        assert_eq!(requests.await.unwrap(), ["GET http://bmc.invalid/s HTTP/1.1"]);
    }

    #[tokio::test]
    async fn each_way_in_which_a_bmc_refuses_is_explained() {
        let action = |action| json!({"Actions": {"#ComputerSystem.Reset": action}});
        for (answer, expected) in [
            (("401 No", json!({})), "refuses the user name or the password"),
            (("500 Oops", json!({"error": {"message": "busy"}})), "500 Internal Server Error for /s: busy"),
            (("307 Go\r\nLocation: http://127.0.0.1:1/s", json!({})), "the password is not sent there"),
            (("200 OK", json!([])), "/s has no Reset action"),
            (("200 OK", action(json!({"target": "http://127.0.0.1:1/r"}))), "the password is not sent there"),
            (("200 OK", action(json!({"target": "/r", "ResetType@Redfish.AllowableValues": ["Nmi"]}))), "has no On"),
        ] {
            let (bmc, _server) = scripted("/s", vec![answer]).await;
            let error = System::find(&bmc, false).await.unwrap().reset("On").await.unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
