//! Infras on an OVN localnet.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::layout::{hosted_name, repository};
use tombolo_lab::{Lab, Localnet, Signal, Site, api};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::infra::infra;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn subnets_are_denied_with_the_remedy_and_reported_if_they_come_later() -> Result<()> {
    let lab = Lab::shared()?;
    let home = lab.namespace("subnets")?;
    let mut config = lab.localnet()?.config(&format!("{home}/vlan"));
    config["subnets"] = json!("192.168.100.0/24");
    home.apply(infra("early", "vlan", json!({"dns": {}})))?;
    home.attachment("vlan", &config)?;
    let remedy = ["subnets", "remove", "ipam.mode: Disabled"];
    assert_contains(&home.wait_not_ready("early", "AttachmentUnusable")?, &remedy);
    let refusal = home.applying(infra("late", "vlan", json!({"dhcp": {}}))).refused()?;
    assert_contains(&refusal, &["spec.networkConfig.networkAttachmentDefinition"]);
    assert_contains(&refusal, &remedy);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_pair_fails_over_on_the_examples_localnet() -> Result<()> {
    let lab = Lab::shared()?;
    let (site, localnet) =
        (Site::with(&lab, lab.privileged_namespace("ovn-pair")?, |it| it.bridge())?, Localnet::create(100)?);
    let (home, example) = (&site.namespace, std::fs::read_to_string(repository("examples/attachment-ovn.yaml"))?);
    home.apply(
        example.replace("namespace: default", &format!("namespace: {home}")).replace("default/", &format!("{home}/")),
    )?;
    let mut infra = site.infra();
    infra["spec"]["networkConfig"]["networkAttachmentDefinition"] = json!("vlan100");
    // By way of `Single`, whose port lists the addresses and would keep answering ARP for them.
    site.serve(&infra)?;
    let host = localnet.host()?;
    let address = host.udhcpc()?.address;
    home.wait_condition(Site::INFRA, "AddressesUnique", "Unknown", Some("NotChecked"))?;
    infra["spec"]["availability"] = json!("ActiveStandby");
    site.serve(&infra)?;
    home.wait_condition(Site::INFRA, "Redundant", "True", None)?;
    home.wait_condition(Site::INFRA, "Isolated", "True", None)?;
    home.wait_condition(Site::INFRA, "AddressesUnique", "True", None)?;

    let url = format!("https://{}/", hosted_name("oauth"));
    assert_eq!(home.wait_for("the holder to serve", || host.curl([&url]).run())?, "oauth-openshift");
    let holder = home.pod(api::text(&home.infra(Site::INFRA)?, "/status/holder/name"));
    holder.signal(Signal::SIGSTOP)?;
    home.wait_for("the standby to serve", || {
        ensure!(host.curl(["--max-time", "2", &url]).run()? == "oauth-openshift");
        Ok(())
    })?;
    assert_eq!(host.udhcpc()?.address, address);
    holder.signal(Signal::SIGCONT)
}
