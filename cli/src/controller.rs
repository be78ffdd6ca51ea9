use std::net::SocketAddr;

use tombolo_controller::Options;
use tombolo_process::Shutdown;

#[derive(clap::Args)]
pub struct Args {
    /// Where the claims on networks are kept. [default: the pod's namespace, or the kubeconfig's]
    #[arg(long, env = "TOMBOLO_NAMESPACE")]
    namespace: Option<String>,
    /// Where to serve /metrics, /healthz and /readyz.
    #[arg(long, env = "TOMBOLO_METRICS_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:8080")]
    metrics_listen: SocketAddr,
    #[command(flatten)]
    settings: crate::settings::Args,
}

pub async fn run(args: Args, shutdown: Shutdown) -> anyhow::Result<()> {
    let client = crate::connect().await?;
    let options = Options {
        namespace: args.namespace.unwrap_or_else(|| client.default_namespace().to_owned()),
        client,
        metrics_listen: args.metrics_listen,
        settings: args.settings.into(),
    };
    tombolo_controller::run(options, shutdown).await
}
