//! Keeps an Infra for each HostedCluster that asks for one, and tells a cluster in an Event what is wrong with its wish.
//!
//! The Infra has no owner reference: a foreground deletion would take it first, and the cluster's teardown needs it.

use std::{collections::HashMap, time::Duration};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    api::{Patch, PatchParams},
    runtime::events::EventType,
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tombolo_api::{
    field::{FieldError, FieldPath},
    grant,
    hosted::{HostedCluster, InfraRequest, PROVISIONED_LABEL, annotations, check_departure},
    infra::{Authorship, Candidate, OVERRIDE_ANNOTATION, Offline, admit},
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{
        Apis,
        kinds::{HOSTED_CLUSTER, INFRA},
    },
    reconcile::{
        children::{Rendered, explain, is_refusal},
        owner::MANAGER,
    },
};

use super::{Context, events};

/// For failures, and for refusals whose cause may go unseen, such as a conflict.
const RETRY: Duration = Duration::from_secs(10);
/// The API server keeps an Event for an hour.
const REPEAT: Duration = Duration::from_secs(30 * 60);

/// An Event's reason and message.
#[derive(Clone, PartialEq)]
struct Complaint(&'static str, String);

/// `changes` names HostedClusters, and Infras that may be theirs.
pub async fn run(context: &Context, changes: impl Stream<Item = ObjectKey>) {
    context.metrics.will_reconcile(HOSTED_CLUSTER);
    let mut changes = std::pin::pin!(changes.ready_chunks(1024));
    let mut told: HashMap<ObjectKey, (Complaint, Instant)> = HashMap::new();
    let (mut unsettled, mut next_retry) = (Vec::new(), Instant::now() + RETRY);
    loop {
        let mut keys = timeout_at(next_retry, changes.next()).await.ok().flatten().unwrap_or_default();
        if next_retry <= Instant::now() {
            keys.append(&mut unsettled);
            next_retry = Instant::now() + RETRY;
        }
        keys.retain(|key| context.watched.contains(&key.namespace));
        keys.sort();
        keys.dedup();
        for key in keys {
            let cluster = context.hosted.get(&key);
            let cluster = cluster.as_ref().map(|annotated| &annotated.0);
            let started = Instant::now();
            let settled = settle(&key, cluster, context).await;
            // Every Infra passes through here, and most have no cluster.
            if cluster.is_some() || settled.is_err() {
                context.metrics.reconciled(HOSTED_CLUSTER, settled.is_ok(), started.elapsed());
            }
            let result = match settled {
                Ok(Some(complaint)) => {
                    let is_known = told.get(&key).is_some_and(|(last, at)| *last == complaint && at.elapsed() < REPEAT);
                    let sent = if is_known { Ok(()) } else { tell(context, &key, &complaint).await };
                    told.extend((!is_known && sent.is_ok()).then(|| (key.clone(), (complaint, Instant::now()))));
                    sent
                }
                Err(error) => Err(error),
                Ok(None) => {
                    told.remove(&key);
                    continue;
                }
            };
            if let Err(error) = result {
                tracing::warn!(cluster = %key, %error, "cannot provision; retrying");
            }
            unsettled.push(key);
        }
    }
}

async fn settle(
    key: &ObjectKey,
    cluster: Option<&HostedCluster>,
    context: &Context,
) -> Result<Option<Complaint>, kube::Error> {
    let Some(cluster) = cluster else { return remove(key, context).await };
    let complaint = match &cluster.request {
        InfraRequest::Provision(manifest) => provide(cluster, manifest, context).await?,
        InfraRequest::Attach(infra) if infra != key && context.networks.infras.get(infra).is_some() => {
            remove(key, context).await?
        }
        InfraRequest::Attach(infra) if context.networks.infras.get(infra).is_none() => Some(Complaint(
            "InfraNotFound",
            format!("{}: Infra {infra} does not exist", annotations::path(annotations::INFRA)),
        )),
        // Nothing is taken away for a wish that cannot be met.
        InfraRequest::Attach(_) | InfraRequest::Unclear => None,
    };
    Ok(complaint.or_else(|| invalid(cluster.faults.iter().map(ToString::to_string))))
}

fn invalid(errors: impl Iterator<Item = String>) -> Option<Complaint> {
    let errors: Vec<_> = errors.collect();
    (!errors.is_empty()).then(|| Complaint("InvalidAnnotation", errors.join("; ")))
}

async fn provide(
    cluster: &HostedCluster,
    manifest: &Value,
    context: &Context,
) -> Result<Option<Complaint>, kube::Error> {
    let key = &cluster.key;
    let api = INFRA.within(&context.client, &key.namespace);
    let live = json!(api.get_opt(&key.name).await?);
    if !live.is_null() && live["metadata"]["labels"][PROVISIONED_LABEL] != "true" {
        let remedy = format!("delete it, or join it with {}", annotations::path(annotations::INFRA));
        return Ok(Some(Complaint(
            "NameTaken",
            format!("Infra {key} exists and was not made for this cluster; {remedy}"),
        )));
    }
    let wanted = Rendered::legacy_whole(INFRA, key.clone(), manifest.clone());
    if wanted.is_met_by(&live) {
        return Ok(None);
    }
    // The webhook may be bypassed, and cannot say which annotation is meant.
    let errors = admit(&Candidate::read(manifest, ""), None, &Authorship::All, &Offline).findings.errors;
    let by_annotation = |error: FieldError| FieldError { path: annotations::behind(&error.path), ..error }.to_string();
    if let Some(complaint) = invalid(errors.into_iter().map(by_annotation)) {
        return Ok(Some(complaint));
    }
    if let Some(wish) = cluster.request_grant()
        && !context.grant_records.store.granted(&cluster.uid, &cluster.proofs).await?.contains(&wish)
    {
        return Ok(Some(Complaint("RefNotPermitted", grant::refusal(&[wish], "hostedcluster", key))));
    }
    context.metrics.writing(INFRA, "apply");
    match api.patch(&key.name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&wanted.object)).await {
        Ok(_) => Ok(None),
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 422) => {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let by_annotation = causes.map(|cause| {
                format!("{}: {}", annotations::behind(&FieldPath::from(cause.field.clone())), cause.message)
            });
            let message =
                invalid(by_annotation).map_or_else(|| explain(&kube::Error::Api(status)), |complaint| complaint.1);
            Ok(Some(Complaint("InfraRefused", message)))
        }
        Err(error) => Err(error),
    }
}

