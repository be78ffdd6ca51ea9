//! A hosted cluster's ingress: its domains, and where its router listens.

use std::net::Ipv4Addr;

use serde_json::Value;

use super::annotations::{self, APPS_ADDRESS, APPS_PORTS};
use crate::{
    infra::control_plane::{HTTP_PORT, HTTPS_PORT},
    value::{DnsName, Malformed, parse_port},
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

/// Where the router is reached on the cluster's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouterPorts {
    pub https: u16,
    pub http: Option<u16>,
}

/// Where the router's ports can be learned, if neither the spec nor an annotation gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortSource {
    /// The Service of this name beside the VMs has the HTTPS node port as its target.
    Passthrough(String),
    /// cloud-provider-kubevirt copies the router's LoadBalancer Service there, with its node ports as targets.
    Mirror,
    /// Only the guest knows.
    Guest,
    /// Its nodes are no KubeVirt VMs, so their ports would not help.
    NoVms,
}

impl RouterPorts {
    /// Those of a router on its node's own network. They are tried while no others are known.
    pub const HOST_NETWORK: Self = Self { https: HTTPS_PORT, http: Some(HTTP_PORT) };

    /// `https=PORT,http=PORT` in any order, or the HTTPS port alone.
    pub(super) fn parse(text: &str) -> Result<Self, Malformed> {
        let malformed = || Malformed("must be like https=30443,http=30080, where http may be left out".to_owned());
        let (mut https, mut http) = (None, None);
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (scheme, port) = item.split_once('=').unwrap_or(("https", item));
            let slot = match scheme.trim().to_ascii_lowercase().as_str() {
                "https" => &mut https,
                "http" => &mut http,
                _ => return Err(malformed()),
            };
            if slot.replace(parse_port(port.trim())?).is_some() {
                return Err(malformed());
            }
        }
        Ok(Self { https: https.ok_or_else(malformed)?, http })
    }
}

impl Ingress {
    /// `address` and `ports` are those of our annotations.
    pub(super) fn read(
        cluster: &Value,
        domain: Option<&DnsName>,
        address: Option<Ipv4Addr>,
        ports: Option<RouterPorts>,
    ) -> Self {
        let spec = &cluster["spec"];
        let strategy = &spec["operatorConfiguration"]["ingressOperator"]["endpointPublishingStrategy"];
        let is_private = match strategy["type"].as_str() {
            Some(kind) => kind == "Private",
            None => cluster["metadata"]["annotations"][PRIVATE_ANNOTATION] == "true",
        };
        let is_disabled =
            spec["capabilities"]["disabled"].as_array().is_some_and(|all| all.contains(&"Ingress".into()));
        let is_wanted = address.is_some() || ports.is_some() || !(is_private || is_disabled);
        Self {
            domains: if is_wanted { domains(&spec["configuration"]["ingress"], domain) } else { Vec::new() },
            address,
            ports: ports.or_else(|| (strategy["type"] == "HostNetwork").then(|| host_ports(&strategy["hostNetwork"]))),
            source: source(&spec["platform"], strategy),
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
            PortSource::Guest => give_ports,
            PortSource::NoVms => format!("put its router's address into {}", annotations::path(APPS_ADDRESS)),
        }
    }
}

/// New routes get `appsDomain`, and the console stays under `domain`.
fn domains(stated: &Value, cluster_domain: Option<&DnsName>) -> Vec<DnsName> {
    let mut domains: Vec<DnsName> =
        ["appsDomain", "domain"].into_iter().filter_map(|field| stated[field].as_str()?.parse().ok()).collect();
    domains.dedup();
    if domains.is_empty() {
        domains.extend(cluster_domain.and_then(|domain| domain.prefixed("apps").ok()));
    }
    domains
}

fn host_ports(stated: &Value) -> RouterPorts {
    let port = |field: &str| u16::try_from(stated[field].as_u64()?).ok().filter(|&port| port != 0);
    RouterPorts { https: port("httpsPort").unwrap_or(HTTPS_PORT), http: port("httpPort").or(Some(HTTP_PORT)) }
}

fn source(platform: &Value, strategy: &Value) -> PortSource {
    let kubevirt = &platform["kubevirt"];
    match kubevirt["generateID"].as_str() {
        _ if platform["type"] != "KubeVirt" => PortSource::NoVms,
        _ if strategy["type"] == "LoadBalancerService" => PortSource::Mirror,
        Some(id) if kubevirt["baseDomainPassthrough"] == true => {
            PortSource::Passthrough(format!("default-ingress-passthrough-service-{id}"))
        }
        _ => PortSource::Guest,
    }
}
