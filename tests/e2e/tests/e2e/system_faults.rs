//! An Infra that cannot be served says why, and becomes Ready unaided once the cause is fixed.

use anyhow::Result;
use serde_json::json;
use tombolo_lab::layout::IMAGE;
use tombolo_lab::{Lab, Site, Vlan};

/// Ready must be true in fact, not only in the status.
fn assert_serves(site: &Site, vlan: &Vlan) -> Result<()> {
    site.namespace.wait_ready(Site::INFRA)?;
    assert_eq!(vlan.vm()?.udhcpc()?.server.to_string(), "192.168.100.2");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_missing_attachment_is_named_until_it_is_created() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "no-attachment")?;
    let mut infra = site.infra();
    infra["spec"]["networkConfig"]["networkAttachmentDefinition"] = json!("arrives-late");
    site.namespace.apply(infra)?;
    let message = site.namespace.wait_not_ready(Site::INFRA, "AttachmentNotFound")?;
    assert!(message.contains("arrives-late"), "{message}");

    site.namespace.attachment("arrives-late", &site.vlan.macvlan())?;
    assert_serves(&site, &site.vlan)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_missing_image_is_named_until_the_node_has_it() -> Result<()> {
    let lab = Lab::exclusive()?;
    let site = Site::new(&lab, "no-image")?;
    let hidden = lab.hide_image()?;
    site.namespace.apply(site.infra())?;
    let message = site.namespace.wait_not_ready(Site::INFRA, "ImageUnavailable")?;
    assert!(message.contains(IMAGE), "{message}");

    drop(hidden);
    assert_serves(&site, &site.vlan)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_pod_that_cannot_get_its_address_is_reported_until_the_node_has_the_link() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::with(&lab, lab.namespace("no-link")?, |vlan| {
        let mut config = vlan.macvlan();
        config["master"] = json!("late0");
        config
    })?;
    site.namespace.apply(site.infra())?;
    let message = site.namespace.wait_not_ready(Site::INFRA, "NetworkSetupFailed")?;
    assert!(message.contains("macvlan") && message.contains("Link not found"), "{message}");

    assert_serves(&site, &Vlan::create("late0")?)
}
