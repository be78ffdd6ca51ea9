//! The VLANs, the Infras and HostedClusters on them, and their addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Context;
use serde_json::{Value, json};
use tombolo_api::value::Family;
use tombolo_lab::api::text;
use tombolo_lab::layout::{BASE_DOMAIN, CLUSTER_NAME, NODE_NAME};
use tombolo_lab::{INFRA_API, SecondNode};

use crate::guests;

pub const API_VERSION: &str = "hostedcluster.densityops.com/v1alpha1";
/// The namespace of every Infra and HostedCluster.
pub const HOME: &str = "soak";
/// A record whose address tells which version of a spec is being served.
pub const VERSION_NAME: &str = "version.soak.test";

// Every VLAN has the same subnets, and a host has the same number in both families.
/// The one machine on each VLAN. It is every client, their DHCP relay, and the upstream DNS server.
pub const CLIENT: u8 = 19;
/// Each [`Ledger`] is one of these.
pub const GATEWAYS: std::ops::Range<u8> = 20..120;
/// Edits move the end of the range between this and 254, so a lease above it may rightly be refused.
pub const ALWAYS_IN_RANGE: u8 = 239;
/// Each VLAN has a host with these addresses, which lie in the range.
pub const STATIC_HOSTS: [u8; 2] = [129, 140];

pub fn host(family: Family, number: u8) -> IpAddr {
    let ipv6 = Ipv6Addr::new(0xfd00, 0x100, 0, 0, 0, 0, 0, number.into());
    family.pick(Ipv4Addr::new(192, 168, 100, number).into(), ipv6.into())
}

/// The last byte of an address.
pub fn number_of(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(address) => address.to_bits() as u8,
        IpAddr::V6(address) => address.to_bits() as u8,
    }
}

/// A host's address with the length of its prefix. Number 0 gives the subnet.
pub fn cidr(family: Family, number: u8) -> String {
    format!("{}/{}", host(family, number), family.pick(24, 64))
}

pub fn families_of(vlan: &str) -> &'static [Family] {
    match vlan {
        _ if vlan == IPV6_ONLY.vlan => &[Family::Ipv6],
        _ if CLUSTERS.iter().any(|cluster| cluster.vlan == vlan) => &[Family::Ipv4],
        _ => &Family::ALL,
    }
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
/// The same, with no IPv4.
pub const IPV6_ONLY: Slot = Slot { name: "six", vlan: "six" };
/// A long-lived pair with [`guests`], on a VLAN with no router.
pub const ISLAND: Slot = Slot { name: "island", vlan: "island" };
/// A `Single` pod with the same, on an OverlayNetwork. It prefers the second node, so its traffic crosses the tunnel.
pub const OVERLAY: Slot = Slot { name: "overlay", vlan: "overlay" };
/// These compete for three address blocks and one DHCP role.
pub const SHARING: [Slot; 3] = [
    Slot { name: "red", vlan: "shared" },
    Slot { name: "green", vlan: "shared" },
    Slot { name: "blue", vlan: "shared" },
];
/// HostedClusters, and the Infras that the controller makes for them. Their control planes serve the other Infras too.
pub const CLUSTERS: [Slot; 2] = [Slot { name: "east", vlan: "east" }, Slot { name: "west", vlan: "west" }];

pub const LONG_LIVED: [Slot; 3] = [STEADY, STEADY_PAIR, ISLAND];
pub const WITH_GUESTS: [Slot; 2] = [ISLAND, OVERLAY];
pub const VLANS: [&str; 9] = ["steady", "steady-pair", "solo", "six", "island", "overlay", "shared", "east", "west"];

