use std::{collections::HashMap, net::Ipv4Addr, sync::Arc};

use tombolo_api::value::DnsName;

use crate::forward::{Forwarder, NameCheck};

/// Names that software looks for under its domain and then trusts. They are barred to clients even while no record
/// holds them, since the upstream's answer is then the right one.
const BARRED: [&str; 10] =
    ["api", "api-int", "apps", "ignition", "isatap", "konnectivity", "kubernetes", "localhost", "oauth", "wpad"];

/// A leased address and the name that goes with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// Only its first label counts.
    pub name: DnsName,
    pub address: Ipv4Addr,
    /// The name comes from a reservation, not from the client, and so beats any client's claim to it.
    pub reserved: bool,
}

/// Leased hosts, with one address to a label.
#[derive(Debug, Default)]
pub struct Hosts {
    claims: HashMap<Arc<[u8]>, Claim>,
    labels: HashMap<Ipv4Addr, Arc<[u8]>>,
}

/// The host that has a label, unless an upstream does.
#[derive(Debug)]
pub struct Claim {
    pub address: Ipv4Addr,
    pub reserved: bool,
    /// `None` for a reservation, and with no upstream.
    pub check: Option<NameCheck>,
}

impl Hosts {
    /// The table that follows this one. A label goes to its reservation, else stays with its holder, else goes to the
    /// first claim.
    pub fn reload(&self, claims: impl IntoIterator<Item = Host>, forwarder: Option<&Arc<Forwarder>>) -> Self {
        let mut claims: Vec<Host> =
            claims.into_iter().filter(|host| host.reserved || !BARRED.contains(&label(host))).collect();
        claims.sort_by_cached_key(|host| {
            (!host.reserved, self.claim(label(host).as_bytes()).map(|it| it.address) != Some(host.address))
        });
        let mut next = Self::default();
        for host in &claims {
            let label = label(host).as_bytes();
            if !next.claims.contains_key(label) {
                let label = Arc::<[u8]>::from(label);
                let check =
                    || self.claim(&label).and_then(|it| it.check.clone()).or_else(|| forwarder?.check_name(&label));
                let check = (!host.reserved).then(check).flatten();
                next.claims.insert(label.clone(), Claim { address: host.address, reserved: host.reserved, check });
                next.labels.entry(host.address).or_insert(label);
            }
        }
        next
    }

    /// The same hosts, for other upstreams or another domain, of which nothing is known yet.
    pub fn checked_by(&self, forwarder: &Arc<Forwarder>) -> Self {
        let renew = |(label, claim): (&Arc<[u8]>, &Claim)| {
            let check = (!claim.reserved).then(|| forwarder.check_name(label)).flatten();
            (label.clone(), Claim { check, ..*claim })
        };
        Self { claims: self.claims.iter().map(renew).collect(), labels: self.labels.clone() }
    }

    pub fn claim(&self, label: &[u8]) -> Option<&Claim> {
        self.claims.get(label)
    }

    pub fn label(&self, address: Ipv4Addr) -> Option<&[u8]> {
        self.labels.get(&address).map(AsRef::as_ref)
    }

    pub fn count(&self) -> usize {
        self.claims.len()
    }
}

fn label(host: &Host) -> &str {
    host.name.labels().next().unwrap_or_default()
}
