//! Which hosts a SIPCluster holds, as its spec and the hosts change.

use anyhow::{Context, Result};
use serde_json::json;
use tombolo_lab::layout::KUBERNETES_SERVICE_IP;
use tombolo_lab::{Namespace, api};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::sip::{NAME_LABEL, NAMESPACE_LABEL, NETWORK, POOL, ROLE_LABEL, SipSite, idle, lab, role};

/// Upper case for an active worker of the cluster `one`, such as `Bc`.
fn workers(hosts: &str) -> String {
    let mark = |host: char| {
        format!("{}=one/Worker/{}", host.to_lowercase(), if host.is_uppercase() { "Active" } else { "Standby" })
    };
    hosts.chars().map(mark).collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_cluster_grows_waits_for_hosts_shrinks_and_goes() -> Result<()> {
    let lab = lab()?;
    let site = SipSite::new(&lab, "sip-counts")?;
    let host = |name: &str| site.host(name, json!({"kind": "plain"}), "192.0.2.1");
    let resize = |active, standby, expected| {
        site.set_workers("one", active, standby)?;
        let status = site.ready("one")?;
        assert_eq!(site.labelled()?, workers(expected));
        assert_eq!(api::items(&status, "/hosts").len(), expected.len());
        anyhow::Ok(())
    };
    ["m", "n"].into_iter().try_for_each(host)?;
    site.create("one", json!({"nodes": {"Worker": role("plain", 1, 1)}}))?;
    resize(1, 1, "Mn")?;
    // These sort first, and still displace nobody.
    ["a", "b"].into_iter().try_for_each(host)?;
    resize(2, 1, "aMN")?;

    site.set_workers("one", 2, 3)?;
    site.wait("one", "Unschedulable", &["Worker needs 5, holds 3 and can get 1 more (free hosts that match: 1)"])?;
    assert_eq!(site.labelled()?, workers("aMN"));
    site.bare_host("c", json!({"kind": "plain"}))?;
    site.wait("one", "Unschedulable", &["status.skippedHosts explains: 1", "there is no Secret", "c-network"])?;
    site.network_data("c", "192.0.2.3")?;
    site.wait("one", "Unschedulable", &["c-bmc"])?;
    assert_eq!(site.labelled()?, workers("aMN"));
    site.secret("c-bmc", json!({"username": "admin", "password": "late"}))?;
    site.ready("one")?;
    assert_eq!(site.labelled()?, workers("abcMN"));

    site.set_workers("one", 2, 4)?;
    site.wait("one", "Unschedulable", &["needs 6, holds 5 and can get 0 more"])?;
    host("d")?;
    site.ready("one")?;
    resize(2, 1, "aMN")?;
    resize(1, 1, "Mn")?;
    resize(1, 0, "M")?;
    resize(1, 2, "abM")?;
    site.delete("one")?;
    assert_eq!(site.labelled()?, "");
    let events = site.namespace.kubectl(["get", "events"]).run()?;
    assert_contains(&events, &["HostLabelled", "HostReleased", "Unschedulable", "ReconciliationSucceeded"]);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn hosts_that_are_taken_changed_or_leaving_are_each_dealt_with() -> Result<()> {
    const EARLY: &str = "sip.airshipit.org/cluster";
    let lab = lab()?;
    let site = SipSite::new(&lab, "sip-labels")?;
    site.host("a", json!({"kind": "plain", EARLY: "someone-else"}), "192.0.2.1")?;
    for name in ["b", "c", "d"] {
        site.host(name, json!({"kind": "plain"}), "192.0.2.2")?;
    }
    site.host("z", json!({EARLY: format!("{}_one", site.namespace), ROLE_LABEL: "Worker"}), "2001:db8::1")?;
    let services = json!({"loadBalancerWorker": [idle(json!({"nodePort": 30041}))]});
    let spec = json!({"nodes": {"Worker": role("plain", 1, 1)}, "services": services});
    site.create("one", spec.clone())?;
    site.wait_labelled(&workers("bZ"))?;
    site.wait("one", "InfraServiceFailure", &["it no longer matches the labelSelector, and is kept"])?;

    // A member stays in its load balancer though its Secret is lost.
    api::delete(&format!("{}/z-network", site.secrets()))?;
    site.wait("one", "InfraServiceFailure", &["/z: there is no Secret"])?;
    assert_contains(
        &site.namespace.get("configmap", "one-worker-0")?["data"].to_string(),
        &["192.0.2.2", "2001:db8::1"],
    );

    // Metal3 holds a host back while it wipes it. The standby takes over, and a new one is found.
    site.edit_host("z", json!({"metadata": {"finalizers": ["baremetalhost.metal3.io"]}}))?;
    api::delete(&format!("{}/z", site.hosts()))?;
    site.wait_labelled(&workers("Bc"))?;
    assert_eq!(site.namespace.get("baremetalhost", "z")?["metadata"]["labels"], json!(null));
    site.edit_host("z", json!({"metadata": {"finalizers": null}}))?;

    // As after a restore from backup: the labels outlive the object, and its namesake takes them up.
    site.edit_host("b", json!({"metadata": {"labels": {"kind": null}}}))?;
    let path = format!("{}/one", site.clusters());
    site.edit_host("c", json!({"metadata": {"labels": {NAME_LABEL: "later"}}}))?;
    site.wait_labelled("b=one/Worker/Active c=later/Worker/Standby d=one/Worker/Standby")?;
    site.create("later", json!({"nodes": {"Worker": role("nothing", 1, 0)}}))?;
    site.ready("later")?;
    site.delete("one")?;
    assert_eq!((site.labelled()?, api::find(&path)?), ("c=later/Worker/Active".to_owned(), None));
    site.create("one", spec)?;
    site.wait("one", "Unschedulable", &["needs 2, holds 0 and can get 1 more"])?;
    site.delete("later")?;
    site.wait_labelled(&workers("Cd"))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn hosts_and_their_secrets_come_only_from_home_and_the_listed_namespaces() -> Result<()> {
    let lab = lab()?;
    let (site, other) = (SipSite::new(&lab, "sip-home")?, SipSite::new(&lab, "sip-other")?);
    let pool = SipSite { namespace: Namespace::create(POOL, "restricted")? };
    for site in [&site, &other, &pool] {
        site.host("same", json!({"kind": "pooled"}), "192.0.2.1")?;
    }
    site.host("borrower", json!({"kind": "pooled"}), "192.0.2.2")?;
    site.edit_host(
        "borrower",
        json!({"spec": {"networkData": {"name": "same-network", "namespace": other.namespace.name()}}}),
    )?;
    let services = json!({"jumpHost": [idle(json!({"nodePort": 30042, "image": "none"}))]});
    site.create("one", json!({"nodes": {"Worker": role("pooled", 3, 0)}, "services": services}))?;
    site.wait("one", "Unschedulable", &["needs 3, holds 0 and can get 2 more", "hostNamespaces lacks"])?;

    site.set_workers("one", 2, 0)?;
    site.wait("one", "InfraServiceFailure", &[POOL])?;
    assert_eq!(
        [site.labelled()?, pool.labelled()?, other.labelled()?],
        ["same=one/Worker/Active", "same=one/Worker/Active", ""]
    );
    assert_eq!(
        pool.namespace.get("baremetalhost", "same")?["metadata"]["labels"][NAMESPACE_LABEL],
        site.namespace.name()
    );
    let names = vec![format!("same.{}", site.namespace), format!("same.{POOL}")];
    site.namespace.wait_for("one Secret", || {
        (site.shared_passwords()? == [("one".to_owned(), names.clone())]).then_some(()).context("not yet")
    })?;

    // As if the chart had once listed the other namespace. The host stays, with its address and without its password.
    let marks = json!({NAMESPACE_LABEL: site.namespace.name(), NAME_LABEL: "one", ROLE_LABEL: "Worker"});
    other.edit_host("same", json!({"metadata": {"labels": marks}}))?;
    site.set_workers("one", 3, 0)?;
    site.wait("one", "Unschedulable", &["needs 3, holds 2"])?;
    let member = json!({"name": "same", "namespace": other.namespace.name(), "role": "Worker", "duty": "Active", "addresses": {NETWORK: "192.0.2.77"}});
    let patch = json!([{"op": "add", "path": "/status/hosts/-", "value": member}]).to_string();
    site.namespace
        .kubectl(["patch", "sipcluster/one", "--subresource=status", "--type=json", "--patch", &patch])
        .run()?;
    site.wait("one", "InfraServiceFailure", &["192.0.2.77", "hostNamespaces lacks"])?;
    site.delete("one")?;
    assert_eq!([pool.labelled()?, other.labelled()?], ["", ""]);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn services_follow_edits_and_drift_and_say_what_the_api_server_refuses() -> Result<()> {
    let lab = lab()?;
    let site = SipSite::new(&lab, "sip-services")?;
    let balancers = |each: &[(u16, &str)]| {
        let list: Vec<_> = each.iter().map(|(port, ip)| idle(json!({"nodePort": port, "clusterIP": ip}))).collect();
        json!({"services": {"loadBalancerWorker": list}})
    };
    let services = |expected: &str| {
        site.namespace.wait_for(expected, || {
            let each = "--output=jsonpath={range .items[*]}{.spec.ports[0].nodePort}@{.spec.clusterIP} {end}";
            let found = site.namespace.kubectl(["get", "services", each]).run()?;
            (found == expected).then_some(()).context(found)
        })
    };
    // From the part of the range that is not handed out by chance.
    let mut spec = balancers(&[(30043, "10.96.0.43"), (30044, "10.96.0.44")]);
    spec["nodes"] = json!({"Worker": role("plain", 0, 0)});
    site.create("9.lives", spec)?;
    services("30043@10.96.0.43 30044@10.96.0.44")?;
    site.edit("9.lives", balancers(&[(30044, "10.96.0.44"), (30043, "10.96.0.43")]))?;
    services("30044@10.96.0.44 30043@10.96.0.43")?;
    site.edit("9.lives", balancers(&[(30045, "10.96.0.45")]))?;
    services("30045@10.96.0.45")?;
    site.edit("9.lives", balancers(&[(30045, "192.0.2.45")]))?;
    let status = site.wait("9.lives", "InfraServiceFailure", &["the API server did not take Service", "192.0.2.45"])?;
    // A name that changed with each try would have the status written for ever.
    let trial =
        status.to_string().split(['"', '\\']).find(|word| word.starts_with("trial-")).context("no trial")?.to_owned();
    services("30045@10.96.0.45")?;
    site.edit("9.lives", balancers(&[(30045, &KUBERNETES_SERVICE_IP.to_string())]))?;
    site.wait("9.lives", "InfraServiceFailure", &["already allocated", &trial])?;
    services("30045@10.96.0.45")?;

    site.edit("9.lives", balancers(&[(30045, "10.96.0.45")]))?;
    site.namespace.kubectl(["delete", "services", "--all"]).run()?;
    services("30045@10.96.0.45")?;
    site.namespace.kubectl(["scale", "deployments", "--all", "--replicas=0"]).run()?;
    site.namespace.wait_for("the edit to be undone", || {
        let events = site.namespace.kubectl(["get", "events", "--field-selector=reason=DriftRepaired"]).run()?;
        let replicas =
            site.namespace.kubectl(["get", "deployments", "--output=jsonpath={.items[*].spec.replicas}"]).run()?;
        (events.contains("Deployment") && replicas == "2").then_some(()).context(replicas)
    })
}
