//! The optional kind `SIPCluster`, the API of Airship's Support Infrastructure Provider. All but [`controller`] is pure.

mod admit;
pub mod controller;
mod extract;
mod host;
mod host_key;
pub mod jump;
mod offline;
mod plan;
mod render;
mod roster;
mod schedule;
mod settings;
mod spec;
mod status;

use serde_json::{Value, json};
pub use settings::Settings;
use tombolo_api::{
    kind::{Evaluation, Kind, Right, Submission},
    kinds::{self, ResourceKind},
    value::ObjectKey,
};

use crate::preview::{Around, Preview, Render};

pub struct SipKind;

impl Kind for SipKind {
    fn name(&self) -> &'static str {
        "sip-cluster"
    }

    fn resource(&self) -> ResourceKind {
        kinds::SIP_CLUSTER
    }

    fn crd(&self) -> &'static Value {
        spec::crd()
    }

    fn admit(&self, submission: &Submission<'_>) -> Evaluation {
        admit(submission)
    }

    fn rights(&self, key: &ObjectKey, spec: &Value) -> Vec<Right> {
        admit::rights(key, spec)
    }
}

impl Render for SipKind {
    fn render(&self, object: &Value, around: &Around<'_>) -> Result<Preview, String> {
        offline::render(object, &around.manifests.objects).map(Preview::from)
    }
}

/// No default is written: each follows from an omitted field in the same way for ever, or from the release.
fn admit(Submission { key, object, .. }: &Submission<'_>) -> Evaluation {
    let spec = if object["spec"].is_null() { json!({}) } else { object["spec"].clone() };
    let findings = admit::admit(key, &spec).findings;
    Evaluation::new(object, spec, findings)
}
