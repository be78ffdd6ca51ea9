//! What is taken from an Infra that is blocked, and otherwise keeps what it has.

use std::net::SocketAddr;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tombolo_api::{
    dataplane::{Backend, CONFIG_KEY},
    grant::{Grants, Reference},
    hosted::HostedCluster,
    kinds::{CONFIG_MAP, NETWORK_POLICY},
    value::{ObjectKey, Target},
};
use tombolo_runtime::{cluster::Apis, reconcile::owner::Owner};

use crate::infra::{
    controller::Scope,
    observe::{Isolated, isolated},
    render,
};

/// Takes each Service that could now lead anywhere out of the configuration.
pub async fn close_ungranted_backends(owner: &Owner, grants: &Grants, scope: &Scope<'_>) -> kube::Result<()> {
    let Scope { controller, lookup, observed, clusters } = scope;
    let Some(mut config) = observed.config.clone() else { return Ok(()) };
    let is_ungranted = |address: &SocketAddr| {
        let Some(service) = lookup.service_at(address.ip()) else { return false };
        let of_cluster = |it: &HostedCluster| {
            it.control_plane_namespace() == service.namespace && grants.contains(&it.endpoints_grant())
        };
        let either = [Reference::ManualEndpoints(service.clone()), Reference::Outside(Target::Address(*address))];
        lookup.has_manual_endpoints(&service)
            && !either.iter().any(|it| it.is_granted_anywhere(grants))
            && !clusters.iter().any(of_cluster)
    };
    for route in config.proxy.iter_mut().flat_map(|it| &mut it.listeners).flat_map(|it| &mut it.routes) {
        if matches!(&route.backend, Backend::Address(address) if is_ungranted(address)) {
            route.backend = Backend::Missing;
        }
    }
    if Some(&config) != observed.config.as_ref() {
        let text = serde_json::to_string(&config).map_err(kube::Error::SerdeError)?;
        let (name, patch) = (render::names(&owner.key).config(), Patch::Merge(json!({"data": {CONFIG_KEY: text}})));
        controller.context.metrics.writing(CONFIG_MAP, "apply");
        let api = CONFIG_MAP.within(&controller.context.client, &owner.key.namespace);
        api.patch(&name, &PatchParams::default(), &patch).await?;
    }
    Ok(())
}

/// Deletes each policy that has become the only one to isolate a backend's pods.
pub async fn withdraw_unbacked_policies(owner: &Owner, scope: &Scope<'_>) -> kube::Result<()> {
    let (children, own) = (&scope.controller.children, render::base_key(&owner.key));
    let is_backed = |key: &ObjectKey| {
        let ours = children.get::<NetworkPolicy>(key).and_then(|it| it.spec?.pod_selector).unwrap_or_default();
        match isolated(&ours.match_labels.clone().unwrap_or_default(), &scope.lookup.policies(&key.namespace)) {
            Isolated::All => true,
            Isolated::Only(selectors) => selectors.contains(&ours),
        }
    };
    children.prune(owner, |kind, key| kind != NETWORK_POLICY || *key == own || is_backed(key)).await
}
