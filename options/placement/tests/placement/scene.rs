use serde_json::{Value, json};
use tombolo_api::{
    optional::{Judgement, Submission},
    value::ObjectKey,
};
use tombolo_placement::KIND;

/// A valid PlacementAPI for the OpenStack operators, with `spec` merged in.
pub fn placement(spec: Value) -> Value {
    let metadata = json!({"name": "placement", "namespace": "openstack"});
    let mut object = json!({"metadata": metadata, "spec": {"secret": "s", "databaseInstance": "galera"}});
    json_patch::merge(&mut object["spec"], &spec);
    object
}

pub fn direct() -> Value {
    json!({"databaseInstance": null, "databaseSecret": "d", "keystoneSecret": "k"})
}

pub fn judge(object: &Value, old: Option<&Value>) -> Judgement {
    (KIND.admit)(&Submission { key: &ObjectKey::of(object, ""), object, old, others: &[], seed: 0 })
}

pub fn errors(object: &Value, old: Option<&Value>) -> Vec<String> {
    judge(object, old).findings.errors.iter().map(ToString::to_string).collect()
}
