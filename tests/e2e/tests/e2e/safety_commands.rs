//! An ordinary command loses nothing.

use anyhow::Result;
use serde_json::json;
use tombolo_lab::{HostedCluster, Lab, Publishing, Site, Vlan, Worker, api, kubectl, toolbox_pod};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::denial::{permit, wait_for_denial};
use crate::fixtures::hypershift::{SHARED, attaching, namespace_with_vlan, provisioning, shared_infra};
use crate::fixtures::infra::wait_for_infra_deletion;
use crate::fixtures::leases::LeaseHolder;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_forced_apply_of_a_bad_spec_deletes_nothing() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "force")?;
    let uid = site.serve(&site.infra())?["metadata"]["uid"].clone();
    for (field, value) in [("leaseTime", json!("1 hour")), ("leaseTime", json!(3600)), ("serverIP", json!("10.0.0.1"))]
    {
        let mut bad = site.infra();
        bad["spec"]["infraComponents"]["dhcp"][field] = value;
        assert_contains(&site.namespace.applying(bad).arg("--force").refused()?, &[field]);
        let metadata = site.namespace.infra(Site::INFRA)?["metadata"].clone();
        assert_eq!([&metadata["uid"], &metadata["deletionTimestamp"]], [&uid, &json!(null)]);
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_infra_that_a_cluster_or_a_vm_uses_is_deleted_only_with_the_token_or_with_them() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, _vlan) = namespace_with_vlan(&lab, "in-use")?;
    let delete = || home.kubectl(["delete", "infra", SHARED]);
    let refusal = |user: &str| wait_for_denial(&home, user, delete);
    let serve = || home.apply(shared_infra(json!({}))).and_then(|_| home.wait_ready(SHARED));
    serve()?;
    let cluster = HostedCluster::new(&home, "a", Publishing::LoadBalancerName);
    cluster.create(&attaching())?;
    let _control_plane = cluster.start_control_plane()?;
    let worker = Worker::create(&cluster, "worker")?;
    worker.boot()?;
    permit(&home, &format!("infra/{SHARED}"), &refusal("HostedCluster a uses it")?)?;
    delete().run()?;

    serve()?;
    cluster.set_finalizers(&["hypershift.openshift.io/finalizer"])?;
    api::delete(&cluster.path())?;
    delete().arg("--dry-run=server").run()?;
    cluster.set_finalizers(&[])?;
    refusal("VirtualMachineInstance in another namespace uses it")?;
    worker.stop()?;
    delete().run().map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_namespace_is_deleted_whoever_uses_its_infra() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let ((home, _vlan), away) = (namespace_with_vlan(&lab, "doomed")?, lab.namespace("attached")?);
    home.apply(shared_infra(json!({})))?;
    let attached = HostedCluster::new(&away, "a", Publishing::LoadBalancerName);
    attached.create(&json!({"infra": format!("{home}/{SHARED}")}))?;
    home.wait_ready(SHARED)?;
    let refusal =
        home.wait_for("a refusal", || home.kubectl(["delete", "infra", SHARED, "--dry-run=server"]).refused())?;
    assert_contains(&refusal, &["HostedCluster in another namespace"]);
    kubectl(["delete", "namespace", home.name()]).run().map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_cluster_that_is_applied_without_our_annotations_needs_the_token() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, _vlan) = namespace_with_vlan(&lab, "unannotated")?;
    let cluster = HostedCluster::new(&home, "a", Publishing::LoadBalancerName);
    home.apply(cluster.manifest(&provisioning()))?;
    home.wait_ready("a")?;
    let bare = cluster.manifest(&json!({}));
    let refusal = home.applying(&bare).arg("--force").refused()?;
    assert_contains(&refusal, &["leaving Infra", "is unsafe"]);
    permit(&home, "hostedcluster/a", &refusal)?;
    home.apply(&bare)?;
    wait_for_infra_deletion(&home, "a")
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_data_plane_stays_on_its_link_when_the_attachment_is_edited_until_that_is_allowed() -> Result<()> {
    let lab = Lab::shared()?;
    let (site, other) = (Site::with(&lab, lab.namespace("edited")?, Vlan::bridge)?, lab.vlan()?);
    site.serve(&site.infra())?;
    let holder = LeaseHolder::boot(&site.vlan)?;
    site.namespace.attachment(Site::ATTACHMENT, &other.bridge())?;
    let waiting = site.namespace.wait_not_ready(Site::INFRA, "UnsafeChange")?;
    assert_contains(&waiting, &[&format!("stays on link {};", site.vlan.name()), other.name()]);
    site.dataplane(0).delete()?;
    site.dataplane(0).wait_ready()?;
    holder.renew()?;

    permit(&site.namespace, &format!("infra/{}", Site::INFRA), &waiting)?;
    let moved = site.namespace.wait_ready(Site::INFRA)?;
    assert_eq!(moved["status"]["network"], format!("link {}", other.name()));
    LeaseHolder::boot(&other).map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_pod_with_ooois_labels_stops_no_data_plane() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "impostor")?;
    site.serve(&site.infra())?;
    let (uid, mut pod) = (site.dataplane(0).uid()?, toolbox_pod("impostor", &[]));
    pod["metadata"]["labels"] =
        json!({"app": "dhcp-server", "hostedcluster.densityops.com": format!("{}-dhcp", Site::INFRA)});
    api::create(&format!("/api/v1/namespaces/{}/pods", site.namespace), &pod)?;
    site.namespace.pod("impostor").wait_ready()?;
    site.namespace.patch_infra(Site::INFRA, &json!({"spec": {"infraComponents": {"dhcp": {"leaseTime": "2h"}}}}))?;
    site.namespace.wait_ready(Site::INFRA)?;
    assert_eq!(site.dataplane(0).uid()?, uid);
    Ok(())
}
