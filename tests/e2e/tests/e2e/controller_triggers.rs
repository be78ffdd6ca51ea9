//! Which Infras a change causes to be reconciled.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::{HostedCluster, Lab, Namespace, Pod, Publishing, Site, Worker, api};

use crate::fixtures::hypershift::namespace_with_vlan;
use crate::fixtures::infra::infra;

const CHANGES: usize = 12;

fn reconciles(home: &Namespace, infra: &str) -> Result<usize> {
    let logs = Pod::controller()?.logs()?;
    let span = format!(r#"namespace="{home}" name="{infra}""#);
    Ok(logs.lines().filter(|line| line.contains(&span) && line.contains(" reconciled ")).count())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_vms_change_reconciles_no_infra_on_another_network() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let ((home, _vlan), other_vlan) = (namespace_with_vlan(&lab, "triggers")?, lab.vlan()?);
    home.attachment("other", &other_vlan.bridge())?;
    let infras = [("own", Site::ATTACHMENT), ("other", "other")];
    infras
        .iter()
        .try_for_each(|(name, attachment)| home.apply(infra(name, attachment, json!({"dhcp": {}}))).map(drop))?;
    let cluster = HostedCluster::new(&home, "a", Publishing::Route);
    let _control_plane = Namespace::create(&cluster.control_plane_namespace(), "restricted")?;
    infras.iter().try_for_each(|(name, _)| home.wait_ready(name).map(drop))?;

    let before = [reconciles(&home, "own")?, reconciles(&home, "other")?];
    let worker = Worker::create(&cluster, "worker")?;
    for change in 0..CHANGES {
        let mac = format!("02:00:00:00:07:{change:02}");
        worker.report(&mac)?;
        home.wait_for("the new MAC address", || {
            let config = api::get(&format!("/api/v1/namespaces/{home}/configmaps/own-dataplane-config"))?.to_string();
            ensure!(config.contains(&mac), "{config}");
            Ok(())
        })?;
    }
    // The other Infra's own pod may still cause a few, and the log may lack the last of ours.
    let [own, other] = [reconciles(&home, "own")? - before[0], reconciles(&home, "other")? - before[1]];
    assert!(own >= CHANGES - 1 && other < CHANGES / 2, "{own} reconciles of the VM's Infra, and {other} of the other");
    Ok(())
}
