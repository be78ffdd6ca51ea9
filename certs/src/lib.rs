//! A serving certificate: issued by the webhook's own CA, or read from files. Either way it is replaced while the
//! server runs.

mod certificate;
mod error;
mod files;
mod metrics;
mod own_ca;
mod serving;

use std::{path::PathBuf, sync::Arc};

use jiff::Timestamp;
use prometheus_client::registry::Registry;
use rustls::ServerConfig;

pub use crate::{error::Error, own_ca::OwnCa};
use crate::{metrics::Metrics, serving::Serving};

/// Where the serving certificate comes from.
pub enum Source {
    /// PEM files that something else renews. The key may be PKCS#1, PKCS#8 or SEC1.
    Files { cert: PathBuf, key: PathBuf },
    /// A CA that the replicas share through a Secret.
    OwnCa(OwnCa),
}

/// A handle on the certificate in use.
#[derive(Clone)]
pub struct Certificates {
    serving: Arc<Serving>,
    config: Arc<ServerConfig>,
}

/// Starts the task that keeps the certificate current. It needs a Tokio runtime, and runs for as long as that does.
pub fn start(source: Source, registry: &mut Registry) -> Result<Certificates, Error> {
    let metrics = Metrics::register(registry);
    let serving = Arc::new(Serving::new(metrics.clone()));
    let config = Arc::new(serving.clone().server_config()?);
    match source {
        Source::Files { cert, key } => files::start(cert, key, serving.clone(), metrics)?,
        Source::OwnCa(own_ca) => own_ca::start(own_ca, serving.clone(), metrics)?,
    }
    Ok(Certificates { serving, config })
}

impl Certificates {
    /// Each handshake uses the certificate that is current then.
    pub fn server_config(&self) -> Arc<ServerConfig> {
        self.config.clone()
    }

    /// Ready from the time that there is a certificate which the API server trusts, for as long as it is unexpired.
    ///
    /// A later problem with the Secret or the `caBundle` does not count. Every replica would see it at the same moment,
    /// and emptying the Service would only make the outage outlast the repair.
    pub fn readiness(&self) -> Result<(), String> {
        self.serving.readiness(Timestamp::now())
    }
}
