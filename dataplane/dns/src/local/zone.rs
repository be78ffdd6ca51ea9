use std::{collections::BTreeMap, net::Ipv4Addr};

use ipnet::Ipv4Net;
use tombolo_api::dataplane::{DnsConfig, Record};
use tombolo_net::{NameTable, Side, WireName};

use super::{Claim, Hosts};
use crate::wire::{RecordSet, kind};

const REVERSE_DOMAIN: &[u8] = b"\x07in-addr\x04arpa\0";

#[derive(Debug)]
pub struct Zone {
    records: NameTable<Views>,
    host_domain: Option<WireName>,
    /// The addresses whose reverse names are ours.
    reverse: Option<Ipv4Net>,
}

#[derive(Debug)]
struct Views {
    vlan: RecordSet,
    pod_network: RecordSet,
}

/// What we know of a name that is ours.
#[derive(Debug)]
pub enum Found<'a> {
    Configured(&'a RecordSet),
    Leased(RecordSet),
    /// The name has no record of that type.
    NoData,
    NoSuchName,
    /// The name points at a Service that has no address yet.
    Pending,
    /// The reverse name of a host whose own name may be an upstream's.
    Unchecked,
}

/// What a name would get from us.
#[derive(Debug)]
pub enum Match<'a> {
    Ours(Found<'a>),
    /// A host's name, which is ours unless an upstream has it.
    Host(Found<'a>, &'a Claim),
    /// The reverse name of that host.
    Reverse(Found<'a>, &'a Claim),
}

impl Zone {
    pub fn new(config: &DnsConfig) -> Self {
        let mut by_name = BTreeMap::<_, Vec<&Record>>::new();
        for record in &config.records {
            by_name.entry(&record.name).or_default().push(record);
        }
        let views = |records: &[&Record]| Views {
            vlan: address_set(records.iter().map(|record| record.vlan)),
            pod_network: address_set(records.iter().filter_map(|record| record.pod_network)),
        };
        let host_domain =
            config.host_domain.as_ref().and_then(|domain| WireName::from_text(domain.as_str().as_bytes()));
        Self {
            records: by_name.iter().map(|(name, records)| (*name, views(records))).collect(),
            // Where we name no hosts, the site's own DNS may.
            reverse: (host_domain.is_some() || config.upstreams.is_empty()).then_some(config.subnet),
            host_domain,
        }
    }

    /// `None` if the name is not ours.
    pub fn find<'a>(&'a self, name: &WireName, asked: u16, side: Side, hosts: &'a Hosts) -> Option<Match<'a>> {
        let wants = |wanted| asked == wanted || asked == kind::ANY;
        if let Some(views) = self.records.get(name) {
            let set = match side {
                Side::Vlan => &views.vlan,
                Side::PodNetwork => &views.pod_network,
            };
            return Some(Match::Ours(match wants(kind::A) {
                false => Found::NoData,
                true if set.is_empty() => Found::Pending,
                true => Found::Configured(set),
            }));
        }
        if let Some(claim) = self.host(name, hosts) {
            let found = if wants(kind::A) { Found::Leased(address_set([claim.address])) } else { Found::NoData };
            return Some(Match::Host(found, claim));
        }
        let subnet = self.reverse?;
        let address = reversed_address(name).filter(|address| subnet.contains(address))?;
        let Some((name, claim)) = self.host_name(address, hosts) else { return Some(Match::Ours(Found::NoSuchName)) };
        let found =
            if wants(kind::PTR) { Found::Leased(RecordSet::new(kind::PTR, [name.as_bytes()])) } else { Found::NoData };
        Some(Match::Reverse(found, claim))
    }

    fn host<'a>(&self, name: &WireName, hosts: &'a Hosts) -> Option<&'a Claim> {
        let domain = self.host_domain.as_ref()?.as_bytes();
        let (label, _) = name.labels().next().filter(|(_, parent)| *parent == domain)?;
        hosts.claim(label)
    }

    /// A host whose name a record matches has no name in reverse either.
    fn host_name<'a>(&self, address: Ipv4Addr, hosts: &'a Hosts) -> Option<(WireName, &'a Claim)> {
        let label = hosts.label(address)?;
        let wire = [&[u8::try_from(label.len()).ok()?], label, self.host_domain.as_ref()?.as_bytes()].concat();
        WireName::read(&wire).filter(|name| self.records.get(name).is_none()).zip(hosts.claim(label))
    }
}

fn address_set(addresses: impl IntoIterator<Item = Ipv4Addr>) -> RecordSet {
    let mut seen = std::collections::BTreeSet::new();
    RecordSet::new(
        kind::A,
        addresses.into_iter().filter(|address| seen.insert(*address)).map(|address| address.octets()),
    )
}

/// The address that `d.c.b.a.in-addr.arpa` stands for (RFC 1035 §3.5).
fn reversed_address(name: &WireName) -> Option<Ipv4Addr> {
    name.labels().nth(3).filter(|(_, parent)| *parent == REVERSE_DOMAIN)?;
    let mut octets = [0; 4];
    for (octet, (label, _)) in octets.iter_mut().rev().zip(name.labels()) {
        if !matches!(label, [b'0'] | [b'1'..=b'9', ..]) {
            return None;
        }
        *octet = str::from_utf8(label).ok()?.parse().ok()?;
    }
    Some(octets.into())
}
