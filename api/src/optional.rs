//! How the webhook and the commands take a kind other than Infra without depending on it. The kinds are in `options/`.

use serde_json::{Value, json};

use crate::{
    dataplane::short_hash,
    field::{FieldError, FieldPath, Findings},
    grant::Grants,
    value::ObjectKey,
};

/// The pure part of an optional kind.
pub struct OptionalKind {
    /// As on the command line, such as `network-addons`.
    pub name: &'static str,
    /// The one that its controller uses.
    pub api_version: &'static str,
    pub crd: fn() -> &'static Value,
    /// The other objects that `admit` wants to see for this one.
    pub lookups: fn(&Value) -> Vec<Lookup>,
    /// Default, validate, check the change.
    pub admit: fn(&Submission<'_>) -> Judgement,
    /// What the author of this spec must be allowed to do, so that the controller does nothing for them that they could not.
    pub rights: fn(&ObjectKey, &Value) -> Vec<Right>,
    /// The error, if deleting this stored object is an unsafe change and it lacks the token.
    pub check_deletion: fn(&Value) -> Option<FieldError>,
    /// What the controller would apply for a defaulted object, with the other manifests standing in for the cluster.
    pub render: fn(&Value, &[&Value]) -> Result<Vec<Value>, String>,
}

pub struct Lookup {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub key: ObjectKey,
}

/// A verb on a kind. With an empty name, on every object of the namespace.
pub struct Right {
    pub verb: &'static str,
    pub on: Lookup,
    /// The field that needs it, and why.
    pub path: FieldPath,
    pub because: String,
    /// The part of the spec that needs it. An update that leaves that as it is does not.
    pub part: Value,
}

impl Right {
    /// See [`crate::grant`].
    pub fn grant(&self) -> String {
        let (field, mut part) = (self.path.as_str().split('[').next().unwrap_or_default(), self.part.clone());
        part.sort_all_objects();
        format!("{} {} for {field} {}", self.verb, self.on.plural, short_hash(part.to_string().as_bytes()))
    }
}

pub struct Submission<'a> {
    pub key: &'a ObjectKey,
    pub object: &'a Value,
    /// What an update replaces. Its `status.applied` is the spec in force.
    pub old: Option<&'a Value>,
    /// Those of the kind's lookups that exist or, with no cluster, all the other manifests.
    pub others: &'a [&'a Value],
    /// For a default that is chosen at random.
    pub seed: u64,
}

pub struct Judgement {
    /// With every default.
    pub spec: Value,
    pub findings: Findings,
}

impl Judgement {
    /// The patch from the object as submitted to the defaulted one.
    pub fn patch(&self, submitted: &Value) -> json_patch::Patch {
        let before = submitted.get("spec").map_or_else(|| json!({}), |spec| json!({"spec": spec}));
        json_patch::diff(&before, &json!({"spec": self.spec}))
    }
}

impl OptionalKind {
    pub fn group(&self) -> &'static str {
        (self.crd)()["spec"]["group"].as_str().unwrap_or_default()
    }

    /// Such as `NetworkAddonsConfig`.
    pub fn kind(&self) -> &'static str {
        (self.crd)()["spec"]["names"]["kind"].as_str().unwrap_or_default()
    }

    pub fn plural(&self) -> &'static str {
        (self.crd)()["spec"]["names"]["plural"].as_str().unwrap_or_default()
    }

    pub fn api_versions(&self) -> Vec<String> {
        let versions = (self.crd)()["spec"]["versions"].as_array().into_iter().flatten();
        versions.filter_map(|version| Some(format!("{}/{}", self.group(), version["name"].as_str()?))).collect()
    }

    /// The grants that a spec needs.
    pub fn grants(&self, key: &ObjectKey, spec: &Value) -> Grants {
        (self.rights)(key, spec).iter().map(Right::grant).collect()
    }

    /// `namespace` serves if the kind has namespaces and the object names none.
    pub fn key(&self, object: &Value, namespace: &str) -> ObjectKey {
        let mut key = ObjectKey::of(object, namespace);
        if (self.crd)()["spec"]["scope"] == "Cluster" {
            key.namespace.clear();
        }
        key
    }
}
