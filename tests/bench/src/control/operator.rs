//! The chart's objects, and its two processes under their own ServiceAccounts, though in no pod.

use std::io::{self, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tombolo_lab::layout::{API_SERVER, CA_CERT};
use tombolo_lab::{
    Background, CHART_NAMESPACE, Cmd, INFRA_API, Metrics, RELEASE, api, chart_path, helm, kubectl, poll, poll_within,
};

use crate::usage;

pub const WEBHOOK_ADDRESS: &str = "127.0.0.1:9443";

/// Installs the chart, with the webhook at [`WEBHOOK_ADDRESS`]. Returns an [`admin_token`].
pub fn install() -> Result<String> {
    helm(["install", RELEASE, &chart_path(), "--namespace", CHART_NAMESPACE, "--create-namespace"])
        .args(["--set=certificates.mode=secret,certificates.secret.name=unused"])
        .arg(format!("--set-file=certificates.secret.caBundle={CA_CERT}"))
        .run()?;
    poll("Infras to be served", || api::list(&format!("{INFRA_API}/infras")))?;
    edit_webhooks(|hook| vec![aimed_at(hook, WEBHOOK_ADDRESS)])?;
    admin_token()
}

pub fn admin_token() -> Result<String> {
    Cmd::line("kubectl create serviceaccount admin").run()?;
    Cmd::line("kubectl create clusterrolebinding bench --clusterrole=cluster-admin --serviceaccount=default:admin")
        .run()?;
    token("default", "admin")
}

/// Replaces each mutating and validating webhook with what `edit` makes of it.
pub fn edit_webhooks(edit: impl Fn(&Value) -> Vec<Value>) -> Result<()> {
    for kind in ["mutating", "validating"] {
        let collection = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
        for configuration in api::list(&collection)? {
            let webhooks: Vec<_> = api::items(&configuration, "/webhooks").iter().flat_map(&edit).collect();
            let path = format!("{collection}/{}", api::text(&configuration, "/metadata/name"));
            api::merge_patch(&path, &json!({"webhooks": webhooks}))?;
        }
    }
    Ok(())
}

pub fn aimed_at(webhook: &Value, address: &str) -> Value {
    let phase = api::text(webhook, "/name").split('.').next().unwrap_or_default();
    let mut webhook = webhook.clone();
    json_patch::merge(
        &mut webhook,
        &json!({"clientConfig": {"service": null, "url": format!("https://{address}/{phase}")}}),
    );
    webhook
}

/// The API server's own certificate or key, which is also good for 127.0.0.1.
pub fn serving_file(extension: &str) -> PathBuf {
    Path::new(CA_CERT).with_file_name(format!("kube-apiserver.{extension}"))
}

pub fn token(namespace: &str, service_account: &str) -> Result<String> {
    kubectl(["create", "token", service_account, "--namespace", namespace, "--duration=6h"]).run()
}

#[derive(Clone, Copy, Debug)]
pub enum Component {
    Controller,
    Webhook,
}

impl Component {
    fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Webhook => "webhook",
        }
    }

    fn metrics_address(self) -> &'static str {
        match self {
            Self::Controller => "127.0.0.1:8080",
            Self::Webhook => "127.0.0.1:8081",
        }
    }

    pub fn token(self) -> Result<String> {
        token(CHART_NAMESPACE, &format!("{RELEASE}-{}", self.name()))
    }

    pub fn metrics(self) -> Result<Metrics> {
        Metrics::at(self.metrics_address())
    }

    /// Returns once it has read the cluster.
    pub fn start(self, args: &[&str]) -> Result<Process> {
        let kubeconfig = json!({
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": API_SERVER, "certificate-authority": CA_CERT}}],
            "users": [{"name": "lab", "user": {"token": self.token()?}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": CHART_NAMESPACE}}],
        });
        let file = std::env::temp_dir().join(format!("{}.kubeconfig", self.name()));
        fs::write(&file, kubeconfig.to_string())?;
        let command = Cmd::new("tombolo").env("KUBECONFIG", file);
        let command = command.args([self.name(), "--metrics-listen", self.metrics_address()]).args(args);
        let command = match self {
            Self::Controller => command,
            Self::Webhook => command
                .args(["--listen", WEBHOOK_ADDRESS])
                .arg(format!("--trusted-user=system:serviceaccount:{CHART_NAMESPACE}:{RELEASE}-controller"))
                .env("TOMBOLO_TLS_CERT", serving_file("crt"))
                .env("TOMBOLO_TLS_KEY", serving_file("key")),
        };
        let started = Instant::now();
        let (running, probes) = (command.spawn()?, Arc::new(Mutex::new(Probes::default())));
        let shared = Arc::downgrade(&probes);
        thread::spawn(move || self.probe_while_running(&shared));
        let ready = || probes.lock().first_ready.context("it is not");
        let ready = poll_within(super::TIMEOUT, "it to be ready", ready).with_context(|| running.printed())?;
        Ok(Process { running, started, seconds_until_ready: (ready - started).as_secs_f64(), probes })
    }

    /// As the kubelet would, but more often.
    fn probe_while_running(self, probes: &Weak<Mutex<Probes>>) {
        let ask = || {
            let mut stream = TcpStream::connect(self.metrics_address())?;
            stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
            io::read_to_string(stream)
        };
        while let Some(probes) = probes.upgrade() {
            let asked = Instant::now();
            if let Ok(reply) = ask() {
                let probes = &mut *probes.lock();
                probes.slowest = probes.slowest.max(asked.elapsed());
                probes.first_ready = probes.first_ready.or(reply.contains(" 200 ").then(Instant::now));
            }
            thread::sleep(Duration::from_millis(200));
        }
    }
}

#[derive(Default)]
struct Probes {
    first_ready: Option<Instant>,
    slowest: Duration,
}

/// Dropping it kills it.
pub struct Process {
    running: Background,
    pub started: Instant,
    pub seconds_until_ready: f64,
    probes: Arc<Mutex<Probes>>,
}

impl Process {
    pub fn pid(&self) -> Pid {
        self.running.pid()
    }

    /// The most that was ever resident, in MiB.
    pub fn peak_memory(&self) -> Result<f64> {
        usage::memory(self.pid(), "VmHWM")
    }

    /// In seconds.
    pub fn slowest_probe(&self) -> f64 {
        self.probes.lock().slowest.as_secs_f64()
    }

    /// The last lines of its log, but for those that say that all is well.
    pub fn complaints(&self) -> String {
        let log = self.running.printed();
        Vec::from_iter(log.lines().rev().filter(|line| !line.contains("INFO")).take(20)).join("\n")
    }
}
