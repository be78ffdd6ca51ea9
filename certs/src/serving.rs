use std::{fmt, sync::Arc};

use arc_swap::{ArcSwap, ArcSwapOption};
use jiff::Timestamp;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::{Error, metrics::Metrics};

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is what the Kubernetes client links")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The certificate that handshakes use.
pub struct Serving {
    current: ArcSwapOption<Current>,
    /// Why there is none yet.
    problem: ArcSwap<String>,
    metrics: Metrics,
}

struct Current {
    key: Arc<CertifiedKey>,
    not_after: Timestamp,
}

impl Serving {
    pub fn new(metrics: Metrics) -> Self {
        Self { current: ArcSwapOption::empty(), problem: ArcSwap::from_pointee("starting".into()), metrics }
    }

    pub fn server_config(self: Arc<Self>) -> Result<ServerConfig, Error> {
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions()
            .map_err(Error::Tls)?
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }

    pub fn replace(&self, key: CertifiedKey, issued: Timestamp, not_after: Timestamp) {
        self.current.store(Some(Arc::new(Current { key: Arc::new(key), not_after })));
        self.metrics.in_use("leaf", issued, not_after);
        self.metrics.loads.inc();
        tracing::info!(expires = %not_after, "serving a new certificate");
    }

    /// Sets the reason that is given while there is no valid certificate.
    pub fn explain(&self, problem: impl Into<String>) {
        self.problem.store(Arc::new(problem.into()));
    }

    pub fn readiness(&self, now: Timestamp) -> Result<(), String> {
        let problem = self.problem.load();
        match self.current.load().as_deref() {
            Some(current) if now <= current.not_after => Ok(()),
            Some(current) => Err(format!("the serving certificate expired at {}: {problem}", current.not_after)),
            None => Err(format!("no serving certificate yet: {problem}")),
        }
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.load().as_ref().map(|current| current.key.clone())
    }
}

impl fmt::Debug for Serving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serving").finish_non_exhaustive()
    }
}
