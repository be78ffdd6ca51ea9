//! Checks the manifests of an optional kind, with the others standing in for the cluster.

use std::collections::HashMap;

use serde_json::Value;

use super::{Checked, Document};
use crate::{
    field::FieldPath,
    optional::{OptionalKind, Submission},
};

/// Each document comes with the name of its file. One of `inputs` that is also in `stored` is an update.
pub fn check_optional<'a>(
    kind: &OptionalKind,
    namespace: &str,
    inputs: &'a [(String, Document)],
    stored: &[(String, Document)],
    seed: u64,
) -> Vec<Checked<'a>> {
    let others: Vec<&Value> = inputs.iter().chain(stored).map(|(_, document)| &document.object).collect();
    let stored = stored.iter().filter(|(_, document)| document.is_meant_as(kind));
    let stored: HashMap<_, _> = stored.map(|(_, old)| (kind.key(&old.object, namespace), &old.object)).collect();
    let mut places = HashMap::new();
    let check = |(file, document): &'a (String, Document)| {
        let (object, key) = (&document.object, kind.key(&document.object, namespace));
        let old = stored.get(&key).copied();
        let judgement = (kind.admit)(&Submission { key: &key, object, old, others: &others, seed });
        let mut findings = judgement.findings;
        let envelope = document.check_envelope(&kind.api_versions(), kind.kind()).errors;
        findings.errors.retain(|error| envelope.iter().all(|fault| fault.path != error.path));
        findings.errors.splice(0..0, envelope);

        let name = FieldPath::new("metadata.name");
        match places.insert(key.clone(), format!("{file}:{}", document.line(&FieldPath::ROOT))) {
            Some(first) if !object["metadata"]["name"].is_null() => {
                findings.duplicate(&name, &key.name, format!("also defined at {first}"));
            }
            _ if old.is_none() && !stored.is_empty() => {
                findings.warn(&name, format!("{key} is not among the old objects, so it is checked as new"));
            }
            _ => {}
        }
        let mut defaulted = object.clone();
        defaulted["spec"] = judgement.spec;
        Checked { file, document, kind: kind.kind(), key, findings, defaulted }
    };
    inputs.iter().filter(|(_, document)| document.is_meant_as(kind)).map(check).collect()
}
