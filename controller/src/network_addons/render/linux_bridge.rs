use serde_json::json;
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    Scene,
    access::{self, Rights},
    workload::{from_field, mount, node_folder, shell},
};

const PLUGINS: &str = "linux-bridge-plugins";
const MARKER: &str = "bridge-marker";

/// Where the image keeps them.
const SOURCE: &str = "/usr/src/github.com/containernetworking/plugins/bin";
/// OpenShift Virtualization's attachments call the plugins by these names.
const PREFIX: &str = "cnv-";

pub fn render(scene: &Scene<'_>) -> Vec<Rendered> {
    let mut objects = scene.account(PLUGINS, Rights { enters_node: true, ..Rights::default() });
    objects.extend(scene.account(MARKER, access::of_a_marker()));
    objects.extend([plugins(scene), marker(scene)]);
    objects
}

/// A pod is ready only once its init container has installed them.
fn plugins(scene: &Scene<'_>) -> Rendered {
    let image = &scene.settings.linux_bridge_image;
    let idle = json!({
        "command": shell("trap exit TERM; while :; do sleep 86400 & wait; done"),
        "securityContext": {"runAsUser": 65534, "runAsNonRoot": true},
    });
    let pod = json!({
        "automountServiceAccountToken": false,
        "initContainers": [scene.installer(image, SOURCE, PREFIX, &["bridge", "tuning"])],
        "containers": [scene.container("idle", image, idle)],
        "volumes": [node_folder("cni-bin", scene.cni_bin_dir())],
    });
    scene.daemon_set(PLUGINS, json!({}), pod)
}

fn marker(scene: &Scene<'_>) -> Rendered {
    let marker = json!({
        "command": ["/marker"],
        "args": ["-node-name=$(NODE_NAME)", "-logtostderr"],
        "env": [from_field("NODE_NAME", "spec.nodeName")],
        "ports": [{"name": "health", "containerPort": 8081}],
        "readinessProbe": {"httpGet": {"path": "/healthz", "port": "health"}, "periodSeconds": 2},
        "securityContext": {"runAsUser": 1001, "runAsNonRoot": true},
        "volumeMounts": [mount("tmp", "/tmp")],
    });
    let pod = json!({
        "containers": [scene.container("marker", &scene.settings.linux_bridge_marker_image, marker)],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    });
    scene.daemon_set(MARKER, json!({}), pod)
}
