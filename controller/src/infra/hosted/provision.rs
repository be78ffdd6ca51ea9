//! Keeps an Infra for each HostedCluster that asks for one, and tells a cluster in an Event what is wrong with its request.
//!
//! The Infra has no owner reference: a foreground deletion would take it first, and the cluster's teardown needs it.

use std::{collections::HashMap, time::Duration};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    api::{Patch, PatchParams},
    runtime::events::{EventType, Recorder},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use tombolo_api::{
    field::{FieldError, FieldPath},
    grant,
    hosted::{HostedCluster, InfraRequest, PROVISIONED_LABEL, annotations, check_departure},
    infra::{Authorship, OVERRIDE_ANNOTATION, Offline, SubmittedInfra, admit},
    kinds::{HOSTED_CLUSTER, INFRA, ResourceKind, Typed},
    meta::Meta,
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::Apis,
    reconcile::{
        children::{Rendered, explain, is_refusal},
        driver::Context,
        events::event,
        owner::MANAGER,
    },
};

use crate::infra::controller::InfraController;

/// For failures, and for refusals whose cause may go unseen, such as a conflict.
const RETRY: Duration = Duration::from_secs(10);
/// The API server keeps an Event for an hour.
const REPEAT: Duration = Duration::from_secs(30 * 60);

/// An Event's reason and message.
#[derive(Clone, PartialEq)]
struct Warning(&'static str, String);

/// An Infra as a cluster's annotations describe it, which may not decode.
#[derive(Serialize, Deserialize)]
struct Manifest(Value);

impl Typed for Manifest {
    const KIND: ResourceKind = INFRA;
}

/// `changes` names HostedClusters, and Infras that may be theirs.
pub async fn run(controller: &InfraController, changes: impl Stream<Item = ObjectKey>) {
    let Context { client, metrics, .. } = &controller.context;
    let recorder = Recorder::new(client.clone(), MANAGER.into());
    metrics.will_reconcile(HOSTED_CLUSTER);
    let mut changes = std::pin::pin!(changes.ready_chunks(1024));
    let mut published: HashMap<ObjectKey, (Warning, Instant)> = HashMap::new();
    let (mut pending, mut next_retry) = (Vec::new(), Instant::now() + RETRY);
    loop {
        let mut keys = timeout_at(next_retry, changes.next()).await.ok().flatten().unwrap_or_default();
        if next_retry <= Instant::now() {
            keys.append(&mut pending);
            next_retry = Instant::now() + RETRY;
        }
        keys.retain(|key| controller.caches.watched.contains(&key.namespace));
        keys.sort();
        keys.dedup();
        for key in keys {
            let cluster = controller.caches.hosted.get(&key);
            let cluster = cluster.as_ref().map(|annotated| &annotated.0);
            let started = Instant::now();
            let outcome = reconcile(&key, cluster, controller).await;
            // Every Infra passes through here, and most have no cluster.
            if cluster.is_some() || outcome.is_err() {
                metrics.reconciled(HOSTED_CLUSTER, outcome.is_ok(), started.elapsed());
            }
            let result = match outcome {
                Ok(Some(warning)) => {
                    let is_known =
                        published.get(&key).is_some_and(|(last, at)| *last == warning && at.elapsed() < REPEAT);
                    let sent = if is_known { Ok(()) } else { publish(&key, &warning, client, &recorder).await };
                    published.extend((!is_known && sent.is_ok()).then(|| (key.clone(), (warning, Instant::now()))));
                    sent
                }
                Err(error) => Err(error),
                Ok(None) => {
                    published.remove(&key);
                    continue;
                }
            };
            if let Err(error) = result {
                tracing::warn!(cluster = %key, %error, "cannot provision; retrying");
            }
            pending.push(key);
        }
    }
}

async fn reconcile(
    key: &ObjectKey,
    cluster: Option<&HostedCluster>,
    controller: &InfraController,
) -> kube::Result<Option<Warning>> {
    let Some(cluster) = cluster else { return remove(key, controller).await };
    let warning = match &cluster.request {
        InfraRequest::Provision(manifest) => provision(cluster, manifest, controller).await?,
        InfraRequest::Attach(infra) if infra != key && controller.caches.networks.infras.get(infra).is_some() => {
            remove(key, controller).await?
        }
        InfraRequest::Attach(infra) if controller.caches.networks.infras.get(infra).is_none() => Some(Warning(
            "InfraNotFound",
            format!("{}: Infra {infra} does not exist", annotations::path(annotations::INFRA)),
        )),
        // Nothing is taken away for a request that cannot be met.
        InfraRequest::Attach(_) | InfraRequest::Unclear => None,
    };
    Ok(warning.or_else(|| invalid(cluster.faults.iter().map(ToString::to_string))))
}

fn invalid(errors: impl Iterator<Item = String>) -> Option<Warning> {
    let errors: Vec<_> = errors.collect();
    (!errors.is_empty()).then(|| Warning("InvalidAnnotation", errors.join("; ")))
}

async fn provision(
    cluster: &HostedCluster,
    manifest: &Value,
    controller: &InfraController,
) -> kube::Result<Option<Warning>> {
    let key = &cluster.key;
    let api = INFRA.within(&controller.context.client, &key.namespace);
    let live = api.get_opt(&key.name).await?;
    if live.as_ref().is_some_and(|live| live.metadata.label(PROVISIONED_LABEL) != Some("true")) {
        let remedy = format!("delete it, or join it with {}", annotations::path(annotations::INFRA));
        return Ok(Some(Warning(
            "NameTaken",
            format!("Infra {key} exists and was not made for this cluster; {remedy}"),
        )));
    }
    let wanted = Rendered::new(&Manifest(manifest.clone()));
    if live.is_some_and(|live| wanted.is_met_by(&live.into())) {
        return Ok(None);
    }
    // The webhook may be bypassed, and cannot say which annotation is meant.
    let errors = admit(&SubmittedInfra::read(manifest, ""), None, &Authorship::All, &Offline).findings.errors;
    let by_annotation = |error: FieldError| FieldError { path: annotations::behind(&error.path), ..error }.to_string();
    if let Some(warning) = invalid(errors.into_iter().map(by_annotation)) {
        return Ok(Some(warning));
    }
    if let Some(request) = cluster.request_grant()
        && !controller.grant_records.store.granted(&cluster.uid, &cluster.proofs).await?.contains(&request)
    {
        return Ok(Some(Warning("RefNotPermitted", grant::refusal(&[request], "hostedcluster", key))));
    }
    controller.context.metrics.writing(INFRA, "apply");
    match api.patch(&key.name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&wanted.object)).await {
        Ok(_) => Ok(None),
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 422) => {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let by_annotation = causes.map(|cause| {
                format!("{}: {}", annotations::behind(&FieldPath::from(cause.field.clone())), cause.message)
            });
            let message =
                invalid(by_annotation).map_or_else(|| explain(&kube::Error::Api(status)), |warning| warning.1);
            Ok(Some(Warning("InfraRefused", message)))
        }
        Err(error) => Err(error),
    }
}

