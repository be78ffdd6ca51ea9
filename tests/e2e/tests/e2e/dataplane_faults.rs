//! A data plane pod while the cluster around it fails.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::layout::hosted_name;
use tombolo_lab::{Lab, Pod, Signal, Site, Vlan, Vm, api, kubectl, poll};

use crate::fixtures::clients::{Connection, DhcpClient, ECHO_PORT, PROXY, infra_with_echo, resolves};
use crate::fixtures::infra::{config_map, report};
use crate::fixtures::pair::Pair;

fn serves_dns_and_proxy(vm: &Vm) -> Result<()> {
    resolves(vm, &hosted_name("api"), &PROXY.to_string())?;
    Connection::open(vm, ECHO_PORT).map(drop)
}

fn gets_no_lease(vm: &Vm) -> Result<()> {
    let error = vm.udhcpc_with(&["-t", "2"]).err().context("a lease was granted that could not be stored")?;
    ensure!(format!("{error:#}").contains("no lease, failing"), "{error:#}");
    Ok(())
}

fn wait_for_leases(site: &Site, count: u64) -> Result<()> {
    site.namespace.wait_for(&format!("the status to count {count} leases"), || {
        let infra = site.namespace.infra(Site::INFRA)?;
        ensure!(infra.pointer("/status/pool/used") == Some(&json!(count)), "{infra}");
        Ok(())
    })
}

/// Stops the controller until it is dropped, so that it repairs nothing.
struct PausedController(Pod);

impl PausedController {
    fn new() -> Result<Self> {
        let pod = Pod::controller()?;
        pod.signal(Signal::SIGSTOP)?;
        Ok(Self(pod))
    }
}

