//! What the controller tells a jump pod about its hosts. It holds passwords, so nothing here is `Debug`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    /// Whether BMCs are reached through the proxy that the environment names.
    pub proxy: bool,
    pub hosts: Vec<Host>,
}

#[derive(Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub role: String,
    pub address: Option<IpAddr>,
    pub bmc: Option<Bmc>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bmc {
    /// As in the BareMetalHost.
    pub address: String,
    pub disable_certificate_verification: bool,
    pub username: String,
    pub password: String,
}
