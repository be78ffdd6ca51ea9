//! Makes the cluster match a rendering, or takes a data plane away.

pub mod budget;
pub mod pods;
pub mod restrict;
pub mod side_pods;
pub mod teardown;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::events::EventType;
use serde_json::Value;
use tombolo_api::{
    attachment::NetworkId,
    dataplane::RetainedLeases,
    infra::Plan,
    kinds::{self, ResourceKind},
    value::{Family, ObjectKey, PerFamily},
};
use tombolo_runtime::{
    cluster::{Projection, Service},
    reconcile::{
        children::{ApplyError, Drift, Rendered},
        events::event,
    },
};

use super::{
    controller::{Infra, InfraController, Scope, was_ready},
    problem::Stop,
    render::{self, Link, Purpose, RenderInputs, Rendering, Shards},
    store::restore,
};

pub struct Applied {
    pub inputs: RenderInputs,
    pub rendering: Rendering,
    /// By namespace, why a backend's NetworkPolicy could not be applied. That namespace is someone else's and may be on
    /// its way out, which must not hold up the data plane.
    pub refused: BTreeMap<String, ApplyError>,
    /// The same for the Services of the ways in, by their keys.
    pub refused_ways_in: BTreeMap<ObjectKey, ApplyError>,
    /// Until when the ledger is left for a restore to bring.
    pub awaits_ledger: Option<Timestamp>,
}

/// Applies what `render` gives, prunes the rest, and replaces pods that are stuck.
pub async fn objects(
    infra: &Infra,
    plan: &Plan,
    network: &NetworkId,
    mut inputs: RenderInputs,
    render: impl Fn(&RenderInputs) -> Rendering,
    scope: &Scope<'_>,
) -> Result<Applied, Stop> {
    let (owner, controller) = (&infra.owner, scope.controller);
    let InfraController { children, claims, ledgers, .. } = controller;
    let mut retained = claims.retained_leases(network, owner, |family| plan.dhcp.get(family).is_some()).await?;
    inputs.ledger_shards = PerFamily::from_fn(|family| {
        let written = ledgers.length(scope.observed.ledger.of(family));
        let inherited = retained.as_ref().map_or(0, |(leases, _)| leases.shards(family));
        inputs.ledger_shards.get(family).copied().max(Some(written.max(inherited)))
    });
    let mut rendering = render(&inputs);
    // The configuration holds the Service's address. Learning that first spares it a second write.
    if let Some(service) = rendering.objects.iter().find(|object| object.kind == kinds::SERVICE) {
        let live = apply(infra, service, scope).await?;
        if !inputs.services.contains_key(&service.key) {
            inputs.services.extend(Service::read(&service.key, &live).map(|live| (service.key.clone(), live.into())));
            rendering = render(&inputs);
        }
    }
    if let Some(secret) = &rendering.election_secret {
        pods::ensure_election_key(owner, secret, &rendering.expected.link, scope).await?;
    }
    // A pod that waits for its turn needs its attachments as they are, should it be evicted.
    let keeps_link = inputs.staging.as_ref().is_some_and(|staging| staging.keeps_link);
    let is_withheld = inputs.staging.as_ref().is_some_and(|staging| staging.is_withheld);
    for attachment in inputs.staging.iter().flat_map(|staging| staging.restored(owner)) {
        children.apply(owner, &attachment).await?;
    }
    let is_spared = |kind: ResourceKind, key: &ObjectKey| {
        let is_kept = || Link::keys(&render::base_key(&owner.key)).contains(key) && children.find(kind, key).is_some();
        let is_others = || (keeps_link && is_kept()) || Purpose::of(key, &owner.key).is_some();
        (kind == kinds::ATTACHMENT && is_others()) || (kind == kinds::STATEFUL_SET && is_withheld)
    };
    let is_missing = |key: &ObjectKey| children.find(kinds::CONFIG_MAP, key).is_none();
    let awaits_ledger = match scope.had_finalizer && retained.is_none() && rendering.ledger.keys().any(is_missing) {
        true => ledger_deadline(infra, plan, controller).await?,
        false => None,
    };
    for object in rendering.objects.iter().filter(|it| it.kind != kinds::SERVICE && !is_spared(it.kind, &it.key)) {
        if object.kind == kinds::SERVICE_ACCOUNT {
            pods::end_if_account_is_missing(&object.key, scope).await?;
        }
        let is_ledger = rendering.ledger.contains(object.kind, &object.key);
        if is_ledger {
            ledgers.restore(owner, object).await?;
            if awaits_ledger.is_some() && is_missing(&object.key) {
                continue;
            }
        }
        apply(infra, object, scope).await?;
        // The configuration that turns DHCP on comes after the ledger.
        if let Some(retained) = retained.take_if(|_| is_ledger && rendering.ledger.keys().last() == Some(&object.key)) {
            inherit(retained, &rendering.ledger, controller).await?;
        }
    }
    if awaits_ledger.is_none() {
        ledgers.merge_restored(owner, &rendering.ledger).await?;
    }
    let mut refused = BTreeMap::new();
    for policy in &rendering.backend_policies {
        refused.extend(children.apply(owner, policy).await.err().map(|error| (policy.key.namespace.clone(), error)));
    }
    let mut refused_ways_in = BTreeMap::new();
    for service in &rendering.ways_in {
        let narrowed = render::narrowed(service, children.get(&service.key));
        let service = narrowed.as_ref().unwrap_or(service);
        refused_ways_in.extend(children.apply(owner, service).await.err().map(|error| (service.key.clone(), error)));
    }
    children.prune(owner, |kind, key| rendering.contains(kind, key) || is_spared(kind, key)).await?;
    pods::replace_stuck(plan.availability, scope).await?;
    Ok(Applied { inputs, rendering, refused, refused_ways_in, awaits_ledger })
}

