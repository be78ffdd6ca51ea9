//! Keeps an Infra for each control plane that asks for one, and tells a cluster in an Event what is wrong with its request.
//!
//! The Infra has no owner reference: a foreground deletion would take it first, and the cluster's teardown needs it.

use std::{collections::HashMap, future::ready, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    runtime::events::{EventType, Recorder},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;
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
    process::Shutdown,
    reconcile::{
        children::{Rendered, explain, is_refusal},
        driver::{Context, Driver},
        events::event,
        owner::MANAGER,
        queue::{self, Action},
    },
};

use super::join::check_readable;
use crate::infra::{controller::InfraController, store::restore};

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

/// Tells clusters of warnings, and remembers what it has told each and when.
struct Publisher {
    client: Client,
    recorder: Recorder,
    told: Mutex<HashMap<ClusterRef, (Warning, Instant)>>,
}

/// `changes` names control planes, and Infras that may be theirs.
pub async fn run(driver: &Arc<Driver<InfraController>>, changes: impl Stream<Item = ObjectKey>, shutdown: &Shutdown) {
    let Context { client, metrics, .. } = &driver.controller.context;
    providers::kinds().for_each(|kind| metrics.will_reconcile(kind));
    let recorder = Recorder::new(client.clone(), MANAGER.into());
    let publisher = Arc::new(Publisher { client: client.clone(), recorder, told: Mutex::default() });
    let watched = changes.filter(|key| ready(driver.controller.caches.watched.contains(&key.namespace)));
    let job = |key| {
        let (driver, publisher) = (driver.clone(), publisher.clone());
        async move { reconcile_each_kind(key, &driver.controller, &publisher).await }
    };
    queue::run(watched, shutdown, job).await;
}

/// One after another, since they would all make the same Infra.
async fn reconcile_each_kind(key: ObjectKey, controller: &InfraController, publisher: &Publisher) -> Action {
    let mut again = None;
    for kind in providers::kinds() {
        let object = ClusterRef { kind, key: key.clone() };
        let (cluster, started) = (controller.caches.hosted.annotated(&object), Instant::now());
        let outcome = reconcile(&object, cluster.as_ref(), controller).await;
        // Every Infra passes through here, and most have no cluster.
        if cluster.is_some() || outcome.is_err() {
            controller.context.metrics.reconciled(kind, outcome.is_ok(), started.elapsed());
        }
        let result = match outcome {
            Ok(Some(warning)) => publisher.tell(object, warning).await,
            Ok(None) => {
                publisher.told.lock().remove(&object);
                continue;
            }
            Err(error) => Err(error),
        };
        if let Err(error) = result {
            tracing::warn!(cluster = %key, %error, "cannot provision; retrying");
        }
        again = Some(RETRY);
    }
    again
}

async fn reconcile(
    object: &ClusterRef,
    cluster: Option<&HostedCluster>,
    controller: &InfraController,
) -> kube::Result<Option<Warning>> {
    let Some(cluster) = cluster else { return remove(object, controller).await };
    let warning = match &cluster.request {
        InfraRequest::Provision(manifest) => provision(cluster, &manifest.value(), controller).await?,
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

impl Publisher {
    async fn tell(&self, object: ClusterRef, warning: Warning) -> kube::Result<()> {
        if self.told.lock().get(&object).is_some_and(|(last, at)| *last == warning && at.elapsed() < REPEAT) {
            return Ok(());
        }
        let (ClusterRef { kind, key }, Warning(reason, message)) = (&object, &warning);
        // One that has dropped its annotations is in no cache.
        let cluster = kind.metadata_within(&self.client, &key.namespace).get(&key.name).await?;
        let about = ObjectReference {
            api_version: Some(kind.api_version.to_owned()),
            kind: Some(kind.name.to_owned()),
            namespace: Some(key.namespace.clone()),
            name: Some(key.name.clone()),
            uid: cluster.metadata.uid,
            ..Default::default()
        };
        self.recorder.publish(&event(EventType::Warning, "Provision", reason, message), &about).await?;
        self.told.lock().insert(object, (warning, Instant::now()));
        Ok(())
    }
}
