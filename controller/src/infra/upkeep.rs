//! The writes that applying a rendering does not cover.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{Api, api::PostParams};
use serde::Deserialize;
use tombolo_api::{
    dataplane::{ELECTION_KEY, FaultReason},
    infra::Availability,
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{
        Apis,
        kinds::{self, NETWORK_POLICY},
    },
    reconcile::{children::ApplyError, owner::Owner},
};

use super::{
    Context,
    context::Reader,
    policies::{Isolated, isolated},
    render::{self, Rendering},
    running::Running,
};

/// How long a pod that started without its addresses runs before another is tried.
const ADDRESS_PATIENCE: SignedDuration = SignedDuration::from_secs(20);

/// A StatefulSet never replaces a pod that is not ready, even for a corrected template. And Multus sets up a pod's
/// networks once, so a pod that started without its addresses will never get them.
pub async fn replace_stuck(
    running: &Running,
    availability: Availability,
    context: &Context,
) -> Result<(), kube::Error> {
    let workload = &running.workload;
    let is_current = workload["status"]["observedGeneration"] == workload["metadata"]["generation"];
    let revision = workload["status"]["updateRevision"].as_str().filter(|_| is_current);
    for member in running.pods.iter().filter(|member| !member.pod.is_terminating) {
        let is_outdated = !member.pod.is_ready && revision.is_some_and(|revision| revision != member.pod.revision);
        let lacks_addresses = availability == Availability::Single
            && member.has_fault(FaultReason::AddressMissing)
            && Timestamp::now().duration_since(member.pod.created) > ADDRESS_PATIENCE;
        if is_outdated || lacks_addresses {
            context.children.delete(kinds::POD, &member.key, &member.pod.uid).await?;
        }
    }
    Ok(())
}

/// A pod's token is void once its ServiceAccount is deleted, and the kubelet fetches another only after most of an
/// hour. Call this before the account is made again: should the controller stop in between, it is still missing.
pub async fn end_pods_with_no_account(key: &ObjectKey, running: &Running, context: &Context) -> Result<(), ApplyError> {
    let kind = kinds::SERVICE_ACCOUNT;
    if running.pods.is_empty() || context.children.find(kind, key).is_some() {
        return Ok(());
    }
    let failed = |error| ApplyError::Api { kind, key: key.clone(), source: Box::new(error) };
    match kind.metadata_within(&context.client, &key.namespace).get_opt(&key.name).await.map_err(failed)? {
        Some(_) => Ok(()),
        None => running.end_pods(context).await.map_err(failed),
    }
}

/// The controller may create Secrets but not read them, so it tries whenever a pod has yet to start, and the API
/// server says if the key is there. Pods with different keys would both hold the addresses, so those that may have a
/// lost key end before a new one is made.
pub async fn ensure_election_key(
    owner: &Owner,
    key: &ObjectKey,
    rendering: &Rendering,
    running: &Running,
    context: &Context,
) -> Result<(), ApplyError> {
    let pods = &running.pods;
    if !pods.is_empty() && pods.iter().all(|member| member.pod.has_started && member.pod.link == rendering.link) {
        return Ok(());
    }
    let failed = |error| ApplyError::Api { kind: kinds::SECRET, key: key.clone(), source: Box::new(error) };
    let secret = Secret {
        metadata: serde_json::from_value(owner.legacy_metadata(key))
            .map_err(kube::Error::SerdeError)
            .map_err(failed)?,
        data: Some([(ELECTION_KEY.to_owned(), ByteString(rand::random::<[u8; 32]>().to_vec()))].into()),
        ..Default::default()
    };
    let secret = &secret;
    let is_new = |dry_run| async move {
        context.metrics.writing(kinds::SECRET, "create");
        let params = PostParams { dry_run, ..PostParams::default() };
        match Api::namespaced(context.client.clone(), &key.namespace).create(&params, secret).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(false),
            result => result.map(|_| true).map_err(failed),
        }
    };
    if pods.iter().any(|member| member.pod.link == rendering.link) {
        if !is_new(true).await? {
            return Ok(());
        }
        running.end_pods(context).await.map_err(failed)?;
    }
    is_new(false).await.map(drop)
}

/// A blocked Infra keeps what it has, but for a policy that has become the only one to isolate a backend's pods.
pub async fn withdraw_unbacked_policies(owner: &Owner, reader: &Reader<'_>) -> Result<(), kube::Error> {
    let children = &reader.context.children;
    let own = render::base_key(&owner.key);
    let is_backed = |key: &ObjectKey| {
        let ours = LabelSelector::deserialize(&children.legacy_get(NETWORK_POLICY, key)["spec"]["podSelector"])
            .unwrap_or_default();
        match isolated(&ours.match_labels.clone().unwrap_or_default(), &reader.policies(&key.namespace)) {
            Isolated::All => true,
            Isolated::Only(selectors) => selectors.contains(&ours),
        }
    };
    children.prune(owner, |kind, key| kind != NETWORK_POLICY || *key == own || is_backed(key)).await
}
