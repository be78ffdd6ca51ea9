use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    net::{Ipv4Addr, SocketAddr},
};

use tombolo_api::{
    dataplane::{Backend, ProxyConfig, Route, Selector},
    value::ObjectKey,
};
use tombolo_net::{Devices, Endpoint, NameTable, Side, Transport, WireName};

use crate::{backend::Target, client_hello::Greeting, metrics::Dropped};

/// Where connections go. A client's server name only ever selects among configured targets.
#[derive(Debug, Default)]
pub struct Routes {
    server: Option<Ipv4Addr>,
    ports: HashMap<(Side, u16), Port>,
}

/// The routes of one port on one side.
#[derive(Debug)]
pub struct Port {
    pub http: bool,
    general: Table,
    clusters: HashMap<ObjectKey, Table>,
}

/// The routes of a port that exist for one client.
pub struct Choices<'a> {
    general: &'a Table,
    cluster: Option<&'a Table>,
}

#[derive(Debug)]
struct Table {
    named: NameTable<Target>,
    nameless: Option<Target>,
    rest: Option<Target>,
}

impl Routes {
    pub fn new(config: &ProxyConfig, mut target: impl FnMut(&Backend) -> Target) -> Self {
        let mut ports = HashMap::new();
        for listener in &config.listeners {
            for side in [Side::Vlan, Side::PodNetwork] {
                // Only on the VLAN does a source address tell a cluster.
                let exists = |route: &&Route| side == Side::Vlan || (route.pod_network && route.cluster.is_none());
                let routes: Vec<_> = listener.routes.iter().filter(exists).collect();
                if !routes.is_empty() {
                    ports.insert((side, listener.port), Port::new(listener.http, &routes, &mut target));
                }
            }
        }
        Self { server: Some(config.server), ports }
    }

    /// A port is open only on a side where it has a route.
    pub fn endpoints(&self, devices: &Devices) -> BTreeSet<Endpoint> {
        let Some(server) = self.server else { return BTreeSet::new() };
        let endpoints = self.ports.keys().flat_map(|(_, port)| devices.endpoints(Transport::Tcp, server, *port));
        endpoints.filter(|endpoint| self.port(endpoint.side, endpoint.address.port()).is_some()).collect()
    }

    pub fn port(&self, side: Side, port: u16) -> Option<&Port> {
        self.ports.get(&(side, port))
    }

    /// Whether connecting to `address` would reach one of our listeners on the VLAN.
    pub fn is_own(&self, address: SocketAddr) -> bool {
        self.server.is_some_and(|server| address.ip().to_canonical() == server)
            && self.port(Side::Vlan, address.port()).is_some()
    }
}

impl Port {
    fn new(http: bool, routes: &[&Route], target: &mut impl FnMut(&Backend) -> Target) -> Self {
        let mut table = |cluster: Option<&ObjectKey>| {
            Table::new(routes.iter().copied().filter(|route| route.cluster.as_ref() == cluster), target)
        };
        let clusters: BTreeSet<_> = routes.iter().filter_map(|route| route.cluster.as_ref()).collect();
        let clusters = clusters.into_iter().map(|cluster| (cluster.clone(), table(Some(cluster)))).collect();
        Self { http, general: table(None), clusters }
    }

    pub fn choices(&self, cluster: Option<&ObjectKey>) -> Choices<'_> {
        Choices { general: &self.general, cluster: cluster.and_then(|cluster| self.clusters.get(cluster)) }
    }
}

impl Table {
    fn new<'a>(routes: impl Iterator<Item = &'a Route>, target: &mut impl FnMut(&Backend) -> Target) -> Self {
        let (mut named, mut nameless, mut rest) = (Vec::new(), None, None);
        for route in routes {
            let target = target(&route.backend);
            match &route.selector {
                Selector::Names(patterns) => named.extend(patterns.iter().map(|pattern| (pattern, target.clone()))),
                Selector::NoName => nameless = nameless.or(Some(target)),
                Selector::Rest => rest = rest.or(Some(target)),
            }
        }
        Self { named: named.into_iter().collect(), nameless, rest }
    }
}

impl<'a> Choices<'a> {
    /// What becomes of every connection, unless a name can make a difference.
    pub fn foregone(&self) -> Option<Result<&'a Target, Dropped>> {
        if self.tables().any(|table| !table.named.is_empty()) {
            return None;
        }
        match (self.nameless(), self.rest()) {
            (Some(_), Some(_)) => None,
            (nameless, rest) => Some(nameless.or(rest).ok_or(Dropped::NoRoute)),
        }
    }

    pub fn target(&self, greeting: &Greeting) -> Result<&'a Target, Dropped> {
        let (target, otherwise) = match greeting {
            Greeting::Named(name) => (self.named(name), Dropped::UnknownName),
            Greeting::Nameless => (self.nameless(), Dropped::NoRoute),
            Greeting::NotTls => (None, Dropped::NotTls),
            Greeting::NotHttp => (None, Dropped::NotHttp),
            Greeting::Malformed => (None, Dropped::HelloMalformed),
        };
        target.or(self.rest()).ok_or(otherwise)
    }

    /// Whether a connection that opened with `greeting` would go to `target`. With `None` it was never read, and is taken
    /// to have no name that a route has.
    pub fn lead_to(&self, greeting: Option<&Greeting>, target: &Target) -> bool {
        match (self.foregone(), greeting) {
            (Some(only), _) => only == Ok(target),
            (None, Some(greeting)) => self.target(greeting) == Ok(target),
            (None, None) => [self.nameless(), self.rest()].contains(&Some(target)),
        }
    }

    /// The cluster's comes first, and so wins a tie.
    fn tables(&self) -> impl Iterator<Item = &'a Table> {
        self.cluster.into_iter().chain([self.general])
    }

    fn named(&self, name: &[u8]) -> Option<&'a Target> {
        let name = WireName::from_text(name)?;
        let found = self.tables().filter_map(|table| table.named.closest(&name));
        found.min_by_key(|(rank, _)| Reverse(*rank)).map(|(_, target)| target)
    }

    fn nameless(&self) -> Option<&'a Target> {
        self.tables().find_map(|table| table.nameless.as_ref())
    }

    fn rest(&self) -> Option<&'a Target> {
        self.tables().find_map(|table| table.rest.as_ref())
    }
}
