//! The one way from a submitted spec to a plan.

mod auth;
mod authorized_key;
mod nodes;
mod ports;
mod services;

use serde_json::Value;
use tombolo_api::{
    field::{FieldPath, Findings},
    kind::{ObjectRef, Right},
    value::ObjectKey,
};
use tombolo_runtime::{cluster::kinds::ResourceKind, reconcile::legacy_health::items};

use crate::sip::{
    kinds::{POD, SERVICE},
    plan::Plan,
    spec::{SPEC, Spec},
};

/// That of a label's value.
const MAX_NAME: usize = 63;

pub struct Admission {
    pub findings: Findings,
    /// `None` if anything is wrong.
    pub plan: Option<Plan>,
}

pub fn admit(key: &ObjectKey, spec: &Value) -> Admission {
    let (mut faults, mut found) = (Vec::new(), Findings::default());
    let Spec { nodes, services } = Spec::decode(spec, &mut faults);
    if key.name.len() > MAX_NAME {
        let detail = format!("it goes into a label on each host, so it must have at most {MAX_NAME} characters");
        found.invalid(&FieldPath::new("metadata.name"), &key.name, detail);
    }
    let demands = nodes::check(&nodes.unwrap_or_default(), &mut found);
    let services = services::check(&services.unwrap_or_default(), &demands, &mut found);

    found.lead_with(faults);
    Admission { plan: found.errors.is_empty().then_some(Plan { demands, services }), findings: found }
}

/// A new or changed entry must do nothing that its author could not do by hand.
pub fn rights(key: &ObjectKey, spec: &Value) -> Vec<Right> {
    let right = |name: &str, kind: ResourceKind, because: &str| {
        let each = |(index, service): (usize, &Value)| Right {
            verb: "create",
            on: ObjectRef { kind, key: ObjectKey::new(&key.namespace, "") },
            path: SPEC.child("services").child(name).index(index),
            because: because.to_owned(),
            part: service.clone(),
        };
        items(&spec["services"][name]).enumerate().map(each).collect::<Vec<_>>()
    };
    let runs = |name| right(name, POD, "this service runs any image, and is given Secrets of the namespace");
    let opens = |name| right(name, SERVICE, "this service opens a port on every node");
    let all = ["loadBalancerControlPlane", "loadBalancerWorker", "jumpHost", "auth"];
    ["jumpHost", "auth"].map(runs).into_iter().chain(all.map(opens)).flatten().collect()
}

/// Parses a field that must be there. After an error the value is of no use, and no plan is made.
fn needed<T: Default>(
    found: &mut Findings,
    path: &FieldPath,
    text: &Option<String>,
    about: &str,
    parser: impl FnOnce(&str) -> Result<T, tombolo_api::value::Malformed>,
) -> T {
    if tombolo_api::field::given(text).is_none() {
        found.required(path, about);
    }
    found.parse_optional(path, text, parser).unwrap_or_default()
}
