//! `availability: Single`.

use std::time::Instant;

use anyhow::{Result, ensure};
use tombolo_lab::{Lab, Site, Vlan, api};

use crate::fixtures::clients::{DhcpClient, Probe, infra_with_echo};

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn service_returns_with_its_leases_after_the_pod_is_deleted() -> Result<()> {
    let lab = Lab::shared()?;
    // Unlike macvlan, the bridge plugin does not announce a new pod.
    let site = Site::with(&lab, lab.namespace("single")?, Vlan::bridge)?;
    site.serve(&infra_with_echo(&site)?)?;
    let (vm, pod) = (site.vlan.vm()?, site.dataplane(0));
    let mut dhcp_client = DhcpClient::boot(&vm)?;
    // Left to itself the VM would now trust its ARP cache for an hour, so only the new pod can correct it.
    vm.ip("ntable change name arp_cache dev eth0 base_reachable 3600000").run()?;
    let probe = Probe::start(&vm);

    let mut scheduled = Instant::now();
    let (began, outage) = probe.outage(|| {
        pod.delete()?;
        site.namespace.wait_for("the new pod to be scheduled", || {
            ensure!(!api::text(&pod.get()?, "/spec/nodeName").is_empty());
            scheduled = Instant::now();
            Ok(())
        })
    })?;
    let after_scheduling = (began + outage).saturating_duration_since(scheduled);
    println!("measured: Single, pod deleted: out for {outage:.2?}, back {after_scheduling:.2?} after scheduling");

    assert_ne!(site.vlan.vm()?.udhcpc_with(&["-r", &dhcp_client.address.to_string()])?.address, dhcp_client.address);
    dhcp_client.renew()?;
    site.namespace.wait_ready(Site::INFRA).map(drop)
}
