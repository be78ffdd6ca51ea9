//! The data plane: DHCP, DNS and proxy for one VLAN, in one process.
//!
//! ```text
//! ConfigMap or file ─▶ desired ─▶ supervisor ─▶ health ─▶ status ConfigMap, /readyz, metrics
//!                                  │       ▲
//!                           services       tenure: the addresses are given, or won by election
//! ```

mod applied;
mod cluster;
mod desired;
mod election;
mod file;
mod health;
mod hosts;
mod leaks;
mod link_checks;
mod members;
mod monitor;
mod outages;
mod panics;
mod services;
mod start;
mod supervisor;
mod tenure;
mod vlan;

#[doc(hidden)]
pub use election::fuzz as fuzz_advert;
pub use panics::exit_on_panic;
pub use start::{Form, Options, Pod, run};
