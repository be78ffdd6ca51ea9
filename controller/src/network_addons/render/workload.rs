//! What the add-ons' pods share.

use serde_json::{Value, json};
use tombolo_api::{kinds, network_addons::Placement};
use tombolo_runtime::reconcile::children::Rendered;

use super::{COMPONENT_LABEL, Scene};

const INSTALL: &str = include_str!("install-plugins.sh");

pub fn merged(mut base: Value, more: Value) -> Value {
    json_patch::merge(&mut base, &more);
    base
}

pub fn from_field(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

pub fn mount(name: &str, path: &str) -> Value {
    json!({"name": name, "mountPath": path})
}

pub fn node_folder(name: &str, path: &str) -> Value {
    json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}})
}

/// The kubelet would expand `$(NAME)` and `$$` in the script, so each `$` is doubled.
pub fn shell(script: &str) -> Value {
    json!(["/bin/sh", "-ec", script.replace('$', "$$"), "sh"])
}

/// Root, with no power but to write the node's files that are mounted into it.
pub fn writes_node_files() -> Value {
    json!({"runAsUser": 0, "capabilities": {"add": ["DAC_OVERRIDE"]}, "seLinuxOptions": {"type": "spc_t"}})
}

/// Lifts the limits that [`Scene::container`] sets.
pub fn privileged() -> Value {
    json!({"privileged": true, "runAsUser": 0, "allowPrivilegeEscalation": null, "capabilities": null, "readOnlyRootFilesystem": null})
}

impl Scene<'_> {
    /// `more` is merged over a container with no privileges.
    pub(super) fn container(&self, name: &str, image: &str, more: Value) -> Value {
        let container = json!({
            "name": name,
            "image": image,
            "imagePullPolicy": self.plan.pull_policy,
            "resources": {"requests": {"cpu": "10m", "memory": "15Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": true},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        });
        merged(container, more)
    }

    /// An init container that copies `plugins` from the image's folder `from` to the volume `cni-bin`.
    pub(super) fn installer(&self, image: &str, from: &str, prefix: &str, plugins: &[&str]) -> Value {
        let more = json!({
            "command": shell(INSTALL),
            "args": ([&[from, "/host/cni-bin", prefix], plugins].concat()),
            "securityContext": writes_node_files(),
            "volumeMounts": [mount("cni-bin", "/host/cni-bin")],
        });
        self.container("install", image, more)
    }

    /// On the node's network, since the pod network may need the very plugin that it installs.
    pub(super) fn daemon_set(&self, name: &str, labels: Value, pod: Value) -> Rendered {
        let pod = merged(json!({"hostNetwork": true, "priorityClassName": "system-node-critical"}), pod);
        let rollout = json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}}});
        let spec = merged(self.pods(name, labels, &self.plan.workloads, pod), rollout);
        self.object(kinds::DAEMON_SET, name, json!({"spec": spec}))
    }

    /// One pod, and never two at once.
    pub(super) fn deployment(&self, name: &str, labels: Value, pod: Value) -> Rendered {
        let pod = merged(json!({"priorityClassName": "system-cluster-critical"}), pod);
        let spec = merged(
            self.pods(name, labels, &self.plan.infra, pod),
            json!({"replicas": 1, "strategy": {"type": "Recreate"}}),
        );
        self.object(kinds::DEPLOYMENT, name, json!({"spec": spec}))
    }

    /// Nothing here names the operator's version, so a new operator with the same images replaces no pod.
    fn pods(&self, name: &str, labels: Value, placement: &Placement, pod: Value) -> Value {
        let labels = merged(merged(selector(name), labels), json!({COMPONENT_LABEL: self.component.key()}));
        let secrets = self.settings.addons_pull_secrets.iter().filter(|name| !name.is_empty());
        let shared = json!({
            "serviceAccountName": name,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 10,
            "imagePullSecrets": secrets.map(|name| json!({"name": name})).collect::<Vec<_>>(),
            "nodeSelector": {"kubernetes.io/os": "linux"},
        });
        let template = json!({"metadata": {"labels": labels}, "spec": merged(merged(shared, json!(placement)), pod)});
        json!({"selector": {"matchLabels": selector(name)}, "template": template})
    }
}

pub fn selector(name: &str) -> Value {
    json!({"app.kubernetes.io/name": name})
}
