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
mod routes;
mod server;
mod suspects;
mod workers;

pub use client_hello::{Greeting, HelloReader};
pub use options::{Limits, Lookup, Options};
pub use server::Proxy;
pub use tombolo_net::{Devices, ListenError, Quota, Side};
