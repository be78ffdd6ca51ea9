//! Names under `in-addr.arpa` (RFC 1035 §3.5).

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use tombolo_net::WireName;

const DOMAIN: &[u8] = b"\x07in-addr\x04arpa\0";

/// The name of the first `octets` of `address`.
pub fn name(address: Ipv4Addr, octets: usize) -> Option<WireName> {
    let labels: Vec<_> = address.octets().iter().take(octets).rev().map(|octet| format!("{octet}.")).collect();
    WireName::from_text(format!("{}in-addr.arpa", labels.concat()).as_bytes())
}

/// The addresses that a name of one to four octets stands for.
pub fn network(name: &WireName) -> Option<Ipv4Net> {
    let count = 1 + name.labels().take(4).position(|(_, parent)| parent == DOMAIN)?;
    let mut octets = [0; 4];
    for (octet, (label, _)) in octets.iter_mut().take(count).rev().zip(name.labels()) {
        if !matches!(label, [b'0'] | [b'1'..=b'9', ..]) {
            return None;
        }
        *octet = str::from_utf8(label).ok()?.parse().ok()?;
    }
    Ipv4Net::new(octets.into(), 8 * count as u8).ok()
}

pub fn address(name: &WireName) -> Option<Ipv4Addr> {
    network(name).filter(|network| network.prefix_len() == 32).map(|network| network.addr())
}
