//! Keeps an Infra for each control plane that asks for one, and tells a cluster in an Event what is wrong with its request.
//!
//! The Infra has no owner reference: a foreground deletion would take it first, and the cluster's teardown needs it.

use std::{collections::HashMap, time::Duration};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    runtime::events::{EventType, Recorder},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use tombolo_api::{
    field::{FieldError, FieldPath},
    grant,
    hosted::{ClusterRef, HostedCluster, InfraRequest, annotations, check_departure, providers, provisioned_for},
    infra::{Authorship, OVERRIDE_ANNOTATION, Offline, PAUSED_ANNOTATION, SubmittedInfra, admit},
    kinds::{INFRA, ResourceKind, Typed},
    meta::Meta,
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{Apis, Object},
    reconcile::{
        children::{Rendered, explain, is_refusal},
        driver::Context,
        events::event,
        owner::MANAGER,
    },
};

use super::join::check_readable;
use crate::infra::{controller::InfraController, store::restore};

const CONCURRENCY: usize = 8;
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

/// `changes` names control planes, and Infras that may be theirs.
pub async fn run(controller: &InfraController, changes: impl Stream<Item = ObjectKey>) {
    let Context { client, metrics, .. } = &controller.context;
    let recorder = Recorder::new(client.clone(), MANAGER.into());
    providers::kinds().for_each(|kind| metrics.will_reconcile(kind));
    let mut changes = std::pin::pin!(changes.ready_chunks(1024));
    let mut published: HashMap<ClusterRef, (Warning, Instant)> = HashMap::new();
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
        let outcomes = stream::iter(keys).map(|key| reconcile_each_kind(key, controller)).buffer_unordered(CONCURRENCY);
        let outcomes: Vec<_> = outcomes.concat().await;
        for (object, outcome) in outcomes {
            let result = match outcome {
                Ok(Some(warning)) => {
                    let is_known =
                        published.get(&object).is_some_and(|(last, at)| *last == warning && at.elapsed() < REPEAT);
                    let sent = if is_known { Ok(()) } else { publish(&object, &warning, client, &recorder).await };
                    published.extend((!is_known && sent.is_ok()).then(|| (object.clone(), (warning, Instant::now()))));
                    sent
                }
                Err(error) => Err(error),
                Ok(None) => {
                    published.remove(&object);
                    continue;
                }
            };
            if let Err(error) = result {
                tracing::warn!(cluster = %object.key, %error, "cannot provision; retrying");
            }
            pending.push(object.key);
        }
    }
}

/// One after another, since they would all make the same Infra.
async fn reconcile_each_kind(
    key: ObjectKey,
    controller: &InfraController,
) -> Vec<(ClusterRef, kube::Result<Option<Warning>>)> {
    let mut outcomes = Vec::new();
    for object in providers::kinds().map(|kind| ClusterRef { kind, key: key.clone() }) {
        let (cluster, started) = (controller.caches.hosted.annotated(&object), Instant::now());
        let outcome = reconcile(&object, cluster.as_ref(), controller).await;
        // Every Infra passes through here, and most have no cluster.
        if cluster.is_some() || outcome.is_err() {
            controller.context.metrics.reconciled(object.kind, outcome.is_ok(), started.elapsed());
        }
        outcomes.push((object, outcome));
    }
    outcomes
}

