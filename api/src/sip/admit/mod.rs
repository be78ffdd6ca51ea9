//! The one way from a submitted spec to a plan.

mod auth;
mod authorized_key;
mod nodes;
mod ports;
mod required;
mod services;

use serde_json::Value;

use crate::{
    field::{FieldPath, Findings},
    sip::{plan::Plan, spec::Spec},
    value::ObjectKey,
};

/// That of a label's value.
const MAX_NAME: usize = 63;

pub struct Admission {
    pub findings: Findings,
    /// `None` if anything is wrong.
    pub plan: Option<Plan>,
}

pub fn admit(key: &ObjectKey, spec: &Value) -> Admission {
    let (mut errors, mut found) = (Vec::new(), Findings::default());
    let Spec { nodes, services } = Spec::decode(spec, &mut errors);
    if key.name.len() > MAX_NAME {
        let detail = format!("it goes into a label on each host, so it must have at most {MAX_NAME} characters");
        found.invalid(&FieldPath::new("metadata.name"), &key.name, detail);
    }
    let demands = nodes::check(&nodes.unwrap_or_default(), &mut found);
    let services = services::check(&services.unwrap_or_default(), &demands, &mut found);

    found.lead_with(errors);
    Admission { plan: found.errors.is_empty().then_some(Plan { demands, services }), findings: found }
}
