//! Waits, with no fault in progress, until the cluster is as it should be and the clients find it so.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_api::value::{Family, HasFamily};
use tombolo_lab::api::{self, items, text};
use tombolo_lab::{Cmd, HOSTED_SERVICES, INFRA_API, Metrics, SecondNode, poll_within};

use crate::actions::{SETTLE_TIMEOUT, retry_rollouts, with_token};
use crate::checks::answers::{Destination, Question, backend_name, upstream_address};
use crate::checks::convergence::{self, Infras, Requests, is_settled, request_of, served_clusters, spec};
use crate::checks::coverage::Counter;
use crate::checks::guests::{Name, Probe};
use crate::checks::objects::{self, WriteSnapshot};
use crate::checks::{crashes, overlays, rollouts};
use crate::fixture::{self, Fixture};
use crate::guests::Guests;
use crate::record::{Check, Finding};
use crate::topology::{AddressBlock, CLUSTERS, HOME, Ledger, STEADY, Shape, Slot, Version};
use crate::traffic::{self, dns, proxy};

/// What the controller makes, and what Kubernetes makes for that. Helm's Secrets are large.
const COLLECTIONS: [&str; 12] = [
    "/api/v1/configmaps",
    "/api/v1/pods",
    "/api/v1/secrets?fieldSelector=type!=helm.sh/release.v1",
    "/api/v1/serviceaccounts",
    "/api/v1/services",
    "/apis/apps/v1/controllerrevisions",
    "/apis/apps/v1/statefulsets",
    "/apis/k8s.cni.cncf.io/v1/network-attachment-definitions",
    "/apis/networking.k8s.io/v1/networkpolicies",
    "/apis/policy/v1/poddisruptionbudgets",
    "/apis/rbac.authorization.k8s.io/v1/rolebindings",
    "/apis/rbac.authorization.k8s.io/v1/roles",
];
const WRITES: &str = "tombolo_controller_writes_total";
/// Longer than the period of anything that the controller repeats for an Infra that has settled.
const REST: Duration = Duration::from_secs(12);

pub fn reach(fixture: &Fixture) -> Result<()> {
    let started = fixture.record.now();
    let (mut retried, mut exercised) = (BTreeSet::new(), BTreeSet::new());
    let infras = wait_until_settled(fixture, || {
        let infras = infras()?;
        retry_rollouts(fixture, &infras, &mut retried)?;
        let running = fixture.node.running();
        let has_pods = |slot| running.iter().any(|process| process.slot() == Some(slot));
        convergence::evaluate_infras(&infras, &fixture.history.lock(), has_pods)?;
        let requests = requests()?;
        convergence::evaluate_provisioning(&infras, &requests)?;
        // What the statuses show comes first, since that costs the least.
        rollouts::evaluate(&[], &infras, fixture.values.lock().memory_mib)?;
        for (slot, infra) in infras.iter().filter(|(_, infra)| is_settled(infra)) {
            // On a busy machine, all of them might never pass in one go.
            let version = text(infra, "/metadata/uid").to_owned() + &spec(infra).to_string();
            if !exercised.contains(&version) {
                let outcome = exercise(fixture, *slot, spec(infra), &requests, started);
                outcome.map_err(|error| Check::Converged.fails(format!("{slot} is Ready, but {error:#}")))?;
                exercised.insert(version);
            }
        }
        find_no_stray_server(fixture, &infras)?;
        check_overlays()?;
        let made = made()?;
        objects::evaluate(&made, &infras, &requests)?;
        rollouts::evaluate(&made, &infras, fixture.values.lock().memory_mib)?;
        Ok(infras)
    })?;
    // Events last for an hour.
    for event in api::list("/api/v1/events?fieldSelector=reason=Killing")? {
        fixture.record.note(crashes::evaluate_killing(&event).map_err(Into::into));
    }
    let far = fixture.node.running().into_iter().filter(|process| process.is_on_second_node);
    let is_holder = |pod: &str| infras.values().any(|it| is_settled(it) && text(it, "/status/holder/name") == pod);
    fixture.record.add(Counter::ServedFromSecondNode, far.filter(|it| is_holder(&it.pod)).count() as u64);
    for guests in fixture.all_guests() {
        fixture.record.add(Counter::PartRemoved, guests.parts.lock().settle() as u64);
    }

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

/// Deletes every cluster, Infra and OverlayNetwork, and waits until nothing is left of them.
pub fn clear(fixture: &Fixture) -> Result<()> {
    CLUSTERS.into_iter().try_for_each(|cluster| api::delete(&fixture.cluster(cluster)?.path()))?;
    let of_guests =
        |it: &Guests| [it.cluster.path(), it.kamaji.path(), format!("{}/{}", Guests::attachments(), it.slot)];
    let infras = Slot::all().filter(|slot| !CLUSTERS.contains(slot)).map(Slot::path);
    let overlay = |it: &Value| format!("{}/{}", fixture::overlays(), text(it, "/metadata/name"));
    let overlays = Vec::from_iter(api::list(&fixture::overlays())?.iter().map(overlay));
    for path in fixture.all_guests().iter().flat_map(of_guests).chain(infras).chain(overlays) {
        with_token(&path, || api::delete(&path))?;
    }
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
                fixture.record.say(format!("still waiting: {:.700}", format!("{error:#}")));
            }
            // Each look costs several requests.
            sleep(Duration::from_secs(1));
        })
    })
}

