use serde_json::{Value, json};
use tombolo_api::{
    kind::{Evaluation, Kind, Submission},
    network_addons::NetworkAddonsKind,
    value::ObjectKey,
};

pub fn config(spec: Value) -> Value {
    json!({"metadata": {"name": "cluster"}, "spec": spec})
}

pub fn openshift(spec: Value) -> Value {
    json!({"apiVersion": "operator.openshift.io/v1", "kind": "Network", "metadata": {"name": "cluster"}, "spec": spec})
}

pub fn admit(object: &Value, old: Option<&Value>, others: &[&Value], seed: u64) -> Evaluation {
    NetworkAddonsKind.admit(&Submission {
        old,
        others,
        seed,
        ..Submission::alone(&ObjectKey::new("", "cluster"), object)
    })
}

pub fn render(spec: Value, others: &[&Value]) -> Vec<Value> {
    preview(&config(spec), others).unwrap()
}

pub fn everything() -> Value {
    json!({"multus": {}, "linuxBridge": {}, "kubeMacPool": {}, "nmstate": {}, "ovs": {}})
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn texts(list: &Value) -> Vec<&str> {
    items(list).iter().map(|item| item.as_str().unwrap()).collect()
}

pub fn named<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} {name}"))
}

pub fn pod<'a>(objects: &'a [Value], workload: &str) -> &'a Value {
    let mut pods = objects.iter().filter(|object| object["metadata"]["name"] == workload);
    pods.find_map(|object| object.pointer("/spec/template/spec")).unwrap_or_else(|| panic!("no workload {workload}"))
}

pub fn container<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let mut all = items(&pod["initContainers"]).iter().chain(items(&pod["containers"]));
    all.find(|container| container["name"] == name).unwrap_or_else(|| panic!("no container {name}"))
}

pub fn preview(object: &Value, others: &[&Value]) -> Result<Vec<Value>, String> {
    use tombolo_controller::preview::{Around, Manifests, Preview, Render};
    let (manifests, before, settings) =
        (&Manifests::new("default", others.to_vec()), &Preview::default(), &Default::default());
    NetworkAddonsKind.render(object, &Around { manifests, before, settings }).map(|preview| preview.objects)
}
