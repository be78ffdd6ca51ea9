//! Faults that `cargo xtask soak` found, each by the shortest way to it.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{CHART_NAMESPACE, HostedCluster, Lab, Metrics, Publishing, Site, Vlan, api, kubectl};

use crate::fixtures::infra::{claims_of, infra};
use crate::fixtures::metrics::DataPlane;

const BASE: &str = "my-cluster-dataplane";

fn pair(lab: &Lab, prefix: &str) -> Result<Site> {
    let site = Site::with(lab, lab.privileged_namespace(prefix)?, Vlan::macvlan)?;
    let mut infra = site.infra();
    infra["spec"]["availability"] = json!("ActiveStandby");
    site.serve(&infra)?;
    site.namespace.wait_condition(Site::INFRA, "Redundant", "True", None)?;
    Ok(site)
}

/// Waits until both pods are others than before `event`, and hear each other.
fn replaces_both_pods(site: &Site, event: impl FnOnce() -> Result<String>) -> Result<()> {
    let pods = [0, 1].map(|ordinal| site.dataplane(ordinal));
    let before = [pods[0].uid()?, pods[1].uid()?];
    event()?;
    site.namespace.wait_for("two new pods that hear each other", || {
        pods.iter().try_for_each(|pod| {
            ensure!(!before.contains(&pod.uid()?), "{} is the old one", pod.name());
            ensure!(pod.metric("tombolo_election_peer_up")? == 1, "{} hears no peer", pod.name());
            Ok(())
        })
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn no_pod_outlives_its_service_account_or_its_election_key() -> Result<()> {
    let lab = Lab::shared()?;
    let site = pair(&lab, "credentials")?;
    let delete = |args: &[&str]| site.namespace.kubectl(["delete", "--wait=false"]).args(args).run();

    replaces_both_pods(&site, || delete(&["serviceaccount", BASE]))?;
    site.vlan.vm()?.udhcpc()?;

    replaces_both_pods(&site, || {
        delete(&["secret", "--all"])?;
        delete(&["pod", site.dataplane(1).name()])
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_item_that_someone_adds_to_a_list_is_removed() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "added")?;
    site.serve(&site.infra())?;
    let additions = [
        ("service", "/spec/ports", json!({"name": "added", "port": 1})),
        ("statefulset", "/spec/template/spec/containers/0/env", json!({"name": "ADDED", "value": "1"})),
    ];
    for (kind, list, item) in additions {
        let items = || anyhow::Ok(site.namespace.get(kind, BASE)?.pointer(list).cloned().unwrap_or(Value::Null));
        let (before, patch) = (items()?, json!([{"op": "add", "path": format!("{list}/-"), "value": item}]));
        site.namespace.kubectl(["patch", kind, BASE, "--type=json", "--patch", &patch.to_string()]).run()?;
        site.namespace.wait_for(&format!("{list} to be as before"), || {
            ensure!(items()? == before, "{}", items()?);
            Ok(())
        })?;
    }
    site.namespace.wait_ready(Site::INFRA).map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_lost_claim_does_not_go_to_one_that_waits_though_it_has_served_elsewhere() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "lost-claim")?;
    let namespace = &site.namespace;
    namespace.attachment("second", &site.vlan.macvlan())?;
    let holder = site.serve(&infra("holder", Site::ATTACHMENT, json!({"dhcp": {}})))?;
    site.serve(&infra("waiter", "second", json!({"dns": {"serverIP": "192.168.100.9"}})))?;
    // Without the attachment, the webhook cannot see that they share a network.
    namespace.kubectl(["delete", "network-attachment-definition", "second"]).run()?;
    let dhcp = json!({"spec": {"infraComponents": {"dhcp": {"serverIP": "192.168.100.8"}}}});
    namespace.wait_for("the edit to get in", || namespace.patch_infra("waiter", &dhcp))?;
    namespace.attachment("second", &site.vlan.macvlan())?;
    namespace.wait_not_ready("waiter", "Conflict")?;

    // Who comes first is a race, so it is run several times.
    for _ in 0..5 {
        kubectl(["--namespace", CHART_NAMESPACE, "delete", "configmap"]).args(claims_of(&holder)?).run()?;
        namespace.wait_for("the claim to go back to its holder", || {
            ensure!(claims_of(&holder)?.len() == 1);
            Ok(())
        })?;
    }
    namespace.wait_not_ready("waiter", "Conflict")?;

    // Nor does a damaged entry stay behind, though its Infra has nothing to write.
    let waiter = namespace.infra("waiter")?;
    let claims = format!("/api/v1/namespaces/{CHART_NAMESPACE}/configmaps/{}", claims_of(&holder)?[0]);
    api::merge_patch(&claims, &json!({"data": {api::text(&waiter, "/metadata/uid"): "?"}}))?;
    namespace.wait_for("the damaged entry to go", || {
        ensure!(claims_of(&waiter)?.is_empty() && claims_of(&holder)?.len() == 1);
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_server_side_apply_can_remove_a_hosted_clusters_last_annotation() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let home = lab.namespace("last-annotation")?;
    let cluster = HostedCluster::new(&home, "one", Publishing::Route);
    cluster.create(&json!({"infra": "absent"}))?;
    let stored = api::apply(&cluster.path(), &cluster.manifest(&json!({})))?;
    assert_eq!(stored["metadata"]["annotations"], Value::Null);
    Ok(())
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_new_stateful_set_gets_its_pod_as_soon_as_a_lingering_one_has_gone() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::new(&lab, "lingering")?;
        site.serve(&site.infra())?;
        let (home, old) = (&site.namespace, site.dataplane(0).uid()?);
        let set = format!("/apis/apps/v1/namespaces/{home}/statefulsets/{BASE}");
        let hold = |finalizers: Value| {
            let pod = format!("/api/v1/namespaces/{home}/pods/{BASE}-0");
            api::merge_patch(&pod, &json!({"metadata": {"finalizers": finalizers}}))
        };
        let first = api::get(&set)?["metadata"]["uid"].clone();
        hold(json!(["example.com/as-on-a-lost-node"]))?;
        api::delete(&set)?;
        home.wait_for("another StatefulSet, and the end of the old pod's container", || {
            ensure!(api::get(&set)?["metadata"]["uid"] != first && site.dataplane(0).pid().is_err());
            Ok(())
        })?;
        // Each edit has it try once more, and doubles its delay.
        for seconds in 1..=20 {
            let generation =
                api::merge_patch(&set, &json!({"spec": {"minReadySeconds": seconds}}))?["metadata"]["generation"]
                    .clone();
            home.wait_for("it to try", || {
                ensure!(api::get(&set)?["status"]["observedGeneration"].as_u64() >= generation.as_u64());
                Ok(())
            })?;
        }
        hold(Value::Null)?;
        home.wait_for("a new pod", || {
            site.dataplane(0).uid().and_then(|uid| (uid != old).then_some(()).context("the old one"))
        })?;
        site.vlan.vm()?.udhcpc().map(drop)
    }
}

/// Each thread has a heap, which a list makes grow. With several, memory rose whenever a list first fell to another.
#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_controller_works_on_one_thread() -> Result<()> {
    Lab::shared()?.wait_for("fewer than the main thread, two workers and the one that answers this scrape", || {
        let threads = Metrics::of_controller()?.get("process_threads")?;
        ensure!(threads < 4, "there are {threads}");
        Ok(())
    })
}
