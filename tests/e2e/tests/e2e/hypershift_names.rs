//! Names that must not lead where they would by default.

use anyhow::Result;
use serde_json::json;
use tombolo_lab::api::text;
use tombolo_lab::{HostedCluster, Lab, Publishing, Standalone, poll};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::hypershift::{namespace_with_vlan, provisioning, wait_for_cluster_status};
use crate::fixtures::infra::{infra, with_network};

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_outside_name_does_not_resolve_to_the_management_clusters_wildcard() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, vlan) = namespace_with_vlan(&lab, "wildcard")?;
    let records = json!([
        {"name": "*.apps.management.example.net", "ip": "192.0.2.80"},
        {"name": "registry.example.org", "ip": "192.0.2.5"},
    ]);
    let site_dns = infra("site", "vlan", json!({"dns": {"serverIP": "192.168.100.53", "records": records}}));
    let _upstream = Standalone::serve(&vlan, &["192.168.100.53/24"], with_network(site_dns, "dnsServers", json!([])))?;
    let cluster = HostedCluster::new(&home, "a", Publishing::LoadBalancerName).with_passthrough();
    let mut annotations = provisioning();
    annotations["dns-servers"] = json!("192.168.100.53");
    cluster.create(&annotations)?;

    let vm = vlan.vm()?;
    poll("a lease with the cluster's domain", || {
        anyhow::ensure!(vm.udhcpc()?.variables.get("domain") == Some(&cluster.domain()));
        Ok(())
    })?;
    // glibc, searching as it does in a pod.
    let resolved =
        vm.command("getent").args(["ahostsv4", "registry.example.org"]).env("RES_OPTIONS", "ndots:5").run()?;
    assert!(resolved.starts_with("192.0.2.5 "), "{resolved}");
    assert_eq!(vm.dig(["+short", "console.apps.management.example.net"])?, "192.0.2.80");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_api_route_with_no_hostname_is_warned_of_at_once_and_named_in_the_status() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, _vlan) = namespace_with_vlan(&lab, "no-hostname")?;
    let cluster = HostedCluster::new(&home, "a", Publishing::RouteWithoutName);
    let applied = home.applying(cluster.manifest(&provisioning())).output()?;
    assert_contains(&applied.stderr, &["Warning", "spec.services", "route.hostname"]);
    cluster.publish()?;
    let line = wait_for_cluster_status(&home, "a", &cluster, json!({"ready": false, "reason": "AddressPublished"}))?;
    assert_contains(text(&line, "/message"), &["never starts", "route.hostname"]);
    Ok(())
}
