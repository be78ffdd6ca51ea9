//! The power of one ComputerSystem (DMTF DSP0266 and DSP0268).

use anyhow::{Context, Result, bail};
use hyper::header::LOCATION;
use serde_json::{Value, json};

use crate::sip::jump::{address, http::Client, inventory::Bmc, proxy};

const SYSTEMS: &str = "/redfish/v1/Systems";
const MAX_REDIRECTS: usize = 3;

pub struct System {
    client: Client,
    path: String,
}

impl System {
    pub async fn find(bmc: &Bmc, use_proxy: bool) -> Result<Self> {
        let (origin, path) = address::parse(&bmc.address)?;
        let proxy = proxy::for_server(&origin, |name| std::env::var(name).ok().filter(|_| use_proxy))?;
        let client = Client::new(origin, bmc, proxy)?;
        let path = match path {
            Some(path) => path,
            None => match call(&client, SYSTEMS, None).await?["Members"].as_array().map_or(&[][..], Vec::as_slice) {
                [only] => client.origin.resolve(only["@odata.id"].as_str().unwrap_or_default())?,
                all => bail!("its BMC has {} systems, and spec.bmc.address does not say which", all.len()),
            },
        };
        Ok(Self { client, path })
    }

    /// Such as `On`, `Off` or `PoweringOn`.
    pub async fn power(&self) -> Result<String> {
        let system = call(&self.client, &self.path, None).await?;
        let state = system["PowerState"].as_str().with_context(|| format!("{} has no PowerState", self.path))?;
        Ok(printable(state))
    }

    /// `kind` is a `ResetType`.
    pub async fn reset(&self, kind: &str) -> Result<()> {
        let system = call(&self.client, &self.path, None).await?;
        let action = &system["Actions"]["#ComputerSystem.Reset"];
        let target = action["target"].as_str().with_context(|| format!("{} has no Reset action", self.path))?;
        if let Some(offered) =
            action["ResetType@Redfish.AllowableValues"].as_array().filter(|it| !it.contains(&kind.into()))
        {
            bail!("its BMC has no {kind}, only {}", printable(&json!(offered).to_string()));
        }
        let body = json!({"ResetType": kind}).to_string();
        call(&self.client, &self.client.origin.resolve(target)?, Some(&body)).await.map(drop)
    }
}

async fn call(client: &Client, path: &str, body: Option<&str>) -> Result<Value> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_REDIRECTS {
        let answer = client.send(&path, body).await?;
        let (status, json) = (answer.status(), serde_json::from_slice::<Value>(answer.body()).unwrap_or_default());
        match (status.as_u16(), answer.headers().get(LOCATION)) {
            (200..=299, _) => return Ok(json),
            (301 | 302 | 307 | 308, Some(link)) => path = client.origin.resolve(link.to_str()?)?,
            (401, _) => bail!("its BMC refuses the user name or the password"),
            _ => {
                let error = &json["error"];
                let words = error["@Message.ExtendedInfo"][0]["Message"].as_str().or(error["message"].as_str());
                bail!("its BMC answers {status} for {path}: {}", printable(words.unwrap_or("no reason is given")));
            }
        }
    }
    bail!("its BMC redirects over and over, last to {path}")
}

/// A BMC's words go to a terminal.
fn printable(text: &str) -> String {
    text.chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests {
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
        let proxy = proxy::Proxy { origin: address::parse(&stand_in.address).unwrap().0, credentials: None };
        let client = Client::new(address::parse("redfish+http://bmc.invalid").unwrap().0, &stand_in, Some(proxy));
        assert_eq!(System { client: client.unwrap(), path: "/s".to_owned() }.power().await.unwrap(), "Off");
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