impl Drop for PausedController {
    fn drop(&mut self) {
        let _ = self.0.signal(Signal::SIGCONT);
    }
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn serves_through_a_bad_configuration_and_an_api_outage_with_a_restart_in_it() -> Result<()> {
    let lab = Lab::exclusive()?;
    let site = Site::new(&lab, "outage")?;
    site.serve(&infra_with_echo(&site)?)?;
    let (vm, newcomer, pod) = (site.vlan.vm()?, site.vlan.vm()?, site.dataplane(0));
    let mut dhcp_client = DhcpClient::boot(&vm)?;
    let mut connection = Connection::open(&vm, ECHO_PORT)?;

    // An outage is slow to stage, so a pair shares this one.
    let mut pair = Pair::new(&lab, Vlan::macvlan)?;

    let paused = PausedController::new()?;
    let hash = report(&site, 0)?["configHash"].take();
    for (text, cause) in [("{", "it is not a configuration"), (r#"{"version": 99}"#, "it is in format 99")] {
        api::merge_patch(&config_map(&site, "config"), &json!({"data": {"config.json": text}}))?;
        let refusal = site.namespace.wait_for("the configuration to be refused", || {
            let report = report(&site, 0)?;
            ensure!(api::text(&report, "/faults/0/message").contains(cause), "{report}");
            Ok(report)
        })?;
        assert_eq!((&refusal["faults"][0]["reason"], &refusal["configHash"]), (&json!("ConfigUnreadable"), &hash));
    }
    serves_dns_and_proxy(&vm)?;
    drop(paused);
    site.namespace.wait_for("the repair", || {
        ensure!(report(&site, 0)?["faults"] == json!([]));
        Ok(())
    })?;

    let holder = pair.wait_until_in_sync()?;
    let outage = lab.stop_api_server()?;
    pair.fail_over_from(holder)?;
    dhcp_client.renew()?;
    serves_dns_and_proxy(&vm)?;
    gets_no_lease(&newcomer)?;
    connection.check()?;

    let killed = pod.pid()?;
    pod.signal(Signal::SIGKILL)?;
    poll("the container to restart", || {
        ensure!(pod.pid()? != killed);
        Ok(())
    })?;
    poll("service from the kept configuration", || serves_dns_and_proxy(&vm))?;
    dhcp_client.renew()?;
    gets_no_lease(&newcomer)?;

    outage.end()?;
    assert_ne!(pair.wait_until_in_sync()?, holder);
    assert_ne!(newcomer.udhcpc_with(&["-r", &dhcp_client.address.to_string()])?.address, dhcp_client.address);
    let records = json!([{"name": "new.example.com", "ip": "10.0.0.1"}]);
    let patch = json!({"spec": {"infraComponents": {"dns": {"records": records}}}});
    site.namespace.wait_for("the webhook", || site.namespace.patch_infra(Site::INFRA, &patch))?;
    site.namespace.wait_for("an edit after the outage", || resolves(&vm, "new.example.com", "10.0.0.1"))?;
    site.namespace.wait_ready(Site::INFRA)?;
    wait_for_leases(&site, 2)
}

/// A policy that refuses every write to the ledgers of one namespace.
fn ledger_freeze(site: &Site) -> Value {
    let (version, name) = ("admissionregistration.k8s.io/v1", site.namespace.name());
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]});
    let policy = json!({
        "apiVersion": version,
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": name},
        "spec": {
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
                "resourceRules": [rule],
            },
            "validations": [{"expression": "!object.metadata.name.contains('-ledger-')", "message": "the ledger is frozen"}],
        },
    });
    let binding = json!({
        "apiVersion": version,
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": name},
        "spec": {"policyName": name, "validationActions": ["Deny"]},
    });
    json!({"apiVersion": "v1", "kind": "List", "items": [policy, binding]})
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_unwritable_ledger_stops_new_leases_only_and_shows_in_the_condition() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "unwritable")?;
    site.serve(&infra_with_echo(&site)?)?;
    let (vm, newcomer, ledger) = (site.vlan.vm()?, site.vlan.vm()?, config_map(&site, "ledger-0"));
    let made = api::get(&ledger)?;
    let mut dhcp_client = DhcpClient::boot(&vm)?;
    let written = api::get(&ledger)?;
    assert!(!api::text(&written, "/binaryData/leases").is_empty(), "{written}");
    for kept in ["/metadata/labels", "/metadata/annotations"] {
        assert_eq!(written.pointer(kept).context(kept)?, made.pointer(kept).context(kept)?);
    }

    kubectl(["create", "--filename=-"]).stdin(ledger_freeze(&site)).run()?;
    site.namespace.wait_for("the policy to bite", || {
        ensure!(api::merge_patch(&format!("{ledger}?dryRun=All"), &json!({"data": {"a": "b"}})).is_err());
        Ok(())
    })?;
    gets_no_lease(&newcomer)?;
    let message = site.namespace.wait_not_ready(Site::INFRA, "LedgerUnavailable")?;
    assert!(message.contains("the ledger is frozen"), "{message}");
    dhcp_client.renew()?;
    serves_dns_and_proxy(&vm)?;
    let readyz = format!("http://{}:9090/readyz", site.dataplane(0).ip()?);
    assert_eq!(tombolo_lab::Cmd::line("curl --disable --silent").arg(readyz).run()?, "ok");

    kubectl(["delete", "--filename=-"]).stdin(ledger_freeze(&site)).run()?;
    site.namespace.wait_ready(Site::INFRA)?;
    assert_ne!(newcomer.udhcpc()?.address, dhcp_client.address);
    wait_for_leases(&site, 2)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_lost_address_is_reported_until_it_is_back() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "address")?;
    site.serve(&site.infra())?;
    let netns = site.dataplane(0).netns()?;
    let address = |verb| netns.command("ip").args(["address", verb, "192.168.100.4/24", "dev", "vlan0"]).run();

    address("delete")?;
    let fault =
        site.namespace.wait_for("a fault", || report(&site, 0)?.pointer("/faults/0").cloned().context("none"))?;
    assert_eq!((&fault["component"], &fault["reason"]), (&json!("proxy"), &json!("AddressMissing")));
    let remedy = "the proxy address 192.168.100.4 is not on vlan0; check that the attachment";
    assert!(api::text(&fault, "/message").starts_with(remedy), "{fault}");

    // This fails if the controller has already replaced the pod, which fixes it too.
    let _ = address("add");
    site.namespace.wait_for("the fault to end", || {
        ensure!(report(&site, 0)?["faults"] == json!([]));
        Ok(())
    })?;
    site.namespace.wait_ready(Site::INFRA).map(drop)
}
