//! Taking a data plane away: pods first, so that they can write their last leases and so that no successor on the
//! network starts beside them; then the other objects; then the claim, with which the leases stay; then the ledger.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tombolo_api::{dataplane::lease::Time, value::ObjectKey};
use tombolo_runtime::{
    cluster::{
        Apis,
        kinds::{self, ResourceKind},
    },
    reconcile::{
        children::{explain, is_refusal},
        owner::Owner,
        queue::Action,
    },
};

use super::{
    Context, ledgers,
    problem::{Problem, Reason},
    reconcile::RECHECK,
    running::Running,
    status::{self, Progress},
    stored::Stored,
};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);
const SWEEP_PAUSE: Duration = Duration::from_secs(2);

/// Returns whether all is gone, but for what `keep` names.
pub async fn retire(
    owner: &Owner,
    running: &Running,
    context: &Context,
    keep: impl Fn(ResourceKind, &ObjectKey) -> bool,
) -> Result<bool, kube::Error> {
    if !running.workload.is_null() || !running.pods.is_empty() {
        running.stop(owner, context).await?;
        return Ok(false);
    }
    context.children.prune(owner, |kind, key| running.is_ledger(kind, key) || keep(kind, key)).await?;
    context.claims.narrow(owner, None, false, context).await?;
    context.children.prune(owner, keep).await?;
    Ok(true)
}

pub async fn finalize(infra: &mut Stored, running: &Running, context: &Context) -> Result<Action, kube::Error> {
    if !infra.has_finalizer() {
        return Ok(None);
    }
    let (problem, again) = match remove_all(infra, running, context).await {
        Ok(true) => return Ok(None),
        Ok(false) => {
            let waiting = "waiting for the data plane's pods to end; a pod on a lost node ends when the node is deleted or fenced";
            (Problem::new(Reason::Deleting, waiting), None)
        }
        Err(error) if is_refusal(&error) => {
            let message = format!("the deletion waits until the API server allows this: {}", explain(&error));
            (Problem::new(Reason::DeleteFailed, message), Some(RECHECK))
        }
        Err(error) => return Err(error),
    };
    let status = status::next(infra, &infra.candidate.spec, &Progress::Blocked(problem), running, Timestamp::now());
    infra.set_status(&status, context).await.map(|()| again)
}

/// Returns whether the Infra is free to go.
async fn remove_all(infra: &mut Stored, running: &Running, context: &Context) -> Result<bool, kube::Error> {
    // With its claim lost, the leases have nowhere to go, so the ledger is left to the sweep.
    let is_unclaimed = !context.claims.holds_any(&infra.owner);
    if !retire(&infra.owner, running, context, |kind, key| is_unclaimed && running.is_ledger(kind, key)).await? {
        return Ok(false);
    }
    context.grant_records.remove_all(&infra.owner.uid).await?;
    infra.set_finalizer(false, context).await.map(|()| true)
}

/// An Infra whose finalizer was removed by hand leaves its claim, its ledger and its policies in other namespaces. The
/// garbage collector takes the rest.
pub async fn sweep_forever(context: &Context) {
    let mut orphans = HashMap::new();
    loop {
        sleep(SWEEP_PAUSE).await;
        let swept = async {
            sweep(&mut orphans, context).await?;
            context.claims.expire_bequests().await
        };
        let expiry = swept.await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot remove what deleted Infras left");
            Some(0)
        });
        let next = orphans.values().copied().chain(expiry).min();
        let pause = next.map_or(SWEEP_PERIOD, |next| Duration::from_secs(next.saturating_sub(ledgers::now())));
        let _ = timeout(pause.min(SWEEP_PERIOD), context.departures.notified()).await;
    }
}

/// `orphans` has, by UID, when the leases end of each ledger whose Infra and claim are both gone. Nothing says which
/// network such a ledger is for, so it waits for an Infra of the same name.
async fn sweep(orphans: &mut HashMap<String, Time>, context: &Context) -> Result<(), kube::Error> {
    let mut owners = context.claims.holders();
    owners.extend(context.children.owners(kinds::NETWORK_POLICY).into_iter().chain(context.ledgers.owners()));
    owners.retain(|owner| context.networks.infras.get(&owner.key).is_none_or(|infra| infra.uid != owner.uid));
    owners.sort_by(|a, b| (&a.uid, &a.key).cmp(&(&b.uid, &b.key)));
    owners.dedup();
    orphans.retain(|uid, _| owners.iter().any(|owner| owner.uid == *uid));
    for owner in owners {
        // The cache may only be behind.
        let live = kinds::INFRA.metadata_within(&context.client, &owner.key.namespace).get_opt(&owner.key.name).await?;
        let has_pods = context.pods.by_index(&owner.key.to_string()).iter().any(|(_, pod)| pod.owner_uid == owner.uid);
        if live.as_ref().is_some_and(|infra| infra.metadata.uid.as_ref() == Some(&owner.uid)) || has_pods {
            continue;
        }
        context.children.prune(&owner, |kind, _| kind != kinds::NETWORK_POLICY).await?;
        let had_claim = context.claims.holds_any(&owner);
        context.claims.narrow(&owner, None, false, context).await?;
        context.ledgers.forget(&owner);
        let until = match orphans.remove(&owner.uid) {
            Some(until) => until,
            None if had_claim => 0,
            None => context.ledgers.bequest(&owner, context).await?.expires().unwrap_or(0),
        };
        if live.is_some() || !context.watched.contains(&owner.key.namespace) {
            continue;
        }
        if until <= ledgers::now() {
            context.children.prune(&owner, |kind, _| kind != kinds::CONFIG_MAP).await?;
        } else {
            orphans.insert(owner.uid, until);
        }
    }
    Ok(())
}
