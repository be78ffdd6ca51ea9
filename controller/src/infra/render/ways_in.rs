//! The Services that lead from the management cluster into a guest.

use k8s_openapi::api::core::v1::{Service, ServicePort};
use tombolo_api::{
    dataplane::{BalancedPort, Protocol},
    infra::{Availability, ExposePlan, control_plane::HTTPS_PORT},
};
use tombolo_runtime::reconcile::children::Rendered;

use super::scope::Scope;
use crate::objects::network::{self, service_port};

const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
/// For one whose target is missing. It stays, so that it keeps its addresses, and leads to a port that nothing has.
const CLOSED: [BalancedPort; 1] = [BalancedPort { protocol: Protocol::Tcp, port: HTTPS_PORT, listen: 9, target: 0 }];

pub(super) fn services(scope: &Scope<'_>) -> Vec<Rendered> {
    let mut pods = scope.pod_labels();
    // A standby is ready too, but has no address to dial the VLAN from.
    let holder = scope.inputs.holder.clone().filter(|_| scope.plan.availability == Availability::ActiveStandby);
    pods.extend(holder.map(|name| (POD_NAME_LABEL.to_owned(), name)));
    let service = |way: &ExposePlan| {
        let served = scope.plan.ways_in().find(|(served, _)| *served == way);
        let ports = served.map_or(&CLOSED[..], |(_, balancer)| &balancer.ports).iter().map(|it| port(way, it));
        let spec = network::of_type(&way.service_type);
        network::service(scope.owner.metadata(&way.service), pods.clone(), ports.collect(), spec)
    };
    scope.plan.expose().iter().map(service).collect()
}

/// What to apply in place of `wanted`, if that makes a LoadBalancer of `live`. The API server keeps the families of a
/// Service that stops stating them. They are stated only this once, since a LoadBalancer's are the admin's to widen.
pub fn narrowed(wanted: &Rendered, live: Option<Service>) -> Option<Rendered> {
    let (mut service, before) = (wanted.decode::<Service>()?, live?.spec?);
    let spec = service.spec.as_mut().filter(|it| it.ip_family_policy.is_none() && it.type_ != before.type_)?;
    spec.ip_family_policy = Some("SingleStack".into());
    Some(Rendered::new(&service))
}

fn port(way: &ExposePlan, &BalancedPort { protocol, port, listen, .. }: &BalancedPort) -> ServicePort {
    let name = match (&way.load_balancer, port) {
        (None, HTTPS_PORT) => "https".to_owned(),
        (None, _) => "http".to_owned(),
        (Some(_), _) => format!("{protocol}-{port}").to_lowercase(),
    };
    ServicePort { protocol: Some(protocol.to_string()), ..service_port(Some(&name), port, listen) }
}
