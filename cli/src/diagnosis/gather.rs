//! Reads all that a diagnosis depends on. Only the Infra itself has to be readable.

use std::collections::BTreeSet;

use futures::{
    future::{join_all, try_join, try_join_all},
    join,
};
use serde_json::Value;
use tombolo_api::{
    attachment::Attachment,
    dataplane::ObjectNames,
    hosted::control_plane_namespace,
    infra::FALLBACK_NAMESPACE,
    value::{ObjectKey, Target},
};
use tombolo_runtime::cluster::kinds::{ATTACHMENT, CONFIG_MAP, POD, ResourceKind, SERVICE};

use crate::diagnosis::{
    evidence::{Backends, Evidence, Exchange, Subject},
    hosted::{Refusal, refusals, refusals_for},
    read::{Reader, Seen},
};

const DEPLOYMENT: ResourceKind =
    ResourceKind { api_version: "apps/v1", name: "Deployment", plural: "deployments", optional: false };
const ENDPOINT_SLICE: ResourceKind = ResourceKind {
    api_version: "discovery.k8s.io/v1",
    name: "EndpointSlice",
    plural: "endpointslices",
    optional: false,
};
const CONTROLLER_LABELS: &str = "app.kubernetes.io/name=tombolo,app.kubernetes.io/component=controller";

pub struct FleetEvidence {
    pub controllers: Seen<Vec<Value>>,
    pub infras: Vec<Subject>,
    pub refusals: Vec<Refusal>,
}

pub async fn gather(reader: &Reader, name: &str) -> anyhow::Result<Evidence> {
    let object = reader.infra(name).await?;
    let infra = Subject::read(&object);
    let backends = join_all(backend_namespaces(&infra).into_iter().map(|namespace| backends(reader, namespace)));
    let (controllers, attachment, pods, exchange, backends, refusals) = join!(
        controllers(reader),
        attachment(reader, &infra),
        pods(reader, &infra),
        exchange(reader, &infra),
        backends,
        refusals_for(reader, &infra.key, std::slice::from_ref(&object))
    );
    Ok(Evidence { infra, controllers, attachment, pods, exchange, backends: backends.into_iter().collect(), refusals })
}

/// Three lists, however many Infras there are.
pub async fn gather_fleet(reader: &Reader, all_namespaces: bool) -> anyhow::Result<FleetEvidence> {
    let namespace = (!all_namespaces).then(|| reader.namespace());
    let (infras, controllers) = join!(reader.infras(namespace), controllers(reader));
    let infras = infras?;
    let refusals = refusals(reader, namespace, &infras).await;
    Ok(FleetEvidence { controllers, infras: infras.iter().map(Subject::read).collect(), refusals })
}

async fn controllers(reader: &Reader) -> Seen<Vec<Value>> {
    Ok(reader.list(DEPLOYMENT, None, CONTROLLER_LABELS).await?.unwrap_or_default())
}

async fn attachment(reader: &Reader, infra: &Subject) -> Seen<Option<Attachment>> {
    let Some(name) = infra.plan.as_ref().map(|plan| &plan.attachment) else { return Ok(None) };
    let fallback = name.namespace.is_none().then(|| name.key(FALLBACK_NAMESPACE));
    for key in [name.key(&infra.key.namespace)].into_iter().chain(fallback) {
        if let Some(object) = reader.get(ATTACHMENT, &key).await? {
            return Ok(Some(Attachment::read(key, &object)));
        }
    }
    Ok(None)
}

async fn pods(reader: &Reader, infra: &Subject) -> Seen<Vec<Value>> {
    let keys = [0, 1].map(|ordinal| infra.child(|names| format!("{}-{ordinal}", names.base)));
    Ok(try_join_all(keys.iter().map(|key| reader.get(POD, key))).await?.into_iter().flatten().collect())
}

pub(crate) async fn exchange(reader: &Reader, infra: &Subject) -> Seen<Exchange> {
    let (config, status) = (infra.child(ObjectNames::config), infra.child(ObjectNames::status));
    let (config, status) = try_join(reader.get(CONFIG_MAP, &config), reader.get(CONFIG_MAP, &status)).await?;
    Ok(Exchange::read(config.as_ref(), status.as_ref()))
}

fn backend_namespaces(infra: &Subject) -> BTreeSet<String> {
    let own = infra.served().into_iter().flat_map(|plan| plan.routes()).filter_map(|route| match &route.target {
        Target::Service { service, .. } => Some(service.namespace.clone()),
        _ => None,
    });
    let guests = infra.status.clusters.iter().flatten();
    own.chain(guests.map(|it| control_plane_namespace(&ObjectKey::new(&it.namespace, &it.name)))).collect()
}

async fn backends(reader: &Reader, namespace: String) -> (String, Backends) {
    let list = async |kind| Ok(reader.list(kind, Some(&namespace), "").await?.unwrap_or_default());
    let (services, endpoint_slices) = join!(list(SERVICE), list(ENDPOINT_SLICE));
    (namespace, Backends { services, endpoint_slices })
}
