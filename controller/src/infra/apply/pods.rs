//! When the data plane's pods are stopped or replaced, beyond what their StatefulSet does.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api,
    api::{DeleteParams, PostParams},
};
use tombolo_api::{
    dataplane::{ComponentErrorReason, ELECTION_KEY},
    infra::Availability,
    kinds,
    meta::Meta,
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::Apis,
    reconcile::{children::ApplyError, owner::Owner},
};

use crate::infra::{
    controller::{Infra, Scope},
    observe::Member,
    oooi::{self, ServedBy},
    problem::Stop,
};

/// How long a pod that started without its addresses runs before another is tried.
const ADDRESS_TIMEOUT: SignedDuration = SignedDuration::from_secs(20);

/// Deletes the StatefulSet, or the pods that outlived one deleted with `--cascade=orphan`.
pub async fn stop(scope: &Scope<'_>) -> kube::Result<()> {
    match scope.observed.workload() {
        Some(set) => {
            scope.controller.children.delete(kinds::STATEFUL_SET, &set.metadata.key(), set.metadata.uid()).await
        }
        None => end(|_| true, scope).await,
    }
}

async fn end(is_picked: impl Fn(&Member) -> bool, scope: &Scope<'_>) -> kube::Result<()> {
    for member in &scope.observed.pods {
        if !member.pod.is_terminating && is_picked(member) {
            scope.controller.children.delete(kinds::POD, &member.key, &member.pod.uid).await?;
        }
    }
    Ok(())
}

/// Fails if oooi serves the Infra. A data plane that runs is then stopped, and its ledger stays.
pub async fn yield_to_oooi(infra: &Infra, scope: &Scope<'_>) -> Result<(), Stop> {
    let servers = scope.controller.caches.oooi.by_index(&infra.owner.key.to_string());
    let names: Vec<_> = servers.into_iter().map(|(pod, _)| pod.name).collect();
    if ServedBy::decide(infra.object.served_by, &infra.status, !names.is_empty()) == ServedBy::Tombolo {
        return Ok(());
    }
    stop(scope).await?;
    Err(oooi::awaiting_migration(&infra.owner.key, &names).into())
}

/// Keeps any new pod from starting where it would forward packets.
pub async fn hold_back(infra: &Infra, scope: &Scope<'_>) -> kube::Result<()> {
    let (observed, context) = (&scope.observed, &scope.controller.context);
    let is_holder = |member: &Member| infra.status.holder.as_ref().is_some_and(|holder| holder.uid == member.pod.uid);
    // These have only just started, and so serve nobody yet.
    if observed.forwards() && !observed.pods.iter().any(is_holder) {
        return stop(scope).await;
    }
    // Without their StatefulSet the pods serve on, and none is replaced. The next one adopts them.
    if scope.lookup.nodes_forward()
        && let Some(set) = observed.workload().filter(|set| !set.metadata.is_terminating())
    {
        let key = set.metadata.key();
        context.metrics.writing(kinds::STATEFUL_SET, "delete");
        kinds::STATEFUL_SET.within(&context.client, &key.namespace).delete(&key.name, &DeleteParams::orphan()).await?;
    }
    Ok(())
}

/// A StatefulSet never replaces a pod that is not ready, even for a corrected template. And Multus sets up a pod's
/// networks once, so a pod that started without its addresses will never get them.
pub async fn replace_stuck(availability: Availability, scope: &Scope<'_>) -> kube::Result<()> {
    let revision = scope.observed.update_revision();
    let is_stuck = |member: &Member| {
        let is_outdated = !member.pod.is_ready && revision.is_some_and(|revision| revision != member.pod.revision);
        let lacks_addresses = availability == Availability::Single
            && member.has_fault(ComponentErrorReason::AddressMissing)
            && Timestamp::now().duration_since(member.pod.created) > ADDRESS_TIMEOUT;
        is_outdated || lacks_addresses
    };
    end(is_stuck, scope).await
}

/// A pod's token is void once its ServiceAccount is deleted, and the kubelet fetches another only after most of an
/// hour. Call this before the account is made again: should the controller stop in between, it is still missing.
pub async fn end_if_account_is_missing(key: &ObjectKey, scope: &Scope<'_>) -> Result<(), ApplyError> {
    let (kind, controller) = (kinds::SERVICE_ACCOUNT, scope.controller);
    if scope.observed.pods.is_empty() || controller.children.find(kind, key).is_some() {
        return Ok(());
    }
    let failed = |error| ApplyError::Api { kind, key: key.clone(), source: Box::new(error) };
    match kind.metadata_within(&controller.context.client, &key.namespace).get_opt(&key.name).await.map_err(failed)? {
        Some(_) => Ok(()),
        None => end(|_| true, scope).await.map_err(failed),
    }
}

/// The controller may create Secrets but not read them, so it tries whenever a pod has yet to start, and the API
/// server says if the key is there. Pods with different keys would both hold the addresses, so those that may have a
/// lost key end before a new one is made.
pub async fn ensure_election_key(
    owner: &Owner,
    key: &ObjectKey,
    link: &str,
    scope: &Scope<'_>,
) -> Result<(), ApplyError> {
    let (pods, context) = (&scope.observed.pods, &scope.controller.context);
    if !pods.is_empty() && pods.iter().all(|member| member.pod.has_started && member.pod.link == link) {
        return Ok(());
    }
    let failed = |error| ApplyError::Api { kind: kinds::SECRET, key: key.clone(), source: Box::new(error) };
    let secret = &Secret {
        metadata: owner.metadata(key),
        data: Some([(ELECTION_KEY.to_owned(), ByteString(rand::random::<[u8; 32]>().to_vec()))].into()),
        ..Default::default()
    };
    let is_new = |dry_run| async move {
        context.metrics.writing(kinds::SECRET, "create");
        let params = PostParams { dry_run, ..PostParams::default() };
        match Api::namespaced(context.client.clone(), &key.namespace).create(&params, secret).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(false),
            result => result.map(|_| true).map_err(failed),
        }
    };
    if pods.iter().any(|member| member.pod.link == link) {
        if !is_new(true).await? {
            return Ok(());
        }
        end(|_| true, scope).await.map_err(failed)?;
    }
    is_new(false).await.map(drop)
}