async fn reconcile(
    object: &ClusterRef,
    cluster: Option<&HostedCluster>,
    controller: &InfraController,
) -> kube::Result<Option<Warning>> {
    let Some(cluster) = cluster else { return remove(object, controller).await };
    let warning = match &cluster.request {
        InfraRequest::Provision(manifest) => provision(cluster, manifest, controller).await?,
        InfraRequest::Attach(infra)
            if *infra != object.key && controller.caches.networks.infras.get(infra).is_some() =>
        {
            remove(object, controller).await?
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
    if live.as_ref().is_some_and(|live| provisioned_for(&live.metadata) != Some(cluster.kind)) {
        let remedy = format!("delete it, or join it with {}", annotations::path(annotations::INFRA));
        return Ok(Some(Warning(
            "NameTaken",
            format!("Infra {key} exists and was not made for this cluster; {remedy}"),
        )));
    }
    let wanted = Rendered::new(&Manifest(manifest.clone()));
    match live {
        Some(live) => {
            let is_paused = live.metadata.annotation(PAUSED_ANNOTATION) == Some("true");
            if wanted.is_met_by(&live.into()) {
                return Ok(None);
            } else if is_paused {
                return Ok(Some(paused(key)));
            }
        }
        None => {
            if let Some(until) = restore::infra_deadline(&controller.context.client, cluster).await? {
                let message = format!(
                    "the cluster was restored from a backup, so it waits for Infra {key}; restore that, or at {until} \
                     it gets a new one"
                );
                return Ok(Some(Warning("AwaitingRestore", message)));
            }
        }
    }
    // The webhook may be bypassed, and cannot say which annotation is meant.
    let errors = admit(&SubmittedInfra::read(manifest, ""), None, &Authorship::All, &Offline).findings.errors;
    let by_annotation = |error: FieldError| FieldError { path: annotations::behind(&error.path), ..error }.to_string();
    if let Some(warning) = invalid(errors.into_iter().map(by_annotation)) {
        return Ok(Some(warning));
    }
    if let Some(request) = cluster.request_grant()
        && !controller.grant_records.is_granted(&cluster.uid, &cluster.proofs, &request).await?
    {
        return Ok(Some(Warning(
            "RefNotPermitted",
            grant::refusal(&[request], &cluster.kind.title().to_lowercase(), key),
        )));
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
async fn remove(ClusterRef { kind, key }: &ClusterRef, controller: &InfraController) -> kube::Result<Option<Warning>> {
    let Some(infra) = controller
        .caches
        .networks
        .infras
        .get(key)
        .filter(|infra| infra.provisioned.is_some() && infra.provisioned_for == Some(*kind))
    else {
        return Ok(None);
    };
    if controller
        .caches
        .hosted
        .of_infra(key)
        .iter()
        .any(|it| (it.kind, &it.key) != (*kind, key) && matches!(it.request, InfraRequest::Attach(_)))
    {
        return Ok(None);
    }
    let unreadable = controller.infras.get(key).and_then(|infra| check_readable(&infra, controller).err());
    if let Some(problem) = unreadable {
        return Ok(Some(Warning("InfraKept", problem.message)));
    }
    let get = |api: Api<Object>| async move { api.get(&key.name).await };
    let live = match kind.in_any_version(&controller.context.client, &key.namespace, get).await {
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
    if controller.infras.get(key).is_some_and(|infra| infra.object.is_paused) {
        return Ok(has_cluster.then(|| paused(key)));
    }
    match controller.children.delete(INFRA, key, &infra.uid).await {
        // With no cluster left to tell, the error is logged.
        Err(error) if is_refusal(&error) && has_cluster => Ok(Some(Warning("InfraKept", explain(&error)))),
        outcome => outcome.map(|()| None),
    }
}

fn paused(infra: &ObjectKey) -> Warning {
    Warning("InfraPaused", format!("Infra {infra} is paused, so it does not follow; remove its {PAUSED_ANNOTATION}"))
}

async fn publish(
    ClusterRef { kind, key }: &ClusterRef,
    Warning(reason, message): &Warning,
    client: &Client,
    recorder: &Recorder,
) -> kube::Result<()> {
    // One that has dropped its annotations is in no cache.
    let cluster = kind.metadata_within(client, &key.namespace).get(&key.name).await?;
    let about = ObjectReference {
        api_version: Some(kind.api_version.to_owned()),
        kind: Some(kind.name.to_owned()),
        namespace: Some(key.namespace.clone()),
        name: Some(key.name.clone()),
        uid: cluster.metadata.uid,
        ..Default::default()
    };
    recorder.publish(&event(EventType::Warning, "Provision", reason, message), &about).await
}
