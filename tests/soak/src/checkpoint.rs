//! Waits, with no fault in progress, until the cluster is as it should be and the clients find it so.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tombolo_lab::api::{self, items, text};
use tombolo_lab::{HOSTED_SERVICES, INFRA_API, Metrics, kubectl, poll_within};

use crate::actions::SETTLE_TIMEOUT;
use crate::checks::answers::{Destination, Question, backend_name, upstream_address};
use crate::checks::convergence::{self, Infras, Requests, is_settled, request_of, served_clusters, spec};
use crate::checks::coverage::Counter;
use crate::checks::objects::{self, WriteSnapshot};
use crate::fixture::Fixture;
use crate::record::{Check, Finding};
use crate::topology::{AddressBlock, CLUSTERS, HOME, Ledger, STEADY, Shape, Slot, Version};
use crate::traffic::{dns, proxy};

const KINDS: &str = "configmaps,controllerrevisions,network-attachment-definitions,networkpolicies,pods,roles,\
                     rolebindings,secrets,services,serviceaccounts,statefulsets";
const WRITES: &str = "tombolo_controller_writes_total";
/// Longer than the period of anything that the controller repeats for an Infra that has settled.
const REST: Duration = Duration::from_secs(12);

pub fn reach(fixture: &Fixture) -> Result<()> {
    let started = fixture.record.now();
    let infras = wait_until_settled(fixture, || {
        let infras = infras()?;
        let running = fixture.node.running();
        let has_pods = |slot| running.iter().any(|process| process.slot() == Some(slot));
        convergence::evaluate_infras(&infras, &fixture.history.lock(), has_pods)?;
        let requests = requests()?;
        convergence::evaluate_provisioning(&infras, &requests)?;
        for (slot, infra) in infras.iter().filter(|(_, infra)| is_settled(infra)) {
            let outcome =
                fixture.segment(*slot)?.vm.enter(|| exercise(fixture, *slot, spec(infra), &requests, started));
            outcome.map_err(|error| Check::Converged.fails(format!("{slot} is Ready, but {error:#}")))?;
        }
        find_no_stray_server(fixture, &infras)?;
        objects::evaluate(&made()?, &infras, &requests)?;
        Ok(infras)
    })?;

    let (mut history, mut waiting) = (fixture.history.lock(), 0);
    for slot in Slot::all() {
        match infras.get(&slot) {
            None => history.forget(slot),
            Some(infra) if !is_settled(infra) => waiting += 1,
            Some(infra) => history.confirm(slot, Version::of(spec(infra)).unwrap_or_default()),
        }
    }
    let (serving, took) = (infras.len() - waiting, fixture.record.now() - started);
    fixture.record.add(Counter::ConflictSeen, waiting as u64);
    fixture.record.say(format!("checkpoint: {serving} Infras serve and {waiting} are in Conflict, after {took:.1?}"));
    Ok(())
}

