//! What the API server itself checks around a spec, for objects that never reach it.

use super::Document;
use crate::{
    InfraKind,
    field::{FieldPath, Findings, NEEDS_QUOTES},
    infra::SubmittedInfra,
    kind::Kind,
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
    /// The Infra that this is, or is plainly meant to be. `namespace` serves if it names none.
    pub fn infra(&self, namespace: &str) -> Option<SubmittedInfra> {
        let mut submitted = self.is_meant_as(&InfraKind).then(|| SubmittedInfra::read(&self.object, namespace))?;
        submitted.faults.splice(0..0, self.check_envelope(&InfraKind).errors);
        Some(submitted)
    }

    /// Whether this is of that kind, or is plainly meant to be: a mistyped `kind` or `apiVersion` must not get it skipped.
    pub fn is_meant_as(&self, kind: &dyn Kind) -> bool {
        let (resource, spec) = (kind.resource(), &self.object["spec"]);
        let has_our_group = is_like(self.group(), resource.group());
        if is_like(self.kind(), resource.name) {
            has_our_group || !self.group().contains('.') || kind.resembles(spec, true)
        } else {
            has_our_group && (self.kind().is_empty() || kind.resembles(spec, false))
        }
    }

    pub(super) fn group(&self) -> &str {
        self.object["apiVersion"].as_str().and_then(|text| text.split('/').next()).unwrap_or_default()
    }

    pub(super) fn check_envelope(&self, kind: &dyn Kind) -> Findings {
        let (mut found, api_versions, kind) = (Findings::default(), kind.api_versions(), kind.resource().name);
        for (name, wanted) in [("apiVersion", api_versions), ("kind", vec![kind.to_owned()])] {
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
    text == wanted
        || text.len().abs_diff(wanted.len()) <= 8
            && strsim::damerau_levenshtein(&text.to_lowercase(), &wanted.to_lowercase()) <= 2
}
