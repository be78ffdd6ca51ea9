//! The stand-ins refuse what the real systems refuse.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::layout::NODE_IP;
use tombolo_lab::{HostedCluster, Lab, Namespace, Publishing, Sink, Site, Vm, Worker};

use crate::fixtures::network::{connects, create_attached_pod, sandbox_error, unrelated_pod};

fn pings(vm: &Vm, address: &str, seconds: &str) -> Result<bool> {
    Ok(vm.command("busybox").args(["ping", "-c", "1", "-w", seconds, address]).output()?.success())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_node_routes_from_its_bridge_until_that_has_the_manuals_settings() -> Result<()> {
    let lab = Lab::without_chart()?;
    let (namespace, vlan) = (lab.namespace("bridge")?, lab.unisolated_vlan()?);
    let (vm, sink) = (vlan.vm()?, Sink::create(&namespace)?);
    vm.add_address("192.168.100.50/24")?;
    vm.ip(&format!("route add default via {NODE_IP} dev eth0 onlink")).run()?;
    namespace.wait_for("the VM's datagrams", || {
        ensure!(sink.receives(&vm.netns(), sink.pod_ip)? && sink.receives(&vm.netns(), sink.service_ip)?);
        Ok(())
    })?;

    // The VM keeps the bridge's address in its cache, as one that guesses it would.
    vlan.isolate_nodes()?;
    assert!(!sink.receives(&vm.netns(), sink.pod_ip)? && !sink.receives(&vm.netns(), sink.service_ip)?);
    let node = std::net::UdpSocket::bind((NODE_IP, 0))?;
    node.set_read_timeout(Some(std::time::Duration::from_secs(1)))?;
    vm.enter(|| Ok(std::net::UdpSocket::bind("0.0.0.0:0")?.send_to(b"in", node.local_addr()?)?))?;
    assert!(node.recv(&mut [0; 8]).is_err(), "the VM reached the node itself");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_kubevirt_vm_can_use_a_bridge_attachment_and_not_a_macvlan_one() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, vlan) = (lab.namespace("binding")?, lab.vlan()?);
    let cluster = HostedCluster::new(&home, "a", Publishing::Route);
    let _vms = Namespace::create(&cluster.vm_namespace(), "restricted")?;
    let neighbour = vlan.vm()?;
    neighbour.add_address("192.168.100.50/24")?;
    let mut macvlan = vlan.macvlan();
    macvlan["ipam"] = json!({});
    for (name, config, last, works) in [("bridge", vlan.bridge(), 51, true), ("macvlan", macvlan, 52, false)] {
        home.attachment(Site::ATTACHMENT, &config)?;
        let worker = Worker::create(&cluster, name)?;
        worker.vm.add_address(&format!("192.168.100.{last}/24"))?;
        assert_eq!(pings(&worker.vm, "192.168.100.50", if works { "30" } else { "2" })?, works, "{name}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_named_port_in_a_policy_opens_every_port_alone_and_none_beside_a_number() -> Result<()> {
    let lab = Lab::without_chart()?;
    let namespace = lab.namespace("named-port")?;
    let [client, server] = ["client", "server"].map(|name| unrelated_pod(&namespace, name, &json!({})));
    let (client, server) = (client?, server?);
    for (ports, open) in
        [(json!([{"port": "web"}, {"port": 81}]), [false, true]), (json!([{"port": "web"}]), [true, true])]
    {
        let spec = json!({"podSelector": {"matchLabels": {"app": "server"}}, "ingress": [{"ports": ports}]});
        namespace.apply(json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "a"}, "spec": spec}))?;
        namespace.wait_for(&format!("{ports} to be in force"), || {
            ensure!([connects(&client, &server, 80)?, connects(&client, &server, 81)?] == open);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn ovn_refuses_what_ovn_kubernetes_refuses() -> Result<()> {
    let lab = Lab::without_chart()?;
    let namespace = lab.namespace("ovn-refusals")?;
    let config = |name: &str, changes: Value| {
        let mut config = lab.localnet()?.config(&format!("{namespace}/{name}"));
        json_patch::merge(&mut config, &changes);
        anyhow::Ok(config)
    };
    let chained = config("chained", json!({}))?;
    let original = config("original", json!({}))?;
    namespace.attachment("original", &original)?;
    for (name, config, refusal) in [
        ("subnets", config("subnets", json!({"subnets": "192.168.100.0/24"}))?, "static IP request with IPAM"),
        ("chained", json!({"cniVersion": "0.3.1", "name": "x", "plugins": [chained, {"type": "tuning"}]}), "chaining"),
        ("renamed", config("another", json!({}))?, "netAttachDefName"),
        ("ipam", config("ipam", json!({"ipam": {"type": "static"}}))?, "ipam key"),
        ("unequal", config("unequal", json!({"name": original["name"]}))?, "other settings"),
    ] {
        namespace.attachment(name, &config)?;
        let error = sandbox_error(&namespace, &json!([{"name": name, "ips": ["192.168.100.2/24"]}]))?;
        assert!(error.contains(refusal), "{name}: {error}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn ovn_holds_a_port_to_its_addresses_and_a_vlan_to_its_tag() -> Result<()> {
    let lab = Lab::without_chart()?;
    let (namespace, localnet) = (lab.privileged_namespace("port-security")?, lab.localnet()?);
    namespace.attachment("vlan", &localnet.config(&format!("{namespace}/vlan")))?;
    let pod = namespace.pod(&create_attached_pod(&namespace, &json!([{"name": "vlan", "ips": ["192.168.100.2/24"]}]))?);
    pod.wait_ready()?;
    pod.netns()?.command("ip").args(["address", "add", "192.168.100.3/24", "dev", "net1"]).run()?;

    let [host, stranger] = [localnet.host()?, lab.localnet()?.host()?];
    host.add_address("192.168.100.50/24")?;
    stranger.add_address("192.168.100.51/24")?;
    assert!(pings(&host, "192.168.100.2", "30")?);
    assert!(!pings(&host, "192.168.100.3", "2")? && !pings(&stranger, "192.168.100.2", "2")?);
    Ok(())
}
