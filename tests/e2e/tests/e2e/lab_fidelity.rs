//! The lab behaves as a real cluster with Multus does, where other tests rely on that.

use std::net::Ipv4Addr;

use anyhow::Result;
use serde_json::{Value, json};
use tombolo_lab::api::text;
use tombolo_lab::layout::{CA_CERT, hosted_name};
use tombolo_lab::{Cmd, Lab, Namespace, Pod, TLS_BACKENDS, toolbox_pod};

use crate::fixtures::network::sandbox_error;

fn attached_pod(namespace: &Namespace, networks: &str) -> Result<Pod> {
    let mut pod = toolbox_pod("attached", &[]);
    pod["metadata"]["annotations"] = json!({"k8s.v1.cni.cncf.io/networks": networks});
    namespace.apply(pod)?;
    Ok(namespace.pod("attached"))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_node_has_no_route_out() -> Result<()> {
    let _lab = Lab::without_chart()?;
    assert!(Cmd::line("ip route get 192.0.2.1").refused()?.contains("unreachable"));
    assert_eq!(Cmd::line("ip -6 route show default").run()?, "");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_pod_gets_its_attachments_as_multus_gives_them() -> Result<()> {
    let lab = Lab::without_chart()?;
    let (namespace, vlan) = (lab.namespace("multus")?, lab.vlan()?);
    let tuning = json!({"type": "tuning", "sysctl": {"net.ipv4.conf.IFNAME.forwarding": "0"}});
    namespace.attachment("chained", &json!({"cniVersion": "0.4.0", "plugins": [vlan.macvlan(), tuning]}))?;
    namespace.attachment("no-ipam", &vlan.bridge())?;
    let networks = json!([
        {"name": "chained", "interface": "vlan0", "ips": ["192.168.7.2/24", "192.168.7.3/24"]},
        {"name": "no-ipam", "ips": ["192.168.7.4/24"]},
    ]);
    let pod = attached_pod(&namespace, &networks.to_string())?;
    let stored = pod.wait_ready()?;

    let status: Value =
        serde_json::from_str(text(&stored, "/metadata/annotations/k8s.v1.cni.cncf.io~1network-status"))?;
    assert_eq!(status[1]["ips"], json!(["192.168.7.2", "192.168.7.3"]));
    assert_eq!(status[2]["interface"], "net2");
    assert_eq!(pod.netns()?.command("ip").args(["-4", "address", "show", "net2"]).run()?, "", "no IPAM ignores `ips`");
    let forwarding = ["eth0", "vlan0", "net2"].map(|link| format!("/proc/sys/net/ipv4/conf/{link}/forwarding"));
    assert_eq!(pod.netns()?.command("cat").args(forwarding).run()?, "1\n0\n1");

    let vm = vlan.vm()?;
    vm.add_address("192.168.7.50/24")?;
    vm.command("busybox").args(["ping", "-c", "1", "-w", "30", "192.168.7.3"]).run()?;

    namespace.kubectl(["delete", "network-attachment-definitions", "--all"]).run()?;
    pod.delete()
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_plugins_failure_reaches_the_pods_events() -> Result<()> {
    let lab = Lab::without_chart()?;
    let (namespace, vlan) = (lab.namespace("multus")?, lab.vlan()?);
    namespace.attachment("static", &vlan.macvlan())?;
    let message = sandbox_error(&namespace, &json!("static"))?;
    assert!(message.contains("error adding container to network \"static\""), "{message}");
    assert!(message.contains("IPAM plugin returned missing IP config"), "{message}");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn each_stand_in_backend_holds_only_its_own_name() -> Result<()> {
    let lab = Lab::without_chart()?;
    let control_plane = lab.control_plane()?;
    let api = hosted_name("api");
    for backend in TLS_BACKENDS {
        let (address, port): (Ipv4Addr, _) = (control_plane.cluster_ip(backend.service)?, backend.port);
        let curl =
            Cmd::line(&format!("curl --silent --show-error --cacert {CA_CERT} --resolve {api}:{port}:{address}"));
        let refusal = curl.arg(format!("https://{api}:{port}/")).refused()?;
        assert!(refusal.contains("no alternative certificate subject name matches"), "{refusal}");
    }
    Ok(())
}
