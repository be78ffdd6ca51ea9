//! The annotation that has the controller leave an Infra alone.

use anyhow::{Context, Result};
use serde_json::json;
use tombolo_lab::{Lab, Namespace, Site, api};

use crate::fixtures::infra::{PAUSED, config_map, pause, resume, wait_for_infra_deletion};

fn delete_while_paused(home: &Namespace) -> Result<()> {
    home.kubectl(["delete", "infra", Site::INFRA, "--wait=false"]).run()?;
    assert!(home.wait_not_ready(Site::INFRA, "Paused")?.contains("its deletion waits"));
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_paused_infra_is_observed_but_neither_repaired_edited_nor_deleted() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "paused")?;
    let home = &site.namespace;
    let web = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    home.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": web}))?;
    let mut infra = site.infra();
    infra["spec"]["infraComponents"]["proxy"]["routes"] = json!([{"port": 80, "target": "web:80"}]);
    site.serve(&infra)?;
    pause(home)?;
    home.wait_ready(Site::INFRA)?;

    let scale = |replicas| home.kubectl(["scale", "statefulset", "my-cluster-dataplane", "--replicas", replicas]).run();
    scale("0")?;
    home.wait_for_deletion(&format!("/api/v1/namespaces/{home}/pods/{}", site.dataplane(0).name()))?;
    home.wait_not_ready(Site::INFRA, "Progressing")?;
    scale("1")?;
    home.wait_ready(Site::INFRA)?;

    // Anyone's next Service may get that address.
    let is_closed = || anyhow::Ok(api::get(&config_map(&site, "config"))?["data"].to_string().contains("missing"));
    assert!(!is_closed()?);
    home.kubectl(["delete", "service", "web"]).run()?;
    home.wait_for("the deleted Service to leave the configuration", || {
        is_closed()?.then_some(()).context("it is there")
    })?;

    let config = api::get(&config_map(&site, "config"))?;
    home.patch_infra(Site::INFRA, &json!({"spec": {"infraComponents": {"dhcp": {"leaseTime": "7h"}}}}))?;
    assert!(home.wait_not_ready(Site::INFRA, "Paused")?.contains(PAUSED));
    assert_eq!(api::get(&config_map(&site, "config"))?, config);

    delete_while_paused(home)?;
    site.vlan.vm()?.udhcpc()?;
    resume(home)?;
    wait_for_infra_deletion(home, Site::INFRA)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_deletion_ends_a_stateful_set_that_has_lost_its_labels() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "unlabelled")?;
    let home = &site.namespace;
    site.serve(&site.infra())?;
    pause(home)?;
    let set = format!("/apis/apps/v1/namespaces/{home}/statefulsets/my-cluster-dataplane");
    api::merge_patch(&set, &json!({"metadata": {"labels": null}}))?;
    // With no moment between two pods, the deletion cannot slip through by luck.
    let pod = format!("/api/v1/namespaces/{home}/pods/{}", site.dataplane(0).name());
    api::merge_patch(&pod, &json!({"metadata": {"finalizers": ["example.com/hold"]}}))?;

    delete_while_paused(home)?;
    resume(home)?;
    let deleted = home.wait_for_deletion(&set);
    api::merge_patch(&pod, &json!({"metadata": {"finalizers": null}}))?;
    deleted?;
    wait_for_infra_deletion(home, Site::INFRA)
}
