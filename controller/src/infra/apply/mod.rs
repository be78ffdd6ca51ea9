//! Makes the cluster match a rendering, or takes a data plane away.

pub mod pods;
pub mod restrict;
pub mod teardown;

use std::collections::BTreeMap;

use kube::runtime::events::EventType;
use serde_json::Value;
use tombolo_api::{attachment::NetworkId, infra::Plan, kinds};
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
    render::{RenderInputs, Rendering},
};

pub struct Applied {
    pub inputs: RenderInputs,
    pub rendering: Rendering,
    /// By namespace, why a backend's NetworkPolicy could not be applied. That namespace is someone else's and may be on
    /// its way out, which must not hold up the data plane.
    pub refused: BTreeMap<String, ApplyError>,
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
    let mut retained = if plan.dhcp.is_some() { claims.retained_leases(network, owner).await? } else { None };
    inputs.ledger_shards = inputs.ledger_shards.max(retained.as_ref().map_or(0, |(leases, _)| leases.shards()));
    let mut rendering = render(&inputs);
    // The configuration holds the Service's address. Learning that first spares it a second write.
    if let Some(service) = rendering.objects.iter().find(|object| object.kind == kinds::SERVICE) {
        let live = apply(infra, service, controller).await?;
        if !inputs.services.contains_key(&service.key) {
            inputs.services.extend(Service::read(&service.key, &live).map(|live| (service.key.clone(), live.into())));
            rendering = render(&inputs);
        }
    }
    if let Some(secret) = &rendering.election_secret {
        pods::ensure_election_key(owner, secret, &rendering.link, scope).await?;
    }
    for object in rendering.objects.iter().filter(|object| object.kind != kinds::SERVICE) {
        if object.kind == kinds::SERVICE_ACCOUNT {
            pods::end_if_account_is_missing(&object.key, scope).await?;
        }
        let is_ledger = object.kind == kinds::CONFIG_MAP && rendering.ledger.contains(&object.key);
        if is_ledger {
            ledgers.restore(owner, object).await?;
        }
        apply(infra, object, controller).await?;
        // The configuration that turns DHCP on comes after the ledger.
        if let Some((leases, table)) = retained.take_if(|_| is_ledger && rendering.ledger.last() == Some(&object.key))
            && ledgers.inherit(&leases, &rendering.ledger).await?
        {
            claims.drop_retained_leases(table).await?;
        }
    }
    let mut refused = BTreeMap::new();
    for policy in &rendering.backend_policies {
        refused.extend(children.apply(owner, policy).await.err().map(|error| (policy.key.namespace.clone(), error)));
    }
    children.prune(owner, |kind, key| rendering.contains(kind, key)).await?;
    pods::replace_stuck(plan.availability, scope).await?;
    Ok(Applied { inputs, rendering, refused })
}

/// Returns the object as it then is. Drift that this repairs gets an Event.
async fn apply(infra: &Infra, object: &Rendered, controller: &InfraController) -> Result<Value, ApplyError> {
    let (live, drift) = controller.children.repair(&infra.owner, object).await?;
    let what = match drift {
        Some(Drift::Edited) => "was edited, and the edit is undone; change the Infra instead",
        // Unless this very spec was served, the object is merely new.
        Some(Drift::Missing) if was_ready(infra) => "was missing, and is made again",
        _ => return Ok(live),
    };
    let message = format!("{} {} {what}", object.kind.name, object.key.name);
    controller.context.publish(&infra.owner, [event(EventType::Warning, "Repair", "DriftRepaired", &message)]).await;
    Ok(live)
}
