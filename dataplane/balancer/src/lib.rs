//! A TCP load balancer over hosts that pass a health check. It relays as the proxy does, and ends no TLS.

mod balancer;
mod check;
mod metrics;
mod pool;
mod process;

pub use balancer::Balancer;
pub use process::{Options, run};