impl Slot {
    pub fn all() -> impl Iterator<Item = Self> {
        LONG_LIVED.into_iter().chain([RIVAL, SOLO, IPV6_ONLY, OVERLAY]).chain(SHARING).chain(CLUSTERS)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|slot| slot.name == name)
    }

    /// The Infra that a data plane's pod belongs to.
    pub fn of_pod(pod: &str) -> Option<Self> {
        Self::named(pod.split_once("-dataplane-")?.0)
    }

    pub fn families(self) -> &'static [Family] {
        families_of(self.vlan)
    }

    /// Whether it sends router advertisements.
    pub fn advertises(self) -> bool {
        [STEADY_PAIR, IPV6_ONLY, ISLAND].contains(&self)
    }

    pub fn has_guests(self) -> bool {
        WITH_GUESTS.contains(&self)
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

    pub fn dhcp(self, family: Family) -> IpAddr {
        host(family, self.0)
    }

    pub fn dns(self, family: Family) -> IpAddr {
        host(family, self.0 + 1)
    }

    pub fn proxy(self, family: Family) -> IpAddr {
        host(family, self.0 + 2)
    }

    pub fn addresses(self, family: Family) -> [IpAddr; 3] {
        [self.dhcp(family), self.dns(family), self.proxy(family)]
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
        let dns = first_host(spec, ["/infraComponents/dns/serverIP", "/infraComponents/dns/serverIPv6"])?;
        Some(Self {
            block: AddressBlock::ALL.into_iter().find(|block| number_of(block.dns(Family::Ipv4)) == dns)?,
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
    pub range_end: u8,
    /// One of [`CLUSTERS`].
    pub backend: Slot,
}

/// Tells one Infra's leases from those of an earlier one on its VLAN. It is the number of the last time server, since
/// every offer and ACK has those in both families; or else of the gateway, which a HostedCluster's annotations can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ledger(pub u8);

impl Ledger {
    pub fn of(spec: &Value) -> anyhow::Result<Self> {
        let number = first_host(spec, ["/infraComponents/dhcp/ntpServers/0", "/networkConfig/gateway"]);
        number.map(Self).context("it has neither a time server nor a gateway")
    }
}

/// The number of the first of these fields that has an address.
fn first_host(spec: &Value, pointers: [&str; 2]) -> Option<u8> {
    pointers.into_iter().find_map(|pointer| text(spec, pointer).parse().ok()).map(number_of)
}

/// Counts the specs that were sent, those of all Infras together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    const BASE: u32 = Ipv4Addr::new(11, 0, 0, 0).to_bits();

    pub fn address(self, family: Family) -> IpAddr {
        let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0).to_bits() + u128::from(self.0);
        family.pick(Ipv4Addr::from(Self::BASE + self.0).into(), Ipv6Addr::from(ipv6).into())
    }

    pub fn of(spec: &Value) -> Option<Self> {
        let address: Ipv4Addr = text(spec, "/infraComponents/dns/records/0/ip").parse().ok()?;
        Some(Self(address.to_bits().wrapping_sub(Self::BASE)))
    }
}

pub fn manifest(slot: Slot, shape: Shape, settings: Settings, ledger: Ledger, version: Version) -> Value {
    let hosts = |number| Vec::from_iter(slot.families().iter().map(|family| host(*family, number)));
    let record = |family| json!({"name": VERSION_NAME, "ip": version.address(family)});
    let records =
        Family::ALL.map(record).into_iter().chain(slot.has_guests().then(guests::records).into_iter().flatten());
    let mut spec = json!({
        "availability": if shape.is_pair { "ActiveStandby" } else { "Single" },
        "networkConfig": {
            "networkAttachmentDefinition": slot.name,
            "networkAttachmentNamespace": HOME,
            "dnsServers": hosts(CLIENT),
        },
        "infraComponents": {
            "dhcp": {
                "enabled": shape.has_dhcp,
                "leaseTime": format!("{}s", settings.lease_seconds),
                "ntpServers": hosts(ledger.0),
            },
            "dns": {"baseDomain": BASE_DOMAIN, "clusterName": CLUSTER_NAME, "records": Vec::from_iter(records)},
            "proxy": {"controlPlaneNamespace": settings.backend.control_plane()},
        },
    });
    let addresses = slot.families().iter().map(|family| addresses(slot, *family, shape.block, settings, ledger));
    for part in addresses.chain(placement(slot)).chain(slot.has_guests().then(|| guests::spec(slot))) {
        json_patch::merge(&mut spec, &part);
    }
    json!({"apiVersion": API_VERSION, "kind": "Infra", "metadata": {"name": slot.name}, "spec": spec})
}

fn addresses(slot: Slot, family: Family, block: AddressBlock, settings: Settings, ledger: Ledger) -> Value {
    let [server, start, end] =
        family.pick(["serverIP", "rangeStart", "rangeEnd"], ["serverIPv6", "rangeStartIPv6", "rangeEndIPv6"]);
    let gateway = (!slot.has_guests()).then(|| host(family, ledger.0));
    let ipv4 = json!({"cidr": cidr(family, 0), "gateway": gateway});
    let ipv6 =
        json!({"ipv6": {"cidr": cidr(family, 0), "gateway": gateway, "routerAdvertisements": slot.advertises()}});
    json!({
        "networkConfig": family.pick(ipv4, ipv6),
        "infraComponents": {
            "dhcp": {server: block.dhcp(family), start: host(family, 128), end: host(family, settings.range_end)},
            "dns": {server: block.dns(family)},
            "proxy": {server: block.proxy(family)},
        },
    })
}

/// A long-lived pod is on the node that stays, and has its own value for what a rollout changes.
fn placement(slot: Slot) -> Option<Value> {
    const HOSTNAME: &str = "kubernetes.io/hostname";
    let staying = json!({"nodeSelector": {HOSTNAME: NODE_NAME}, "resources": {"requests": {"memory": "32Mi"}}});
    let second = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [SecondNode::NAME]}]});
    let terms = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": second}]});
    match slot {
        OVERLAY => Some(json!({"pod": {"affinity": {"nodeAffinity": terms}}})),
        _ => LONG_LIVED.contains(&slot).then(|| json!({"pod": staying})),
    }
}
