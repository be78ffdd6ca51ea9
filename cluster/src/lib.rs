//! Watch caches that the webhook and the controller share. A cache keeps a small digest of each object, not the object.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

mod cache;
mod endpoints;
mod grants;
pub mod kinds;
mod networks;
mod object;
mod ranges;
mod service;
mod users;
mod watch;

pub use cache::{Cache, Digest};
pub use endpoints::{EndpointPorts, ManualSlice};
pub use grants::GrantStore;
pub use networks::{AttachmentEntry, Counted, Networks, NicPolicy, Tenant};
pub use object::Object;
pub use ranges::{OwnRanges, Ranges};
pub use service::{Service, ServicePort};
pub use users::{Annotated, Card, Instance};
pub use watch::Watch;

/// Marks the ConfigMaps that are watched apart from the others: `ledger`, `claim` and `grant`.
pub const PART_LABEL: &str = "hostedcluster.densityops.com/part";
