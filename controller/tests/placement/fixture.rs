use serde_json::{Value, json};
use tombolo_api::{
    kind::{Evaluation, Kind, Submission},
    placement::PlacementKind,
    value::ObjectKey,
};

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

pub fn evaluate(object: &Value, old: Option<&Value>) -> Evaluation {
    PlacementKind.admit(&Submission {
        old,
        others: &[],
        seed: 0,
        ..Submission::alone(&ObjectKey::of(object, ""), object)
    })
}

pub fn errors(object: &Value, old: Option<&Value>) -> Vec<String> {
    evaluate(object, old).findings.errors.iter().map(ToString::to_string).collect()
}

pub fn preview(object: &Value, others: &[&Value]) -> Result<Vec<Value>, String> {
    use tombolo_controller::preview::{Around, Manifests, Preview, Render};
    let (manifests, before, settings) =
        (&Manifests::new("default", others.to_vec()), &Preview::default(), &Default::default());
    PlacementKind.render(object, &Around { manifests, before, settings }).map(|preview| preview.objects)
}
