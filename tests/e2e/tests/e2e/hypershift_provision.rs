//! From one annotated HostedCluster to VMs that reach its control plane and its apps, and back to nothing.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::{items, text};
use tombolo_lab::layout::repository;
use tombolo_lab::{HOSTED_SERVICES, HostedCluster, Lab, Namespace, Publishing, Router, RouterPorts, Vm, Worker, api};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::clients::{DNS, PROXY};
use crate::fixtures::hypershift::{
    namespace_with_vlan, our_policies, provisioning, reaches_all_services, serving, wait_for_cluster_status,
    wait_for_policies,
};
use crate::fixtures::infra::{wait_for_cleanup, wait_for_infra_deletion};
use crate::fixtures::metrics::DataPlane;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn one_annotated_cluster_gets_a_network_that_serves_it_and_goes_last() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, _vlan) = namespace_with_vlan(&lab, "provision")?;
    let cluster = HostedCluster::new(&home, "one", Publishing::LoadBalancerName);
    cluster.create(&provisioning())?;
    let control_plane = cluster.start_control_plane()?;
    let infra = home.wait_ready("one")?;
    assert_eq!(infra["metadata"]["labels"]["hostedcluster.densityops.com/provisioned"], "true");

    let workers = [Worker::create(&cluster, "worker-a")?, Worker::create(&cluster, "worker-b")?];
    let line = wait_for_cluster_status(&home, "one", &cluster, json!({"vms": 2, "reason": "IngressPortUnknown"}))?;
    for (host, port) in cluster.endpoints() {
        assert!(items(&line, "/names").contains(&json!(format!("{host}:{port}"))), "{host}:{port} is not in {line}");
    }
    for worker in &workers {
        worker.boot()?;
        reaches_all_services(&worker.vm, &cluster)?;
    }
    let vm = &workers[0].vm;
    let neighbour = vm.dig(["+short", "console.apps.management.example.net"])?;
    assert_ne!(neighbour, PROXY.to_string(), "the management cluster's other names are not ours");

    apps_are_balanced_over_live_workers(&home, &cluster, &workers)?;
    cluster.annotate(&json!({"apps-address": "192.168.100.50"}))?;
    home.wait_for("the apps to be at the given address", || {
        let answer = vm.dig([&format!("@{DNS}"), "+short", &format!("shop.{}", cluster.apps_domain())])?;
        ensure!(answer == "192.168.100.50", "they are at {answer}");
        Ok(())
    })?;

    // HyperShift's teardown needs the nodes to reach their API. A new worker shows that the controller saw the deletion.
    wait_for_policies(&control_plane, HOSTED_SERVICES.len())?;
    cluster.set_finalizers(&["hypershift.openshift.io/finalizer"])?;
    api::delete(&cluster.path())?;
    let last = Worker::create(&cluster, "worker-c")?;
    last.boot()?;
    reaches_all_services(&last.vm, &cluster)?;
    let held = home.infra("one")?;
    assert_eq!(held["metadata"]["uid"], infra["metadata"]["uid"]);
    assert_eq!(held["metadata"]["deletionTimestamp"], Value::Null);

    cluster.set_finalizers(&[])?;
    wait_for_cleanup(&home, &infra)?;
    assert_eq!(our_policies(control_plane.name())?, [""; 0]);
    Ok(())
}

fn apps_are_balanced_over_live_workers(home: &Namespace, cluster: &HostedCluster, workers: &[Worker; 2]) -> Result<()> {
    let (domain, [a, b]) = (cluster.apps_domain(), workers);
    let ports = RouterPorts::NODE_PORTS;
    cluster.annotate(&json!({"apps-ports": ports.annotation()}))?;
    let _stays = Router::start(&a.vm, ports, &domain, &a.name)?;
    let dies = Router::start(&b.vm, ports, &domain, &b.name)?;
    let wait_for_answers = |expected: &[&str]| {
        [("http", ports.http), ("https", ports.https)].into_iter().try_for_each(|(scheme, port)| {
            let series =
                format!(r#"tombolo_proxy_healthy_workers{{hosted_cluster="{home}/{}",port="{port}"}}"#, cluster.name);
            home.wait_for(&format!("{scheme} to be answered by {expected:?}"), || {
                let healthy = home.pod(&format!("{}-dataplane-0", cluster.name)).metric(&series)?;
                ensure!(healthy == expected.len() as u64, "{healthy} are healthy");
                let answers = answers(&a.vm, &format!("{scheme}://shop.{domain}/"))?;
                ensure!(answers.iter().eq(expected), "{answers:?} answered");
                Ok(())
            })
        })
    };
    wait_for_answers(&["worker-a", "worker-b"])?;
    wait_for_cluster_status(home, &cluster.name, cluster, serving(2))?;
    drop(dies);
    wait_for_answers(&["worker-a"])?;
    let _returns = Router::start(&b.vm, ports, &domain, &b.name)?;
    wait_for_answers(&["worker-a", "worker-b"])
}

/// Who answers six connections in a row. Each must succeed.
fn answers(vm: &Vm, url: &str) -> Result<BTreeSet<String>> {
    let printed = vm.curl(["--fail-early", "--write-out", "\n"]).args([url; 6]).run()?;
    Ok(printed.lines().map(str::to_owned).collect())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_examples_infra_follows_its_annotations_and_goes_with_them() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let home = lab.namespace("example")?;
    let cluster = HostedCluster::new(&home, "my-cluster", Publishing::Route);
    let example = std::fs::read_to_string(repository("examples/hostedcluster.yaml"))?;
    home.apply(
        example.replace("namespace: clusters", &format!("namespace: {home}")).replace("default/vlan100", "absent"),
    )?;
    home.wait_not_ready("my-cluster", "AttachmentNotFound")?;

    home.patch_infra("my-cluster", &json!({"spec": {"infraComponents": {"dhcp": {"leaseTime": "2h"}}}}))?;
    cluster.annotate(&json!({"dns-servers": "192.0.2.53,192.0.2.54"}))?;
    let infra = home.wait_for("the Infra to follow", || {
        let infra = home.infra("my-cluster")?;
        ensure!(infra["spec"]["networkConfig"]["dnsServers"] == json!(["192.0.2.53", "192.0.2.54"]), "{infra}");
        Ok(infra)
    })?;
    assert_eq!(text(&infra, "/spec/infraComponents/dhcp/leaseTime"), "2h", "an edit of another field must stay");

    cluster.annotate(&json!({"cidr": null, "gateway": null, "network-attachment": null, "dns-servers": null}))?;
    wait_for_infra_deletion(&home, "my-cluster")
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_api_at_a_bare_address_gives_a_condition_with_the_remedy() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, _vlan) = namespace_with_vlan(&lab, "address")?;
    let cluster = HostedCluster::new(&home, "bare", Publishing::LoadBalancerAddress);
    cluster.create(&provisioning())?;
    let condition = home.wait_condition("bare", "NamesRedirected", "False", Some("AddressPublished"))?;
    assert_contains(text(&condition, "/message"), &["192.0.2.10", "hostname"]);
    wait_for_cluster_status(&home, "bare", &cluster, json!({"ready": false, "reason": "AddressPublished"})).map(drop)
}