/// Deletes the cluster's own Infra, if it has one, no other cluster has joined it, and the API server confirms that it
/// is no longer wanted. A cluster that lives on needs the token, which the webhook may not have been there to ask for.
async fn remove(key: &ObjectKey, context: &Context) -> Result<Option<Complaint>, kube::Error> {
    let Some(infra) = context.networks.infras.get(key).filter(|infra| infra.provisioned.is_some()) else {
        return Ok(None);
    };
    if context.hosted.by_index(&key.to_string()).iter().any(|(guest, _)| guest != key) {
        return Ok(None);
    }
    let live = match HOSTED_CLUSTER.within(&context.client, &key.namespace).get(&key.name).await {
        Err(kube::Error::Api(status)) if status.code == 404 => None,
        result => Some(json!(result?)),
    };
    let has_cluster = live.is_some();
    if let Some(live) = live {
        if HostedCluster::read(key.clone(), &live).is_some_and(|it| it.infra().is_none_or(|wanted| wanted == key)) {
            return Ok(None);
        }
        let permit = live["metadata"]["annotations"][OVERRIDE_ANNOTATION].as_str();
        if let Some(error) = check_departure(key, &infra.uid, permit).filter(|_| infra.has_served()) {
            return Ok(Some(Complaint("InfraKept", error.message())));
        }
    }
    match context.children.delete(INFRA, key, &infra.uid).await {
        // With no cluster left to tell, the error is logged.
        Err(error) if is_refusal(&error) && has_cluster => Ok(Some(Complaint("InfraKept", explain(&error)))),
        outcome => outcome.map(|()| None),
    }
}

async fn tell(context: &Context, key: &ObjectKey, Complaint(reason, message): &Complaint) -> Result<(), kube::Error> {
    // One that has dropped its annotations is in no cache.
    let cluster = HOSTED_CLUSTER.metadata_within(&context.client, &key.namespace).get(&key.name).await?;
    let about = ObjectReference {
        api_version: Some(HOSTED_CLUSTER.api_version.to_owned()),
        kind: Some(HOSTED_CLUSTER.name.to_owned()),
        namespace: Some(key.namespace.clone()),
        name: Some(key.name.clone()),
        uid: cluster.metadata.uid,
        ..Default::default()
    };
    context.recorder.publish(&events::event(EventType::Warning, "Provision", reason, message), &about).await
}
