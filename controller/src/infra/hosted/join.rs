//! Adds the names and routes of an Infra's HostedClusters to its plan.

use std::sync::Arc;

use tombolo_api::{
    hosted::{HostedCluster, InfraRequest, Joined, PortSource, Published, RouterPorts, control_plane_namespace, join},
    infra::{
        Plan,
        control_plane::{HTTP_PORT, HTTPS_PORT},
    },
    value::{ObjectKey, Target},
};
use tombolo_runtime::cluster::Service;

use crate::infra::{
    controller::{Infra, Scope},
    observe::{CachedLookup, KONNECTIVITY_ROUTE},
    problem::{Problem, Reason},
};

/// A HostedCluster that names the Infra, with what is served for it or why it is refused.
pub struct Hosted {
    pub cluster: HostedCluster,
    pub joined: Result<Joined, Problem>,
}

/// The plan with the clusters' names and routes in it.
pub fn clusters(
    infra: &Infra,
    plan: &Plan,
    check_grant: impl Fn(&HostedCluster) -> Result<(), Problem>,
    scope: &Scope<'_>,
) -> (Plan, Vec<Hosted>) {
    let (mut candidates, lookup) = (scope.clusters.clone(), &scope.lookup);
    // A cluster that asked for an Infra of its own has no right to someone else's of that name.
    candidates.retain(|cluster| infra.object.is_provisioned || matches!(cluster.request, InfraRequest::Attach(_)));
    candidates.sort_by(|a, b| (&a.created, &a.key).cmp(&(&b.created, &b.key)));
    let (mut clusters, mut refused) = (Vec::new(), Vec::new());
    for cluster in candidates {
        match check_grant(&cluster).and_then(|()| check_namespace(&cluster, lookup)) {
            Ok(()) => clusters.push(cluster),
            Err(problem) => refused.push(Hosted { cluster, joined: Err(problem) }),
        }
    }
    clusters.iter_mut().for_each(|cluster| complete(cluster, lookup));
    let exists =
        |target: &Target| matches!(target, Target::Service { service, .. } if lookup.service(service).is_some());
    let has_own = plan.routes().iter().any(|route| route.control_plane && exists(&route.target));
    let (mut plan, joined) = join(plan, &clusters, has_own);
    // Even an author with the right to it did not mean another cluster's control plane that has this name by chance.
    let presumed = control_plane_namespace(&infra.owner.key);
    let is_from_elsewhere = |owner: &String| !owner.starts_with(&format!("{}/", infra.owner.key.namespace));
    if let Some(proxy) = plan.proxy.as_mut().filter(|proxy| proxy.control_plane_namespace == presumed)
        && lookup.control_plane_owners(&presumed).iter().any(is_from_elsewhere)
    {
        proxy.routes.retain(|route| !route.control_plane);
    }
    let hosted = clusters.into_iter().zip(joined).map(|(cluster, joined)| Hosted { cluster, joined: Ok(joined) });
    (plan, hosted.chain(refused).collect())
}

/// The clusters `a/b-c` and `a-b/c` would share a control-plane namespace.
fn check_namespace(cluster: &HostedCluster, lookup: &CachedLookup<'_>) -> Result<(), Problem> {
    let namespace = cluster.control_plane_namespace();
    if lookup.control_plane_owners(&namespace).iter().all(|owner| *owner == cluster.key.to_string()) {
        return Ok(());
    }
    let message = format!("namespace {namespace} holds the control plane of another HostedCluster; rename this one");
    Err(Problem::new(Reason::ForeignControlPlane, message))
}

/// Adds what the HostedCluster does not say, from the objects that HyperShift has made for it.
fn complete(cluster: &mut HostedCluster, lookup: &CachedLookup<'_>) {
    let (home, vms) = (cluster.control_plane_namespace(), cluster.vm_namespace());
    for (role, published) in &mut cluster.endpoints {
        let (service, port) = role.backend();
        let learned = match &*published {
            Published::Routed { .. } => {
                lookup.route_host(&ObjectKey::new(&home, KONNECTIVITY_ROUTE)).map(|host| (host, HTTPS_PORT))
            }
            Published::OnNodePort(host) => lookup
                .service(&ObjectKey::new(&home, service))
                .and_then(|service| Some((host.to_string(), service.port(port)?.node_port?))),
            _ => None,
        };
        if let Some((host, port)) = learned {
            *published = Published::at(&host, Some(port.into()));
        }
    }
    let router = match (&cluster.ingress.source, &cluster.infra_id) {
        (PortSource::Passthrough(name), _) => lookup.service(&ObjectKey::new(vms, name)),
        (PortSource::Mirror, Some(infra_id)) => lookup.router_mirror(&vms, infra_id),
        _ => None,
    };
    let ports = |router: Arc<Service>| {
        Some(RouterPorts { https: router.target_number(HTTPS_PORT)?, http: router.target_number(HTTP_PORT) })
    };
    cluster.ingress.ports = cluster.ingress.ports.or_else(|| ports(router?));
}
