//! A provisioned Infra is deleted only when nobody needs it, and its annotations move nothing that an admin added.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::{HostedCluster, Lab, Namespace, Publishing, api};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::hypershift::provisioning_on;
use crate::fixtures::infra::{infra, wait_for_infra_deletion};
use crate::fixtures::rbac::{grant, make_tenant};

/// Its attachment does not exist, so no pod starts.
fn provisioned(home: &Namespace, name: &str) -> Result<HostedCluster> {
    let cluster = HostedCluster::new(home, name, Publishing::Route);
    cluster.create(&provisioning_on(name))?;
    home.wait_for("the Infra to know its cluster", || {
        ensure!(home.infra(name)?["status"]["provisioned"] == true);
        Ok(())
    })?;
    Ok(cluster)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_infra_stays_while_a_cluster_has_joined_it_and_a_label_alone_deletes_nothing() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let home = lab.namespace("guards")?;
    let mut labelled = infra("labelled", "absent", json!({}));
    labelled["metadata"]["labels"] = json!({"hostedcluster.densityops.com/provisioned": "true"});
    home.apply(labelled)?;
    let host = provisioned(&home, "host")?;
    let attached = HostedCluster::new(&home, "attached", Publishing::Route);
    attached.create(&json!({"infra": "host"}))?;

    api::delete(&host.path())?;
    // Clusters are handled in turn, so by now that deletion has been.
    let _later = provisioned(&home, "later")?;
    for name in ["host", "labelled"] {
        assert!(home.infra(name)?["metadata"]["deletionTimestamp"].is_null(), "{name}");
    }
    api::delete(&attached.path())?;
    wait_for_infra_deletion(&home, "host")
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_annotation_cannot_move_an_admins_route_and_force_does_not_delete_the_cluster() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let home = lab.namespace("moved")?;
    let user = home.name();
    grant(&home, user, &["get", "create", "patch", "delete"], "hypershift.openshift.io", "hostedclusters")?;
    make_tenant(&home, user)?;
    let cluster = provisioned(&home, "a")?;
    let routes = json!([{"port": 5432, "target": "db.kube-system.svc:5432"}]);
    home.patch_infra("a", &json!({"spec": {"infraComponents": {"proxy": {"routes": routes}}}}))?;
    let before = api::get(&cluster.path())?;

    let refusal =
        home.applying(cluster.manifest(&provisioning_on("mine"))).args(["--as", user, "--force"]).refused()?;
    assert_contains(&refusal, &["network-attachment]: Forbidden", "namespace \"kube-system\""]);
    assert_eq!(api::get(&cluster.path())?, before);
    Ok(())
}