/// Moves the leases that wait in a network's `table` into the ledgers.
async fn inherit(
    (leases, table): (RetainedLeases, ConfigMap),
    shards: &Shards,
    InfraController { claims, ledgers, .. }: &InfraController,
) -> kube::Result<()> {
    let mut taken = Vec::new();
    for family in Family::ALL {
        taken.extend(ledgers.inherit(&leases, family, shards).await?.then_some(family));
    }
    if taken.is_empty() { Ok(()) } else { claims.drop_retained_leases(table, &taken).await }
}

/// Without its ledger, a pod serves all but DHCP.
async fn ledger_deadline(infra: &Infra, plan: &Plan, controller: &InfraController) -> kube::Result<Option<Timestamp>> {
    let serves = infra.status.condition("Ready").is_some_and(|ready| ready.status == "True");
    match plan.dhcp.first().filter(|_| !serves) {
        Some(dhcp) => restore::ledger_deadline(&controller.context.client, &infra.owner.key, dhcp.lease_time).await,
        None => Ok(None),
    }
}

/// Returns the object as it then is. Drift that this repairs gets an Event.
async fn apply(infra: &Infra, object: &Rendered, scope: &Scope<'_>) -> Result<Value, ApplyError> {
    let Scope { controller, observed, .. } = scope;
    let is_shard =
        object.kind == kinds::CONFIG_MAP && render::names(&infra.owner.key).shard_named(&object.key.name).is_some();
    let (live, drift) = controller.children.repair(&infra.owner, object).await?;
    let what = match drift {
        Some(Drift::Edited) => "was edited, and the edit is undone; change the Infra instead",
        // A ledger grows while the spec stays.
        Some(Drift::Missing) if is_shard && !observed.ledger.contains(object.kind, &object.key) => return Ok(live),
        // Unless this very spec was served, the object is merely new.
        Some(Drift::Missing) if was_ready(infra) => "was missing, and is made again",
        _ => return Ok(live),
    };
    let message = format!("{} {} {what}", object.kind.name, object.key.name);
    controller.context.publish(&infra.owner, [event(EventType::Warning, "Repair", "DriftRepaired", &message)]).await;
    Ok(live)
}
