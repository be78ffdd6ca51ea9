//! The VLANs, the Infras and HostedClusters on them, and their addresses.

use std::fmt;
use std::net::Ipv4Addr;

use serde_json::{Value, json};
use tombolo_lab::INFRA_API;
use tombolo_lab::api::text;
use tombolo_lab::layout::{BASE_DOMAIN, CLUSTER_NAME};

/// The namespace of every Infra and HostedCluster.
pub const HOME: &str = "soak";
/// The one machine on each VLAN. It is every client, their DHCP relay, and the upstream DNS server.
pub const CLIENT: Ipv4Addr = host(19);
/// A record whose address tells which version of a spec is being served.
pub const VERSION_NAME: &str = "version.soak.test";
/// Edits move the end of the range between this and .254, so a lease above it may rightly be refused.
pub const ALWAYS_IN_RANGE: Ipv4Addr = host(239);
/// Each VLAN has a host with these addresses, which lie in the range.
pub const STATIC_HOSTS: [Ipv4Addr; 2] = [host(129), host(140)];

pub const fn host(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 168, 100, number)
}

/// An Infra's name, and what the plan may do to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub name: &'static str,
    pub vlan: &'static str,
}

/// Its pod is never ended, so that a leak would show.
pub const STEADY: Slot = Slot { name: "steady", vlan: "steady" };
/// The same for an `ActiveStandby` pair.
pub const STEADY_PAIR: Slot = Slot { name: "steady-pair", vlan: "steady-pair" };
/// Wants the addresses of [`STEADY`], and must never get them.
pub const RIVAL: Slot = Slot { name: "rival", vlan: "steady" };
/// Alone on its VLAN, and made anew as soon as it is deleted.
pub const SOLO: Slot = Slot { name: "solo", vlan: "solo" };
/// These compete for three address blocks and one DHCP role.
pub const SHARING: [Slot; 3] = [
    Slot { name: "red", vlan: "shared" },
    Slot { name: "green", vlan: "shared" },
    Slot { name: "blue", vlan: "shared" },
];
/// HostedClusters, and the Infras that the controller makes for them. Their control planes serve the other Infras too.
pub const CLUSTERS: [Slot; 2] = [Slot { name: "east", vlan: "east" }, Slot { name: "west", vlan: "west" }];

pub const LONG_LIVED: [Slot; 2] = [STEADY, STEADY_PAIR];
pub const VLANS: [&str; 6] = ["steady", "steady-pair", "solo", "shared", "east", "west"];

impl Slot {
    pub fn all() -> impl Iterator<Item = Self> {
        LONG_LIVED.into_iter().chain([RIVAL, SOLO]).chain(SHARING).chain(CLUSTERS)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|slot| slot.name == name)
    }

    /// The Infra that a data plane's pod belongs to.
    pub fn of_pod(pod: &str) -> Option<Self> {
        Self::named(pod.split_once("-dataplane-")?.0)
    }

    pub fn path(self) -> String {
        format!("{INFRA_API}/namespaces/{HOME}/infras/{self}")
    }

    /// The control-plane namespace of one of [`CLUSTERS`].
    pub fn control_plane(self) -> String {
        format!("{HOME}-{self}")
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Three server addresses in a row. The first address block has the defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressBlock(u8);

impl AddressBlock {
    pub const FIRST: Self = Self(1);
    pub const ALL: [Self; 3] = [Self::FIRST, Self(4), Self(7)];

    pub fn dhcp(self) -> Ipv4Addr {
        host(self.0)
    }

    pub fn dns(self) -> Ipv4Addr {
        host(self.0 + 1)
    }

    pub fn proxy(self) -> Ipv4Addr {
        host(self.0 + 2)
    }

    pub fn addresses(self) -> [Ipv4Addr; 3] {
        [self.dhcp(), self.dns(), self.proxy()]
    }
}

/// What a change to an Infra can only make with a token, or by replacing its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub block: AddressBlock,
    pub has_dhcp: bool,
    pub is_pair: bool,
}

impl Shape {
    pub const PLAIN: Self = Self { block: AddressBlock::FIRST, has_dhcp: true, is_pair: false };

    pub fn of(spec: &Value) -> Option<Self> {
        let dns = text(spec, "/infraComponents/dns/serverIP");
        Some(Self {
            block: AddressBlock::ALL.into_iter().find(|block| block.dns().to_string() == dns)?,
            has_dhcp: spec.pointer("/infraComponents/dhcp/enabled") == Some(&json!(true)),
            is_pair: text(spec, "/availability") == "ActiveStandby",
        })
    }

    pub fn collides_with(self, other: Self) -> bool {
        self.block == other.block || (self.has_dhcp && other.has_dhcp)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (pods, dhcp) = (if self.is_pair { "pair" } else { "single" }, if self.has_dhcp { "with" } else { "no" });
        write!(f, "{pods} at .{}, {dhcp} DHCP", self.block.0)
    }
}

/// What a data plane reloads live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub lease_seconds: u32,
    pub range_end: Ipv4Addr,
    /// One of [`CLUSTERS`].
    pub backend: Slot,
}

/// Tells one Infra's leases from those of an earlier one on its VLAN. It is the gateway, since every offer and ACK
/// carries that, and since a HostedCluster's annotations can set it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ledger(pub Ipv4Addr);

impl Ledger {
    pub fn of(spec: &Value) -> anyhow::Result<Self> {
        Ok(Self(text(spec, "/networkConfig/gateway").parse()?))
    }
}

/// Counts the specs that were sent, those of all Infras together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    const BASE: u32 = Ipv4Addr::new(11, 0, 0, 0).to_bits();

    pub fn address(self) -> Ipv4Addr {
        (Self::BASE + self.0).into()
    }

    pub fn at(address: Ipv4Addr) -> Self {
        Self(address.to_bits().wrapping_sub(Self::BASE))
    }

    pub fn of(spec: &Value) -> Option<Self> {
        text(spec, "/infraComponents/dns/records/0/ip").parse().ok().map(Self::at)
    }
}

pub fn manifest(slot: Slot, shape: Shape, settings: Settings, ledger: Ledger, version: Version) -> Value {
    json!({
        "apiVersion": "hostedcluster.densityops.com/v1alpha1",
        "kind": "Infra",
        "metadata": {"name": slot.name},
        "spec": {
            "availability": if shape.is_pair { "ActiveStandby" } else { "Single" },
            "networkConfig": {
                "cidr": "192.168.100.0/24",
                "gateway": ledger.0,
                "networkAttachmentDefinition": slot.name,
                "networkAttachmentNamespace": HOME,
                "dnsServers": [CLIENT],
            },
            "infraComponents": {
                "dhcp": {
                    "enabled": shape.has_dhcp,
                    "serverIP": shape.block.dhcp(),
                    "rangeStart": host(128),
                    "rangeEnd": settings.range_end,
                    "leaseTime": format!("{}s", settings.lease_seconds),
                },
                "dns": {
                    "serverIP": shape.block.dns(),
                    "baseDomain": BASE_DOMAIN,
                    "clusterName": CLUSTER_NAME,
                    "records": [{"name": VERSION_NAME, "ip": version.address()}],
                },
                "proxy": {"serverIP": shape.block.proxy(), "controlPlaneNamespace": settings.backend.control_plane()},
            },
        },
    })
}