/// Call it when the clients have stopped. Their leases run out first, which is written down.
pub fn rest(fixture: &Fixture) -> Result<()> {
    let look = || {
        let metrics = Metrics::of_controller()?;
        // A provisioned Infra whose annotations ask for an unsafe change is tried again for as long as they do.
        let retries = metrics.find(&format!(r#"{WRITES}{{kind="Infra",verb="apply"}}"#)).unwrap_or_default();
        let writes = metrics.find(WRITES).unwrap_or_default() - retries;
        ensure!(
            metrics.names().any(|name| name.starts_with(WRITES.trim_end_matches("_total"))),
            "there is no {WRITES}"
        );
        anyhow::Ok(WriteSnapshot::of(made()?.iter().chain(infras()?.values()), writes as u64))
    };
    wait_until_settled(fixture, || {
        let before = look()?;
        sleep(REST);
        Ok(before.evaluate(&look()?)?)
    })?;
    fixture.record.say(format!("at rest: nothing was written for {REST:?}"));
    Ok(())
}

/// Deletes every HostedCluster and Infra, and waits until nothing is left of them.
pub fn clear(fixture: &Fixture) -> Result<()> {
    CLUSTERS.into_iter().try_for_each(|cluster| api::delete(&fixture.cluster(cluster)?.path()))?;
    Slot::all().filter(|slot| !CLUSTERS.contains(slot)).try_for_each(|slot| api::delete(&slot.path()))?;
    fixture.history.lock().made.clear();
    fixture.record.say("delete everything");
    reach(fixture)
}

/// A long wait says now and then what it is for.
fn wait_until_settled<T>(fixture: &Fixture, mut look: impl FnMut() -> Result<T>) -> Result<T> {
    let mut last_word = fixture.record.now();
    poll_within(SETTLE_TIMEOUT, "the cluster to settle", || {
        look().inspect_err(|error| {
            if fixture.record.now() > last_word + Duration::from_secs(20) {
                last_word = fixture.record.now();
                fixture.record.say(format!("still waiting: {:.400}", format!("{error:#}")));
            }
            // Each look costs several requests.
            sleep(Duration::from_millis(700));
        })
    })
}

/// Uses all that an Infra offers, from a machine on its VLAN.
fn exercise(fixture: &Fixture, slot: Slot, spec: &Value, requests: &Requests, since: Duration) -> Result<()> {
    let shape = Shape::of(spec).context("its addresses are no known block")?;
    if shape.has_dhcp {
        let (ledger, grant) = (Ledger::of(spec)?, fixture.segment(slot)?.observed.lock().last_grant);
        ensure!(grant.is_some_and(|(granter, at)| granter == ledger && at >= since), "it grants no new lease");
    }
    ensure!(
        slot != STEADY || fixture.segment(slot)?.observed.lock().last_echo > since,
        "its open connection is silent"
    );
    let mut questions = vec![(Question::Upstream(1), upstream_address(1))];
    let mut destinations = Vec::new();
    if let Some(version) = Version::of(spec) {
        questions.extend([(Question::Version, version.address()), (Question::Api, shape.block.proxy())]);
        let namespace = text(spec, "/infraComponents/proxy/controlPlaneNamespace");
        let backend = CLUSTERS.into_iter().find(|it| it.control_plane() == namespace).context("it has no backend")?;
        destinations.extend((0..HOSTED_SERVICES.len()).map(|it| (Destination::Own(it), backend_name(backend, it))));
    }
    for cluster in served_clusters(slot, requests) {
        questions.push((Question::Hosted(cluster), shape.block.proxy()));
        destinations
            .extend((0..HOSTED_SERVICES.len()).map(|it| (Destination::Hosted(cluster, it), backend_name(cluster, it))));
    }
    for (question, right) in questions {
        let answer = dns::ask(fixture, shape.block, question, false)
            .with_context(|| format!("it does not answer {question:?}"))?;
        ensure!(answer == Some(right), "it answers {question:?} with {answer:?}");
    }
    // One stream is long enough for the proxy to treat it as bulk.
    let mut payload = b"payload".repeat(if slot == STEADY { 900_000 } else { 1000 });
    for (destination, right) in destinations {
        let (backend, is_whole) = proxy::call(fixture, shape.block, destination, &std::mem::take(&mut payload))
            .with_context(|| format!("it does not relay {destination:?}"))?;
        ensure!(Some(&backend) == right.as_ref(), "it relays {destination:?} to {backend}");
        ensure!(is_whole, "it does not relay all bytes for {destination:?}");
    }
    Ok(())
}

/// An Infra in Conflict may still sit where an earlier spec put it.
fn find_no_stray_server(fixture: &Fixture, infras: &Infras) -> Result<(), Finding> {
    for segment in fixture.segments() {
        let here = || infras.iter().filter(|(slot, _)| slot.vlan == segment.name);
        let mut blocks: Vec<AddressBlock> =
            here().filter_map(|(_, infra)| Some(Shape::of(spec(infra))?.block)).collect();
        let is_waiting = |slot| here().any(|(other, infra)| *other == slot && !is_settled(infra));
        blocks.extend(
            fixture.history.lock().on(segment.name).filter(|(_, it)| is_waiting(it.slot)).map(|(_, it)| it.shape.block),
        );
        let present = segment.observed.lock().present.clone();
        if let Some(stray) =
            present.iter().find(|address| !blocks.iter().any(|block| block.addresses().contains(address)))
        {
            return Err(Check::NoOrphan.fails(format!("on VLAN {}, something still has {stray}", segment.name)));
        }
    }
    Ok(())
}

fn by_name(path: &str) -> Result<Infras> {
    let objects = api::list(path)?.into_iter();
    objects.map(|object| Ok((Slot::named(text(&object, "/metadata/name")).context("a stranger")?, object))).collect()
}

fn infras() -> Result<Infras> {
    by_name(&format!("{INFRA_API}/namespaces/{HOME}/infras"))
}

fn requests() -> Result<Requests> {
    let clusters = by_name(&format!("/apis/hypershift.openshift.io/v1beta1/namespaces/{HOME}/hostedclusters"))?;
    Ok(clusters.iter().map(|(slot, cluster)| (*slot, request_of(cluster))).collect())
}

/// All that the controller made, and what Kubernetes made for that. A StatefulSet's history counts only once it is gone.
fn made() -> Result<Vec<Value>> {
    let all = kubectl(["get", KINDS, "--all-namespaces", "--output=json"]).json()?;
    let has_workload = |object: &Value| {
        items(&all, "/items")
            .iter()
            .any(|it| text(it, "/metadata/uid") == text(object, "/metadata/ownerReferences/0/uid"))
    };
    let is_history = |object: &Value| text(object, "/kind") == "ControllerRevision" && has_workload(object);
    Ok(items(&all, "/items").iter().filter(|object| objects::is_made(object) && !is_history(object)).cloned().collect())
}
