//! A controller of a test's own, each of whose writes waits at a gate until the test lets it through.

use std::io::{BufRead, BufReader, Read, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;
use tombolo_lab::{Background, CHART_NAMESPACE, Cmd, Metrics, kubectl, poll};

use crate::ban::Ban;
use crate::sip_scene::Site;

const CLUSTERS: &str = "/apis/airship.airshipit.org/v1/sipclusters?";

/// The way to the API server. The deployed controller may not write to the site meanwhile.
pub struct Gate {
    namespace: String,
    upstream: String,
    files: TempDir,
    _proxy: Background,
    _ban: Ban,
}

/// One life of a controller that sees one cluster. Dropping it sends SIGKILL.
pub struct Life {
    process: Background,
    writes: Receiver<Held>,
    metrics: u16,
    door: u16,
}

/// A write that the API server has not yet seen.
pub struct Held {
    /// Such as `PATCH /api/v1/...`.
    pub line: String,
    request: Vec<u8>,
    client: TcpStream,
    upstream: String,
}

impl Gate {
    pub fn new(site: &Site) -> Result<Self> {
        let deployed = format!("system:serviceaccount:{CHART_NAMESPACE}:tombolo-sip-cluster");
        let allowed = format!("request.userInfo.username != '{deployed}'");
        let ban = Ban::new(site.0.name(), "gate", &allowed, &["create", "configmap", "probe", "--as", &deployed])?;
        let proxy = kubectl(["proxy", "--port=0"]).spawn()?;
        let address = || Some(proxy.printed().split_once("serve on ")?.1.split_once('\n')?.0.to_owned());
        let upstream = poll("kubectl proxy to listen", || address().context("no address yet"))?;
        Ok(Self { namespace: site.0.to_string(), upstream, files: TempDir::new()?, _proxy: proxy, _ban: ban })
    }

    /// `metrics` is a port that no other test uses.
    pub fn start(&self, cluster: &str, metrics: u16) -> Result<Life> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (door, (holder, writes)) = (listener.local_addr()?.port(), channel());
        let only = format!(
            "/apis/airship.airshipit.org/v1/namespaces/{}/sipclusters?fieldSelector=metadata.name%3D{cluster}&",
            self.namespace
        );
        let upstream = self.upstream.clone();
        thread::spawn(move || {
            // A connection that says nothing ends it.
            for client in
                listener.incoming().flatten().take_while(|client| client.peek(&mut [0]).is_ok_and(|read| read > 0))
            {
                let (only, upstream, holder) = (only.clone(), upstream.clone(), holder.clone());
                thread::spawn(move || admit(client, &only, upstream, &holder));
            }
        });
        let config = json!({
            "current-context": "gate",
            "clusters": [{"name": "gate", "cluster": {"server": format!("http://127.0.0.1:{door}")}}],
            "contexts": [{"name": "gate", "context": {"cluster": "gate", "namespace": CHART_NAMESPACE}}],
        });
        let file = self.files.path().join("kubeconfig");
        fs::write(&file, config.to_string())?;
        let command = Cmd::line(&format!("tombolo option sip-cluster --metrics-listen=127.0.0.1:{metrics}"));
        Ok(Life { process: command.env("KUBECONFIG", file).spawn()?, writes, metrics, door })
    }
}

/// One request for each connection, so that none needs to be framed but by its length.
fn admit(client: TcpStream, only: &str, upstream: String, holder: &Sender<Held>) -> Result<()> {
    let (mut reader, mut head, mut length) = (BufReader::new(&client), String::new(), 0);
    for line in reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()) {
        length = line.to_lowercase().strip_prefix("content-length: ").map_or(Ok(length), str::parse)?;
        head += &format!("{}\r\n", line.replacen(CLUSTERS, only, 1));
    }
    let mut request = format!("{head}Connection: close\r\n\r\n").into_bytes();
    ensure!(reader.take(length).read_to_end(&mut request)? as u64 == length, "the request was cut short");
    let mut held = Held { line: head.lines().next().unwrap_or_default().to_owned(), request, client, upstream };
    if held.line.starts_with("GET ") {
        let mut server = held.forward()?;
        let (mut client, hang_up) = (held.client.try_clone()?, server.try_clone()?);
        // A watch must end with its controller.
        thread::spawn(move || (client.read(&mut [0]), hang_up.shutdown(std::net::Shutdown::Both)));
        copy(&mut server, &mut held.client)?;
        return Ok(held.client.shutdown(std::net::Shutdown::Both)?);
    }
    holder.send(held).ok().context("the life is over")
}

impl Held {
    fn forward(&self) -> Result<TcpStream> {
        let mut server = TcpStream::connect(&self.upstream)?;
        server.write_all(&self.request)?;
        Ok(server)
    }

    /// Has the API server carry it out. Returns its answer, which the controller is not yet told.
    pub fn carry_out(&self) -> Result<String> {
        let mut answer = String::new();
        self.forward()?.read_to_string(&mut answer)?;
        Ok(answer)
    }

    /// The same, and tells the controller.
    pub fn pass(mut self) -> Result<String> {
        let answer = self.carry_out()?;
        self.client.write_all(answer.as_bytes())?;
        Ok(answer)
    }
}

impl Life {
    /// Its next write, or `None` once it has finished `reconciles` and has none waiting.
    pub fn next_write(&self, reconciles: u64) -> Result<Option<Held>> {
        poll("the controller to write or to rest", || {
            if let Ok(held) = self.writes.recv_timeout(Duration::from_millis(300)) {
                return Ok(Some(held));
            }
            let metrics = Metrics::at(format!("127.0.0.1:{}", self.metrics))?;
            let finished = metrics.get(r#"tombolo_controller_reconciles_total{kind="SIPCluster",result="success"}"#)?;
            ensure!(finished >= reconciles, "{}", self.process.printed());
            Ok(self.writes.try_recv().ok())
        })
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        let _ = self.process.signal(tombolo_lab::Signal::SIGKILL);
        let _ = TcpStream::connect(("127.0.0.1", self.door));
    }
}
