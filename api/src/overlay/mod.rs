//! The optional kind `OverlayNetwork`: a layer-2 segment across nodes, over VXLAN.

mod admit;
pub mod agent;
mod attachment;
mod change;
mod context;
mod names;
mod spec;
#[cfg(test)]
mod tests;

pub use admit::{Admission, Plan, admit, is_default_vni, largest_mtu};
pub use attachment::{attachment, cni_config, stated_mtu};
pub use context::Context;
pub use names::SegmentId;
use serde_json::Value;
pub use spec::{NodeProblem, Spec, Status};

use crate::{
    field::FieldError,
    kind::{Evaluation, Kind, ObjectRef, Right, Submission},
    kinds::{self, ResourceKind},
    value::ObjectKey,
};

/// IANA's port for VXLAN.
pub const DEFAULT_PORT: u16 = 4789;
pub const OS_LABEL: (&str, &str) = ("kubernetes.io/os", "linux");

pub struct OverlayKind;

impl Kind for OverlayKind {
    fn name(&self) -> &'static str {
        "overlay-network"
    }

    fn resource(&self) -> ResourceKind {
        kinds::OVERLAY_NETWORK
    }

    fn crd(&self) -> &'static Value {
        &spec::CRD
    }

    fn admit(&self, Submission { key, object, old, others, .. }: &Submission<'_>) -> Evaluation {
        let admission = admit(key, object, &Context::among(key, *old, others));
        Evaluation::new(object, serde_json::to_value(admission.spec).unwrap_or_default(), admission.findings)
    }

    /// The right is cluster-wide, so a namespace's admin cannot give it to themselves.
    fn rights(&self, _: &ObjectKey, spec: &Value) -> Vec<Right> {
        let port = spec["vxlanPort"].as_i64().filter(|port| *port != i64::from(DEFAULT_PORT));
        let right = |port: i64| Right {
            verb: "use-port",
            on: ObjectRef { kind: kinds::OVERLAY_NETWORK, key: ObjectKey::new("", port.to_string()) },
            path: spec::PORT,
            because: "the port is taken on every node, so the right must be cluster-wide".to_owned(),
            part: port.into(),
        };
        Vec::from_iter(port.map(right))
    }

    fn check_deletion(&self, stored: &Value) -> Option<FieldError> {
        change::check_deletion(stored)
    }
}
