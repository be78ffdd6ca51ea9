use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use serde::{Deserialize, Serialize};

use crate::value::{Mac, PerFamily};

/// What one data plane pod says of itself, stored under its pod name in the status ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub version: u32,
    /// The controller ignores a report that an earlier pod of the same name left.
    pub pod_uid: String,
    /// [`super::config_hash`] of the configuration in force. Empty before the first.
    pub config_hash: String,
    /// False if that configuration has fields which the pod ignores. `None` from a release that does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reads_all: Option<bool>,
    /// Whether this pod holds the VLAN's addresses. False for a standby.
    pub active: bool,
    /// Whether the kernel forwards packets of either family that arrive on the VLAN interface.
    pub forwarding: bool,
    /// Whether a router advertisement or a redirect from the VLAN would give the pod a route or an address.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub accepts_routes: bool,
    /// The nodes that answer ARP on the VLAN, and from which card. `None` if it could not be probed.
    pub leaks: Option<BTreeMap<IpAddr, Mac>>,
    /// The nodes that answer on the VLAN over IPv6, and at which link-local address.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub leaks_ipv6: BTreeMap<IpAddr, Ipv6Addr>,
    /// Why the probes could miss a node that answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unprobed: Option<String>,
    /// Why the VLAN interface can have no IPv6 address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_ipv6: Option<NoIpv6>,
    /// Empty when everything that is configured works.
    pub faults: Vec<ComponentError>,
    pub pool: Option<PoolUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_ipv6: Option<PoolUse>,
    pub outages: Outages,
}

impl Report {
    pub fn pools(&self) -> PerFamily<PoolUse> {
        PerFamily { ipv4: self.pool, ipv6: self.pool_ipv6 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoIpv6 {
    NotInKernel,
    /// The kernel takes IPv6 from a link whose MTU is below 1280.
    MtuTooSmall,
    /// By `disable_ipv6`. A CNI plugin clears that when it adds an address.
    #[serde(other)]
    Disabled,
}

impl std::fmt::Display for NoIpv6 {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::NotInKernel => "its node's kernel has no IPv6",
            Self::MtuTooSmall => "its link's MTU is below the 1280 that IPv6 needs",
            Self::Disabled => "the sysctl disable_ipv6 is set on its link",
        })
    }
}

/// What fails VMs although the data plane works. Each is listed only once it has lasted, and none bears on `Ready`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Outages {
    /// No address is left for a new client.
    pub pool_exhausted: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pool_exhausted_ipv6: bool,
    /// The lowest addresses of the pool that answer on the link with no lease, and the cards that do.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub squatters: BTreeMap<IpAddr, Mac>,
    /// The upstream DNS servers that do not answer.
    pub upstreams: Vec<SocketAddr>,
    /// The backends that take no connection, as `host:port`, each with what it does instead: "refuses connections".
    pub backends: BTreeMap<String, String>,
    /// Whether a member answers for each [`super::IngressCheck`] and [`super::LoadBalancer`], by its label. One that is
    /// not known yet is left out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub routers: BTreeMap<String, bool>,
    /// Whether no private address can be reached by name, since the cluster's ranges are not all known.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refuses_private: bool,
    /// Whether the kernel takes its clock to be synchronized. `None` unless it serves time and may ask.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_is_synchronized: Option<bool>,
    /// `None` from a release that does not check its link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<LinkReport>,
}

/// A second interface on the VLAN, with no address of the VLAN's. From there the kernel asks who has the pod's own.
pub const PROBE_INTERFACE: &str = "probe0";
/// The probe interface needs an IPv6 address to get a route, and never sends from it. It is for discarding (RFC 6666).
pub const PLACEHOLDER_IPV6: Ipv6Addr = Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 1);

/// What the holder of the addresses finds on the VLAN.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LinkReport {
    /// Our addresses that another card answers for. `None` if the pod has no way to ask.
    pub conflicts: Option<BTreeMap<IpAddr, Mac>>,
    /// Another DHCP server that offers leases, in a family that we lease. Of several, the lowest.
    pub dhcp_server: Option<IpAddr>,
    /// Whether any host answers ARP or a neighbour solicitation. `None` until that is known.
    pub answers: Option<bool>,
    pub mtu: Option<u32>,
    /// `None` without IPv6, and until it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advertisements: Option<Advertisements>,
}

/// The router advertisements on the VLAN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Advertisements {
    /// This pod sends them.
    Sent,
    /// Another host does, and the last one did not tell hosts to ask DHCPv6.
    Unmanaged,
    Absent,
    /// Another host does.
    #[serde(other)]
    Heard,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ComponentError {
    /// `None` if every component is affected, or NTP.
    pub component: Option<Component>,
    pub reason: ComponentErrorReason,
    /// The cause and its remedy, for an admin to read in a condition.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Component {
    Dhcp,
    Dns,
    Proxy,
}

impl Component {
    pub const ALL: [Self; 3] = [Self::Dhcp, Self::Dns, Self::Proxy];
}

impl std::fmt::Display for Component {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Dhcp => "DHCP",
            Self::Dns => "DNS",
            Self::Proxy => "proxy",
        })
    }
}

/// Each name is also the reason of the `Ready` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ComponentErrorReason {
    /// The VLAN interface, or one of the addresses, is not there or cannot be added.
    AddressMissing,
    /// A socket could not be opened.
    ListenFailed,
    /// The configuration could not be read. The one before it stays in force.
    ConfigUnreadable,
    /// Leases cannot be read or written, so no new lease is granted.
    LedgerUnavailable,
    /// Standalone: the host routes packets from the VLAN, and the Infra does not accept that.
    ForwardingEnabled,
    /// A reason that a later release added.
    #[serde(other)]
    DataPlaneFault,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolUse {
    /// Addresses that can be leased at once.
    pub size: u64,
    pub used: u64,
    /// The lowest and highest address of the range that a live lease holds.
    pub leased: Option<crate::value::AddressRange>,
}
