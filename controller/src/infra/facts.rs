//! Reads what rendering depends on, so that it can be pure.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{api::ListParams, core::Selector};
use tombolo_api::{
    dataplane::Machine,
    infra::{InternalProxy, Plan},
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{Apis, kinds},
    reconcile::owner::Owner,
};

use super::{
    context::Reader,
    policies::{Isolated, isolated},
    render::{self, RenderInputs},
    running::{REJECTION_RETRY, Running},
};

pub async fn gather(
    owner: &Owner,
    plan: &Plan,
    machines: Vec<Machine>,
    withheld: BTreeMap<(ObjectKey, u16), String>,
    running: &Running,
    reader: &Reader<'_>,
) -> Result<RenderInputs, kube::Error> {
    let mut facts = RenderInputs {
        machines,
        withheld,
        nodes: reader.node_addresses(),
        ledger_shards: running.ledger.len() as u32,
        links: running.pods.iter().map(|member| member.pod.link.clone()).collect(),
        retry: running
            .rejection
            .as_ref()
            .map(|_| Timestamp::now().as_second().unsigned_abs() / REJECTION_RETRY.as_secs()),
        ..RenderInputs::default()
    };
    for (key, port) in plan.backends() {
        let named = reader.service(key).filter(|service| service.target_number(port).is_none());
        if let Some(named) = named.as_ref().and_then(|service| service.port(port)) {
            facts.named_ports.insert((key.clone(), port), reader.endpoint_ports(key, &named.name));
        }
        let Some(service) = reader.service(key).filter(|_| !facts.services.contains_key(key)) else { continue };
        if !service.selector.is_empty() {
            let selectors = isolated_pods(key, &service.pod_labels(), reader, &mut facts.depends_on_pods).await?;
            facts.isolated.insert(key.clone(), selectors);
        }
        facts.services.insert(key.clone(), service);
    }
    let internal = match plan.proxy.as_ref().and_then(|proxy| proxy.internal.as_ref()) {
        Some(InternalProxy::Service(service)) => Some(service.clone()),
        _ => None,
    };
    for key in internal.into_iter().chain([render::base_key(&owner.key)]) {
        facts.services.extend(reader.service(&key).map(|service| (key, service)));
    }
    Ok(facts)
}

async fn isolated_pods(
    service: &ObjectKey,
    labels: &BTreeMap<String, String>,
    reader: &Reader<'_>,
    depends_on_pods: &mut bool,
) -> Result<Vec<LabelSelector>, kube::Error> {
    let Isolated::Only(candidates) = isolated(labels, &reader.policies(&service.namespace)) else {
        return Ok(vec![LabelSelector { match_labels: Some(labels.clone()), match_expressions: None }]);
    };
    let mut selectors = Vec::new();
    for candidate in candidates {
        *depends_on_pods = true;
        let Ok(selector) = Selector::try_from(candidate.clone()) else { continue };
        let matching = ListParams::default().labels_from(&selector).match_any();
        if !kinds::POD
            .metadata_within(&reader.context.client, &service.namespace)
            .list(&matching)
            .await?
            .items
            .is_empty()
        {
            selectors.push(candidate);
        }
    }
    Ok(selectors)
}
