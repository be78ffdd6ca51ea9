//! The optional kind `NetworkAddonsConfig`, the API of KubeVirt's cluster-network-addons-operator. All but
//! [`controller`] is pure.

mod admit;
mod component;
pub mod controller;
mod mac_range;
mod placement;
mod platform;
mod render;
mod settings;
mod spec;
mod status;

use admit::AdmissionContext;
use clap::Parser;
use platform::Platform;
use serde_json::{Value, json};
pub use settings::Settings;
use tombolo_api::{
    field::{ErrorKind, FieldError},
    kind::{Evaluation, Kind, ObjectRef, Submission},
    kinds::{self, ResourceKind},
    value::ObjectKey,
};
use tombolo_runtime::reconcile::owner::Owner;

use crate::preview::{Around, Preview, Render};

pub struct NetworkAddonsKind;

impl Kind for NetworkAddonsKind {
    fn name(&self) -> &'static str {
        "network-addons"
    }

    fn resource(&self) -> ResourceKind {
        kinds::NETWORK_ADDONS_CONFIG
    }

    fn crd(&self) -> &'static Value {
        spec::crd()
    }

    fn admit(&self, submission: &Submission<'_>) -> Evaluation {
        admit(submission)
    }

    fn lookups(&self, _: &ObjectKey, config: &Value) -> Vec<ObjectRef> {
        let lookup = ObjectRef { kind: kinds::NETWORK_OPERATOR, key: ObjectKey::new("", "cluster") };
        config["spec"]["multus"].is_object().then_some(lookup).into_iter().collect()
    }

    fn check_deletion(&self, stored: &Value) -> Option<FieldError> {
        check_deletion(stored)
    }
}

impl Render for NetworkAddonsKind {
    fn render(&self, object: &Value, around: &Around<'_>) -> Result<Preview, String> {
        render(object, &around.manifests.objects).map(Preview::from)
    }
}

fn admit(submission: &Submission<'_>) -> Evaluation {
    let before = submission.old.map(AdmissionContext::of).unwrap_or_default();
    let circumstances =
        AdmissionContext { platform: Platform::among(submission.others), seed: submission.seed, ..before };
    let admission = admit::admit(submission.object, &circumstances);
    Evaluation::new(submission.object, json!(admission.spec), admission.findings)
}

/// It takes away what an empty spec would.
fn check_deletion(stored: &Value) -> Option<FieldError> {
    let emptied = json!({"metadata": stored["metadata"], "spec": {}});
    let errors = admit::admit(&emptied, &AdmissionContext::of(stored)).findings.errors;
    errors.into_iter().find(|error| error.kind == ErrorKind::Unsafe)
}

/// With the settings that the controller's variables give.
fn render(config: &Value, others: &[&Value]) -> Result<Vec<Value>, String> {
    let settings = Settings::try_parse_from(["network-addons"]).map_err(|error| error.to_string())?;
    let admission = admit::admit(config, &AdmissionContext::default());
    let plan = admission.plan().ok_or_else(|| admission.findings.summary(1))?;
    let owner = Owner::offline(kinds::NETWORK_ADDONS_CONFIG, admit::key(), config);
    let facts = render::RenderInputs { platform: Platform::among(others), ..render::RenderInputs::default() };
    let parts = render::render(&owner, plan, &facts, &settings).into_iter();
    Ok(parts
        .flat_map(|part| part.crds.into_iter().chain(part.children.into_iter().map(|child| child.object)))
        .collect())
}
