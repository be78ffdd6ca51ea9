//! The rules, as pure functions of what was observed. Those for leases are in [`crate::traffic::dhcp_clients`].

pub mod addresses;
pub mod advertisements;
pub mod answers;
pub mod convergence;
pub mod coverage;
pub mod crashes;
pub mod footprint;
pub mod growth;
pub mod guests;
pub mod objects;
pub mod overlays;
pub mod rollouts;
