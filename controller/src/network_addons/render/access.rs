//! An add-on's ServiceAccount and rights. The controller must hold each of these itself, so the chart lists them too.

use serde_json::{Value, json};
use tombolo_api::kinds;
use tombolo_runtime::reconcile::children::Rendered;

use super::Scene;

#[derive(Default)]
pub struct Rights {
    pub everywhere: Vec<Value>,
    /// In the add-ons' namespace.
    pub at_home: Vec<Value>,
    /// Whether its pods use the node's network or folders, which OpenShift allows only by a further right.
    pub enters_node: bool,
}

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

pub fn rule_for(name: &str, group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "resourceNames": [name], "verbs": verbs})
}

/// A marker reads its node, and patches the capacity in its status.
pub fn of_a_marker() -> Rights {
    let everywhere = vec![rule("", &["nodes"], &["get"]), rule("", &["nodes/status"], &["patch"])];
    Rights { everywhere, enters_node: true, ..Rights::default() }
}

impl Scene<'_> {
    pub(super) fn account(&self, name: &str, mut rights: Rights) -> Vec<Rendered> {
        if rights.enters_node && self.facts.platform.is_openshift() {
            rights.at_home.push(rule_for(
                "privileged",
                "security.openshift.io",
                "securitycontextconstraints",
                &["use"],
            ));
        }
        let subjects = json!([{"kind": "ServiceAccount", "name": name, "namespace": self.settings.addons_namespace}]);
        let mut objects = vec![self.object(kinds::SERVICE_ACCOUNT, name, json!({}))];
        for (role, binding, name, rules) in [
            (kinds::CLUSTER_ROLE, kinds::CLUSTER_ROLE_BINDING, format!("tombolo-addon-{name}"), rights.everywhere),
            (kinds::ROLE, kinds::ROLE_BINDING, name.to_owned(), rights.at_home),
        ] {
            if !rules.is_empty() {
                let reference = json!({"apiGroup": role.group(), "kind": role.name, "name": name});
                objects.push(self.object(role, &name, json!({"rules": rules})));
                objects.push(self.object(binding, &name, json!({"roleRef": reference, "subjects": subjects})));
            }
        }
        objects
    }
}
