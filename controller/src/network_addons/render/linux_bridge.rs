use k8s_openapi::api::core::v1::{Container, PodSpec};
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    access::{Rights, marker_rights},
    scope::Scope,
    workload::{run_as, sh},
};
use crate::objects::{default, pod::*, strings};

const PLUGINS: &str = "linux-bridge-plugins";
const MARKER: &str = "bridge-marker";

/// Where the image keeps them.
const SOURCE: &str = "/usr/src/github.com/containernetworking/plugins/bin";
/// OpenShift Virtualization's attachments call the plugins by these names.
const PREFIX: &str = "cnv-";

pub fn render(scope: &Scope<'_>) -> Vec<Rendered> {
    let mut objects = scope.account(PLUGINS, Rights { uses_host: true, ..Rights::default() });
    objects.extend(scope.account(MARKER, marker_rights()));
    objects.extend([plugins(scope), marker(scope)]);
    objects
}

/// A pod is ready only once its init container has installed them.
fn plugins(scope: &Scope<'_>) -> Rendered {
    let image = &scope.settings.linux_bridge_image;
    let sleep = sh("trap exit TERM; while :; do sleep 86400 & wait; done");
    let pod = PodSpec {
        automount_service_account_token: Some(false),
        init_containers: Some(vec![scope.installer(image, SOURCE, PREFIX, &["bridge", "tuning"])]),
        containers: vec![Container { security_context: run_as(65534), ..scope.container("idle", image, sleep) }],
        volumes: Some(vec![host_dir("cni-bin", scope.cni_bin_dir())]),
        ..default()
    };
    scope.daemon_set(PLUGINS, None, pod)
}

fn marker(scope: &Scope<'_>) -> Rendered {
    let marker = Container {
        args: strings(["-node-name=$(NODE_NAME)", "-logtostderr"]),
        env: Some(vec![env_from_field("NODE_NAME", "spec.nodeName")]),
        ports: Some(vec![port("health", 8081)]),
        readiness_probe: Some(http_probe(http_get("/healthz", "health"), 2)),
        security_context: run_as(1001),
        volume_mounts: Some(vec![mount("tmp", "/tmp")]),
        ..scope.container("marker", &scope.settings.linux_bridge_marker_image, strings(["/marker"]))
    };
    let pod = PodSpec { containers: vec![marker], volumes: Some(vec![empty_dir("tmp")]), ..default() };
    scope.daemon_set(MARKER, None, pod)
}
