//! What the controllers of all kinds share: apply, prune, status, and the queue that runs them.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

pub mod children;
pub mod conditions;
mod drift;
pub mod events;
pub mod health;
pub mod metrics;
pub mod optional;
pub mod owner;
mod packed;
mod permission;
pub mod quantity;
pub mod queue;
pub mod wakeups;
pub mod writer;
