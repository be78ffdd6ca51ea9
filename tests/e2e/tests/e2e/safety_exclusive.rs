//! The promises, while a part of the node or of the release is missing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tombolo_lab::{
    CHART_NAMESPACE, HostedCluster, Lab, Publishing, RELEASE, Sink, Site, Vlan, api, helm, install_chart, kubectl,
};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::denial::{suggested_command, wait_for_denial};
use crate::fixtures::events::wait_for_event;
use crate::fixtures::hypershift::{namespace_with_vlan, provisioning};
use crate::fixtures::infra::{infra, wait_for_infra_deletion, with_network};
use crate::fixtures::leases::{LeaseHolder, ensure_leases_kept};
use crate::fixtures::network::{MissingTuningPlugin, leaks};
use crate::fixtures::webhooks::Bypass;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn without_the_tuning_plugin_no_packet_is_forwarded_unless_an_admin_accepts_that() -> Result<()> {
    let lab = Lab::exclusive()?;
    let site = Site::with(&lab, lab.namespace("no-tuning")?, Vlan::bridge)?;
    let (home, vm, sink) = (&site.namespace, site.vlan.vm()?, Sink::create(&site.namespace)?);
    vm.add_address("192.168.100.50/24")?;
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                ensure!(!leaks(&vm, &sink)?, "a packet was forwarded");
            }
            Ok(())
        });
        let steps = || {
            let missing = MissingTuningPlugin::begin()?;
            home.apply(site.infra())?;
            let message = home.wait_not_ready(Site::INFRA, "NotIsolated")?;
            ensure!(message.contains("install the tuning") && message.contains("allowUnisolated"), "{message}");
            drop(missing);
            home.wait_ready(Site::INFRA)
        };
        let outcome = steps();
        is_over.store(true, Ordering::Relaxed);
        sender.join().unwrap().and(outcome)
    })?;

    home.kubectl(["delete", "infra", Site::INFRA]).run()?;
    let _missing = MissingTuningPlugin::begin()?;
    site.serve(&with_network(site.infra(), "allowUnisolated", true))?;
    home.wait_condition(Site::INFRA, "Isolated", "False", Some("ForwardingOn"))?;
    home.wait_for("the accepted leak", || leaks(&vm, &sink)?.then_some(()).context("nothing arrives"))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_prune_or_an_uninstall_in_the_wrong_order_gives_no_address_twice_and_the_controller_checks_too() -> Result<()> {
    let lab = Lab::exclusive()?;
    tombolo_lab::install_open_crds()?;
    let site = Site::with(&lab, lab.namespace("prune")?, Vlan::bridge)?;
    let (other, _vlan) = namespace_with_vlan(&lab, "unreviewed")?;
    let cluster = HostedCluster::new(&other, "a", Publishing::LoadBalancerName);
    cluster.create(&provisioning())?;
    let held = Site::with(&lab, lab.namespace("terminating")?, Vlan::bridge)?;
    site.serve(&site.infra()).and_then(|_| held.serve(&held.infra()))?;
    other.wait_ready("a")?;
    let (holder, other_holder) = (LeaseHolder::paused(&site.vlan)?, LeaseHolder::paused(&held.vlan)?);

    // The claims go with the namespace. The Infra then goes by force, and the garbage collector takes its pod.
    helm(["uninstall", RELEASE, "--namespace", CHART_NAMESPACE, "--wait"]).run()?;
    kubectl(["delete", "namespace", CHART_NAMESPACE]).run()?;
    site.namespace.patch_infra(Site::INFRA, &json!({"metadata": {"finalizers": null}}))?;
    site.namespace.kubectl(["delete", "infra", Site::INFRA, "--cascade=foreground"]).run()?;
    held.namespace.kubectl(["delete", "infra", Site::INFRA, "--wait=false"]).run()?;
    cluster.annotate(&json!({"cidr": null, "gateway": null, "network-attachment": null}))?;
    let overlapping = with_network(infra("overlap", "absent", json!({"dns": {}})), "cidr", "10.96.7.0/24");
    other.apply(with_network(overlapping, "gateway", "10.96.7.1"))?;

    install_chart().run()?;
    assert_contains(&other.wait_not_ready("overlap", "RangeOverlap")?, &["Service range"]);
    assert_contains(&wait_for_event(&other, "reason=InfraKept", "")?, &["allow-disruption="]);
    assert!(other.infra("a")?["metadata"]["deletionTimestamp"].is_null());
    site.serve(&site.infra())?;
    api::delete(&cluster.path())?;
    wait_for_infra_deletion(&held.namespace, Site::INFRA)?;
    held.serve(&held.infra())?;
    ensure_leases_kept(&[&other_holder], &held.vlan)?;
    ensure_leases_kept(&[&holder], &site.vlan)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn watched_namespaces_limit_the_optional_controllers_and_their_rights() -> Result<()> {
    let lab = Lab::exclusive()?;
    let [one, two, hosts, outside] = ["one", "two", "hosts", "outside"].map(|prefix| lab.namespace(prefix));
    let (one, two, hosts, outside) = (one?, two?, hosts?, outside?);
    install_chart()
        .args(["--set=options.placementApi.enabled=true", "--set=options.sipCluster.enabled=true"])
        .arg(format!("--set=watchNamespaces={{{one},{two}}},options.sipCluster.hostNamespaces={{{hosts}}}"))
        .run()?;
    let may = |account: &str, verb, namespace: &str| {
        let user = format!("--as=system:serviceaccount:{CHART_NAMESPACE}:tombolo-{account}");
        kubectl(["auth", "can-i", verb, "secrets", "--namespace", namespace, &user]).output().map(|it| it.success())
    };
    for (account, verb, namespace, expected) in [
        ("placement-api", "get", two.name(), true),
        ("placement-api", "list", hosts.name(), false),
        ("sip-cluster", "get", hosts.name(), true),
        ("sip-cluster", "create", hosts.name(), false),
        ("sip-cluster", "get", outside.name(), false),
    ] {
        assert_eq!(may(account, verb, namespace)?, expected, "{account} {verb} {namespace}");
    }
    let placement = |user: &str| {
        let spec = json!({"secret": "absent", "databaseInstance": "a", "serviceUser": user});
        json!({"apiVersion": "placement.openstack.org/v1beta1", "kind": "PlacementAPI", "metadata": {"name": "a"}, "spec": spec})
    };
    wait_for_denial(&outside, "does not serve this namespace", || outside.applying(placement("placement")))?;
    for namespace in [&one, &two] {
        namespace.wait_for("it to be admitted", || namespace.apply(placement("placement")))?;
        namespace.wait_for("a status", || api::condition(&namespace.get("placementapi", "a")?, "Ready").map(drop))?;
    }
    // An edit that the webhook does not see could run any image, so it waits for someone who may.
    let reason = || anyhow::Ok(api::condition(&two.get("placementapi", "a")?, "Ready")?.clone());
    let bypass = Bypass::begin(&two)?;
    two.wait_for("an unchecked edit to be held", || {
        two.apply(placement(&format!("user-{}", two.get("placementapi", "a")?["metadata"]["generation"])))?;
        ensure!(reason()?["reason"] == "RefNotPermitted");
        Ok(())
    })?;
    bypass.end(&two)?;
    suggested_command(api::text(&reason()?, "/message"))?.run()?;
    two.wait_for("the approval", || (reason()?["reason"] != "RefNotPermitted").then_some(()).context("not yet"))?;

    let uid = one.get("placementapi", "a")?["metadata"]["uid"].clone();
    assert_contains(&one.applying(placement("admin")).arg("--force").refused()?, &["serviceUser", "the admin's"]);
    assert_eq!(one.get("placementapi", "a")?["metadata"]["uid"], uid);
    Ok(())
}
