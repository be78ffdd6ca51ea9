//! How an object says which object it was made for.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::Value;
use tombolo_api::{infra::GROUP, kinds::ResourceKind, meta::Meta, value::ObjectKey};

pub const MANAGER: &str = "tombolo";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";

/// `namespace/name`, which is too long for a label.
const KEY_ANNOTATION: &str = "hostedcluster.densityops.com/owner";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub kind: ResourceKind,
    pub key: ObjectKey,
    pub uid: String,
}

impl Owner {
    pub fn new(kind: ResourceKind, key: ObjectKey, uid: impl Into<String>) -> Self {
        Self { kind, key, uid: uid.into() }
    }

    /// The owner for a manifest, which may have no UID yet. `key` is the manifest's.
    pub fn offline(kind: ResourceKind, key: ObjectKey, manifest: &Value) -> Self {
        Self::new(kind, key, manifest["metadata"]["uid"].as_str().unwrap_or("00000000-0000-0000-0000-000000000000"))
    }

    /// The owner of this kind that an object's labels and annotations name.
    pub fn of(kind: ResourceKind, object: &ObjectMeta) -> Option<Self> {
        Some(Self::new(kind, key_in(object)?, object.label(&uid_label(kind))?))
    }

    /// Whether `object` was made for this owner. Someone may have stripped its labels, and after a restore from backup
    /// the owner has a new UID, so either mark will do.
    pub fn made(&self, object: &ObjectMeta) -> bool {
        let is_other_kinds = uid_in(object).is_some() && Self::of(self.kind, object).is_none();
        (key_in(object).as_ref() == Some(&self.key) && !is_other_kinds)
            || object.owner_references.iter().flatten().any(|owner| owner.uid == self.uid)
    }

    /// The labels and annotations that name this owner, as on a pod template.
    pub fn marks(&self) -> ObjectMeta {
        let name: String = self.key.name.chars().take(63).collect();
        let labels = [
            (MANAGED_BY_LABEL.to_owned(), MANAGER),
            (uid_label(self.kind), &self.uid),
            (label(self.kind, "name"), name.trim_end_matches(['-', '.'])),
        ];
        ObjectMeta::default().with_labels(labels).with_annotations([(KEY_ANNOTATION, self.key.to_string())])
    }

    /// The metadata of a child. An owner reference cannot cross namespaces: the finalizer removes such a child.
    pub fn metadata(&self, child: &ObjectKey) -> ObjectMeta {
        let reference = OwnerReference {
            api_version: self.kind.api_version.to_owned(),
            kind: self.kind.name.to_owned(),
            name: self.key.name.clone(),
            uid: self.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        };
        let is_beside = self.key.namespace.is_empty() || child.namespace == self.key.namespace;
        ObjectMeta {
            name: Some(child.name.clone()),
            namespace: Some(child.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            owner_references: is_beside.then(|| vec![reference]),
            ..self.marks()
        }
    }
}

/// Each kind has its own, so that no controller sees another's children.
pub fn uid_label(kind: ResourceKind) -> String {
    label(kind, "uid")
}

fn label(kind: ResourceKind, what: &str) -> String {
    format!("{GROUP}/{}-{what}", kind.name.to_lowercase())
}

/// The key of an object's owner, of whatever kind.
pub(crate) fn key_in(object: &ObjectMeta) -> Option<ObjectKey> {
    let key = object.annotation(KEY_ANNOTATION)?;
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    Some(ObjectKey::new(namespace, name))
}

/// Its UID.
pub(crate) fn uid_in(object: &ObjectMeta) -> Option<&str> {
    let mut labels = object.labels.iter().flatten();
    labels.find(|(name, _)| name.starts_with(GROUP) && name.ends_with("-uid")).map(|(_, uid)| uid.as_str())
}

#[cfg(test)]
mod tests {
    use tombolo_api::kinds::{HOSTED_CLUSTER, INFRA};

    use super::*;

    #[test]
    fn a_namesake_of_another_kind_does_not_own_a_child() {
        let key = ObjectKey::new("home", "one");
        let child = Owner::new(INFRA, key.clone(), "1").metadata(&key);
        assert_eq!(child.label(tombolo_api::dataplane::UID_LABEL), Some("1"));
        assert!(Owner::new(INFRA, key.clone(), "restored").made(&child));
        assert!(!Owner::new(HOSTED_CLUSTER, key, "2").made(&child));
    }
}
