//! The add-ons' own kinds. Since they are never changed, a schema admits whatever a later add-on may write.

use serde_json::{Value, json};

use super::workload::merged;

pub const NAMES: [&str; 4] = [
    "network-attachment-definitions.k8s.cni.cncf.io",
    "nodenetworkconfigurationpolicies.nmstate.io",
    "nodenetworkconfigurationenactments.nmstate.io",
    "nodenetworkstates.nmstate.io",
];

pub fn attachments() -> Value {
    let config = json!({"type": "string", "description": "A CNI configuration, as JSON."});
    let fields = json!({"spec": {"type": "object", "properties": {"config": config}}});
    let version = version("v1", "A network that pods can ask Multus to join.", fields);
    let names = json!({"kind": "NetworkAttachmentDefinition", "singular": "network-attachment-definition", "shortNames": ["net-attach-def"]});
    crd(NAMES[0], "Namespaced", names, vec![version])
}

pub fn nmstate() -> Vec<Value> {
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let texts = json!({"type": "object", "additionalProperties": {"type": "string"}});
    // One policy that the handler cannot decode would stop its watch, so these are typed.
    let wanted = json!({"desiredState": open, "nodeSelector": texts, "capture": texts, "maxUnavailable": {"x-kubernetes-int-or-string": true}});
    let policy = json!({"spec": merged(open.clone(), json!({"properties": wanted})), "status": open});
    let report = json!({"status": open});
    let column = |name, field| json!({"name": name, "type": "string", "jsonPath": format!(".status.conditions[?(@.status==\"True\")].{field}")});
    let progress = json!({"additionalPrinterColumns": [column("Status", "type"), column("Reason", "reason")]});
    let kind = |name, kind, short, about, fields: &Value, versions: &[&str], more: &Value| {
        let more = merged(json!({"subresources": {"status": {}}}), more.clone());
        let versions = versions.iter().map(|name| merged(version(name, about, fields.clone()), more.clone()));
        crd(name, "Cluster", json!({"kind": kind, "shortNames": [short]}), versions.collect())
    };
    let [_, policies, enactments, states] = NAMES;
    vec![
        kind(
            policies,
            "NodeNetworkConfigurationPolicy",
            "nncp",
            "The network that some nodes should have.",
            &policy,
            &["v1", "v1beta1"],
            &progress,
        ),
        kind(
            enactments,
            "NodeNetworkConfigurationEnactment",
            "nnce",
            "How one policy fares on one node.",
            &report,
            &["v1beta1"],
            &progress,
        ),
        kind(states, "NodeNetworkState", "nns", "The network that a node has.", &report, &["v1beta1"], &json!({})),
    ]
}

fn version(name: &str, about: &str, fields: Value) -> Value {
    let schema = json!({"type": "object", "description": about, "properties": fields});
    json!({"name": name, "served": true, "storage": false, "schema": {"openAPIV3Schema": schema}})
}

/// The first version is stored.
fn crd(name: &str, scope: &str, names: Value, mut versions: Vec<Value>) -> Value {
    let (plural, group) = name.split_once('.').unwrap_or_default();
    versions.iter_mut().take(1).for_each(|first| first["storage"] = true.into());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {"group": group, "scope": scope, "names": merged(names, json!({"plural": plural})), "versions": versions},
    })
}
