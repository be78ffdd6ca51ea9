use serde_json::json;
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    Scene,
    access::{Rights, rule, rule_for},
    workload::{from_field, mount, node_folder, privileged},
};

pub const NAME: &str = "nmstate-handler";
/// The folder and not the socket in it, which a restart of D-Bus replaces.
const DBUS: &str = "/run/dbus";
/// Where kubernetes-nmstate's own handler has its lock, so that of two handlers on a node only one works.
const LOCKS: &str = "/var/k8s_nmstate";

pub fn render(scene: &Scene<'_>) -> Vec<Rendered> {
    let handler = json!({
        "command": ["manager"],
        "env": [
            from_field("NODE_NAME", "spec.nodeName"),
            {"name": "NMSTATE_INSTANCE_NODE_LOCK_FILE", "value": format!("{LOCKS}/handler_lock")},
            // It would take a port of the node, and has nothing to count.
            {"name": "METRICS_BIND_ADDRESS", "value": "0"},
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "100Mi"}},
        // It writes this once NetworkManager has answered.
        "readinessProbe": {"exec": {"command": ["cat", "/tmp/healthy"]}, "periodSeconds": 5},
        "securityContext": privileged(),
        "volumeMounts": [
            mount("dbus", DBUS),
            mount("lock", LOCKS),
            mount("ovs", "/run/openvswitch"),
            mount("links", "/etc/systemd/network"),
        ],
    });
    let pod = json!({
        // It tests the node's DNS after each change.
        "dnsPolicy": "Default",
        "containers": [scene.container("handler", &scene.settings.nmstate_handler_image, handler)],
        "volumes": [
            node_folder("dbus", DBUS),
            node_folder("lock", LOCKS),
            node_folder("ovs", "/run/openvswitch"),
            node_folder("links", "/etc/systemd/network"),
        ],
    });
    let mut objects = scene.account(NAME, rights(scene));
    // Handlers count each other by this label.
    objects.push(scene.daemon_set(NAME, json!({"component": "kubernetes-nmstate-handler"}), pod));
    objects
}

fn rights(scene: &Scene<'_>) -> Rights {
    let [policies, enactments, states] =
        ["nodenetworkconfigurationpolicies", "nodenetworkconfigurationenactments", "nodenetworkstates"];
    let statuses = [policies, enactments, states].map(|resource| format!("{resource}/status"));
    let mut everywhere = vec![
        rule("nmstate.io", &[policies, enactments, states], &["get", "list", "watch"]),
        rule("nmstate.io", &statuses.each_ref().map(String::as_str), &["update"]),
        rule("nmstate.io", &[enactments], &["create", "delete"]),
        rule("nmstate.io", &[states], &["create", "update"]),
        rule("", &["nodes", "pods", "namespaces"], &["get", "list", "watch"]),
        rule("", &["events"], &["create", "patch"]),
    ];
    if scene.facts.platform.is_openshift() {
        everywhere.push(rule_for("cluster", "config.openshift.io", "apiservers", &["get"]));
    }
    Rights { everywhere, enters_node: true, ..Rights::default() }
}