/// Uses all that an Infra offers, from a machine on its VLAN.
fn exercise(fixture: &Fixture, slot: Slot, spec: &Value, requests: &Requests, since: Duration) -> Result<()> {
    let (segment, shape) = (fixture.segment(slot)?, Shape::of(spec).context("its addresses are no known block")?);
    ensure!(!slot.advertises() || segment.observed.lock().last_advertisement > since, "it sends no advertisement");
    let guests = fixture.guests(slot.vlan).ok();
    guests.map_or(Ok(()), Guests::find_fronts)?;
    for &family in slot.families() {
        let last_echo = segment.observed.lock().of(family).last_echo;
        ensure!(slot != STEADY || last_echo > since, "its open connection is silent in {family}");
        if shape.has_dhcp {
            let (ledger, grant) = (Ledger::of(spec)?, segment.observed.lock().of(family).last_grant);
            let is_new = grant.is_some_and(|(granter, at)| granter == ledger && at >= since);
            ensure!(is_new, "it grants no new lease in {family}");
        }
        let used = segment.vm.enter(|| {
            use_names(fixture, slot, family, spec, shape.block, requests)?;
            guests.map_or(Ok(()), |guests| use_guests(fixture, guests, family))
        });
        used.with_context(|| format!("in {family}"))?;
    }
    Ok(())
}

fn use_names(
    fixture: &Fixture,
    slot: Slot,
    family: Family,
    spec: &Value,
    block: AddressBlock,
    requests: &Requests,
) -> Result<()> {
    let (server, proxy) = (block.dns(family), block.proxy(family));
    let mut questions = vec![(Question::Upstream(1), upstream_address(family, 1))];
    let mut destinations = Vec::new();
    if let Some(version) = Version::of(spec) {
        questions.extend([(Question::Version, version.address(family)), (Question::Api, proxy)]);
        let namespace = text(spec, "/infraComponents/proxy/controlPlaneNamespace");
        let backend = CLUSTERS.into_iter().find(|it| it.control_plane() == namespace).context("it has no backend")?;
        destinations.extend((0..HOSTED_SERVICES.len()).map(|it| (Destination::Own(it), backend_name(backend, it))));
    }
    for cluster in served_clusters(slot, requests) {
        questions.push((Question::Hosted(cluster), proxy));
        destinations
            .extend((0..HOSTED_SERVICES.len()).map(|it| (Destination::Hosted(cluster, it), backend_name(cluster, it))));
    }
    for (question, right) in questions {
        let answer =
            dns::ask(fixture, server, question, false).with_context(|| format!("it does not answer {question:?}"))?;
        ensure!(answer == Some(right), "it answers {question:?} with {answer:?}");
    }
    // One stream is long enough for the proxy to treat it as bulk.
    let mut payload = b"payload".repeat(if slot == STEADY { 900_000 } else { 1000 });
    for (destination, right) in destinations {
        let (backend, is_whole) = proxy::call(fixture, proxy, destination, &std::mem::take(&mut payload))
            .with_context(|| format!("it does not relay {destination:?}"))?;
        ensure!(Some(&backend) == right.as_ref(), "it relays {destination:?} to {backend}");
        ensure!(is_whole, "it does not relay all bytes for {destination:?}");
    }
    Ok(())
}

