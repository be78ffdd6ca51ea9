//! No way into the cluster. Each leak is watched at its receiver.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::api::text;
use tombolo_lab::layout::{NODE_IP, NODE_NAME, POD_CIDR};
use tombolo_lab::{Lab, Sink, Site, api};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::infra::{infra, infras, with_network};
use crate::fixtures::rbac::make_tenant;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_cidr_that_overlaps_the_clusters_services_pods_or_nodes_is_denied() -> Result<()> {
    let lab = Lab::shared()?;
    let namespace = lab.namespace("overlap")?;
    // As kubeadm's controller manager would.
    api::merge_patch(
        &format!("/api/v1/nodes/{NODE_NAME}"),
        &json!({"spec": {"podCIDR": POD_CIDR, "podCIDRs": [POD_CIDR]}}),
    )?;
    let [a, b, c, _] = NODE_IP.octets();
    for (prefix, length, overlap) in [
        ("10.96.7".to_owned(), 24, "Service range"),
        ("10.0.0".to_owned(), 8, "Service range"),
        ("10.244.0".to_owned(), 25, "pod range"),
        (format!("{a}.{b}.{c}"), 24, "the address of a node"),
    ] {
        let infra = with_network(infra("a", "absent", json!({"dns": {}})), "cidr", format!("{prefix}.0/{length}"));
        let infra = with_network(infra, "gateway", format!("{prefix}.100"));
        let refusal =
            namespace.wait_for("a refusal", || namespace.applying(&infra).arg("--dry-run=server").refused())?;
        assert_contains(&refusal, &["networkConfig.cidr", overlap]);
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn while_a_node_routes_for_the_vlan_the_infra_is_not_ready_unless_an_admin_accepts_that() -> Result<()> {
    let lab = Lab::shared()?;
    let (site, vlan) = (Site::new(&lab, "leak")?, lab.unisolated_vlan()?);
    let home = &site.namespace;
    home.attachment(Site::ATTACHMENT, &vlan.bridge())?;
    home.apply(site.infra())?;
    let (vm, sink) = (vlan.vm()?, Sink::create(home)?);
    let message = home.wait_not_ready(Site::INFRA, "NotIsolated")?;
    home.wait_condition(Site::INFRA, "Isolated", "False", Some("NodeReachable"))?;
    vm.udhcpc()?;
    vm.ip(&format!("route replace default via {NODE_IP} dev eth0 onlink")).run()?;
    ensure!(sink.receives(&vm.netns(), sink.pod_ip)?, "the condition is false for no cause");

    let accept = |value| json!({"spec": {"networkConfig": {"allowUnisolated": value}}});
    let mut own = with_network(infra("own", "absent", json!({"dhcp": {}})), "allowUnisolated", true);
    own["spec"]["networkConfig"]["networkAttachmentNamespace"] = json!(home.name());
    make_tenant(home, "tenant")?;
    assert_contains(&home.applying(own).arg("--as=tenant").refused()?, &["allowUnisolated", "use-external"]);
    home.patch_infra(Site::INFRA, &accept(true))?;
    assert_eq!(text(api::condition(&home.wait_ready(Site::INFRA)?, "Isolated")?, "/status"), "False");
    api::merge_patch(&format!("{}/{}", infras(home), Site::INFRA), &accept(false))?;
    home.wait_not_ready(Site::INFRA, "NotIsolated")?;

    for (name, value) in message.split(' ').filter_map(|word| word.trim_end_matches(',').split_once('=')) {
        std::fs::write(format!("/proc/sys/{}", name.replace("LINK", vlan.name()).replace('.', "/")), value)?;
    }
    assert!(!sink.receives(&vm.netns(), sink.pod_ip)? && !sink.receives(&vm.netns(), sink.service_ip)?);
    home.wait_ready(Site::INFRA)?;
    home.wait_condition(Site::INFRA, "Isolated", "True", None).map(drop)
}
