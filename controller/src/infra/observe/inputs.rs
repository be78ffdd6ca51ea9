//! Reads what rendering depends on, so that it can be pure.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{api::ListParams, core::Selector};
use tombolo_api::{
    infra::{InternalProxy, Plan},
    kinds,
    value::ObjectKey,
};
use tombolo_runtime::cluster::Apis;

use super::{
    dataplane::{ObservedState, REJECTION_RETRY},
    lookup::CachedLookup,
    policies::{Isolated, isolated},
};
use crate::infra::render::{self, RenderInputs};

/// Whether a pod of an earlier StatefulSet is in the way, as on a lost node. This one then backs off with no Event,
/// and does not hear when that pod has gone.
fn awaits_predecessor(observed: &ObservedState) -> bool {
    let created = observed.workload().and_then(|set| set.metadata.creation_timestamp.as_ref());
    created.is_some_and(|created| observed.pods.iter().any(|it| it.pod.is_terminating && it.pod.created < created.0))
}

/// All but the VMs and the withheld backends.
pub async fn render_inputs(
    plan: &Plan,
    observed: &ObservedState,
    lookup: &CachedLookup<'_>,
) -> kube::Result<RenderInputs> {
    let retry = || Timestamp::now().as_second().unsigned_abs() / REJECTION_RETRY.as_secs();
    let mut inputs = RenderInputs {
        nodes: lookup.node_addresses(),
        ledger_shards: observed.ledger.counts(),
        leased_ipv6: observed.pods.iter().filter_map(|it| Some(it.report.as_ref()?.pool_ipv6?.used)).max().unwrap_or(0),
        links: observed.pods.iter().map(|member| member.pod.link.clone()).collect(),
        retry: observed.rejection.is_some().then(retry).or(awaits_predecessor(observed).then_some(0)),
        ..RenderInputs::default()
    };
    for (key, port) in plan.backends() {
        let named = lookup.service(key).filter(|service| service.target_number(port).is_none());
        if let Some(named) = named.as_ref().and_then(|service| service.port(port)) {
            inputs.named_ports.insert((key.clone(), port), lookup.endpoint_ports(key, &named.name));
        }
        let Some(service) = lookup.service(key).filter(|_| !inputs.services.contains_key(key)) else { continue };
        if !service.selector.is_empty() {
            let selectors = isolated_pods(key, &service.pod_labels(), lookup, &mut inputs.depends_on_pods).await?;
            inputs.isolated.insert(key.clone(), selectors);
        }
        inputs.services.insert(key.clone(), service);
    }
    let internal = match plan.proxy.as_ref().and_then(|proxy| proxy.internal.as_ref()) {
        Some(InternalProxy::Service(service) | InternalProxy::OooiService(service)) => Some(service.clone()),
        _ => None,
    };
    for key in internal.into_iter().chain([render::base_key(&lookup.infra)]) {
        inputs.services.extend(lookup.service(&key).map(|service| (key, service)));
    }
    Ok(inputs)
}

async fn isolated_pods(
    service: &ObjectKey,
    labels: &BTreeMap<String, String>,
    lookup: &CachedLookup<'_>,
    depends_on_pods: &mut bool,
) -> kube::Result<Vec<LabelSelector>> {
    let Isolated::Only(candidates) = isolated(labels, &lookup.policies(&service.namespace)) else {
        return Ok(vec![LabelSelector { match_labels: Some(labels.clone()), match_expressions: None }]);
    };
    let mut selectors = Vec::new();
    for candidate in candidates {
        *depends_on_pods = true;
        let Ok(selector) = Selector::try_from(candidate.clone()) else { continue };
        let matching = ListParams::default().labels_from(&selector).match_any();
        let pods = kinds::POD.metadata_within(&lookup.caches.client, &service.namespace).list(&matching).await?;
        if !pods.items.is_empty() {
            selectors.push(candidate);
        }
    }
    Ok(selectors)
}

/// Tells the way out, if there is one, where it must not lead.
pub fn add_cluster_ranges(plan: &mut Plan, lookup: &CachedLookup<'_>) {
    if let Some(egress) = plan.proxy.as_mut().and_then(|proxy| proxy.egress.as_mut()) {
        (egress.cluster_ranges, egress.lacks_ranges) = lookup.cluster_ranges();
    }
}
