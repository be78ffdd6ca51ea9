//! What every long-running command needs: a shutdown signal, an HTTP server that slow clients cannot tie up, and the
//! probe and metrics routes.

mod client_tls;
mod http;
mod metrics;
mod probes;
mod shutdown;
mod usage;

pub use client_tls::{Trust, client_tls};
pub use http::{Limits, serve};
pub use metrics::metrics;
pub use probes::{health, probes};
pub use shutdown::{Shutdown, on_signal};
