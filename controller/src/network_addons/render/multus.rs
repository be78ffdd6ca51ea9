//! Multus as the thick plugin: a daemon on each node, which a small CNI plugin calls.

use serde_json::{Value, json};
use tombolo_api::kinds;
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    Scene,
    access::{Rights, rule},
    workload::{from_field, mount, node_folder, privileged, shell, writes_node_files},
};

pub const NAME: &str = "multus";
const CONF: &str = "/host/etc/cni/net.d";
/// Where the daemon looks for the configuration of an attachment that has no `spec.config`.
const NETWORKS: &str = "/etc/cni/multus/net.d";

pub fn render(scene: &Scene<'_>) -> Vec<Rendered> {
    let everywhere = vec![
        rule("k8s.cni.cncf.io", &["network-attachment-definitions"], &["get", "list", "watch"]),
        rule("", &["pods"], &["get", "list", "watch"]),
        rule("", &["pods/status"], &["update"]),
        rule("", &["events"], &["create", "patch"]),
    ];
    let mut objects = scene.account(NAME, Rights { everywhere, enters_node: true, ..Rights::default() });
    let config = json!({
        "chrootDir": "/hostroot",
        "cniVersion": "0.3.1",
        "binDir": scene.cni_bin_dir(),
        "cniConfigDir": CONF,
        "multusAutoconfigDir": CONF,
        "multusConfigFile": "auto",
        "socketDir": "/host/run/multus/",
        "logLevel": "verbose",
        "logToStderr": true,
    });
    objects.push(scene.object(kinds::CONFIG_MAP, NAME, json!({"data": {"daemon-config.json": config.to_string()}})));
    objects.push(scene.daemon_set(NAME, json!({}), pod(scene)));
    objects
}

fn pod(scene: &Scene<'_>) -> Value {
    let image = &scene.settings.multus_image;
    let script = |name, script| {
        let more = json!({"command": shell(script), "args": [CONF], "securityContext": writes_node_files(), "volumeMounts": [mount("cni-conf", CONF)]});
        scene.container(name, image, more)
    };
    // It writes and renames.
    let install = json!({
        "command": ["/usr/src/multus-cni/bin/install_multus"],
        "args": ["--type=thick", "--dest-dir=/host/cni-bin"],
        "securityContext": writes_node_files(),
        "volumeMounts": [mount("cni-bin", "/host/cni-bin")],
    });
    let following = |name, path| json!({"name": name, "mountPath": path, "mountPropagation": "HostToContainer"});
    // It writes this once it listens, and has found the cluster's own network.
    let has_config = |period: u8, failures: u8| {
        let command = json!(["/bin/sh", "-c", format!("test -e {CONF}/00-multus.conf")]);
        json!({"exec": {"command": command}, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
    };
    let daemon = json!({
        "command": ["/usr/src/multus-cni/bin/multus-daemon"],
        "env": [from_field("MULTUS_NODE_NAME", "spec.nodeName")],
        // It waits two minutes for the cluster's own network.
        "startupProbe": has_config(5, 30),
        "readinessProbe": has_config(5, 3),
        // If another removes the file, only a restart brings it back.
        "livenessProbe": has_config(10, 3),
        "securityContext": privileged(),
        "volumeMounts": [
            {"name": "config", "mountPath": "/etc/cni/net.d/multus.d", "readOnly": true},
            mount("cni-conf", CONF),
            {"name": "networks", "mountPath": NETWORKS, "readOnly": true},
            // It finds a plugin here, and runs it by the same path under /hostroot.
            mount("cni-bin", scene.cni_bin_dir()),
            following("root", "/hostroot"),
            mount("run", "/host/run"),
            following("netns", "/run/netns"),
            following("kubelet", "/var/lib/kubelet"),
            mount("results", "/var/lib/cni/multus"),
            mount("devices", "/run/k8s.cni.cncf.io"),
        ],
    });
    json!({
        "hostPID": true,
        "initContainers": [script("guard", include_str!("multus-guard.sh")), scene.container("install", image, install)],
        "containers": [scene.container("multus", image, daemon), script("cleanup", include_str!("multus-cleanup.sh"))],
        "volumes": [
            {"name": "config", "configMap": {"name": NAME}},
            node_folder("cni-conf", &scene.settings.cni_conf_dir),
            node_folder("networks", NETWORKS),
            node_folder("cni-bin", scene.cni_bin_dir()),
            node_folder("root", "/"),
            node_folder("run", "/run"),
            node_folder("netns", "/run/netns"),
            node_folder("kubelet", "/var/lib/kubelet"),
            node_folder("results", "/var/lib/cni/multus"),
            node_folder("devices", "/run/k8s.cni.cncf.io"),
        ],
    })
}
