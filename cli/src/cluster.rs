//! Choosing a cluster and a namespace as kubectl does.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use tombolo_api::value::parse_label;

/// Selects the controller's Deployment.
pub const CONTROLLER_LABELS: &str = "app.kubernetes.io/name=tombolo,app.kubernetes.io/component=controller";

#[derive(clap::Args)]
#[group(id = "cluster")]
pub struct Args {
    /// The namespace. [default: the context's]
    #[arg(short, long, env = "TOMBOLO_NAMESPACE", value_parser = parse_label)]
    pub namespace: Option<String>,
    /// The kubeconfig context to use. [default: the current one]
    #[arg(long, env = "TOMBOLO_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig file to use. [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, env = "TOMBOLO_KUBECONFIG", value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    kubeconfig: Option<PathBuf>,
}

impl Args {
    /// Sends nothing yet. The client's default namespace is the one chosen.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(file), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await.context("cannot find a cluster: set KUBECONFIG or --kubeconfig")?,
        };
        config.connect_timeout = Some(Duration::from_secs(10));
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        Client::try_from(config).context("cannot make a client for the API server")
    }
}
