use k8s_openapi::api::core::v1::{Container, PodSpec};
use tombolo_runtime::reconcile::children::Rendered;

use super::{access::marker_rights, scope::Scope, workload::writes_node_files};
use crate::objects::{default, pod::*, strings};

const NAME: &str = "ovs-cni";

pub fn render(scope: &Scope<'_>) -> Vec<Rendered> {
    let plugins = ["ovs", "ovs-mirror-producer", "ovs-mirror-consumer"];
    let marker = Container {
        args: strings(["-node-name=$(NODE_NAME)", "-ovs-socket=unix:/host/run/openvswitch/db.sock", "-logtostderr"]),
        env: Some(vec![env_from_field("NODE_NAME", "spec.nodeName")]),
        // It writes this once it has reached Open vSwitch.
        readiness_probe: Some(exec_probe(&["/bin/sh", "-c", "test -e /tmp/healthy"], 5)),
        security_context: writes_node_files(),
        volume_mounts: Some(vec![mount("ovs", "/host/run/openvswitch"), mount("tmp", "/tmp")]),
        ..scope.container("marker", &scope.settings.ovs_marker_image, strings(["/marker"]))
    };
    let volumes = vec![host_dir("cni-bin", scope.cni_bin_dir()), host_dir("ovs", "/run/openvswitch"), empty_dir("tmp")];
    let init_containers = Some(vec![scope.installer(&scope.settings.ovs_cni_image, "/", "", &plugins)]);
    let pod = PodSpec { init_containers, containers: vec![marker], volumes: Some(volumes), ..default() };
    let mut objects = scope.account(NAME, marker_rights());
    objects.push(scope.daemon_set(NAME, None, pod));
    objects
}