/// Deletes the cluster's own Infra, if it has one, no other cluster has joined it, and the API server confirms that it
/// is no longer wanted. A cluster that lives on needs the token, which the webhook may not have been there to ask for.
async fn remove(key: &ObjectKey, controller: &InfraController) -> kube::Result<Option<Warning>> {
    let Some(infra) = controller.caches.networks.infras.get(key).filter(|infra| infra.provisioned.is_some()) else {
        return Ok(None);
    };
    if controller.caches.hosted.by_index(&key.to_string()).iter().any(|(cluster, _)| cluster != key) {
        return Ok(None);
    }
    let live = match HOSTED_CLUSTER.within(&controller.context.client, &key.namespace).get(&key.name).await {
        Err(kube::Error::Api(status)) if status.code == 404 => None,
        result => Some(result?),
    };
    let has_cluster = live.is_some();
    if let Some(live) = live {
        let permit = live.metadata.annotation(OVERRIDE_ANNOTATION).map(str::to_owned);
        let cluster = HostedCluster::read(key.clone(), &live.into());
        if cluster.is_some_and(|it| it.infra().is_none_or(|wanted| wanted == key)) {
            return Ok(None);
        }
        if let Some(error) = check_departure(key, &infra.uid, permit.as_deref()).filter(|_| infra.has_served()) {
            return Ok(Some(Warning("InfraKept", error.message())));
        }
    }
    match controller.children.delete(INFRA, key, &infra.uid).await {
        // With no cluster left to tell, the error is logged.
        Err(error) if is_refusal(&error) && has_cluster => Ok(Some(Warning("InfraKept", explain(&error)))),
        outcome => outcome.map(|()| None),
    }
}

async fn publish(
    key: &ObjectKey,
    Warning(reason, message): &Warning,
    client: &Client,
    recorder: &Recorder,
) -> kube::Result<()> {
    // One that has dropped its annotations is in no cache.
    let cluster = HOSTED_CLUSTER.metadata_within(client, &key.namespace).get(&key.name).await?;
    let about = ObjectReference {
        api_version: Some(HOSTED_CLUSTER.api_version.to_owned()),
        kind: Some(HOSTED_CLUSTER.name.to_owned()),
        namespace: Some(key.namespace.clone()),
        name: Some(key.name.clone()),
        uid: cluster.metadata.uid,
        ..Default::default()
    };
    recorder.publish(&event(EventType::Warning, "Provision", reason, message), &about).await
}
