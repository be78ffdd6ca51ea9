//! oooi's own kinds, with the fields that a move reads.

use serde::Deserialize;
use tombolo_api::{
    infra::API_VERSION,
    kinds::{ResourceKind, optional},
};

pub const DHCP_SERVER: ResourceKind = optional(API_VERSION, "DHCPServer", "dhcpservers");
pub const PROXY_SERVER: ResourceKind = optional(API_VERSION, "ProxyServer", "proxyservers");

/// A DHCPServer or a ProxyServer.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServerResource {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    lease_config: Option<LeaseConfig>,
    backends: Option<Vec<Backend>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaseConfig {
    lease_time: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Backend {
    target_namespace: Option<String>,
}

impl ServerResource {
    pub fn lease_time(self) -> Option<String> {
        self.spec.lease_config?.lease_time
    }

    /// Where the proxy relays to.
    pub fn target_namespace(self) -> Option<String> {
        self.spec.backends?.into_iter().next()?.target_namespace
    }
}
