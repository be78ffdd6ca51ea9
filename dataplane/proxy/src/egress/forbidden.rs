//! The addresses that no outside name may lead to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use tombolo_api::dataplane::Egress;

use super::nat64::extract;

/// This host, link-local, multicast, reserved and Teredo addresses; then the metadata services that are not link-local.
const NEVER: [&str; 14] = [
    "0.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "224.0.0.0/3",
    "::/96",
    "100::/64",
    "2001::/32",
    "fe80::/10",
    "ff00::/8",
    "100.100.100.200/32",
    "168.63.129.16/32",
    "fd00:c1::a9fe:a9fe/128",
    "fd00:ec2::/32",
    "fd20:ce::254/128",
];
const PRIVATE: [&str; 8] = [
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "100.64.0.0/10",
    "198.18.0.0/15",
    "fc00::/7",
    "fec0::/10",
    "64:ff9b:1::/48",
];
/// An IPv6 pod range need not be private. Clusters tend to cut each node's /64 from a prefix of this length.
const POD_PREFIX: u8 = 48;

pub fn never_outside() -> Vec<IpNet> {
    parse(&NEVER).collect()
}

fn parse(ranges: &[&str]) -> impl Iterator<Item = IpNet> {
    ranges.iter().filter_map(|range| range.parse().ok())
}

#[derive(Debug)]
pub struct Forbidden {
    /// Sorted, and no two overlap.
    ranges: Vec<IpNet>,
    /// Those that an ordinary IPv6 address is unlikely to end in: the cluster's, and the narrow ones of [`NEVER`].
    telling: Vec<IpNet>,
    pub has_private: bool,
}

impl Forbidden {
    /// A pod whose own address is in none of the cluster's ranges knows that they lack the pods'.
    pub fn new(config: &Egress, never: &[IpNet], pod_addresses: &[IpAddr]) -> Self {
        let routed = || pod_addresses.iter().filter(|own| !matches!(own, IpAddr::V6(it) if it.is_unicast_link_local()));
        let is_known = |own: &IpAddr| config.forbidden.iter().any(|range| range.contains(own));
        let has_private = config.lacks_ranges || !routed().all(is_known);
        let pods = routed().filter(|own| own.is_ipv6()).filter_map(|own| IpNet::new(*own, POD_PREFIX).ok());
        let private = parse(&PRIVATE).chain(pods.map(|range| range.trunc())).filter(|_| has_private);
        let all = config.forbidden.iter().chain(never).copied().chain(private);
        let telling = config.forbidden.iter().chain(never.iter().filter(|range| range.prefix_len() >= 16));
        Self { ranges: sorted(all), telling: sorted(telling.copied()), has_private }
    }

    /// `nat64` has the site's prefixes, as far as its DNS tells them.
    pub fn contains(&self, address: IpAddr, nat64: &[Ipv6Net]) -> bool {
        let IpAddr::V6(ipv6) = address else { return lists(&self.ranges, address) };
        let translated = nat64.iter().filter(|it| it.contains(&ipv6)).map(|it| extract(ipv6, it.prefix_len()));
        // A gateway may have no DNS64. The usual prefix is a /96, in which bits 64 to 71 are zero.
        let looks_translated = ipv6.octets()[8] == 0 && lists(&self.telling, extract(ipv6, 96).into());
        looks_translated
            || lists(&self.ranges, address)
            || translated.chain(embedded(ipv6)).any(|inner| lists(&self.ranges, inner.into()))
    }
}

fn sorted(ranges: impl Iterator<Item = IpNet>) -> Vec<IpNet> {
    let mut ranges = IpNet::aggregate(&ranges.collect());
    ranges.sort_by_key(IpNet::network);
    ranges
}

fn lists(sorted: &[IpNet], address: IpAddr) -> bool {
    let after = sorted.partition_point(|range| range.network() <= address);
    after.checked_sub(1).and_then(|last| sorted.get(last)).is_some_and(|range| range.contains(&address))
}

/// The IPv4 address that the kernel, a translator or a tunnel would take `address` to.
fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let (high, low) = match address.segments() {
        // Mapped (RFC 4291), translated (RFC 2765), and NAT64 with the well-known or a local /96 (RFC 6052, RFC 8215).
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x64, 0xff9b, 1, _, _, _, high, low]
        // 6to4 (RFC 3056)
        | [0x2002, high, low, ..] => (high, low),
        _ => return None,
    };
    Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(lacks_ranges: bool, pod: &str, addresses: &[&'static str]) -> Vec<&'static str> {
        let forbidden = parse(&["10.244.0.0/16", "192.0.2.7/32", "fd01::/48"]).collect();
        let config = Egress { forbidden, lacks_ranges, ..Egress::default() };
        let forbidden = Forbidden::new(&config, &never_outside(), &[pod.parse().unwrap()]);
        addresses.iter().copied().filter(|address| forbidden.contains(address.parse().unwrap(), &[])).collect()
    }

    #[test]
    fn every_range_in_the_lists_parses() {
        assert_eq!((never_outside().len(), parse(&PRIVATE).count()), (NEVER.len(), PRIVATE.len()));
    }

    #[test]
    fn the_cluster_this_host_and_link_local_addresses_are_forbidden_in_every_spelling() {
        let inside = [
            "10.244.0.0",
            "10.244.255.255",
            "192.0.2.7",
            "fd01::1",
            "127.0.0.2",
            "0.0.0.0",
            "169.254.0.9",
            "255.255.255.255",
            "::1",
            "::",
            "fe80::1",
            "::ffff:10.244.0.1",
            "64:ff9b::10.244.0.1",
            "64:ff9b::127.0.0.1",
            "64:ff9b:1::10.244.0.1",
            "2001:db8:64::10.244.0.1",
            "2001:db8:64::169.254.0.9",
            "::ffff:0:10.244.0.1",
            "::10.244.0.1",
            "2002:af4:1::1",
            "2002:7f00:1::1",
            "2001:0:c633:6401::1",
            "ff02::1",
        ];
        assert_eq!(refused(false, "10.244.0.5", &inside), inside);
        let outside = [
            "10.243.255.255",
            "10.245.0.0",
            "192.0.2.8",
            "198.51.100.1",
            "2001:db8::1",
            "2001:db8::e000:1",
            "2001:db8::1234:5678:10.244.0.1",
            "64:ff9b::198.51.100.1",
            "2002:c633:6401::1",
            "::ffff:198.51.100.1",
            "fd02::1",
        ];
        assert_eq!(refused(false, "10.244.0.5", &outside), [""; 0]);
    }

    #[test]
    fn private_addresses_are_forbidden_while_the_service_or_the_pod_range_is_unknown() {
        let addresses = ["10.1.0.1", "172.30.0.1", "fd02::1", "198.51.100.1"];
        assert_eq!(refused(true, "10.244.0.5", &addresses), addresses[..3]);
        assert_eq!(refused(false, "10.1.0.5", &addresses), addresses[..3]);
    }

    #[test]
    fn an_unknown_ipv6_pod_range_is_guessed_from_the_pods_address_unless_that_is_link_local() {
        let addresses = ["2001:db8:1:7::1", "fd02::1", "fec0::1", "64:ff9b::10.1.0.1", "2001:db8:2::1"];
        assert_eq!(refused(false, "2001:db8:1:2::5", &addresses), addresses[..4]);
        assert_eq!(refused(false, "fd01::5", &addresses), [""; 0]);
        assert_eq!(refused(false, "fe80::5", &addresses), [""; 0]);
    }
}
