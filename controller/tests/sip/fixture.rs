use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tombolo_api::{
    field::Findings,
    kind::{Kind, Submission},
    sip::SipKind,
    value::ObjectKey,
};

/// Each of its services is valid, and gets no warning.
pub fn example() -> Value {
    serde_saphyr::from_str(include_str!("../../../examples/sip-cluster.yaml")).unwrap()
}

/// The example, with `patch` merged over what is at `pointer` in its spec.
pub fn edited(pointer: &str, patch: Value) -> Value {
    let mut cluster = example();
    json_patch::merge(cluster["spec"].pointer_mut(pointer).unwrap(), &patch);
    cluster
}

pub fn admit(object: &Value) -> Findings {
    SipKind.admit(&Submission::alone(&ObjectKey::of(object, "home"), object)).findings
}

pub fn render(cluster: &Value, others: &[Value]) -> Result<Vec<Value>, String> {
    preview(cluster, &others.iter().collect::<Vec<_>>())
}

/// A host and its Secrets.
pub fn host(name: &str, labels: Value, network_data: &str) -> [Value; 3] {
    let secret = |suffix, data| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("{name}-{suffix}")}, "stringData": data});
    let bmc = json!({"address": "redfish://bmc.example/s", "credentialsName": format!("{name}-bmc")});
    let spec = json!({"bmc": bmc, "networkData": {"name": format!("{name}-network")}});
    [
        json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": {"name": name, "labels": labels}, "spec": spec}),
        secret("network", json!({"networkData": network_data})),
        secret("bmc", json!({"username": "admin", "password": "hunter2"})),
    ]
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn named<'a>(objects: &'a [Value], kind: &str, start: &str) -> &'a Value {
    let is_it = |it: &&Value| it["kind"] == kind && it["metadata"]["name"].as_str().unwrap().starts_with(start);
    objects.iter().find(is_it).unwrap_or_else(|| panic!("no {kind} {start}"))
}

pub fn file(secret: &Value, name: &str) -> String {
    String::from_utf8(STANDARD.decode(secret["data"][name].as_str().unwrap()).unwrap()).unwrap()
}

pub fn preview(object: &Value, others: &[&Value]) -> Result<Vec<Value>, String> {
    use tombolo_controller::preview::{Around, Manifests, Preview, Render};
    let (manifests, before, settings) =
        (&Manifests::new("default", others.to_vec()), &Preview::default(), &Default::default());
    SipKind.render(object, &Around { manifests, before, settings }).map(|preview| preview.objects)
}
