use std::sync::Arc;

use axum::{Router, http::StatusCode, routing::get};
use prometheus_client::registry::Registry;

/// [`health`] and [`metrics`](crate::process::metrics()) together.
pub fn probes(registry: Registry, readiness: impl Fn() -> Result<(), String> + Send + Sync + 'static) -> Router {
    health(readiness).merge(crate::process::metrics(registry))
}

/// `/healthz` and `/readyz`. `readiness` gives the reason while the process is not ready.
pub fn health(readiness: impl Fn() -> Result<(), String> + Send + Sync + 'static) -> Router {
    let readiness = Arc::new(readiness);
    let readyz = move || async move {
        match readiness() {
            Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
        }
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readyz))
}
