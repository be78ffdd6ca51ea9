//! Attachments that are made for VMs, and that would not suit the data plane's pod as they are.

use anyhow::Result;
use serde_json::json;
use tombolo_lab::{HostedCluster, Lab, Namespace, Publishing, Site, Worker, api, kubectl, open_crd};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::infra::infra;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn vms_that_are_isolated_from_each_other_still_reach_the_data_plane() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, vlan) = (lab.namespace("port-isolation")?, lab.vlan()?);
    let mut config = vlan.bridge();
    json_patch::merge(&mut config, &json!({"portIsolation": true, "macspoofchk": true}));
    home.attachment(Site::ATTACHMENT, &config)?;
    home.apply(infra("a", Site::ATTACHMENT, json!({"dhcp": {}})))?;
    let cluster = HostedCluster::new(&home, "a", Publishing::Route);
    let _vms = Namespace::create(&cluster.vm_namespace(), "restricted")?;

    let [one, other] = [Worker::create(&cluster, "one")?, Worker::create(&cluster, "other")?];
    one.boot()?;
    let address = other.boot()?.address.to_string();
    one.vm.command("busybox").args(["ping", "-c", "1", "-w", "2", &address]).refused().map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_attachment_that_gives_a_pod_no_interface_is_refused_with_the_reason() -> Result<()> {
    let lab = Lab::shared()?;
    let home = lab.namespace("no-interface")?;
    home.attachment("vhost", &json!({"cniVersion": "0.3.1", "type": "userspace"}))?;
    let refusal = home.applying(infra("a", "vhost", json!({"dhcp": {}}))).refused()?;
    assert_contains(&refusal, &["networkAttachmentDefinition", "userspace", "no interface"]);

    let crd = open_crd("sriovnetwork.openshift.io", "v1", "SriovNetworkNodePolicy", &json!({}));
    kubectl(["apply", "--filename=-"]).stdin(crd.replace("policys", "policies")).run()?;
    home.apply(json!({
        "apiVersion": "k8s.cni.cncf.io/v1",
        "kind": "NetworkAttachmentDefinition",
        "metadata": {"name": "sriov", "annotations": {"k8s.v1.cni.cncf.io/resourceName": "openshift.io/vm_nics"}},
        "spec": {"config": json!({"cniVersion": "0.3.1", "type": "sriov", "vlan": 100}).to_string()},
    }))?;
    home.apply(infra("early", "sriov", json!({"dns": {}})))?;
    let policy = json!({
        "apiVersion": "sriovnetwork.openshift.io/v1",
        "kind": "SriovNetworkNodePolicy",
        "metadata": {"name": "vms"},
        "spec": {"resourceName": "vm_nics", "deviceType": "vfio-pci"},
    });
    let policies = format!("/apis/sriovnetwork.openshift.io/v1/namespaces/{home}/sriovnetworknodepolicies");
    home.wait_for("the kind to be served", || api::create(&policies, &policy))?;
    assert_contains(&home.wait_not_ready("early", "AttachmentUnusable")?, &["vfio-pci", "netdevice"]);
    let late = || home.applying(infra("late", "sriov", json!({"dhcp": {}}))).arg("--dry-run=server").refused();
    assert_contains(&home.wait_for("the webhook to refuse", late)?, &["vfio-pci"]);
    Ok(())
}
