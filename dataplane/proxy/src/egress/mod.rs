//! The way out: a connection for a name on the allow-list goes to that name, on the port that it came in on.

mod connect;
pub mod forbidden;
pub mod lookups;
mod nat64;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use tombolo_api::{dataplane, value::DnsName};
use tombolo_net::{NameTable, WireName};

use self::forbidden::Forbidden;
use crate::{client_hello::Preread, metrics::Dropped, routes::Target};

/// The allow-list in force.
#[derive(Debug)]
pub struct Egress {
    /// For each port, with whether a name goes past the HTTP proxy.
    allowed: HashMap<u16, NameTable<bool>>,
    inside: NameTable<()>,
    http_proxy: Option<Target>,
    pub forbidden: Forbidden,
}

/// A destination that the list allows.
#[derive(Debug, PartialEq)]
pub struct Outside {
    pub host: DnsName,
    pub port: u16,
    pub http_proxy: Option<Target>,
}

impl Egress {
    pub fn new(config: &dataplane::Egress, http_proxy: Option<Target>, forbidden: Forbidden) -> Self {
        let on =
            |port: u16| config.rules.iter().filter(|rule| rule.port == port).map(|it| (&it.name, it.direct)).collect();
        Self {
            allowed: config.ports.iter().map(|port| (*port, on(*port))).collect(),
            inside: config.inside.iter().map(|name| (name, ())).collect(),
            http_proxy,
            forbidden,
        }
    }

    pub fn ports(&self) -> BTreeSet<u16> {
        self.allowed.keys().copied().collect()
    }

    /// For a name that no route has. `None` leaves it to the port's default route.
    pub fn target(&self, preread: &Preread, port: u16) -> Option<Result<Target, Dropped>> {
        let Preread::Named(name) = preread else { return None };
        let wire = WireName::from_text(name);
        let rank = |found: Option<(usize, _)>| found.map(|(rank, _)| rank);
        let allowed = wire.as_ref().and_then(|wire| self.allowed.get(&port)?.closest(wire));
        if wire
            .as_ref()
            .and_then(|wire| rank(self.inside.closest(wire)))
            .is_some_and(|it| allowed.is_none_or(|(own, _)| it >= own))
        {
            return None;
        }
        // Only a host name may go into a lookup or a request, and a wildcard matches any bytes.
        let host = str::from_utf8(name).ok().and_then(|name| name.parse().ok());
        let outside = |(host, (_, is_direct)): (DnsName, (usize, &bool))| {
            Target::Outside(Arc::new(Outside {
                host,
                port,
                http_proxy: self.http_proxy.clone().filter(|_| !is_direct),
            }))
        };
        Some(host.zip(allowed).map(outside).ok_or(Dropped::EgressUnlisted))
    }
}
