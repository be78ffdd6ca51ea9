//! What every long-running command needs: a shutdown signal, an HTTP server that slow clients cannot tie up, and the
//! probe and metrics routes.

mod client_tls;
mod http;
mod logging;
mod metrics;
mod probes;
mod shutdown;
mod start;
mod usage;

pub use client_tls::{Trust, client_tls};
pub use http::{Limits, serve};
pub use logging::{Logging, tell};
pub use metrics::metrics;
pub use probes::{health, probes};
pub use shutdown::{Shutdown, on_signal};
pub use start::{block_on, run_service};
