//! Real workers join their hosted cluster over an OVN localnet with a tag.

use anyhow::Result;
use tombolo_lab::{HostedCluster, Lab, Publishing};

use crate::fixtures::hypershift::provisioning_on;
use crate::fixtures::joined_cluster::JoinedCluster;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_vm_on_the_node_and_a_host_across_the_tagged_cable_both_join() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, networks, localnet) = (lab.namespace("join-ovn")?, lab.namespace("networks")?, lab.localnet()?);
    let mut cluster = HostedCluster::new(&home, "a", Publishing::LoadBalancerName);
    cluster.attachment = format!("{networks}/vlan");
    networks.attachment("vlan", &localnet.config(&cluster.attachment))?;
    cluster.create(&provisioning_on(&cluster.attachment))?;

    let joined = JoinedCluster::start(cluster)?;
    joined.hosted.ask_from_a_pod(None)?;
    joined.ensure_isolated(&lab, &home)?;

    let host = localnet.host()?;
    let _node = joined.hosted.join(&host, "bare-metal", &host.udhcpc()?)?;
    let on_another_tag = lab.localnet()?.host()?.udhcpc_with(&["-t", "3"]);
    assert!(on_another_tag.is_err(), "{on_another_tag:?}");
    Ok(())
}
