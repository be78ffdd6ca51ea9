//! The optional kind `PlacementAPI`, the API of the OpenStack placement-operator. All but [`controller`] and
//! `keystone` is pure.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

mod admit;
pub mod controller;
mod ini;
mod inputs;
mod keystone;
mod kinds;
mod plan;
mod render;
mod schema;
mod settings;
mod spec;
mod status;
mod url;

use clap::Parser;
use serde_json::{Value, json};
use tombolo_api::{
    optional::{Judgement, Lookup, OptionalKind, Right, Submission},
    value::ObjectKey,
};
use tombolo_cluster::kinds::Kind;
use tombolo_reconcile::owner::Owner;

pub use settings::Settings;

pub const KIND: OptionalKind = OptionalKind {
    name: "placement-api",
    api_version: kinds::PLACEMENT.api_version,
    crd: spec::crd,
    lookups: |_| Vec::new(),
    admit,
    rights,
    check_deletion: |_| None,
    render,
};

fn admit(submission: &Submission<'_>) -> Judgement {
    let admission = admit::admit(submission.key, submission.object, submission.old);
    Judgement { spec: json!(admission.spec), findings: admission.findings }
}

/// For every write, since an image or a line of configuration can lay open what an earlier author referred to.
fn rights(key: &ObjectKey, written: &Value) -> Vec<Right> {
    let create = |Kind { api_version, name, plural, .. }, field, because: &str| Right {
        verb: "create",
        on: Lookup { api_version, kind: name, plural, key: ObjectKey::new(&key.namespace, "") },
        path: spec::SPEC.child(field),
        because: because.to_owned(),
        part: written.clone(),
    };
    let pods = "a PlacementAPI runs an image of its author's choice, with any Secret and attachment of the namespace";
    let mut rights = vec![create(kinds::DEPLOYMENT, "containerImage", pods)];
    if !written["override"]["service"].is_null() {
        rights.push(create(kinds::SERVICE, "override", "it shapes Services, which can claim outside addresses"));
    }
    rights
}

/// With the settings that the controller's variables give. Its output ends up in pipelines' logs, so it reads no Secret.
fn render(object: &Value, _others: &[&Value]) -> Result<Vec<Value>, String> {
    let settings = Settings::try_parse_from([KIND.name]).map_err(|error| error.to_string())?;
    let key = ObjectKey::of(object, "default");
    let admission = admit::admit(&key, object, None);
    let plan = admission.plan().ok_or_else(|| admission.findings.summary(1))?;
    let owner = Owner::offline(kinds::PLACEMENT, key, object);
    Ok(render::Renderer { owner: &owner, plan, settings: &settings }.preview())
}
