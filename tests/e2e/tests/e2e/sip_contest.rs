//! Clusters that compete for hosts, under a controller that is killed, overtaken or refused.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tombolo_lab::api::{self, items, text};
use tombolo_lab::kubectl;

use crate::ban::Ban;
use crate::sip_gate::Gate;
use crate::sip_scene::{NAME_LABEL, NAMESPACE_LABEL, Site, idle, lab, role};

fn with_jump_host(port: u16, active: i64, standby: i64) -> Value {
    let services = json!({"jumpHost": [idle(json!({"nodePort": port, "image": "none"}))]});
    json!({"nodes": {"Worker": role("contested", active, standby)}, "services": services})
}

/// Whose each host is. No status, Secret or pod of one cluster may have a host that is not labelled for it.
fn owners(site: &Site, after: &str) -> Result<BTreeMap<String, String>> {
    let owners: BTreeMap<_, _> = site.marks()?.into_iter().map(|(host, [cluster, ..])| (host, cluster)).collect();
    let names =
        |object, list, name| items(object, list).iter().map(|host| text(host, name).to_owned()).collect::<Vec<_>>();
    let (clusters, pods) = (api::list(&site.clusters())?, api::list(&format!("/api/v1/namespaces/{}/pods", site.0))?);
    let in_statuses =
        clusters.iter().map(|it| (text(it, "/metadata/name").to_owned(), names(it, "/status/hosts", "/name")));
    let owner = "/metadata/labels/hostedcluster.densityops.com~1sipcluster-name";
    let in_pods = pods.iter().map(|it| (text(it, owner).to_owned(), names(it, "/spec/hostAliases", "/hostnames/0")));
    for (cluster, hosts) in site.handed_out()?.into_iter().chain(in_statuses).chain(in_pods) {
        assert!(
            hosts.iter().all(|host| owners.get(host) == Some(&cluster)),
            "{cluster} has {hosts:?} of {owners:?} after {after}"
        );
    }
    Ok(owners)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn rivals_never_share_a_host_though_the_controller_is_killed_after_every_write() -> Result<()> {
    let lab = lab()?;
    let site = Site::new(&lab, "sip-killed")?;
    let gate = Gate::new(&site)?;
    for number in 1..=5 {
        site.host(&format!("h{number}"), json!({"kind": "contested"}), format!("192.0.2.{number}"))?;
    }
    let (mut before, mut writes) = (BTreeMap::new(), Vec::new());
    // The clusters take turns, one write each, which is as close as two can race. It ends when neither has any.
    let mut settle = |clusters: &[&str]| {
        for _ in 0..100 {
            let written = writes.len();
            for cluster in clusters {
                let life = gate.start(cluster, 18_080)?;
                let Some(write) = life.next_write(1)? else { continue };
                write.carry_out()?;
                drop(life);
                let now = owners(&site, &write.line)?;
                let is_stolen = now.iter().any(|(host, owner)| before.get(host).is_some_and(|old| old != owner));
                assert!(!is_stolen, "{before:?} became {now:?}");
                before = now;
                writes.push(write.line);
                if api::find(&format!("{}/{cluster}", site.clusters()))?.is_none() {
                    return site.labelled();
                }
            }
            if writes.len() == written && !site.0.kubectl(["get", "sipclusters"]).run()?.contains("Progressing") {
                return site.labelled();
            }
        }
        bail!("it never came to rest: {writes:#?}")
    };
    site.create("a", with_jump_host(30050, 2, 1))?;
    site.create("b", with_jump_host(30051, 3, 0))?;
    let first = "h1=a/Worker/Active h2=b/Worker/Active h3=a/Worker/Active h4=b/Worker/Active";
    assert_eq!(settle(&["a", "b"])?, format!("{first} h5=a/Worker/Standby"));
    site.wait("b", "Unschedulable", &["needs 3, holds 2 and can get 0 more"])?;

    site.set_workers("a", 1, 1)?;
    let second = "h1=a/Worker/Active h2=b/Worker/Active h3=a/Worker/Standby h4=b/Worker/Active h5=b/Worker/Active";
    assert_eq!(settle(&["a", "b"])?, second);
    assert_eq!(site.handed_out()?.iter().map(|(_, hosts)| hosts.join(" ")).collect::<Vec<_>>(), ["h1 h3", "h2 h4 h5"]);

    api::delete(&format!("{}/b", site.clusters()))?;
    assert_eq!(settle(&["b"])?, "h1=a/Worker/Active h3=a/Worker/Standby");
    for kind in ["baremetalhosts", "secrets", "deployments", "services", "sipclusters"] {
        assert!(writes.iter().any(|line| line.contains(kind)), "no kill followed a write to {kind}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_host_that_another_takes_first_is_left_to_it() -> Result<()> {
    let lab = lab()?;
    let site = Site::new(&lab, "sip-overtaken")?;
    let gate = Gate::new(&site)?;
    for name in ["h1", "h2"] {
        site.host(name, json!({"kind": "contested"}), "192.0.2.1")?;
    }
    site.create("slow", with_jump_host(30052, 1, 0))?;
    let (life, mut conflicts) = (gate.start("slow", 18_081)?, 0);
    while site.handed_out()?.is_empty() {
        let write = life.next_write(u64::MAX)?.context("no write")?;
        let line = write.line.clone();
        if line.contains("baremetalhosts/h1") {
            site.edit_host(
                "h1",
                json!({"metadata": {"labels": {NAMESPACE_LABEL: site.0.name(), NAME_LABEL: "quick"}}}),
            )?;
            assert!(write.pass()?.starts_with("HTTP/1.1 409"));
            conflicts += 1;
        } else {
            write.pass()?;
        }
        owners(&site, &line)?;
    }
    assert_eq!((conflicts, site.labelled()?.as_str()), (1, "h1=quick// h2=slow/Worker/Active"));
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn labels_that_cannot_be_written_or_removed_are_reported_until_they_can() -> Result<()> {
    let lab = lab()?;
    let site = Site::new(&lab, "sip-frozen")?;
    site.host("h1", json!({"kind": "contested"}), "192.0.2.1")?;
    let freeze = |name| {
        Ban::new(
            site.0.name(),
            name,
            "request.resource.resource != 'baremetalhosts'",
            &["label", "baremetalhost", "h1", "a=b"],
        )
    };
    let ban = freeze("first")?;
    site.create("one", with_jump_host(30053, 1, 0))?;
    site.wait("one", "UnableToApplyLabels", &["cannot change the labels of host", "banned here"])?;
    assert_eq!(owners(&site, "a refusal")?, BTreeMap::new());
    drop(ban);
    site.wait_labelled("h1=one/Worker/Active")?;

    let ban = freeze("second")?;
    api::delete(&format!("{}/one", site.clusters()))?;
    site.wait("one", "UnableToDecommission", &["banned here"])?;
    assert_eq!(site.handed_out()?, []);
    drop(ban);
    site.delete("one")?;
    assert_eq!(site.labelled()?, "");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_invalid_stored_spec_changes_nothing_but_a_lost_host_is_still_withdrawn() -> Result<()> {
    let lab = lab()?;
    let site = Site::new(&lab, "sip-invalid")?;
    for name in ["h1", "h2"] {
        site.host(name, json!({"kind": "contested"}), "192.0.2.1")?;
    }
    site.create("one", with_jump_host(30054, 2, 0))?;
    site.wait("one", "InfraServiceFailure", &["h1", "h2"])?;

    // The webhooks pass over this one object. Another test's upgrade of the chart may undo that, so it is repeated.
    api::merge_patch(&format!("{}/one", site.clusters()), &json!({"metadata": {"labels": {"unjudged": "yes"}}}))?;
    let select = |selector: Value| {
        [("mutating", "mutate"), ("validating", "validate")].into_iter().try_for_each(|(kind, verb)| {
            let webhook =
                json!({"name": format!("{verb}.sipclusters.airship.airshipit.org"), "objectSelector": selector});
            let patch = json!({"webhooks": [webhook]}).to_string();
            kubectl(["patch", &format!("{kind}webhookconfiguration/tombolo"), "--patch", &patch]).run().map(drop)
        })
    };
    site.0.wait_for("an invalid spec to be stored", || {
        select(json!({"matchExpressions": [{"key": "unjudged", "operator": "DoesNotExist"}]}))?;
        site.set_workers("one", -1, 0)
    })?;
    select(Value::Null)?;
    site.wait("one", "InvalidSpec", &["spec.nodes.Worker.count.active: Invalid value: -1"])?;
    assert_eq!(site.labelled()?, "h1=one/Worker/Active h2=one/Worker/Active");

    site.edit_host("h2", json!({"metadata": {"labels": {NAME_LABEL: "another"}}}))?;
    let only_the_first = [("one".to_owned(), vec!["h1".to_owned()])];
    site.0
        .wait_for("its password to go", || (site.handed_out()? == only_the_first).then_some(()).context("not yet"))?;
    site.delete("one")?;
    assert_eq!(site.labelled()?, "h2=another/Worker/Active");
    Ok(())
}
