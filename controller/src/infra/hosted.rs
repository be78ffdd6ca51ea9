//! The HostedClusters that an Infra serves.

use std::sync::Arc;

use serde_json::Value;
use tombolo_api::{
    hosted::{
        HostedCluster, InfraRequest, Joined, OWNER_ANNOTATION, PortSource, Published, RouterPorts,
        control_plane_namespace, join,
    },
    infra::{
        Plan,
        control_plane::{HTTP_PORT, HTTPS_PORT},
    },
    value::{ObjectKey, Target},
};
use tombolo_runtime::cluster::{Projection, Service};

use super::{
    context::Reader,
    grants::Permissions,
    problem::{Problem, Reason},
    stored::Stored,
};

/// The name of the Route in a control-plane namespace.
pub const KONNECTIVITY_ROUTE: &str = "konnectivity-server";

/// The `namespace/name` of the HostedCluster that a HostedControlPlane belongs to.
#[derive(PartialEq)]
pub struct PlaneOwner(pub String);

impl Projection for PlaneOwner {
    type Source = Value;

    fn project(_: &ObjectKey, object: &Value) -> Option<Self> {
        Some(Self(object["metadata"]["annotations"][OWNER_ANNOTATION].as_str()?.to_owned()))
    }

    fn index_keys(&self, key: &ObjectKey) -> Vec<String> {
        vec![key.namespace.clone()]
    }
}

#[derive(PartialEq)]
pub struct RouteHost(pub String);

impl Projection for RouteHost {
    type Source = Value;

    fn project(_: &ObjectKey, object: &Value) -> Option<Self> {
        Some(Self(object["spec"]["host"].as_str().or(object["status"]["ingress"][0]["host"].as_str())?.to_owned()))
    }
}

pub struct Guest {
    pub cluster: HostedCluster,
    pub joined: Result<Joined, Problem>,
}

/// The plan with the clusters' names and routes in it.
pub fn admit_guests(
    infra: &Stored,
    plan: &Plan,
    mut candidates: Vec<HostedCluster>,
    permissions: &Permissions<'_>,
    reader: &Reader<'_>,
) -> (Plan, Vec<Guest>) {
    // A cluster that asked for an Infra of its own has no right to someone else's of that name.
    candidates.retain(|cluster| infra.is_provisioned || matches!(cluster.request, InfraRequest::Attach(_)));
    candidates.sort_by(|a, b| (&a.created, &a.key).cmp(&(&b.created, &b.key)));
    let (mut clusters, mut refused) = (Vec::new(), Vec::new());
    for cluster in candidates {
        match permissions.check_cluster(&cluster).and_then(|()| check_namespace(&cluster, reader)) {
            Ok(()) => clusters.push(cluster),
            Err(problem) => refused.push(Guest { cluster, joined: Err(problem) }),
        }
    }
    clusters.iter_mut().for_each(|cluster| complete(cluster, reader));
    let exists =
        |target: &Target| matches!(target, Target::Service { service, .. } if reader.service(service).is_some());
    let has_own = plan.routes().iter().any(|route| route.control_plane && exists(&route.target));
    let (mut plan, joined) = join(plan, &clusters, has_own);
    // Even an author with the right to it did not mean another cluster's control plane that has this name by chance.
    let presumed = control_plane_namespace(&infra.owner.key);
    let is_from_elsewhere = |owner: &String| !owner.starts_with(&format!("{}/", infra.owner.key.namespace));
    if let Some(proxy) = plan.proxy.as_mut().filter(|proxy| proxy.control_plane_namespace == presumed)
        && reader.plane_owners(&presumed).iter().any(is_from_elsewhere)
    {
        proxy.routes.retain(|route| !route.control_plane);
    }
    let guests = clusters.into_iter().zip(joined).map(|(cluster, joined)| Guest { cluster, joined: Ok(joined) });
    (plan, guests.chain(refused).collect())
}

/// The clusters `a/b-c` and `a-b/c` would share a control-plane namespace.
fn check_namespace(cluster: &HostedCluster, reader: &Reader<'_>) -> Result<(), Problem> {
    let namespace = cluster.control_plane_namespace();
    if reader.plane_owners(&namespace).iter().all(|owner| *owner == cluster.key.to_string()) {
        return Ok(());
    }
    let message = format!("namespace {namespace} holds the control plane of another HostedCluster; rename this one");
    Err(Problem::new(Reason::ForeignControlPlane, message))
}

/// Adds what the HostedCluster does not say, from the objects that HyperShift has made for it.
fn complete(cluster: &mut HostedCluster, reader: &Reader<'_>) {
    let (home, vms) = (cluster.control_plane_namespace(), cluster.vm_namespace());
    for (role, published) in &mut cluster.endpoints {
        let (service, port) = role.backend();
        let learned = match &*published {
            Published::Routed { .. } => {
                reader.route_host(&ObjectKey::new(&home, KONNECTIVITY_ROUTE)).map(|host| (host, HTTPS_PORT))
            }
            Published::OnNodePort(host) => reader
                .service(&ObjectKey::new(&home, service))
                .and_then(|service| Some((host.to_string(), service.port(port)?.node_port?))),
            _ => None,
        };
        if let Some((host, port)) = learned {
            *published = Published::at(&host, Some(port.into()));
        }
    }
    let router = match (&cluster.ingress.source, &cluster.infra_id) {
        (PortSource::Passthrough(name), _) => reader.service(&ObjectKey::new(vms, name)),
        (PortSource::Mirror, Some(infra_id)) => reader.router_mirror(&vms, infra_id),
        _ => None,
    };
    let ports = |router: Arc<Service>| {
        Some(RouterPorts { https: router.target_number(HTTPS_PORT)?, http: router.target_number(HTTP_PORT) })
    };
    cluster.ingress.ports = cluster.ingress.ports.or_else(|| ports(router?));
}
