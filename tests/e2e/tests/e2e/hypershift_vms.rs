//! Leases that follow KubeVirt's VMs.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::{HostedCluster, Lab, Namespace, Publishing, Vm, Worker, api};

use crate::fixtures::hypershift::{SHARED, attaching, namespace_with_vlan, shared_infra, wait_for_cluster_status};
use crate::fixtures::status::tombolo;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_lease_follows_its_vm_until_that_is_deleted_and_a_stranger_gets_none() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, vlan) = namespace_with_vlan(&lab, "vms")?;
    let two_addresses = json!({"clients": "KnownVMs", "rangeStart": "192.168.100.128", "rangeEnd": "192.168.100.129"});
    home.apply(shared_infra(two_addresses))?;
    let cluster = HostedCluster::new(&home, "a", Publishing::Route);
    cluster.create(&attaching())?;
    let _control_plane = Namespace::create(&cluster.control_plane_namespace(), "restricted")?;
    home.wait_ready(SHARED)?;

    let worker = Worker::create(&cluster, "restarted")?;
    let address = worker.boot()?.address;
    let before = strangers(&home)?;
    gets_no_lease(&vlan.vm()?);
    home.wait_for("the stranger to be counted", || {
        ensure!(strangers(&home)? > before, "the count is still {before}");
        Ok(())
    })?;

    // With the pool full, the only address that a third VM could get is the stopped one's.
    let other = Worker::create(&cluster, "other")?;
    assert_ne!(other.boot()?.address, address);
    let old_mac = worker.vm.mac()?;
    worker.stop()?;
    let waiting = Worker::create(&cluster, "waiting")?;
    let new_mac = waiting.vm.mac()?;
    home.wait_for("the data plane to be told", || {
        let config = api::get(&format!("/api/v1/namespaces/{home}/configmaps/{SHARED}-dataplane-config"))?.to_string();
        ensure!(config.contains(&new_mac) && !config.contains(&old_mac), "{config}");
        Ok(())
    })?;
    gets_no_lease(&waiting.vm);
    let leases = tombolo(&home, &format!("leases {SHARED} -o json")).json()?;
    let stopped = api::items(&leases, "/leases").iter().find(|lease| lease["address"] == address.to_string());
    assert!(stopped.is_some_and(|lease| api::text(lease, "/vm").ends_with("/restarted")), "{leases}");

    worker.vm.set_mac("02:00:00:00:05:01")?;
    worker.start()?;
    assert_eq!(worker.boot()?.address, address);
    wait_for_cluster_status(&home, SHARED, &cluster, json!({"vms": 3}))?;

    worker.delete()?;
    assert_eq!(waiting.boot()?.address, address);
    wait_for_cluster_status(&home, SHARED, &cluster, json!({"vms": 2})).map(drop)
}

#[track_caller]
fn gets_no_lease(vm: &Vm) {
    let error = vm.udhcpc_with(&["-t", "3"]).unwrap_err();
    assert!(error.to_string().contains("got no lease"), "{error:#}");
}

fn strangers(home: &Namespace) -> Result<u64> {
    let metrics = home.pod(&format!("{SHARED}-dataplane-0")).metrics()?;
    Ok(metrics.find(r#"tombolo_dhcp_drops_total{reason="stranger"}"#).unwrap_or_default() as u64)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_vm_is_found_in_an_external_namespace_and_under_a_long_card_name() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, vlan) = namespace_with_vlan(&lab, "external")?;
    let (external, long) = (lab.namespace("virtualization")?, "tenant-network".repeat(17));
    external.attachment(&long, &vlan.bridge())?;
    home.apply(shared_infra(json!({"clients": "KnownVMs"})))?;
    let secret = json!({"name": "a-infra-credentials", "key": "kubeconfig"});
    let credentials = json!({"infraNamespace": external.name(), "infraKubeConfigSecret": secret});
    let mut cluster = HostedCluster::new(&home, "a", Publishing::Route)
        .with(&json!({"platform": {"kubevirt": {"credentials": credentials}}}));
    cluster.attachment = format!("{external}/{long}");
    cluster.create(&attaching())?;

    let worker = Worker::create(&cluster, "worker")?;
    wait_for_cluster_status(&home, SHARED, &cluster, json!({"vms": 1}))?;
    let address = worker.boot()?.address;
    worker.stop()?;
    worker.vm.set_mac("02:00:00:00:05:02")?;
    worker.start()?;
    assert_eq!(worker.boot()?.address, address);
    Ok(())
}
