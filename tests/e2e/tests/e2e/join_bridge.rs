//! Real workers join their hosted clusters over a bridge.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::{HostedCluster, Lab, Publishing, manual};

use crate::fixtures::hypershift::{
    SHARED, attaching, namespace_with_vlan, provisioning, serving, shared_infra, wait_for_cluster_status,
};
use crate::fixtures::joined_cluster::JoinedCluster;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn two_clusters_on_one_infra_each_get_their_worker_their_pods_and_their_apps() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, vlan) = namespace_with_vlan(&lab, "join")?;
    home.apply(shared_infra(json!({})))?;
    // Both publish port 6443, so only the source tells a pod's connection apart.
    let passthrough = HostedCluster::new(&home, "a", Publishing::LoadBalancerName).with_passthrough();
    let own_domain = HostedCluster::new(&home, "b", Publishing::LoadBalancerName)
        .with(&json!({"configuration": {"ingress": {"domain": "shops.example.org"}}}));
    passthrough.create(&attaching())?;
    own_domain.create(&attaching())?;
    let [a, b] = [JoinedCluster::start(passthrough)?, JoinedCluster::start(own_domain)?];

    for JoinedCluster { hosted, .. } in [&a, &b] {
        assert_eq!(hosted.kubectl(["get", "nodes", "--output=name"]).run()?, "node/worker");
        for name in [None, Some("openshift.default.svc"), Some("k8s.tenant.example.org")] {
            hosted.ask_from_a_pod(name)?;
        }
    }

    a.cluster.pass_through(a.hosted.start_router(&a.cluster.apps_domain(), "a")?)?;
    b.hosted.start_router(&b.cluster.apps_domain(), "b")?;
    wait_for_cluster_status(&home, SHARED, &b.cluster, json!({"ready": false, "reason": "IngressPortUnknown"}))?;
    b.cluster.annotate(&json!({"apps-ports": ports_by_the_manual(&b)?}))?;

    let client = vlan.vm()?;
    client.udhcpc()?;
    for (JoinedCluster { cluster, worker, .. }, schemes) in [(&a, &["https"][..]), (&b, &["https", "http"])] {
        wait_for_cluster_status(&home, SHARED, cluster, serving(1))?;
        for scheme in schemes {
            let url = format!("{scheme}://console.{}/", cluster.apps_domain());
            assert_eq!(home.wait_for("the router to answer", || client.curl([&url]).run())?, cluster.name);
        }
        let listening = worker.vm.command("ss").args(["--no-header", "--listening", "--tcp", "sport = 443"]).run()?;
        assert_eq!(listening, "", "the router must be on a node port only");
    }
    Ok(())
}

/// Runs the manual's command for the router's node ports.
fn ports_by_the_manual(joined: &JoinedCluster) -> Result<String> {
    let blocks = manual::blocks("docs/hypershift.md")?;
    let script = blocks.iter().find_map(|block| block.text.split_once("ports=$(")?.1.split_once(")\nkubectl annotate"));
    let script = script.unwrap_or_default().0.replace("guest.kubeconfig", &joined.hosted.kubeconfig);
    let ports = tombolo_lab::Cmd::new("sh").args(["-c", &script]).run()?;
    ensure!(!ports.is_empty(), "the manual has no such command");
    Ok(ports)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_worker_joins_through_its_clusters_own_infra_which_no_stranger_can_use() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, _vlan) = namespace_with_vlan(&lab, "join-own")?;
    let cluster = HostedCluster::new(&home, "a", Publishing::Route);
    cluster.create(&provisioning())?;
    let joined = JoinedCluster::start(cluster)?;
    joined.hosted.ask_from_a_pod(Some("kubernetes.default.svc"))?;
    joined.ensure_isolated(&lab, &home)
}