fn use_guests(fixture: &Fixture, guests: &Guests, family: Family) -> Result<()> {
    let parts = guests.parts.lock().clone();
    for probe in Probe::all() {
        let answer = traffic::guests::send(guests, probe, family);
        let why = answer.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        probe.demand(answer.as_deref().ok(), guests.slot, &parts).context(why)?;
        let refusal = (probe == Probe::Dial(Name::NeverAllowed)).then_some(Counter::EgressRefused);
        let counter = answer.map_or(refusal, |answer| probe.counter(&answer));
        counter.into_iter().for_each(|counter| fixture.record.count_in(family, counter));
    }
    Ok(())
}

fn check_overlays() -> Result<()> {
    let links = |node: String| {
        let links = Cmd::line(&format!("ip {node} -json -brief link")).json()?;
        Ok(items(&links, "").iter().map(|link| text(link, "/ifname").to_owned()).collect())
    };
    let nodes = [String::new(), format!("-netns {}", SecondNode::NAME)].into_iter().map(links);
    Ok(overlays::evaluate(&api::list(&fixture::overlays())?, &nodes.collect::<Result<Vec<_>>>()?)?)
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
        let mut present = Family::ALL.into_iter().flat_map(|family| segment.observed.lock().of(family).present.clone());
        if let Some(stray) = present.find(|it| !blocks.iter().any(|block| block.addresses(it.family()).contains(it))) {
            return Err(Check::NoOrphan.fails(format!("on VLAN {}, something still has {stray}", segment.name)));
        }
    }
    Ok(())
}

fn infras() -> Result<Infras> {
    let infras = api::list(&format!("{INFRA_API}/namespaces/{HOME}/infras"))?.into_iter();
    infras.map(|infra| Ok((Slot::named(text(&infra, "/metadata/name")).context("a stranger")?, infra))).collect()
}

/// Of [`CLUSTERS`]. The guests' stay where they are.
fn requests() -> Result<Requests> {
    let clusters = api::list(&format!("/apis/hypershift.openshift.io/v1beta1/namespaces/{HOME}/hostedclusters"))?;
    Ok(clusters.iter().filter_map(|it| Some((Slot::named(text(it, "/metadata/name"))?, request_of(it)))).collect())
}

/// A StatefulSet's history counts only once it is gone.
fn made() -> Result<Vec<Value>> {
    let mut made = Vec::new();
    for path in COLLECTIONS {
        let list = api::get(path)?;
        let kind = json!({"kind": text(&list, "/kind").trim_end_matches("List")});
        made.extend(items(&list, "/items").iter().filter(|object| objects::is_made(object)).cloned().map(
            |mut object| {
                json_patch::merge(&mut object, &kind);
                object
            },
        ));
    }
    let uids = BTreeSet::from_iter(made.iter().map(|object| text(object, "/metadata/uid").to_owned()));
    made.retain(|it| {
        text(it, "/kind") != "ControllerRevision" || !uids.contains(text(it, "/metadata/ownerReferences/0/uid"))
    });
    Ok(made)
}
