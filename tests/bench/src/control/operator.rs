//! The chart's objects, and its two processes under their own ServiceAccounts, though in no pod.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tombolo_lab::layout::{API_SERVER, CA_CERT};
use tombolo_lab::{
    Background, CHART_NAMESPACE, Cmd, INFRA_API, Metrics, RELEASE, api, chart_path, helm, kubectl, poll,
};

use crate::usage;

pub const WEBHOOK_ADDRESS: &str = "127.0.0.1:9443";

/// Installs the chart, with the webhook at [`WEBHOOK_ADDRESS`].
pub fn install() -> Result<()> {
    helm(["install", RELEASE, &chart_path(), "--namespace", CHART_NAMESPACE, "--create-namespace"])
        .args(["--set=certificates.mode=secret,certificates.secret.name=unused"])
        .arg(format!("--set-file=certificates.secret.caBundle={CA_CERT}"))
        .run()?;
    poll("Infras to be served", || api::list(&format!("{INFRA_API}/infras")))?;
    edit_webhooks(|hook| vec![aimed_at(hook, WEBHOOK_ADDRESS)])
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
    kubectl(["create", "token", service_account, "--namespace", namespace, "--duration=2h"]).run()
}

#[derive(Clone, Copy, Debug)]
pub enum Component {
    Controller,
    Webhook,
}

impl Component {
    pub const BOTH: [Self; 2] = [Self::Controller, Self::Webhook];

    fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Webhook => "webhook",
        }
    }

    pub fn token(self) -> Result<String> {
        token(CHART_NAMESPACE, &format!("{RELEASE}-{}", self.name()))
    }

    pub fn command(self) -> Result<Cmd> {
        let kubeconfig = json!({
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": API_SERVER, "certificate-authority": CA_CERT}}],
            "users": [{"name": "lab", "user": {"token": self.token()?}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": CHART_NAMESPACE}}],
        });
        let file = std::env::temp_dir().join(format!("{}.kubeconfig", self.name()));
        fs::write(&file, kubeconfig.to_string())?;
        let command =
            Cmd::new("tombolo").env("KUBECONFIG", file).args([self.name(), "--metrics-listen", self.metrics()]);
        Ok(match self {
            Self::Controller => command,
            Self::Webhook => command
                .args(["--listen", WEBHOOK_ADDRESS])
                .env("TOMBOLO_TLS_CERT", serving_file("crt"))
                .env("TOMBOLO_TLS_KEY", serving_file("key")),
        })
    }

    /// Returns once it has read the cluster.
    pub fn start(self) -> Result<Process> {
        self.start_with(&[])
    }

    pub fn start_with(self, args: &[&str]) -> Result<Process> {
        let process = Process { component: self, running: self.command()?.args(args).spawn()? };
        let ready =
            || Cmd::line("curl --disable --silent --fail").arg(format!("http://{}/readyz", self.metrics())).run();
        poll(&format!("the {} to be ready", self.name()), ready).with_context(|| process.running.printed())?;
        Ok(process)
    }

    fn metrics(self) -> &'static str {
        match self {
            Self::Controller => "127.0.0.1:8080",
            Self::Webhook => "127.0.0.1:8081",
        }
    }

    pub fn counter(self, selector: &str) -> Result<f64> {
        Metrics::at(self.metrics())?.value(selector)
    }
}

pub struct Process {
    component: Component,
    pub running: Background,
}

impl Process {
    /// The most that was ever resident, in MiB, once it has done what there is to do and been scraped.
    pub fn peak_memory(&self) -> Result<f64> {
        super::server::wait_until_idle(self.running.pid())?;
        Metrics::at(self.component.metrics())?;
        let peak = usage::memory(self.running.pid(), "VmHWM")?;
        eprintln!("{}: {peak:.1} MiB", self.component.name());
        Ok(peak)
    }
}
