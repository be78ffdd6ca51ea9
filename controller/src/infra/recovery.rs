//! Replaces the pods on a lost node, which Kubernetes leaves there for ever.
//!
//! Such a pod may still run, and a `Single` pod cannot drop its addresses. So a witness pod on another node asks the
//! VLAN for them, and the lost pod is deleted by force only once they are silent. While a pair has a pod on a node that
//! is ready, that one serves, and the other stays.

use std::{net::IpAddr, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{
    Api,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
    runtime::events::EventType,
};
use serde_json::json;
use tombolo_api::{kinds, meta::Meta, value::ObjectKey};
use tombolo_runtime::{
    cluster::{Apis, Object, Projection, list},
    reconcile::{
        children::{explain, is_refusal},
        events::event,
        queue::Action,
    },
};

use super::{
    apply::side_pods,
    controller::{Infra, Scope},
    observe::{LostNode, Member, age},
    problem::{Problem, Reason},
    render::{Purpose, Witness, card},
};
use crate::objects::{json_hash, network::NETWORKS_ANNOTATION};

/// A node that is not ready for a moment, as after an outage of the API server, gets no witness.
const GRACE: Duration = Duration::from_secs(5);
/// A witness that hears none of the addresses ends within 11 s. So one that runs for longer hears one.
const VERDICT: Duration = Duration::from_secs(15);
/// How long a witness's finding may be acted on.
const FRESH: Duration = Duration::from_secs(15);
/// From the end of a witness to the next one.
const RETRY: Duration = Duration::from_secs(20);
/// How many hosts a witness asks for, to show that it is on the VLAN.
const MAX_HOSTS: usize = 32;

const BY_HAND: &str = "if the node is off, taint it node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
const ASKING: &str = "it is replaced once its addresses are silent on the VLAN";

/// What becomes of the lost pods.
struct Outlook {
    reason: Reason,
    words: String,
    recheck: Action,
    /// The StatefulSet, if it has just been changed.
    workload: Option<StatefulSet>,
}

impl Outlook {
    fn new(words: impl Into<String>, recheck: Action) -> Self {
        Self { reason: Reason::NodeLost, words: words.into(), recheck, workload: None }
    }

    fn stuck(why: &str, recheck: Duration) -> Self {
        Self::new(format!("it stays, since nothing shows that its addresses are free: {why}; {BY_HAND}"), Some(recheck))
    }
}

/// Takes the next step, whatever the spec says, and notes it in [`Member::lost`]. Returns when to look again.
pub async fn step(infra: &Infra, scope: &mut Scope<'_>) -> kube::Result<Action> {
    let outlook = match advance(infra, scope).await {
        Err(error) if is_refusal(&error) => Outlook::stuck(&explain(&error), RETRY),
        outcome => outcome?,
    };
    for member in &mut scope.observed.pods {
        if let Some(node) = member.pod.node.as_ref().filter(|node| scope.lookup.lost_node(node).is_some()) {
            let message = format!("pod {} is on node {node}, which is not ready; {}", member.key.name, outlook.words);
            member.lost = Some(Problem::new(outlook.reason, message));
        }
    }
    if let Some(workload) = outlook.workload {
        scope.observed.set_workload(workload);
    }
    Ok(outlook.recheck)
}

async fn advance(infra: &Infra, scope: &Scope<'_>) -> kube::Result<Outlook> {
    if infra.object.is_paused {
        return Ok(Outlook::new("it stays while the Infra is paused", None));
    }
    let (observed, now) = (&scope.observed, Timestamp::now());
    let lost_for = |member: &Member| Some(age(scope.lookup.lost_node(member.pod.node.as_ref()?)?.since, now));
    let placed: Vec<_> = observed.pods.iter().filter(|member| member.pod.node.is_some()).collect();
    // `None` unless all are lost.
    let all_lost_for = placed.iter().map(|member| lost_for(member)).min().flatten();

    let key = all_lost_for.map(|_| witness_key(infra, &placed, scope));
    let mut witness = None;
    for member in &observed.side_pods {
        if key.as_ref() == Some(&member.key) {
            witness = Some(member);
        } else if Purpose::of(&member.key, &infra.owner.key) == Some(Purpose::Witness) || lost_for(member).is_some() {
            force_delete(member, scope).await?;
        }
    }

    let Some((all_lost_for, key)) = all_lost_for.zip(key) else {
        return Ok(Outlook::new(format!("it stays until the node is back; {BY_HAND}"), None));
    };
    let Some(witness) = witness else {
        return match GRACE.checked_sub(all_lost_for) {
            Some(wait) => Ok(Outlook::new(ASKING, Some(wait))),
            None => start_witness(infra, key, &placed, None, scope).await,
        };
    };
    let (name, pod) = (&witness.key.name, &witness.pod);
    let since = age(pod.state_since.unwrap_or(pod.created), now);
    if pod.has_succeeded && since < FRESH && !pod.is_terminating {
        return replace(infra, &placed, scope).await;
    }
    let failure = match &pod.last_failure {
        _ if pod.has_succeeded => Some("ended too long ago by the controller's clock"),
        _ if lost_for(witness).is_some() => Some("is on a node that is not ready"),
        failure => failure.as_deref().or(pod.is_failed.then_some("has failed")),
    };
    Ok(match (failure, witness.obstacle()) {
        (Some(_), _) if since >= RETRY => {
            force_delete(witness, scope).await?;
            start_witness(infra, key, &placed, pod.node.as_deref(), scope).await?
        }
        (Some(why), _) => Outlook::stuck(&format!("pod {name} {why}"), RETRY - since),
        (None, Some(obstacle)) => Outlook::stuck(&obstacle.message, RETRY),
        // An Event may say why it does not start.
        (None, None) if !pod.has_started => Outlook::new(ASKING, Some(GRACE)),
        (None, None) if since < VERDICT => Outlook::new(ASKING, Some(VERDICT - since)),
        (None, None) => Outlook {
            reason: Reason::NodeCutOff,
            ..Outlook::new("its addresses still answer on the VLAN, so it stays until they are silent", None)
        },
    })
}

/// A witness speaks only of the pods that it was made for, and follows the template to other nodes.
fn witness_key(infra: &Infra, lost: &[&Member], scope: &Scope<'_>) -> ObjectKey {
    let stem = Purpose::Witness.key(&infra.owner.key);
    let uids = Vec::from_iter(lost.iter().map(|member| &member.pod.uid));
    let subject = json_hash(&(uids, scope.observed.repaired_template()));
    ObjectKey::new(stem.namespace, format!("{}-{subject}", stem.name))
}

async fn start_witness(
    infra: &Infra,
    key: ObjectKey,
    lost: &[&Member],
    failed_on: Option<&str>,
    scope: &Scope<'_>,
) -> kube::Result<Outlook> {
    let Scope { controller, observed, .. } = scope;
    let asking = Outlook::new(ASKING, Some(GRACE));
    let Some(first) = lost.first() else { return Ok(asking) };
    let live: Vec<Pod> = list(&controller.context.client, &key.namespace, &named(&first.key.name)).await?;
    let Some(pod) = live.iter().find(|pod| pod.metadata.uid() == first.pod.uid) else { return Ok(asking) };
    let template = observed.repaired_template();
    let witness = Witness {
        key,
        lost: pod,
        template: template.as_ref(),
        config: observed.config.as_ref(),
        hosts: hosts(infra, lost, scope).await?,
        avoided: lost.iter().filter_map(|member| member.pod.node.as_deref()).chain(failed_on).collect(),
    };
    let Some(witness) = witness.render(&infra.owner, &controller.settings).filter(|_| observed.config.is_some()) else {
        return Ok(Outlook::stuck("its networks annotation or its configuration cannot be read", RETRY));
    };
    match side_pods::create(&infra.owner, &witness, scope).await {
        Ok(()) => Ok(asking),
        Err(error) => Ok(Outlook::stuck(&error.into_refusal()?, RETRY)),
    }
}

/// Who should answer a witness. Nobody, if no VM is known and the lost pods themselves heard no host.
async fn hosts(infra: &Infra, lost: &[&Member], scope: &Scope<'_>) -> kube::Result<Vec<IpAddr>> {
    let Some(config) = &scope.observed.config else { return Ok(Vec::new()) };
    let leases = scope.controller.ledgers.leases_of(&infra.owner).await?;
    let reserved = config.dhcp.iter().flat_map(|dhcp| &dhcp.reservations).map(|reservation| reservation.ip);
    let stated = config.machines.iter().flat_map(|machine| machine.addresses);
    let mut vms: Vec<_> = leases.addresses().chain(stated).chain(reserved).collect();
    let answers = lost.iter().filter_map(|member| member.report.as_ref()?.outages.link.as_ref()?.answers).max();
    if vms.is_empty() && answers == Some(false) {
        return Ok(vms);
    }
    // Many may have gone with the node, so each witness asks others.
    rand::seq::SliceRandom::shuffle(&mut vms[..], &mut rand::rng());
    Ok(config.gateways.into_iter().chain(vms).take(MAX_HOSTS).collect())
}

async fn replace(infra: &Infra, lost: &[&Member], scope: &Scope<'_>) -> kube::Result<Outlook> {
    let (context, mut workload) = (&scope.controller.context, None);
    for (member, node) in lost.iter().filter_map(|member| Some((member, member.pod.node.as_ref()?))) {
        // The cache may be behind, and a kubelet that is back may be starting the pod again.
        let live = kinds::NODE.within(&context.client, "").list(&named(node)).await?;
        let is_lost = |node: Object| LostNode::read(&node.metadata.key(), &node.into()).is_some();
        if !live.into_iter().all(is_lost) {
            continue;
        }
        workload = change_card(member, scope).await?.or(workload);
        if force_delete(member, scope).await? {
            let name = &member.key.name;
            let note = format!("deleted pod {name} by force: node {node} is not ready, and its addresses are silent");
            context.publish(&infra.owner, [event(EventType::Warning, "Recover", "LostPodDeleted", &note)]).await;
        }
    }
    Ok(Outlook {
        workload,
        ..Outlook::new("its addresses are silent on the VLAN, so it is being replaced", Some(GRACE))
    })
}

/// It comes before the deletion, since the StatefulSet makes the successor at once.
async fn change_card(lost: &Member, scope: &Scope<'_>) -> kube::Result<Option<StatefulSet>> {
    let networks = scope.observed.applied_template().and_then(|template| card::after_loss(template, &lost.pod.uid));
    let Some((set, networks)) = scope.observed.workload().zip(networks) else { return Ok(None) };
    let (context, key) = (&scope.controller.context, set.metadata.key());
    let patch = json!({"spec": {"template": {"metadata": {"annotations": {NETWORKS_ANNOTATION: networks}}}}});
    context.metrics.writing(kinds::STATEFUL_SET, "apply");
    let api = Api::namespaced(context.client.clone(), &key.namespace);
    api.patch(&key.name, &PatchParams::default(), &Patch::Merge(patch)).await.map(Some)
}

/// Does not wait for the kubelet. Returns whether the pod was still there.
async fn force_delete(member: &Member, scope: &Scope<'_>) -> kube::Result<bool> {
    let (context, key) = (&scope.controller.context, &member.key);
    tracing::info!(pod = %key, "deleting by force");
    context.metrics.writing(kinds::POD, "delete");
    let this_one = Preconditions { uid: Some(member.pod.uid.clone()), resource_version: None };
    let params = DeleteParams::background().grace_period(0).preconditions(this_one);
    match kinds::POD.within(&context.client, &key.namespace).delete(&key.name, &params).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// The controller may list nodes and pods, but not get them.
fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}
