//! What a controller tells a load balancer. Fields may be added, since an older pod passes over those that it lacks.

use std::{collections::BTreeSet, net::IpAddr};

use serde::{Deserialize, Serialize};

/// A pod refuses any other, and goes on with the configuration that it has.
pub const VERSION: u32 = 1;

/// Each port is balanced over the same port of the hosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub version: u32,
    pub ports: BTreeSet<u16>,
    pub hosts: BTreeSet<IpAddr>,
    pub check: Check,
}

/// What a host must pass to get connections on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    /// It accepts a connection.
    Connect,
    /// It answers `GET /readyz` over TLS with 200.
    Readyz,
}

/// Whether a machine could have it. Any other would lead a proxy to itself, or to its node's own services.
pub fn is_host_address(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let is_local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_local || address.is_unspecified() || address.is_loopback() || address.is_multicast())
}
