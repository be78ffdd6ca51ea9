//! No address goes to two cards.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::{Lab, Signal, Site, Vlan, api, kubectl};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::events::wait_for_event;
use crate::fixtures::infra::{claim_config_map, config_map, infra};
use crate::fixtures::leases::{LeaseHolder, ensure_leases_kept};
use crate::fixtures::metrics::DataPlane;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_static_hosts_address_is_not_offered_and_a_metric_and_an_event_tell_of_it() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::with(&lab, lab.namespace("static")?, Vlan::bridge)?;
    let host = site.vlan.vm()?;
    host.add_address("192.168.100.128/24")?;
    site.serve(&site.infra())?;
    assert_eq!(LeaseHolder::boot(&site.vlan)?.address.to_string(), "192.168.100.129");
    assert_contains(&wait_for_event(&site.namespace, "reason=AddressesInUse", "")?, &["192.168.100.128", &host.mac()?]);
    assert_eq!(site.dataplane(0).metric("tombolo_dhcp_address_conflicts")?, 1);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn leases_outlast_their_infra_and_its_namespace_and_go_to_the_next_on_that_network() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::with(&lab, lab.namespace("successor")?, Vlan::bridge)?;
    site.serve(&site.infra())?;
    let first = LeaseHolder::paused(&site.vlan)?;
    site.namespace.kubectl(["delete", "infra", Site::INFRA, "--cascade=foreground"]).run()?;
    site.serve(&site.infra())?;
    let second = LeaseHolder::paused(&site.vlan)?;
    assert_ne!(first.address, second.address);

    kubectl(["delete", "namespace", site.namespace.name()]).run()?;
    let elsewhere = lab.namespace("successor")?;
    elsewhere.attachment("other", &site.vlan.macvlan())?;
    elsewhere.apply(infra("next", "other", json!({"dhcp": {}})))?;
    elsewhere.wait_ready("next")?;
    assert_eq!(claim_config_map(&site.vlan)?.map(|it| it["binaryData"].clone()), Some(json!(null)));
    ensure_leases_kept(&[&first, &second], &site.vlan)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn leases_that_nobody_takes_over_are_cleaned_up_when_they_end() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "expiry")?;
    site.serve(&infra(Site::INFRA, Site::ATTACHMENT, json!({"dhcp": {"leaseTime": "15s"}})))?;
    let _holder = LeaseHolder::boot(&site.vlan)?;
    site.namespace.kubectl(["delete", "infra", Site::INFRA]).run()?;
    assert!(
        claim_config_map(&site.vlan)?.is_some_and(|it| it["binaryData"]["leases"].is_string() && it["data"].is_null())
    );
    site.namespace.wait_for("the leases to go", || {
        ensure!(claim_config_map(&site.vlan)?.is_none() && api::find(&config_map(&site, "ledger-0"))?.is_none());
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn holders_keep_their_addresses_when_a_new_pod_finds_the_ledger_restored_or_deleted() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::with(&lab, lab.namespace("restore")?, Vlan::bridge)?;
    site.serve(&site.infra())?;
    let (pod, ledger) = (site.dataplane(0), config_map(&site, "ledger-0"));
    // Frozen, the old pod cannot repair the ledger.
    let behind_its_back = |damage: &dyn Fn() -> Result<()>| {
        pod.signal(Signal::SIGSTOP)?;
        damage()?;
        pod.delete()?;
        pod.wait_ready().map(drop)
    };
    let early = LeaseHolder::boot(&site.vlan)?;
    let backup = api::get(&ledger)?["binaryData"].clone();
    let late = LeaseHolder::boot(&site.vlan)?;
    behind_its_back(&|| api::merge_patch(&ledger, &json!({"binaryData": backup})).map(drop))?;
    ensure_leases_kept(&[&early, &late], &site.vlan)?;

    let paused = LeaseHolder::paused(&site.vlan)?;
    early.vm.ip("link set eth0 arp off").run()?;
    behind_its_back(&|| api::delete(&ledger))?;
    ensure_leases_kept(&[&early, &late, &paused], &site.vlan)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn clones_get_an_address_each_and_one_card_gets_few() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "clones")?;
    site.serve(&site.infra())?;
    let (one, other) = (site.vlan.vm()?, site.vlan.vm()?);
    let shared = ["-C", "-x", "0x3d:ff00000001"];
    assert_ne!(one.udhcpc_with(&shared)?.address, other.udhcpc_with(&shared)?.address);

    let taken: BTreeSet<_> = (2..8)
        .filter_map(|id| one.udhcpc_with(&["-t", "2", "-C", "-x", &format!("0x3d:ff0000000{id}")]).ok())
        .map(|lease| lease.address)
        .collect();
    assert!((3..=4).contains(&taken.len()), "{taken:?}");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn vlan_1_and_no_vlan_on_one_bridge_are_one_network() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::with(&lab, lab.namespace("spelling")?, Vlan::bridge)?;
    site.serve(&site.infra())?;
    let mut tagged = site.vlan.bridge();
    tagged["vlan"] = json!(1);
    site.namespace.attachment("tagged", &tagged)?;
    let refusal = site.namespace.applying(infra("second", "tagged", json!({"dhcp": {}}))).refused()?;
    assert_contains(&refusal, &["already serves DHCP"]);
    Ok(())
}
