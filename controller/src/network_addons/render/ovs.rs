use serde_json::json;
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    Scene, access,
    workload::{from_field, mount, node_folder, writes_node_files},
};

const NAME: &str = "ovs-cni";

pub fn render(scene: &Scene<'_>) -> Vec<Rendered> {
    let plugins = ["ovs", "ovs-mirror-producer", "ovs-mirror-consumer"];
    let marker = json!({
        "command": ["/marker"],
        "args": ["-node-name=$(NODE_NAME)", "-ovs-socket=unix:/host/run/openvswitch/db.sock", "-logtostderr"],
        "env": [from_field("NODE_NAME", "spec.nodeName")],
        // It writes this once it has reached Open vSwitch.
        "readinessProbe": {"exec": {"command": ["/bin/sh", "-c", "test -e /tmp/healthy"]}, "periodSeconds": 5},
        "securityContext": writes_node_files(),
        "volumeMounts": [mount("ovs", "/host/run/openvswitch"), mount("tmp", "/tmp")],
    });
    let pod = json!({
        "initContainers": [scene.installer(&scene.settings.ovs_cni_image, "/", "", &plugins)],
        "containers": [scene.container("marker", &scene.settings.ovs_marker_image, marker)],
        "volumes": [
            node_folder("cni-bin", scene.cni_bin_dir()),
            node_folder("ovs", "/run/openvswitch"),
            {"name": "tmp", "emptyDir": {}},
        ],
    });
    let mut objects = scene.account(NAME, access::of_a_marker());
    objects.push(scene.daemon_set(NAME, json!({}), pod));
    objects
}
