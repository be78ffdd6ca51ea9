//! Warnings about the objects that an Infra refers to. A missing one is no error, since GitOps applies in any order.

use tombolo_api::{
    field::Findings,
    infra::{FALLBACK_NAMESPACE, InternalProxy, Plan, Surroundings, paths},
    value::Target,
};
use tombolo_cluster::Service;

use crate::cluster::View;

pub fn warn(plan: &Plan, home: &str, view: &View<'_>, found: &mut Findings) {
    attachment(plan, home, view, found);
    backends(plan, view, found);
    if view.cluster.namespace(home).is_some_and(|namespace| namespace.is_privileged) {
        found.warnings.retain(|warning| warning.path != paths::AVAILABILITY);
    }
}

fn attachment(plan: &Plan, home: &str, view: &View<'_>, found: &mut Findings) {
    let key = plan.attachment.key(home);
    let Some(attachment) = view.attachment(&key) else {
        let searched = plan.attachment.namespace.is_none() && home != FALLBACK_NAMESPACE;
        let or_else = if searched { format!(", nor one in {FALLBACK_NAMESPACE}") } else { String::new() };
        return found
            .warn(&paths::ATTACHMENT, format!("attachment {key} does not exist yet{or_else}; the Infra waits for it"));
    };
    if let Some(ipam) = attachment.ipam().filter(|ipam| *ipam != "static" && plan.dhcp.is_some()) {
        let detail =
            format!("{key} has {ipam:?} IPAM, so VMs on it get their address from that and not from this Infra");
        found.warn(&paths::ATTACHMENT, detail);
    }
}

fn backends(plan: &Plan, view: &View<'_>, found: &mut Findings) {
    let cluster = view.cluster;
    for route in plan.routes() {
        let Target::Service { service, port } = &route.target else { continue };
        let fault = match cluster.namespace(&service.namespace) {
            None => Some(format!("namespace {} does not exist yet", service.namespace)),
            Some(_) => Service::locate(cluster.services.get(service).as_deref(), service, *port).err(),
        };
        if let Some(fault) = fault.filter(|fault| found.warnings.iter().all(|known| known.detail != *fault)) {
            found.warn(&route.path, fault);
        }
    }
    if let Some(InternalProxy::Service(service)) = plan.proxy.as_ref().and_then(|proxy| proxy.internal.as_ref())
        && cluster.services.get(service).is_none()
    {
        found.warn(&paths::INTERNAL_PROXY_SERVICE, format!("Service {service} does not exist yet"));
    }
}
