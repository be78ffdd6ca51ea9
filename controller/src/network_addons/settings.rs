//! What the operator's admin chooses. The variables for images are those of KubeVirt's cluster-network-addons-operator.

use tombolo_api::value::{Malformed, parse_image, parse_label};

// The digests are those that cluster-network-addons-operator v0.102.0 deploys. It no longer has nmstate.
/// v4.2.4, the thick plugin.
const MULTUS: &str =
    "ghcr.io/k8snetworkplumbingwg/multus-cni@sha256:3c20900b5381fac7f9cbbdfac8370ea10a2f6ed7fbecc678384a9db57047abb1";
const LINUX_BRIDGE: &str =
    "quay.io/kubevirt/cni-default-plugins@sha256:976a24392c2a096c38c2663d234b2d3131f5c24558889196d30b9ac1b6716788";
/// RKE2's build of the reference plugins, whose makers publish no image. KubeVirt's has only `bridge` and `tuning`.
/// v1.9.1-build20260608, by the digest that Calico's end-to-end tests pin.
const CNI_PLUGINS: &str =
    "docker.io/rancher/hardened-cni-plugins@sha256:7db40c944c284cfcf0caa6912d69492f2a62b0575ae75f8284a80252874760f5";
/// 0.13.0.
const LINUX_BRIDGE_MARKER: &str =
    "quay.io/kubevirt/bridge-marker@sha256:f9611ec10bb4aec44b0ec19f9b9d748a36255c089a1f59bc76e5fc37acc0fed2";
/// v0.50.0-33-g58057a2.
const KUBEMACPOOL: &str =
    "quay.io/kubevirt/kubemacpool@sha256:fee2954568d346c3be9c1ae4353dc6b3acc57a80bf55f008d84ac5ac557b8104";
const NMSTATE_HANDLER: &str = "quay.io/nmstate/kubernetes-nmstate-handler:v0.86.0";
/// v0.39.0. It holds both the plugins and the marker.
const OVS: &str = "ghcr.io/k8snetworkplumbingwg/ovs-cni-plugin@sha256:435f374b434b3bc70a5cfaba0011fdcf5f433d96b98b06d29306cbd8db3a8c21";

#[derive(Clone, Debug, clap::Parser)]
pub struct Settings {
    /// Where the add-ons run. It must exist, and allow privileged pods.
    #[arg(long, env = "TOMBOLO_ADDONS_NAMESPACE", value_name = "NAME", value_parser = parse_label, default_value = "tombolo-network-addons")]
    pub addons_namespace: String,
    /// The nodes' folder of CNI plugins. [default: /opt/cni/bin, or /var/lib/cni/bin on OpenShift]
    #[arg(long, env = "TOMBOLO_CNI_BIN_DIR", value_name = "DIR", value_parser = parse_folder)]
    pub cni_bin_dir: Option<String>,
    /// The nodes' folder of CNI configurations.
    #[arg(long, env = "TOMBOLO_CNI_CONF_DIR", value_name = "DIR", value_parser = parse_folder, default_value = "/etc/cni/net.d")]
    pub cni_conf_dir: String,
    /// Secrets in the add-ons' namespace with which to pull their images.
    #[arg(long, env = "TOMBOLO_ADDONS_PULL_SECRETS", value_name = "NAMES", value_delimiter = ',')]
    pub addons_pull_secrets: Vec<String>,
    /// The version to report in the status.
    #[arg(long, env = "OPERATOR_VERSION", value_name = "VERSION", default_value = env!("CARGO_PKG_VERSION"))]
    pub operator_version: String,

    /// Multus, as the thick plugin.
    #[arg(long, env = "MULTUS_IMAGE", value_name = "IMAGE", value_parser = parse_image, default_value = MULTUS)]
    pub multus_image: String,
    /// The bridge and tuning plugins.
    #[arg(long, env = "LINUX_BRIDGE_IMAGE", value_name = "IMAGE", value_parser = parse_image, default_value = LINUX_BRIDGE)]
    pub linux_bridge_image: String,
    /// The static and loopback plugins, in /opt/cni/bin.
    #[arg(long, env = "CNI_PLUGINS_IMAGE", value_name = "IMAGE", value_parser = parse_image, default_value = CNI_PLUGINS)]
    pub cni_plugins_image: String,
    /// The marker of Linux bridges.
    #[arg(long, env = "LINUX_BRIDGE_MARKER_IMAGE", value_name = "IMAGE", value_parser = parse_image, default_value = LINUX_BRIDGE_MARKER)]
    pub linux_bridge_marker_image: String,
    /// KubeMacPool.
    #[arg(long, env = "KUBEMACPOOL_IMAGE", value_name = "IMAGE", value_parser = parse_image, default_value = KUBEMACPOOL)]
    pub kubemacpool_image: String,
    /// The nmstate handler.
    #[arg(long, env = "NMSTATE_HANDLER_IMAGE", value_name = "IMAGE", value_parser = parse_image, default_value = NMSTATE_HANDLER)]
    pub nmstate_handler_image: String,
    /// The Open vSwitch plugins.
    #[arg(long, env = "OVS_CNI_IMAGE", value_name = "IMAGE", value_parser = parse_image, default_value = OVS)]
    pub ovs_cni_image: String,
    /// The marker of Open vSwitch bridges.
    #[arg(long, env = "OVS_MARKER_IMAGE", value_name = "IMAGE", value_parser = parse_image, default_value = OVS)]
    pub ovs_marker_image: String,
}

fn parse_folder(text: &str) -> Result<String, Malformed> {
    let folder = text.trim_end_matches('/');
    if !folder.starts_with('/') || folder.split('/').any(|part| part == "..") {
        return Malformed::because("not an absolute path such as /opt/cni/bin");
    }
    Ok(folder.to_owned())
}
