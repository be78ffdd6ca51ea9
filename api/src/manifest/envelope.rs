//! What the API server itself checks around a spec, for objects that never reach it.

use super::Document;
use crate::{
    field::{FieldPath, Findings, NEEDS_QUOTES},
    infra::{API_VERSION, Candidate, GROUP, KIND},
    optional::OptionalKind,
    shape::unknown_field,
    value::{parse_label, parse_object_name},
};

const TOP_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
const METADATA_FIELDS: [&str; 15] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "generateName",
    "finalizers",
    "ownerReferences",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

impl Document {
    /// The Infra that this is, or is plainly meant to be: a mistyped `kind` or `apiVersion` must not get it skipped.
    /// `namespace` serves if it names none.
    pub fn infra(&self, namespace: &str) -> Option<Candidate> {
        let has = |field| self.object["spec"].get(field).is_some();
        let our_kind = is_like(self.kind(), KIND);
        let our_group = is_like(self.group(), GROUP);
        // oooi has other kinds in this group, and they too have a `networkConfig`.
        let meant = if our_kind {
            our_group || has("networkConfig")
        } else {
            our_group && (self.kind().is_empty() || has("infraComponents"))
        };
        if !meant {
            return None;
        }
        let mut candidate = Candidate::read(&self.object, namespace);
        candidate.faults.splice(0..0, self.check_envelope(&[API_VERSION.to_owned()], KIND).errors);
        Some(candidate)
    }

    /// Whether this is of that kind, or is plainly meant to be.
    pub fn is_meant_as(&self, kind: &OptionalKind) -> bool {
        let (our_kind, our_group) = (is_like(self.kind(), kind.kind()), is_like(self.group(), kind.group()));
        (our_kind && (our_group || !self.group().contains('.'))) || (our_group && self.kind().is_empty())
    }

    pub(super) fn group(&self) -> &str {
        self.object["apiVersion"].as_str().and_then(|text| text.split('/').next()).unwrap_or_default()
    }

    pub(super) fn check_envelope(&self, api_versions: &[String], kind: &str) -> Findings {
        let mut found = Findings::default();
        for (name, wanted) in [("apiVersion", api_versions), ("kind", &[kind.to_owned()])] {
            if wanted.iter().all(|wanted| self.object[name] != *wanted) {
                let detail = format!("must be {}", wanted.join(" or "));
                found.invalid(&FieldPath::ROOT.child(name), &self.object[name], detail);
            }
        }
        let (metadata, path) = (&self.object["metadata"], FieldPath::new("metadata"));
        for (block, path, known) in
            [(&self.object, &FieldPath::ROOT, &TOP_FIELDS[..]), (metadata, &path, &METADATA_FIELDS)]
        {
            let names = block.as_object().into_iter().flat_map(|fields| fields.keys());
            let unknown = names.filter(|name| !known.contains(&name.as_str()));
            found.errors.extend(unknown.map(|name| unknown_field(path, name, known.iter().copied())));
        }
        for (name, parser) in [("name", parse_object_name as fn(&str) -> _), ("namespace", parse_label)] {
            match &metadata[name] {
                serde_json::Value::Null => {}
                serde_json::Value::String(text) => {
                    drop(found.parse_optional(&path.child(name), &Some(text.clone()), parser))
                }
                other => found.invalid(&path.child(name), other, NEEDS_QUOTES),
            }
        }
        if ["name", "generateName"].into_iter().all(|name| metadata[name].is_null() || metadata[name] == "") {
            found.required(&path.child("name"), format!("the {kind}'s name"));
        }
        found
    }
}

fn is_like(text: &str, wanted: &str) -> bool {
    strsim::damerau_levenshtein(&text.to_lowercase(), &wanted.to_lowercase()) <= 2
}
