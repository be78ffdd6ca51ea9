//! The defaults and warnings that need a cluster, through the real API server.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::{Lab, attachment_manifest};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::infra::infra;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_attachment_in_the_same_file_gives_its_namespace_and_mtu() -> Result<()> {
    let lab = Lab::shared()?;
    let namespace = lab.namespace("same-file")?;
    let config = |mtu| json!({"type": "bridge", "bridge": "same-file", "mtu": mtu});
    let attachment = attachment_manifest("vlan", config(1400));
    let idle = infra("a", "vlan", json!({}));
    namespace.apply(format!("{attachment}\n{idle}"))?;
    let network = namespace.wait_ready("a")?["spec"]["networkConfig"].clone();
    assert_eq!(json!([network["networkAttachmentNamespace"], network["mtu"]]), json!([namespace.name(), 1400]));

    namespace.attachment("vlan", &config(1300))?;
    let replaced = namespace.kubectl(["replace", "--filename=-", "--output=json"]).stdin(&idle).json()?;
    assert_eq!(replaced["spec"]["networkConfig"], network);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn warns_of_references_that_are_missing_or_will_not_work() -> Result<()> {
    let lab = Lab::shared()?;
    let namespace = lab.namespace("warnings")?;
    namespace.attachment("pooled", &json!({"type": "bridge", "bridge": "warnings", "ipam": {"type": "host-local"}}))?;
    namespace
        .kubectl(["create", "service", "externalname", "alias", "--external-name=db.example", "--tcp=80"])
        .run()?;
    let warnings = |attachment| -> Result<String> {
        let routes = json!([{"port": 80, "target": "absent:80"}, {"port": 81, "target": "alias:80"}]);
        let object = infra("a", attachment, json!({"dhcp": {}, "proxy": {"routes": routes}}));
        let outcome = namespace.applying(object).arg("--dry-run=server").output()?;
        ensure!(outcome.success(), "{}", outcome.stderr);
        Ok(outcome.stderr)
    };
    let printed = namespace.wait_for("the webhook to see the Service", || {
        let printed = warnings("pooled")?;
        ensure!(
            printed.contains(&format!("routes[1].target: Service {namespace}/alias has no cluster IP")),
            "{printed}"
        );
        Ok(printed)
    })?;
    assert_contains(
        &printed,
        &[
            &format!("networkAttachmentDefinition: {namespace}/pooled has \"host-local\" IPAM"),
            &format!("controlPlaneNamespace: namespace {namespace}-a does not exist yet"),
            &format!("routes[0].target: Service {namespace}/absent does not exist yet"),
        ],
    );
    assert_contains(
        &warnings("later")?,
        &[&format!("networkAttachmentDefinition: attachment {namespace}/later does not exist yet")],
    );
    Ok(())
}
