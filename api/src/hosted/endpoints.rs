//! The names and ports that a hosted cluster's nodes dial. They depend on how each service is published.

use std::fmt;

use super::resource::{Publishing, Resource};
use crate::{
    infra::control_plane::{API_PORT, API_SERVICE, HTTPS_PORT, IGNITION, KONNECTIVITY, OAUTH},
    value::{DnsName, looks_like_address},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Api,
    OAuth,
    Ignition,
    Konnectivity,
}

impl Role {
    /// The Service in the control-plane namespace, and its port.
    pub fn backend(self) -> (&'static str, u16) {
        match self {
            Self::Api => (API_SERVICE, API_PORT),
            Self::OAuth => OAUTH,
            Self::Ignition => IGNITION,
            Self::Konnectivity => KONNECTIVITY,
        }
    }
}

/// As `spec.services` spells it.
impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Api => "APIServer",
            Self::OAuth => "OAuthServer",
            Self::Ignition => "Ignition",
            Self::Konnectivity => "Konnectivity",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: DnsName,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Published {
    Named(Endpoint),
    /// By a Route whose name the cluster does not state. The guess follows ignition's name.
    Routed {
        guess: Option<Endpoint>,
    },
    /// Under this name, on the node port that its Service is given.
    OnNodePort(DnsName),
    /// Under no name that DNS could redirect. The text says how instead.
    Unnamed(String),
    /// HyperShift has not said yet.
    Pending,
    /// The cluster does not have this service.
    Absent,
}

impl Published {
    pub fn at(host: &str, port: Option<u64>) -> Self {
        let port = port.and_then(|port| u16::try_from(port).ok()).filter(|&port| port != 0);
        match (host.parse(), port) {
            _ if host.is_empty() => Self::Pending,
            (Ok(name), Some(port)) if !looks_like_address(host) => Self::Named(Endpoint { host: name, port }),
            (Ok(name), None) if !looks_like_address(host) => Self::OnNodePort(name),
            _ => Self::Unnamed(format!("as the bare address {host}, which DNS cannot redirect")),
        }
    }

    /// `host`, `host:port`, or a URL.
    fn parse(text: &str) -> Self {
        let authority = text.trim_start_matches("https://").split('/').next().unwrap_or_default();
        match authority.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?))) {
            Some((host, port)) => Self::at(host, Some(port)),
            None => Self::at(authority, Some(HTTPS_PORT.into())),
        }
    }
}

pub(super) fn read(Resource { spec, status, .. }: &Resource) -> [(Role, Published); 4] {
    let (endpoint, stated) = (&status.control_plane_endpoint, spec.publishing("APIServer"));
    let api = match Published::at(&endpoint.host, endpoint.port) {
        Published::Pending if stated.kind == "Route" && stated.route.hostname.is_empty() => {
            Published::Unnamed("by a Route with no hostname, so the cluster never starts".to_owned())
        }
        published => published,
    };
    let ignition = Published::parse(&status.ignition_endpoint);
    // With another kind of authentication there is no OAuth server.
    let has_oauth = matches!(spec.configuration.authentication.kind.as_str(), "" | "IntegratedOAuth");
    let oauth = if has_oauth { Published::parse(&status.oauth_callback) } else { Published::Absent };
    let konnectivity = konnectivity(&spec.publishing("Konnectivity"), &ignition);
    [(Role::Api, api), (Role::OAuth, oauth), (Role::Ignition, ignition), (Role::Konnectivity, konnectivity)]
}

/// The status has no field for it.
fn konnectivity(Publishing { kind, route, load_balancer, node_port }: &Publishing, ignition: &Published) -> Published {
    match kind.as_str() {
        "Route" if route.hostname.is_empty() => {
            let Published::Named(ignition) = ignition else { return Published::Routed { guess: None } };
            let rest = ignition.host.as_str().strip_prefix("ignition-server-");
            let host = rest.and_then(|rest| format!("konnectivity-server-{rest}").parse().ok());
            Published::Routed { guess: host.map(|host| Endpoint { host, port: HTTPS_PORT }) }
        }
        "Route" => Published::at(&route.hostname, Some(HTTPS_PORT.into())),
        "LoadBalancer" if load_balancer.hostname.is_empty() => {
            Published::Unnamed("by a load balancer with no hostname, which DNS cannot redirect".to_owned())
        }
        "LoadBalancer" => Published::at(&load_balancer.hostname, Some(KONNECTIVITY.1.into())),
        "NodePort" => Published::at(&node_port.address, node_port.port),
        _ => Published::Absent,
    }
}
