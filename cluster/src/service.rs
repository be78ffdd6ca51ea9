use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::Value;
use tombolo_api::{hosted::INFRA_ID_LABEL, infra::PortState, value::ObjectKey};

use crate::Digest;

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
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    #[serde(default)]
    pub name: Box<str>,
    pub port: u16,
    pub target_port: IntOrString,
    pub node_port: Option<u16>,
}

impl Digest for Service {
    fn read(_: &ObjectKey, object: &Value) -> Option<Self> {
        let spec = &object["spec"];
        let items = |name: &str| spec[name].as_array().into_iter().flatten();
        let tcp = items("ports").filter(|port| port["protocol"] == "TCP");
        let label = |name: &str| object["metadata"]["labels"][name].as_str();
        let original = ["namespace", "name"].map(|part| label(&format!("cluster.x-k8s.io/tenant-service-{part}")));
        let is_router = original == [Some("openshift-ingress"), Some("router-default")];
        Some(Self {
            router_of: label(INFRA_ID_LABEL).filter(|_| is_router).map(Into::into),
            cluster_ips: items("clusterIPs").filter_map(|address| address.as_str()?.parse().ok()).collect(),
            selector: BTreeMap::deserialize(&spec["selector"]).unwrap_or_default().into_iter().collect(),
            ports: tcp.filter_map(|port| ServicePort::deserialize(port).ok()).collect(),
        })
    }

    fn groups(&self, key: &ObjectKey) -> Vec<String> {
        let router = self.router_of.iter().map(|infra_id| Self::router_group(&key.namespace, infra_id));
        self.cluster_ips.iter().map(ToString::to_string).chain(router).collect()
    }
}

impl Service {
    /// The group of the Services with this [`Service::router_of`].
    pub fn router_group(namespace: &str, infra_id: &str) -> String {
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
