//! What the services' pods and Services share. All pass the `restricted` Pod Security level, and have no API rights.

use serde_json::{Value, json};
use tombolo_api::kinds;
use tombolo_runtime::reconcile::children::Rendered;

use super::Scope;

/// Its value is the name of a pod's Deployment.
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
/// On a pod that reads its files only as it starts.
pub const REVISION_ANNOTATION: &str = "hostedcluster.densityops.com/sip-revision";

pub fn merged(mut base: Value, more: Value) -> Value {
    json_patch::merge(&mut base, &more);
    base
}

pub fn container(name: &str, image: &str, more: Value) -> Value {
    let container = json!({
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": true},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    merged(container, more)
}

pub fn mount(name: &str, path: &str) -> Value {
    json!({"name": name, "mountPath": path})
}

impl Scope<'_> {
    /// No UID, which changes in a restore from backup while a Deployment's selector cannot.
    pub(super) fn selector(&self) -> Value {
        json!({"app.kubernetes.io/name": format!("tombolo-sip-{}", self.component), INSTANCE_LABEL: self.name})
    }

    pub(super) fn own_container(&self, name: &str, more: Value) -> Value {
        let policy = json!({"imagePullPolicy": self.settings.dataplane_pull_policy});
        container(name, &self.settings.dataplane_image, merged(policy, more))
    }

    /// For an image whose own user is root, or is given by name.
    pub(super) fn run_as(&self, id: u32) -> Value {
        if self.settings.platform_assigns_user { json!({}) } else { json!({"runAsUser": id, "runAsGroup": id}) }
    }

    /// `labels` go on it and on its pods. `more` is merged over its spec.
    pub(super) fn deployment(&self, labels: &Value, more: Value) -> Rendered {
        let secrets = self.settings.dataplane_pull_secrets.iter().filter(|name| !name.is_empty());
        let pod = json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "imagePullSecrets": secrets.map(|name| json!({"name": name})).collect::<Vec<_>>(),
            "nodeSelector": merged(json!({"kubernetes.io/os": "linux"}), json!(self.service.node_labels)),
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        });
        let spec = json!({
            "revisionHistoryLimit": 0,
            "selector": {"matchLabels": self.selector()},
            "template": {"metadata": merged(self.owner.legacy_marks(), json!({"labels": merged(self.selector(), labels.clone())})), "spec": pod},
        });
        self.object(kinds::DEPLOYMENT, self.name, &json!({"metadata": {"labels": labels}, "spec": merged(spec, more)}))
    }

    /// `ports` gives the Service's port and the pod's, for each node port.
    pub(super) fn node_port_service(&self, ports: impl Fn(u16) -> (u16, u16)) -> Rendered {
        let port = |node_port| {
            let (port, target) = ports(node_port);
            json!({"name": format!("tcp-{port}"), "port": port, "targetPort": target, "nodePort": node_port})
        };
        let ports: Vec<_> = self.service.node_ports.clone().map(port).collect();
        let spec = json!({"type": "NodePort", "clusterIP": self.service.cluster_ip, "selector": self.selector(), "ports": ports});
        self.object(kinds::SERVICE, self.name, &json!({"spec": spec}))
    }
}
