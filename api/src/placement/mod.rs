//! The optional kind `PlacementAPI`, the API of the OpenStack placement-operator.

pub mod admit;
pub mod ini;
pub mod plan;
pub mod spec;
pub mod status;

use serde_json::Value;

use crate::{
    kind::{Evaluation, Kind, ObjectRef, Right, Submission},
    kinds::{self, ResourceKind},
    value::ObjectKey,
};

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
        let admission = admit::admit(submission.key, submission.object, submission.old);
        Evaluation::new(submission.object, serde_json::to_value(admission.spec).unwrap_or_default(), admission.findings)
    }

    /// For every write, since an image or a line of configuration can lay open what an earlier author referred to.
    fn rights(&self, key: &ObjectKey, written: &Value) -> Vec<Right> {
        let create = |kind, field, because: &str| Right {
            verb: "create",
            on: ObjectRef { kind, key: ObjectKey::new(&key.namespace, "") },
            path: spec::SPEC.child(field),
            because: because.to_owned(),
            part: written.clone(),
        };
        let pods =
            "a PlacementAPI runs an image of its author's choice, with any Secret and attachment of the namespace";
        let mut rights = vec![create(kinds::DEPLOYMENT, "containerImage", pods)];
        if !written["override"]["service"].is_null() {
            rights.push(create(kinds::SERVICE, "override", "it shapes Services, which can claim outside addresses"));
        }
        rights
    }
}
