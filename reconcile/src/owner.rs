//! How an object says which object it was made for.

use serde_json::{Value, json};
use tombolo_api::{infra::GROUP, value::ObjectKey};
use tombolo_cluster::kinds::Kind;

pub const MANAGER: &str = "tombolo";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";

/// `namespace/name`, which is too long for a label.
const KEY_ANNOTATION: &str = "hostedcluster.densityops.com/owner";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub kind: Kind,
    pub key: ObjectKey,
    pub uid: String,
}

impl Owner {
    pub fn new(kind: Kind, key: ObjectKey, uid: impl Into<String>) -> Self {
        Self { kind, key, uid: uid.into() }
    }

    /// The owner for a manifest, which may have no UID yet. `key` is the manifest's.
    pub fn offline(kind: Kind, key: ObjectKey, manifest: &Value) -> Self {
        Self::new(kind, key, manifest["metadata"]["uid"].as_str().unwrap_or("00000000-0000-0000-0000-000000000000"))
    }

    /// The owner of this kind that an object's labels and annotations name.
    pub fn of(kind: Kind, object: &Value) -> Option<Self> {
        Some(Self::new(kind, key_in(object)?, object["metadata"]["labels"][uid_label(kind)].as_str()?))
    }

    /// Whether `object` was made for this owner. Someone may have stripped its labels, and after a restore from backup
    /// the owner has a new UID, so either mark will do.
    pub fn made(&self, object: &Value) -> bool {
        let is_other_kinds = uid_in(object).is_some() && Self::of(self.kind, object).is_none();
        let mut references = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        (key_in(object).as_ref() == Some(&self.key) && !is_other_kinds)
            || references.any(|owner| owner["uid"] == self.uid)
    }

    /// The labels and annotations that name this owner.
    pub fn marks(&self) -> Value {
        let name: String = self.key.name.chars().take(63).collect();
        json!({
            "labels": {MANAGED_BY_LABEL: MANAGER, uid_label(self.kind): self.uid, label(self.kind, "name"): name.trim_end_matches(['-', '.'])},
            "annotations": {KEY_ANNOTATION: self.key.to_string()},
        })
    }

    /// The metadata of a child. An owner reference cannot cross namespaces: the finalizer removes such a child.
    pub fn metadata(&self, child: &ObjectKey) -> Value {
        let mut metadata = json!({"name": child.name});
        if !child.namespace.is_empty() {
            metadata["namespace"] = child.namespace.as_str().into();
        }
        json_patch::merge(&mut metadata, &self.marks());
        if self.key.namespace.is_empty() || child.namespace == self.key.namespace {
            let reference = json!({"apiVersion": self.kind.api_version, "kind": self.kind.name, "name": self.key.name, "uid": self.uid, "controller": true});
            json_patch::merge(&mut metadata, &json!({"ownerReferences": [reference]}));
        }
        metadata
    }
}

/// Each kind has its own, so that no controller sees another's children.
pub fn uid_label(kind: Kind) -> String {
    label(kind, "uid")
}

fn label(kind: Kind, what: &str) -> String {
    format!("{GROUP}/{}-{what}", kind.name.to_lowercase())
}

/// The key of an object's owner, of whatever kind.
pub(crate) fn key_in(object: &Value) -> Option<ObjectKey> {
    let key = object["metadata"]["annotations"][KEY_ANNOTATION].as_str()?;
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    Some(ObjectKey::new(namespace, name))
}

/// Its UID.
pub(crate) fn uid_in(object: &Value) -> Option<&str> {
    let mut labels = object["metadata"]["labels"].as_object()?.iter();
    labels.find(|(name, _)| name.starts_with(GROUP) && name.ends_with("-uid"))?.1.as_str()
}

#[cfg(test)]
mod tests {
    use tombolo_cluster::kinds::{HOSTED_CLUSTER, INFRA};

    use super::*;

    #[test]
    fn a_namesake_of_another_kind_does_not_own_a_child() {
        let key = ObjectKey::new("home", "one");
        let child = json!({"metadata": Owner::new(INFRA, key.clone(), "1").metadata(&key)});
        assert_eq!(child["metadata"]["labels"][tombolo_api::dataplane::UID_LABEL], "1");
        assert!(Owner::new(INFRA, key.clone(), "restored").made(&child));
        assert!(!Owner::new(HOSTED_CLUSTER, key, "2").made(&child));
    }
}
