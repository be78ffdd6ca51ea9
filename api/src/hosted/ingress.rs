//! A hosted cluster's ingress: its domains, and where its router listens.

use std::net::Ipv4Addr;

use super::{
    annotations::{self, APPS_ADDRESS, APPS_PORTS},
    resource::{HostPorts, IngressDomains, Platform, Resource},
    router_ports::RouterPorts,
};
use crate::{
    infra::control_plane::{HTTP_PORT, HTTPS_PORT},
    value::DnsName,
};

const PRIVATE_ANNOTATION: &str = "hypershift.openshift.io/private-ingress-controller";

#[derive(Clone, Debug, PartialEq)]
pub struct Ingress {
    /// Its routes are below these. None if it has no router that anyone outside can reach.
    pub domains: Vec<DnsName>,
    /// Where they point, if not at the proxy.
    pub address: Option<Ipv4Addr>,
    /// `None` until someone has learned them from `source`.
    pub ports: Option<RouterPorts>,
    pub source: PortSource,
}

/// Where the router's ports can be learned, if neither the spec nor an annotation gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortSource {
    /// The Service of this name beside the VMs has the HTTPS node port as its target.
    Passthrough(String),
    /// cloud-provider-kubevirt copies the router's LoadBalancer Service there, with its node ports as targets.
    Mirror,
    /// Only the hosted cluster knows.
    HostedCluster,
    /// Its nodes are no KubeVirt VMs, so their ports would not help.
    NoVms,
}

impl Ingress {
    /// `address` and `ports` are those of our annotations.
    pub(super) fn read(
        Resource { metadata, spec, .. }: &Resource,
        domain: Option<&DnsName>,
        address: Option<Ipv4Addr>,
        ports: Option<RouterPorts>,
    ) -> Self {
        let strategy = &spec.operator_configuration.ingress_operator.endpoint_publishing_strategy;
        let published_as = strategy.kind.as_deref();
        let is_private = published_as.map_or(metadata.annotations[PRIVATE_ANNOTATION] == "true", |it| it == "Private");
        let is_disabled = spec.capabilities.disabled.iter().any(|it| it == "Ingress");
        let is_wanted = address.is_some() || ports.is_some() || !(is_private || is_disabled);
        Self {
            domains: if is_wanted { domains(&spec.configuration.ingress, domain) } else { Vec::new() },
            address,
            ports: ports.or_else(|| (published_as == Some("HostNetwork")).then(|| host_ports(&strategy.host_network))),
            source: source(&spec.platform, published_as),
        }
    }

    /// What to do about a router whose ports are not known.
    pub(super) fn how_to_find(&self) -> String {
        let give_ports = format!(
            "put the node ports of the guest's Service openshift-ingress/router-nodeport-default into {}, as \
             https=PORT,http=PORT",
            annotations::path(APPS_PORTS)
        );
        match &self.source {
            PortSource::Passthrough(service) => {
                format!("wait for HyperShift to make Service {service}, or {give_ports}")
            }
            PortSource::Mirror => format!(
                "wait for the copy of the guest's Service openshift-ingress/router-default, or put its node ports into {}",
                annotations::path(APPS_PORTS)
            ),
            PortSource::HostedCluster => give_ports,
            PortSource::NoVms => format!("put its router's address into {}", annotations::path(APPS_ADDRESS)),
        }
    }
}

/// New routes get `appsDomain`, and the console stays under `domain`.
fn domains(stated: &IngressDomains, cluster_domain: Option<&DnsName>) -> Vec<DnsName> {
    let mut domains: Vec<DnsName> =
        [&stated.apps_domain, &stated.domain].into_iter().filter_map(|name| name.parse().ok()).collect();
    domains.dedup();
    if domains.is_empty() {
        domains.extend(cluster_domain.and_then(|domain| domain.prefixed("apps").ok()));
    }
    domains
}

fn host_ports(stated: &HostPorts) -> RouterPorts {
    let or = |port, default| if port == 0 { default } else { port };
    RouterPorts { https: or(stated.https_port, HTTPS_PORT), http: Some(or(stated.http_port, HTTP_PORT)) }
}

fn source(Platform { kind, kubevirt }: &Platform, published_as: Option<&str>) -> PortSource {
    match &kubevirt.generate_id {
        _ if kind != "KubeVirt" => PortSource::NoVms,
        _ if published_as == Some("LoadBalancerService") => PortSource::Mirror,
        Some(id) if kubevirt.base_domain_passthrough => {
            PortSource::Passthrough(format!("default-ingress-passthrough-service-{id}"))
        }
        _ => PortSource::HostedCluster,
    }
}
