//! The controller's probes and `/metrics`.

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tombolo_certs::Source;
use tombolo_runtime::process::{Limits, Shutdown, health, metrics, probes, serve};

use crate::{
    options::{Options, SecureMetrics},
    scrapers,
};

pub struct Monitor {
    open: TcpListener,
    secure: Option<(TcpListener, tombolo_certs::Certificates)>,
    client: kube::Client,
}

impl Monitor {
    pub async fn listen(options: &Options, registry: &mut Registry) -> Result<Self> {
        let bind =
            async |address| TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"));
        let secure = match options.secure_metrics.clone() {
            Some(SecureMetrics { listen, cert, key }) => {
                Some((bind(listen).await?, tombolo_certs::start(Source::Files { cert, key }, registry)?))
            }
            None => None,
        };
        Ok(Self { open: bind(options.metrics_listen).await?, secure, client: options.client.clone() })
    }

    pub async fn serve(
        self,
        registry: Registry,
        readiness: impl Fn() -> Result<(), String> + Send + Sync + 'static,
        shutdown: Shutdown,
    ) {
        let limits = Limits::default();
        let Some((listener, certificates)) = self.secure else {
            return serve(self.open, None, probes(registry, readiness), limits, shutdown).await;
        };
        let guarded = scrapers::guard(metrics(registry), self.client);
        tokio::join!(
            serve(self.open, None, health(readiness), limits, shutdown.clone()),
            serve(listener, Some(certificates.server_config().into()), guarded, limits, shutdown)
        );
    }
}
