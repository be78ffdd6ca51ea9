//! The optional kind `NetworkAddonsConfig`, the API of KubeVirt's cluster-network-addons-operator. All but
//! [`controller`] is pure.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

mod admit;
mod component;
pub mod controller;
mod kinds;
mod mac_range;
mod placement;
mod platform;
mod render;
mod settings;
mod spec;
mod status;

use clap::Parser;
use serde_json::{Value, json};
use tombolo_api::{
    field::{ErrorKind, FieldError},
    optional::{Judgement, Lookup, OptionalKind, Submission},
    value::ObjectKey,
};
use tombolo_reconcile::owner::Owner;

use admit::Circumstances;
use platform::Platform;
pub use settings::Settings;

pub const KIND: OptionalKind = OptionalKind {
    name: "network-addons",
    api_version: kinds::CONFIG.api_version,
    crd: spec::crd,
    lookups,
    admit,
    rights: |_, _| Vec::new(),
    check_deletion,
    render,
};

fn lookups(config: &Value) -> Vec<Lookup> {
    let kind = kinds::NETWORK_OPERATOR;
    let key = ObjectKey::new("", "cluster");
    let lookup = Lookup { api_version: kind.api_version, kind: kind.name, plural: kind.plural, key };
    config["spec"]["multus"].is_object().then_some(lookup).into_iter().collect()
}

fn admit(submission: &Submission<'_>) -> Judgement {
    let before = submission.old.map(Circumstances::of).unwrap_or_default();
    let circumstances = Circumstances { platform: Platform::among(submission.others), seed: submission.seed, ..before };
    let admission = admit::admit(submission.object, &circumstances);
    Judgement { spec: json!(admission.spec), findings: admission.findings }
}

/// It takes away what an empty spec would.
fn check_deletion(stored: &Value) -> Option<FieldError> {
    let emptied = json!({"metadata": stored["metadata"], "spec": {}});
    let errors = admit::admit(&emptied, &Circumstances::of(stored)).findings.errors;
    errors.into_iter().find(|error| error.kind == ErrorKind::Unsafe)
}

/// With the settings that the controller's variables give.
fn render(config: &Value, others: &[&Value]) -> Result<Vec<Value>, String> {
    let settings = Settings::try_parse_from([KIND.name]).map_err(|error| error.to_string())?;
    let admission = admit::admit(config, &Circumstances::default());
    let plan = admission.plan().ok_or_else(|| admission.findings.summary(1))?;
    let owner = Owner::offline(kinds::CONFIG, admit::key(), config);
    let facts = render::Facts { platform: Platform::among(others), ..render::Facts::default() };
    let parts = render::render(&owner, plan, &facts, &settings).into_iter();
    Ok(parts
        .flat_map(|part| part.crds.into_iter().chain(part.children.into_iter().map(|child| child.object)))
        .collect())
}
