//! The optional kind `PlacementAPI`, the API of the OpenStack placement-operator. All but [`controller`] and
//! `keystone` is pure.

mod admit;
pub mod controller;
mod ini;
mod inputs;
mod keystone;
mod plan;
mod render;
mod schema;
mod settings;
mod spec;
mod status;
mod url;

use clap::Parser;
use serde_json::{Value, json};
pub use settings::Settings;
use tombolo_api::{
    kind::{Evaluation, Kind, ObjectRef, Right, Submission},
    kinds::{self, ResourceKind},
    value::ObjectKey,
};
use tombolo_runtime::reconcile::owner::Owner;

use crate::preview::{Around, Preview, Render};

pub struct PlacementKind;

impl Kind for PlacementKind {
    fn name(&self) -> &'static str {
        "placement-api"
    }

    fn resource(&self) -> ResourceKind {
        kinds::PLACEMENT_API
    }

    fn crd(&self) -> &'static Value {
        spec::crd()
    }

    fn admit(&self, submission: &Submission<'_>) -> Evaluation {
        admit(submission)
    }

    fn rights(&self, key: &ObjectKey, spec: &Value) -> Vec<Right> {
        rights(key, spec)
    }
}

impl Render for PlacementKind {
    fn render(&self, object: &Value, around: &Around<'_>) -> Result<Preview, String> {
        render(object, &around.manifests.objects).map(Preview::from)
    }
}

fn admit(submission: &Submission<'_>) -> Evaluation {
    let admission = admit::admit(submission.key, submission.object, submission.old);
    Evaluation::new(submission.object, json!(admission.spec), admission.findings)
}

/// For every write, since an image or a line of configuration can lay open what an earlier author referred to.
fn rights(key: &ObjectKey, written: &Value) -> Vec<Right> {
    let create = |kind, field, because: &str| Right {
        verb: "create",
        on: ObjectRef { kind, key: ObjectKey::new(&key.namespace, "") },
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
    let settings = Settings::try_parse_from(["placement-api"]).map_err(|error| error.to_string())?;
    let key = ObjectKey::of(object, "default");
    let admission = admit::admit(&key, object, None);
    let plan = admission.plan().ok_or_else(|| admission.findings.summary(1))?;
    let owner = Owner::offline(kinds::PLACEMENT_API, key, object);
    Ok(render::Renderer { owner: &owner, plan, settings: &settings }.preview())
}
