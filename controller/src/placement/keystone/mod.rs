//! Our dealings with Keystone. What we make there is marked, so each run can start from what it finds.

mod access;
mod entity;
mod http;
mod registration;
mod session;

pub use access::{Access, CLUSTER_ANNOTATION, Cluster};
pub use registration::{Outcome, Registration, Scope};
