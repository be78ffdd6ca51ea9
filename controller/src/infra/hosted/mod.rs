//! The HostedClusters that an Infra serves, and their VMs.

pub mod join;
pub mod machines;
pub mod provision;
