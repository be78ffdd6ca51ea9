use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::util::intstr::IntOrString};
use tombolo_api::{
    hosted::{INFRA_ID_LABEL, MIRROR_LABELS, providers},
    infra::PortState,
    kinds::ResourceKind,
    meta::Meta,
    value::ObjectKey,
};

use crate::cluster::Projection;

/// What the proxy needs to know of a Service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// None for a headless or ExternalName Service. Following the latter would get round the check of rights.
    pub cluster_ips: Vec<IpAddr>,
    /// Every Service of the cluster is kept, and the smallest map takes ten times as much as one pair.
    pub selector: Box<[(String, String)]>,
    /// The TCP ports.
    pub ports: Vec<ServicePort>,
    /// The infra ID of the hosted cluster whose router's LoadBalancer Service this is the copy of.
    pub router_of: Option<Box<str>>,
    /// The control plane beside it that owns it.
    pub owner: Option<Box<(ResourceKind, String)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServicePort {
    pub name: Box<str>,
    pub port: u16,
    pub target_port: IntOrString,
    pub node_port: Option<u16>,
}

impl Projection for Service {
    type Source = core::Service;

    fn project(_: &ObjectKey, service: &core::Service) -> Option<Self> {
        let (spec, label) = (service.spec.as_ref()?, |name: &str| service.metadata.label(name));
        let original = MIRROR_LABELS.map(label);
        let is_router = original == [Some("openshift-ingress"), Some("router-default")];
        // A manifest lacks what the API server fills in.
        let tcp = spec.ports.iter().flatten().filter(|port| port.protocol.as_deref().is_none_or(|it| it == "TCP"));
        let port = |port: &core::ServicePort| {
            Some(ServicePort {
                name: port.name.as_deref().unwrap_or_default().into(),
                port: port.port.try_into().ok()?,
                target_port: port.target_port.clone().unwrap_or(IntOrString::Int(port.port)),
                node_port: port.node_port.and_then(|number| number.try_into().ok()),
            })
        };
        let addresses = spec.cluster_ips.as_deref().unwrap_or(spec.cluster_ip.as_slice());
        let owner = service.metadata.owner_references.iter().flatten().find_map(|owner| {
            let (group, _) = owner.api_version.split_once('/')?;
            let kind = providers::kinds().find(|kind| (kind.group(), kind.name) == (group, &owner.kind))?;
            Some(Box::new((kind, owner.name.clone())))
        });
        let mut ports = Vec::from_iter(tcp.filter_map(port));
        ports.shrink_to_fit();
        Some(Self {
            owner,
            router_of: label(INFRA_ID_LABEL).filter(|_| is_router).map(Into::into),
            cluster_ips: addresses.iter().filter_map(|address| address.parse().ok()).collect(),
            selector: spec.selector.clone().into_iter().flatten().collect(),
            ports,
        })
    }

    fn index_keys(&self, key: &ObjectKey) -> Vec<String> {
        let router = self.router_of.iter().map(|infra_id| Self::router_index_key(&key.namespace, infra_id));
        self.cluster_ips.iter().map(ToString::to_string).chain(router).collect()
    }
}

impl Service {
    /// The index key of the Services with this [`Service::router_of`].
    pub fn router_index_key(namespace: &str, infra_id: &str) -> String {
        format!("{namespace}/{infra_id}")
    }

    pub fn port(&self, port: u16) -> Option<&ServicePort> {
        self.ports.iter().find(|known| known.port == port)
    }

    /// The number that `port` leads to, unless the Service gives a name.
    pub fn target_number(&self, port: u16) -> Option<u16> {
        match self.port(port)?.target_port {
            IntOrString::Int(number) => number.try_into().ok(),
            IntOrString::String(_) => None,
        }
    }

    pub fn pod_labels(&self) -> BTreeMap<String, String> {
        self.selector.iter().cloned().collect()
    }

    /// Where `port` of the Service `key` is reached, or what is wrong.
    pub fn locate(found: Option<&Self>, key: &ObjectKey, port: u16) -> Result<SocketAddr, String> {
        let address = found.and_then(|service| service.cluster_ips.first());
        match (Self::port_state(found, port).fault(key, port), address) {
            (None, Some(&address)) => Ok(SocketAddr::new(address, port)),
            (fault, _) => Err(fault.unwrap_or_default()),
        }
    }

    pub fn port_state(found: Option<&Self>, port: u16) -> PortState {
        match found {
            None => PortState::NoService,
            Some(service) if service.cluster_ips.is_empty() => PortState::NoClusterIp,
            Some(service) if service.port(port).is_none() => PortState::NoPort,
            Some(_) => PortState::Open,
        }
    }
}
