//! A cluster is `Serving` only while `*.apps` leads to a router that answers.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::api::{items, text};
use tombolo_lab::{HostedCluster, Lab, Publishing, Router, RouterPorts, Worker};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::hypershift::{
    namespace_with_vlan, provisioning, reaches_all_services, serving, wait_for_cluster_status,
};
use crate::fixtures::status::wait_for_cause;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn with_passthrough_the_node_port_is_learned_and_a_dead_router_shows() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, _vlan) = namespace_with_vlan(&lab, "passthrough")?;
    let cluster = HostedCluster::new(&home, "a", Publishing::LoadBalancerName).with_passthrough();
    cluster.create(&provisioning())?;
    let _control_plane = cluster.start_control_plane()?;
    let worker = Worker::create(&cluster, "worker")?;
    worker.boot()?;
    let condition = home.wait_condition("a", "IngressReachable", "False", Some("IngressPortUnknown"))?;
    assert_contains(text(&condition, "/message"), &["default-ingress-passthrough-service-", "apps-ports"]);

    let (ports, domain) = (RouterPorts::NODE_PORTS, cluster.apps_domain());
    cluster.pass_through(ports)?;
    let line = wait_for_cluster_status(&home, "a", &cluster, json!({"ready": false, "reason": "IngressUnreachable"}))?;
    assert_contains(text(&line, "/message"), &[&ports.https.to_string()]);
    assert!(!items(&line, "/names").contains(&json!(format!("*.{domain}:80"))), "{line}");

    let router = Router::start(&worker.vm, ports, &domain, "router")?;
    wait_for_cluster_status(&home, "a", &cluster, serving(1))?;
    home.wait_condition("a", "IngressReachable", "True", None)?;
    assert_eq!(worker.vm.curl([format!("https://console.{domain}/")]).run()?, "router");

    drop(router);
    wait_for_cluster_status(&home, "a", &cluster, json!({"ready": false, "reason": "IngressUnreachable"}))?;
    assert_contains(&wait_for_cause(&home, "a", "routes", "IngressUnreachable")?, &[&domain]);
    home.wait_ready("a").map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_router_on_the_hosts_network_is_found_with_no_annotation() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, _vlan) = namespace_with_vlan(&lab, "host-network")?;
    let cluster = HostedCluster::new(&home, "a", Publishing::Route);
    cluster.create(&provisioning())?;
    let _control_plane = cluster.start_control_plane()?;
    let worker = Worker::create(&cluster, "worker")?;
    worker.boot()?;
    let _router = Router::start(&worker.vm, RouterPorts::HOST_NETWORK, &cluster.apps_domain(), "router")?;
    wait_for_cluster_status(&home, "a", &cluster, serving(1))?;
    for scheme in ["http", "https"] {
        let url = format!("{scheme}://console.{}/", cluster.apps_domain());
        assert_eq!(home.wait_for("the router", || worker.vm.curl([&url]).run())?, "router");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_agent_cluster_is_served_on_its_node_ports_and_its_apps_address_is_checked() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, vlan) = namespace_with_vlan(&lab, "agent")?;
    let cluster = HostedCluster::new(&home, "a", Publishing::NodePorts);
    cluster.create(&provisioning())?;
    let _control_plane = cluster.start_control_plane()?;
    let line = wait_for_cluster_status(&home, "a", &cluster, json!({"ready": false, "reason": "IngressPortUnknown"}))?;
    assert_contains(text(&line, "/message"), &["apps-address"]);
    let host = vlan.vm()?;
    host.udhcpc()?;
    home.wait_for("its Services to be reached", || reaches_all_services(&host, &cluster))?;

    cluster.annotate(&json!({"apps-address": "192.168.100.50"}))?;
    wait_for_cluster_status(&home, "a", &cluster, json!({"ready": false, "reason": "IngressUnreachable"}))?;
    host.add_address("192.168.100.50/24")?;
    let _router = Router::start(&host, RouterPorts::HOST_NETWORK, &cluster.apps_domain(), "router")?;
    wait_for_cluster_status(&home, "a", &cluster, serving(0))?;
    ensure!(host.curl([format!("https://console.{}/", cluster.apps_domain())]).run()? == "router");
    Ok(())
}
