//! The data plane's TCP proxy. It routes by port, by source and by TLS server name or HTTP host, and never terminates TLS.
//!
//! `connection` is the path of one client; the other modules are its steps.

mod backend;
mod client_hello;
mod connection;
mod greeting;
pub mod invariants;
mod members;
mod metrics;
mod options;
mod ports;
mod relay;
mod resolver;
mod revocation;
mod routes;
mod server;
mod suspects;
mod workers;

pub use backend::{dial_directly, tune};
pub use client_hello::{Greeting, HelloReader};
pub use metrics::{Direction, Dropped};
pub use options::{Limits, Lookup, Options, raise_open_file_limit};
pub use relay::{Pipes, Relay};
pub use server::Proxy;
pub use tombolo_net::{Devices, ListenError, Quota, Side};
