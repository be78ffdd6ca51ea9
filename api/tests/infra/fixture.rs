use std::sync::Arc;

use serde_json::{Value, json};
use tombolo_api::{
    attachment::{Attachment, NetworkId},
    infra::{Admission, Authorship, Lookup, Neighbour, SubmittedInfra, admit},
    value::ObjectKey,
};

/// An Infra with three components and only defaults in them, changed by a merge patch of its spec.
pub fn infra(changes: Value) -> Value {
    let mut object = json!({
        "metadata": {"name": "tenant", "namespace": "clusters"},
        "spec": {
            "networkConfig": {"cidr": "192.168.100.0/24", "gateway": "192.168.100.1", "networkAttachmentDefinition": "vlan"},
            "infraComponents": {"dhcp": {}, "dns": {"baseDomain": "example.com"}, "proxy": {}},
        },
    });
    json_patch::merge(&mut object["spec"], &changes);
    object
}

pub fn net(fields: Value) -> Value {
    json!({"networkConfig": fields})
}

pub fn part(component: &str, fields: Value) -> Value {
    json!({"infraComponents": {component: fields}})
}

/// A [`net`] and a [`part`] in one patch.
pub fn both(net: Value, part: Value) -> Value {
    json!({"networkConfig": net["networkConfig"], "infraComponents": part["infraComponents"]})
}

#[derive(Default)]
pub struct World {
    attachments: Vec<Arc<Attachment>>,
    pub neighbours: Vec<Neighbour>,
}

pub fn attachment(namespace: &str, name: &str, config: Value) -> Attachment {
    Attachment::read(ObjectKey::new(namespace, name), &json!({"spec": {"config": config.to_string()}}))
}

impl World {
    pub fn with(mut self, namespace: &str, name: &str, config: Value) -> Self {
        self.attachments.push(Arc::new(attachment(namespace, name, config)));
        self
    }

    pub fn create(&self, object: &Value) -> Admission {
        admit(&SubmittedInfra::read(object, ""), None, &Authorship::All, self)
    }

    pub fn update(&self, old: &Value, new: &Value) -> Admission {
        admit(&SubmittedInfra::read(new, ""), Some(&SubmittedInfra::read(old, "")), &Authorship::of(new), self)
    }

    /// The object as the API server would store it.
    pub fn stored(&self, object: &Value) -> Value {
        let mut stored = object.clone();
        stored["spec"] = spec(&self.create(object));
        stored
    }

    /// The same, once its data plane serves.
    pub fn served(&self, object: &Value) -> Value {
        let mut served = self.stored(object);
        served["status"] = json!({"applied": served["spec"]});
        served
    }
}

impl Lookup for World {
    fn attachment(&self, key: &ObjectKey) -> Option<Arc<Attachment>> {
        self.attachments.iter().find(|attachment| attachment.key == *key).cloned()
    }

    fn neighbours(&self, _: &NetworkId) -> Vec<Neighbour> {
        self.neighbours.clone()
    }
}

/// The defaulted spec of an admission that must have succeeded.
#[track_caller]
pub fn spec(admission: &Admission) -> Value {
    assert!(admission.plan().is_some(), "{:#?} {:#?}", errors(admission), admission.conflicts);
    json!(admission.spec)
}

pub fn errors(admission: &Admission) -> Vec<String> {
    admission.findings.errors.iter().map(ToString::to_string).collect()
}

/// Exactly one error, on a field whose path ends so, and for this reason.
#[track_caller]
pub fn assert_denied(admission: &Admission, field: &str, reason: &str) {
    let [error] = admission.findings.errors.as_slice() else { panic!("{field}: {:#?}", errors(admission)) };
    assert!(error.path.as_str().ends_with(field) && error.message().contains(reason), "{field}, {reason}: {error}");
}

#[track_caller]
pub fn assert_warned(admission: &Admission, field: &str, reason: &str) {
    let warnings = &admission.findings.warnings;
    let found =
        warnings.iter().any(|warning| warning.path.as_str().ends_with(field) && warning.detail.contains(reason));
    assert!(found && admission.plan().is_some(), "{field}, {reason}: {:#?}", admission.findings);
}
