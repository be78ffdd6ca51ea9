//! Taking a data plane away: pods first, so that they can write their last leases and so that no successor on the
//! network starts beside them; then the other objects; then the claim, with which the leases stay; then the ledger.

use std::{collections::HashMap, time::Duration};

use tokio::time::{sleep, timeout};
use tombolo_api::{dataplane::lease::Time, kinds, meta::Meta};
use tombolo_runtime::{
    cluster::Apis,
    reconcile::{owner::Owner, queue::paced},
};

use super::{pods, side_pods};
use crate::infra::{
    balancers::mirrors,
    controller::{Infra, InfraController, Scope},
    render::Purpose,
    store::{ledgers, restore},
};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);
const SWEEP_PAUSE: Duration = Duration::from_secs(2);

/// Returns whether all is gone.
async fn retire(owner: &Owner, keeps_ledger: bool, scope: &Scope<'_>) -> kube::Result<bool> {
    let Scope { controller, observed, .. } = scope;
    // A witness stays for as long as the pod that it is for.
    side_pods::prune(owner, Purpose::Trial, None, scope).await?;
    if observed.workload().is_some() || !observed.pods.is_empty() {
        pods::stop(scope).await?;
        return Ok(false);
    }
    if !mirrors::withdraw(&owner.key, controller).await? {
        return Ok(false);
    }
    controller.children.prune(owner, |kind, key| observed.ledger.contains(kind, key)).await?;
    controller.claims.release(owner, None, false).await?;
    controller.children.prune(owner, |kind, key| keeps_ledger && observed.ledger.contains(kind, key)).await?;
    Ok(true)
}

/// For an Infra with no component on. It keeps its ledger, and its finalizer only while it has pods.
pub async fn idle(infra: &mut Infra, scope: &Scope<'_>) -> kube::Result<()> {
    retire(&infra.owner, true, scope).await?;
    infra.set_finalizer(infra.has_finalizer() && !scope.observed.pods.is_empty(), &scope.controller.context).await
}

/// Returns whether the Infra is free to go.
pub async fn remove_all(owner: &Owner, scope: &Scope<'_>) -> kube::Result<bool> {
    // With its claim lost, the leases have nowhere to go, so the ledger is left to the sweep.
    if !retire(owner, !scope.controller.claims.holds_any(owner), scope).await? {
        return Ok(false);
    }
    scope.controller.grant_records.remove_all(&owner.uid).await.map(|()| true)
}

/// An Infra whose finalizer was removed by hand leaves its claim, its ledger and its policies in other namespaces. The
/// garbage collector takes the rest.
pub async fn sweep_forever(controller: &InfraController) {
    let mut orphans = HashMap::new();
    loop {
        sleep(paced(SWEEP_PAUSE, controller.infras.count())).await;
        let swept = async {
            sweep(&mut orphans, controller).await?;
            controller.claims.expire_retained_leases().await
        };
        let expiry = swept.await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot remove what deleted Infras left");
            Some(0)
        });
        let next = orphans.values().copied().chain(expiry).min();
        let pause = next.map_or(SWEEP_PERIOD, |next| Duration::from_secs(next.saturating_sub(ledgers::now())));
        let _ = timeout(pause.min(SWEEP_PERIOD), controller.caches.queues.sweeper.notified()).await;
    }
}

/// `orphans` has, by UID, when the leases end of each ledger whose Infra and claim are both gone. Nothing says which
/// network such a ledger is for, so it waits for an Infra of the same name.
async fn sweep(orphans: &mut HashMap<String, Time>, controller: &InfraController) -> kube::Result<()> {
    let InfraController { caches, children, claims, ledgers, .. } = controller;
    let is_gone = |owner: &Owner| caches.networks.infras.get(&owner.key).is_none_or(|infra| infra.uid != owner.uid);
    let mut owners: Vec<_> = claims
        .holders()
        .chain(children.owners(kinds::NETWORK_POLICY))
        .chain(ledgers.owners())
        .filter(is_gone)
        .collect();
    owners.sort_by(|a, b| (&a.uid, &a.key).cmp(&(&b.uid, &b.key)));
    owners.dedup();
    orphans.retain(|uid, _| owners.iter().any(|owner| owner.uid == *uid));
    for owner in owners {
        // The cache may only be behind.
        let api = kinds::INFRA.metadata_within(&controller.context.client, &owner.key.namespace);
        let live = api.get_opt(&owner.key.name).await?;
        let has_pods = caches.pods.by_index(&owner.key.to_string()).iter().any(|(_, pod)| pod.owner_uid == owner.uid);
        if live.as_ref().is_some_and(|infra| infra.metadata.uid.as_ref() == Some(&owner.uid)) || has_pods {
            continue;
        }
        // What a restore has brought keeps the addresses and leases until its Infra has taken them over.
        let successor = live.as_ref().map(|infra| Owner::new(kinds::INFRA, owner.key.clone(), infra.metadata.uid()));
        let kept = [claims.tables_of(&owner), ledgers.shards_of(&owner)].concat();
        if !successor.is_some_and(|it| claims.holds_any(&it))
            && restore::awaits_owner(&controller.context.client, &kept).await?
        {
            continue;
        }
        if live.is_none() && !mirrors::withdraw(&owner.key, controller).await? {
            continue;
        }
        children.prune(&owner, |kind, _| kind != kinds::NETWORK_POLICY).await?;
        let had_claim = claims.holds_any(&owner);
        claims.release(&owner, None, false).await?;
        ledgers.forget(&owner);
        let until = match orphans.remove(&owner.uid) {
            Some(until) => until,
            None if had_claim => 0,
            None => ledgers.leases_of(&owner).await?.expires().unwrap_or(0),
        };
        if live.is_some() || !caches.watched.contains(&owner.key.namespace) {
            continue;
        }
        if until <= ledgers::now() {
            children.prune(&owner, |kind, _| kind != kinds::CONFIG_MAP).await?;
        } else {
            orphans.insert(owner.uid, until);
        }
    }
    Ok(())
}
