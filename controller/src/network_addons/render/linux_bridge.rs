use k8s_openapi::api::core::v1::{Container, ExecAction, PodSpec, Probe, VolumeMount};
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    access::{Rights, marker_rights},
    scope::Scope,
    workload::{INSTALL, run_as, sh},
};
use crate::objects::{default, pod::*, strings};

const PLUGINS: &str = "linux-bridge-plugins";
const MARKER: &str = "bridge-marker";

/// What an Infra on a bridge calls.
const NEEDED: [&str; 4] = ["bridge", "tuning", "static", "loopback"];
const CHECK: &str = include_str!("check-plugins.sh");
/// A container that fails is started again, and so installs what has gone.
const WATCH: &str = "trap 'exit 0' TERM; while :; do check; sleep 10 & wait; done";
const REST: &str = "trap 'exit 0' TERM; while :; do sleep 3600 & wait; done";
/// Where the second image leaves its plugins for the first.
const COPIES: &str = "/copies";

pub fn render(scope: &Scope<'_>) -> Vec<Rendered> {
    let mut objects = scope.account(PLUGINS, Rights { uses_host: true, ..Rights::default() });
    objects.extend(scope.account(MARKER, marker_rights()));
    objects.extend([plugins(scope), marker(scope)]);
    objects
}

/// A pod is ready only while its node can run every plugin that is needed.
fn plugins(scope: &Scope<'_>) -> Rendered {
    let (kubevirts, others) = NEEDED.split_at(2);
    let (image, folder) = (&scope.settings.linux_bridge_image, "/usr/src/github.com/containernetworking/plugins/bin");
    // OpenShift Virtualization's attachments call the plugins by these names.
    let bridge = scope.installer(image, folder, "cnv-", kubevirts);
    let mut volumes = vec![host_dir("cni-bin", scope.cni_bin_dir()), host_dir("root", "/")];
    // OpenShift brings the others itself.
    let containers = if scope.is_openshift() {
        vec![keeper(scope, "bridge", bridge, "", &NEEDED)]
    } else {
        volumes.push(empty_dir("copies"));
        let mut reference = scope.installer(image, COPIES, "tombolo-", others);
        reference.volume_mounts.get_or_insert_default().push(read_only_mount("copies", COPIES));
        let wait = r#"for plugin in $PLUGINS; do until [ -e "$1/$plugin" ]; do sleep 1; done; done; "#;
        vec![
            keeper(scope, "bridge", bridge, "", kubevirts),
            copier(scope, others),
            keeper(scope, "reference", reference, wait, others),
        ]
    };
    let volumes = Some(volumes);
    let pod = PodSpec { automount_service_account_token: Some(false), containers, volumes, ..default() };
    scope.daemon_set(PLUGINS, None, pod)
}

/// A third party builds this image, so it gets neither root nor any of the node's files. As an init container, it would keep
/// `bridge` from a node that cannot pull it.
fn copier(scope: &Scope<'_>, plugins: &[&str]) -> Container {
    Container {
        args: strings(["/opt/cni/bin", COPIES, ""].iter().chain(plugins)),
        security_context: run_as(1001),
        volume_mounts: Some(vec![mount("copies", COPIES)]),
        ..scope.container("copy", &scope.settings.cni_plugins_image, sh(&format!("{INSTALL}{REST}")))
    }
}

/// Has an installer start after the commands `first`, and go on for as long as the node can run `plugins`.
fn keeper(scope: &Scope<'_>, name: &str, mut installer: Container, first: &str, plugins: &[&str]) -> Container {
    // Without propagation, the pod would keep the node's other volumes from being unmounted. The API refuses
    // `recursiveReadOnly` together with it.
    let root =
        VolumeMount { mount_propagation: Some("HostToContainer".into()), ..read_only_mount("root", "/host/root") };
    installer.volume_mounts.get_or_insert_default().push(root);
    let capabilities = installer.security_context.get_or_insert_default().capabilities.get_or_insert_default();
    capabilities.add.get_or_insert_default().push("SYS_CHROOT".into());
    let exec = Some(ExecAction { command: sh(&format!("{CHECK}check")) });
    Container {
        name: name.into(),
        command: sh(&format!("{first}{INSTALL}{CHECK}{WATCH}")),
        env: Some(vec![env("PLUGINS", &plugins.join(" ")), env("CNI_BIN_DIR", scope.cni_bin_dir())]),
        startup_probe: with_limits(Probe { exec, period_seconds: Some(2), ..default() }, 10, 60),
        ..installer
    }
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
