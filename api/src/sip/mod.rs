//! The optional kind `SIPCluster`, the API of Airship's Support Infrastructure Provider.

mod admit;
pub mod plan;
mod spec;
mod status;

pub use admit::{Admission, admit};
use serde_json::{Map, Value};
pub use status::{HostStatus, SkippedHost, Status};

use crate::{
    kind::{Evaluation, Kind, ObjectRef, Right, Submission},
    kinds::{self, ResourceKind},
    value::ObjectKey,
};

pub struct SipKind;

impl Kind for SipKind {
    fn name(&self) -> &'static str {
        "sip-cluster"
    }

    fn resource(&self) -> ResourceKind {
        kinds::SIP_CLUSTER
    }

    fn crd(&self) -> &'static Value {
        &spec::CRD
    }

    /// No default is written: each follows from an omitted field in the same way for ever, or from the release.
    fn admit(&self, Submission { key, object, .. }: &Submission<'_>) -> Evaluation {
        let spec = if object["spec"].is_null() { Map::new().into() } else { object["spec"].clone() };
        let findings = admit(key, &spec).findings;
        Evaluation::new(object, spec, findings)
    }

    /// A new or changed entry must do nothing that its author could not do by hand.
    fn rights(&self, key: &ObjectKey, spec: &Value) -> Vec<Right> {
        let right = |name: &str, kind: ResourceKind, because: &str| {
            let each = |(index, service): (usize, &Value)| Right {
                verb: "create",
                on: ObjectRef { kind, key: ObjectKey::new(&key.namespace, "") },
                path: spec::SPEC.child("services").child(name).index(index),
                because: because.to_owned(),
                part: service.clone(),
            };
            spec["services"][name].as_array().into_iter().flatten().enumerate().map(each).collect::<Vec<_>>()
        };
        let runs = |name| right(name, kinds::POD, "this service runs any image, and is given Secrets of the namespace");
        let opens = |name| right(name, kinds::SERVICE, "this service opens a port on every node");
        let all = ["loadBalancerControlPlane", "loadBalancerWorker", "jumpHost", "auth"];
        ["jumpHost", "auth"].map(runs).into_iter().chain(all.map(opens)).flatten().collect()
    }
}
