//! containerd with its images and networks, the kubelet and kube-proxy.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::daemon;
use crate::host::Plan;
use crate::layout::{
    CA_CERT, CLUSTER_DNS, CNI_BIN, IMAGE, KUBECONFIG, KUBERNETES_SERVICE_IP, NODE_IP, NODE_NAME, POD_CIDR, STATE,
    TOOLBOX_IMAGE, state, write,
};
use crate::{Cmd, api, image};

const SOCKET: &str = "/run/containerd/containerd.sock";

/// containerd's own client, in the namespace that the kubelet uses.
pub(crate) fn ctr() -> Cmd {
    Cmd::new("ctr").args(["--address", SOCKET, "--namespace", "k8s.io"])
}

pub(super) fn start_runtime(plan: &Plan) -> Result<()> {
    write("/etc/cni/net.d/00-multus.conf", multus_config(plan.multus.is_some()).to_string())?;
    write(state("containerd.toml"), containerd_config())?;
    daemon::CONTAINERD.launch(&format!("--config={STATE}/containerd.toml"))?;

    let (toolbox, product) = (state("toolbox.tar"), state("product.tar"));
    image::toolbox(plan.tools.path("busybox")?, plan.tools.path("socat")?, TOOLBOX_IMAGE, &toolbox)?;
    image::product(&state("bin/tombolo"), IMAGE, &product)?;
    daemon::CONTAINERD.wait_until("containerd to answer", || ctr().arg("version").run())?;
    import(&toolbox).and_then(|()| import(&product))
}

pub(super) fn join_cluster() -> Result<()> {
    write(state("kubelet.json"), kubelet_config().to_string())?;
    daemon::KUBELET.launch(&format!(
        "--config={STATE}/kubelet.json --kubeconfig={KUBECONFIG} --node-ip={NODE_IP} --housekeeping-interval=60s"
    ))?;
    daemon::KUBELET.wait_until("the node to be ready", || {
        let node = api::get(&format!("/api/v1/nodes/{NODE_NAME}"))?;
        let ready = api::condition(&node, "Ready")?;
        ensure!(api::text(ready, "/status") == "True", "{ready}");
        Ok(())
    })?;

    write(state("kube-proxy.json"), kube_proxy_config().to_string())?;
    daemon::KUBE_PROXY.launch(&format!("--config={STATE}/kube-proxy.json"))?;
    // The controller manager would lift the node's not-ready taint, but only at its next round.
    api::merge_patch(&format!("/api/v1/nodes/{NODE_NAME}"), &json!({"spec": {"taints": null}}))?;
    daemon::CONTROLLER_MANAGER.wait_until("the default ServiceAccount", || {
        api::get("/api/v1/namespaces/default/serviceaccounts/default")?;
        api::get("/api/v1/namespaces/default/configmaps/kube-root-ca.crt")
    })?;
    daemon::KUBE_PROXY.wait_until("Services to be routed", || {
        let url = format!("https://{KUBERNETES_SERVICE_IP}/version");
        Cmd::line("curl --disable --silent --show-error --connect-timeout 0.3").args(["--cacert", CA_CERT, &url]).run()
    })
}

pub(crate) fn import(archive: &Path) -> Result<()> {
    ctr().args(["images", "import"]).arg(archive).run()?;
    Ok(fs::remove_file(archive)?)
}

/// Read by the real Multus and by the stand-in.
fn multus_config(is_real: bool) -> Value {
    let ipam = json!({"type": "host-local", "subnet": POD_CIDR, "routes": [{"dst": "0.0.0.0/0"}]});
    let mut plugins = vec![json!({"type": "ptp", "ipam": ipam})];
    if is_real {
        // The stand-in does this itself.
        plugins.push(json!({"type": "tuning", "sysctl": {"net.ipv4.ip_forward": "1"}}));
    }
    json!({
        "cniVersion": "0.3.1",
        "name": "multus-cni-network",
        "type": "multus",
        "kubeconfig": KUBECONFIG,
        "binDir": CNI_BIN,
        "delegates": [{"cniVersion": "0.3.1", "name": "pod-network", "plugins": plugins}],
    })
}

fn containerd_config() -> String {
    let sandbox = image::qualified(TOOLBOX_IMAGE);
    format!(
        r#"version = 2
root = "{STATE}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
# containerd 2 turns this on, which would hide a pod that forgot to ask for it.
enable_unprivileged_ports = false

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{CNI_BIN}"
conf_dir = "/etc/cni/net.d"
"#
    )
}

fn kubelet_config() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
        "authentication": {"x509": {"clientCAFile": CA_CERT}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "volumePluginDir": state("volume-plugins"),
        "featureGates": {"KubeletInUserNamespace": true, "KubeletCrashLoopBackOffMax": true},

        // The machine is borrowed, so the kubelet neither changes nor polices it.
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": false,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "maxOpenFiles": 16384,
        "protectKernelDefaults": true,
        "makeIPTablesUtilChains": false,
        "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,

        // It knows none of the names that an Infra or the operator would ask for: they need no cluster DNS.
        "clusterDNS": [CLUSTER_DNS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",

        // Tests should not wait on timers and rate limits that are meant for large clusters.
        "syncFrequency": "5s",
        "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"},
        "kubeAPIQPS": 500,
        "kubeAPIBurst": 1000,
        "maxPods": 250,
    })
}

fn kube_proxy_config() -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": KUBECONFIG},
        "mode": "nftables",
        "nftables": {"minSyncPeriod": "50ms"},
        "clusterCIDR": POD_CIDR,
        "oomScoreAdj": 0,
        // Zero leaves the host's connection tracking as it is.
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    })
}
