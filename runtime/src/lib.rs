//! What the webhook, the controllers and the data plane share.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

pub mod cluster;
pub mod process;
pub mod reconcile;
