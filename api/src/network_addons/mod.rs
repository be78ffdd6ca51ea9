//! The optional kind `NetworkAddonsConfig`, the API of KubeVirt's cluster-network-addons-operator.

mod admit;
mod component;
mod mac_range;
mod placement;
mod platform;
mod types;

pub use admit::{Admission, AdmissionContext, Plan, admit, key};
pub use component::Component;
pub use mac_range::MacRange;
pub use platform::Platform;
use serde_json::{Value, json};
pub use types::{Container, Placement, Spec, Status};

use crate::{
    field::{ErrorKind, FieldError},
    kind::{Evaluation, Kind, ObjectRef, Submission},
    kinds::{self, ResourceKind},
    value::ObjectKey,
};

pub struct NetworkAddonsKind;

impl Kind for NetworkAddonsKind {
    fn name(&self) -> &'static str {
        "network-addons"
    }

    fn resource(&self) -> ResourceKind {
        kinds::NETWORK_ADDONS_CONFIG
    }

    fn crd(&self) -> &'static Value {
        &types::CRD
    }

    fn admit(&self, submission: &Submission<'_>) -> Evaluation {
        let before = submission.old.map(AdmissionContext::of).unwrap_or_default();
        let context =
            AdmissionContext { platform: Platform::among(submission.others), seed: submission.seed, ..before };
        let admission = admit(submission.object, &context);
        Evaluation::new(submission.object, serde_json::to_value(admission.spec).unwrap_or_default(), admission.findings)
    }

    fn lookups(&self, _: &ObjectKey, config: &Value) -> Vec<ObjectRef> {
        let lookup = ObjectRef { kind: kinds::NETWORK_OPERATOR, key: ObjectKey::new("", "cluster") };
        config["spec"]["multus"].is_object().then_some(lookup).into_iter().collect()
    }

    /// It takes away what an empty spec would.
    fn check_deletion(&self, stored: &Value) -> Option<FieldError> {
        let emptied = json!({"metadata": stored["metadata"], "spec": {}});
        let errors = admit(&emptied, &AdmissionContext::of(stored)).findings.errors;
        errors.into_iter().find(|error| error.kind == ErrorKind::Unsafe)
    }
}
