//! Every way in which kubectl writes an object.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{Lab, Site, api};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::denial::permit;
use crate::fixtures::infra::{infra, infras, with_network};

fn defaults_follow_edits_with(mode: &str) -> Result<()> {
    let lab = Lab::shared()?;
    let namespace = lab.namespace("kubectl")?;
    let apply = |file: &Value| namespace.applying(file).args([mode, "--output=json"]).json();
    let diff = |file: &Value| namespace.kubectl(["diff", "--filename=-", mode]).stdin(file).output();
    let file = |components| infra("a", "absent", components);
    let address = |stored: &Value, component: &str| stored["spec"]["infraComponents"][component]["serverIP"].clone();

    let first = file(json!({"dhcp": {}, "dns": {"baseDomain": "example.com"}}));
    let preview = namespace.applying(&first).args([mode, "--dry-run=server", "--output=json"]).json()?;
    assert!(api::list(&infras(&namespace))?.is_empty());
    let stored = apply(&first)?;
    assert_eq!((&stored["spec"], address(&stored, "dns")), (&preview["spec"], json!("192.168.100.3")));
    namespace.wait_not_ready("a", "AttachmentNotFound")?;
    let at_rest = namespace.infra("a")?;
    assert_eq!(diff(&first)?.code, 0);
    apply(&first)?;
    assert_eq!(namespace.infra("a")?, at_rest, "applying the same file again must change nothing");

    let with_proxy = file(json!({"dhcp": {}, "dns": {"baseDomain": "example.com"}, "proxy": {}}));
    assert_contains(&diff(&with_proxy)?.stdout, &["+      serverIP: 192.168.100.4"]);
    assert_eq!(apply(&with_proxy)?["spec"]["infraComponents"]["proxy"]["enabled"], true);

    let without_dns = file(json!({"dhcp": {}, "proxy": {}}));
    let stored = apply(&without_dns)?;
    assert_eq!(
        json!([stored["spec"]["infraComponents"]["dns"], address(&stored, "proxy")]),
        json!([null, "192.168.100.4"])
    );

    let moved = with_network(with_network(without_dns, "cidr", "10.20.0.0/24"), "gateway", "10.20.0.1");
    let stored = apply(&moved)?;
    assert_eq!([address(&stored, "dhcp"), address(&stored, "proxy")], ["10.20.0.2", "10.20.0.3"]);
    assert_eq!(stored["spec"]["infraComponents"]["dhcp"]["rangeStart"], "10.20.0.128");

    namespace.wait_not_ready("a", "AttachmentNotFound")?;
    let replaced = namespace.kubectl(["replace", "--filename=-", "--output=json"]).stdin(&moved).json()?;
    assert_eq!(
        (&replaced["spec"], &replaced["metadata"]["generation"]),
        (&stored["spec"], &stored["metadata"]["generation"])
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn client_side_apply_adds_removes_and_moves_defaults() -> Result<()> {
    defaults_follow_edits_with("--server-side=false")
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn server_side_apply_adds_removes_and_moves_defaults() -> Result<()> {
    defaults_follow_edits_with("--server-side=true")
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_unsafe_change_needs_its_token_and_force_does_not_delete_the_object() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "unsafe")?;
    let namespace = &site.namespace;
    let served = site.serve(&site.infra())?;
    assert_eq!(served["status"]["applied"], served["spec"]);
    let vm = site.vlan.vm()?;
    let lease = vm.udhcpc()?;

    let new_gateway = with_network(site.infra(), "gateway", "192.168.100.9");
    let refusal = namespace.applying(&new_gateway).arg("--force").refused()?;
    assert_contains(&refusal, &["(Forbidden)", "spec.networkConfig.gateway: Forbidden", "old gateway"]);
    let after = namespace.infra(Site::INFRA)?;
    assert_eq!((&after["metadata"]["uid"], &after["spec"]), (&served["metadata"]["uid"], &served["spec"]));

    namespace.wait_for("the lease to show in the status", || {
        ensure!(namespace.infra(Site::INFRA)?["status"]["pool"]["used"] == 1);
        Ok(())
    })?;
    let mut shrunk = site.infra();
    shrunk["spec"]["infraComponents"]["dhcp"] = json!({"rangeStart": "192.168.100.50", "rangeEnd": "192.168.100.60"});
    let warned = namespace.applying(shrunk).arg("--dry-run=server").output()?;
    assert_contains(
        &warned.stderr,
        &[&format!("Warning: spec.infraComponents.dhcp.rangeEnd: {} is leased", lease.address)],
    );

    let mut no_dns = site.infra();
    no_dns["spec"]["infraComponents"].as_object_mut().unwrap().remove("dns");
    let refusal = namespace.applying(&no_dns).refused()?;
    assert_contains(&refusal, &["spec.infraComponents.dns.enabled: Forbidden: disabling DNS is unsafe"]);
    permit(namespace, &format!("infra/{}", Site::INFRA), &refusal)?;
    assert_contains(&namespace.applying(&new_gateway).refused()?, &["gateway: Forbidden"]);
    namespace.apply(&no_dns)?;

    let changed = namespace.wait_ready(Site::INFRA)?;
    assert_eq!(changed["status"]["applied"], changed["spec"]);
    assert_eq!(changed["status"]["componentStatus"], json!({"dhcpReady": true, "dnsReady": false, "proxyReady": true}));
    let service = namespace.get("service", "my-cluster-dataplane")?;
    assert!(api::items(&service, "/spec/ports").iter().all(|port| port["port"] != 53), "{service}");
    assert!(!site.dataplane(0).get()?["metadata"]["annotations"].to_string().contains("192.168.100.3"));
    assert_eq!(vm.udhcpc()?.address, lease.address);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_revert_reverts_and_an_empty_block_is_denied_with_either_kind_of_apply() -> Result<()> {
    let lab = Lab::shared()?;
    for mode in ["--server-side=false", "--server-side=true"] {
        let namespace = lab.namespace("revert")?;
        let apply = |dhcp: Value| {
            let file = infra("a", "absent", json!({"dhcp": dhcp}));
            namespace.applying(file).args([mode, "--output=json"])
        };
        assert_contains(&apply(Value::Null).refused()?, &["dhcp: {}"]);
        let mut restored = infra("restored", "other", json!({}));
        let file = infra("restored", "other", json!({"dhcp": null})).to_string();
        restored["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": file});
        restored["spec"]["availability"] = json!("Single");
        api::create(&infras(&namespace), &restored)?;
        let chosen = json!({"clients": "KnownVMs", "leaseTime": "30s", "serverIP": "192.168.100.9"});
        apply(chosen).run()?;
        // Onto a block that is there, the API server merges it as `{}`. Client-side apply would remove the block.
        if mode.ends_with("false") {
            assert_contains(&apply(Value::Null).refused()?, &["dhcp: {}"]);
        }
        let dhcp = &apply(json!({})).json()?["spec"]["infraComponents"]["dhcp"];
        assert_eq!(
            json!([dhcp["clients"], dhcp["leaseTime"], dhcp["serverIP"]]),
            json!(["Any", "1h", "192.168.100.9"])
        );
    }
    Ok(())
}
