//! The optional kind `SIPCluster`, the API of Airship's Support Infrastructure Provider. All but [`controller`] is pure.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

mod admit;
pub mod controller;
mod extract;
mod host;
mod host_key;
mod kinds;
mod offline;
mod plan;
mod render;
mod roster;
mod schedule;
mod settings;
mod spec;
mod status;

use serde_json::json;
use tombolo_api::optional::{Judgement, OptionalKind, Submission};

pub use settings::Settings;

pub const KIND: OptionalKind = OptionalKind {
    name: "sip-cluster",
    api_version: kinds::CLUSTER.api_version,
    crd: spec::crd,
    lookups: |_| Vec::new(),
    admit,
    rights: admit::rights,
    check_deletion: |_| None,
    render: offline::render,
};

/// No default is written: each follows from an omitted field in the same way for ever, or from the release.
fn admit(Submission { key, object, .. }: &Submission<'_>) -> Judgement {
    let spec = if object["spec"].is_null() { json!({}) } else { object["spec"].clone() };
    Judgement { findings: admit::admit(key, &spec).findings, spec }
}
