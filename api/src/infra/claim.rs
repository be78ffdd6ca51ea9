//! What an Infra uses of its network, and when two such uses collide.

use std::{collections::BTreeSet, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

use super::{Plan, paths};
use crate::{
    dataplane::Component,
    field::{ErrorKind, FieldError, FieldPath},
    value::{AddressRange, ObjectKey},
};

/// The controller stores these, so the format only grows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub gateway: Ipv4Addr,
    pub servers: Vec<(Component, Ipv4Addr)>,
    /// Present if it serves DHCP.
    pub range: Option<AddressRange>,
    pub reserved: BTreeSet<Ipv4Addr>,
}

/// Another Infra on the same network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbour {
    pub key: ObjectKey,
    pub claim: Claim,
}

/// One of our fields that collides with a neighbour.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collision {
    pub path: FieldPath,
    value: Option<Ipv4Addr>,
    /// Completes "<the neighbour>, on the same network, ...".
    fact: String,
}

impl Collision {
    /// `other` describes the neighbour, by name only for a reader who may see it.
    pub fn error(&self, other: &str) -> FieldError {
        let detail = format!("conflicts with {other}, which is on the same network and {}", self.fact);
        let error = FieldError::new(ErrorKind::Conflict, &self.path, detail);
        match self.value {
            Some(address) => error.with_value(address),
            None => error.with_value(true),
        }
    }
}

impl Claim {
    /// `None` for an Infra that runs nothing.
    pub fn of(plan: &Plan) -> Option<Self> {
        let servers = [
            plan.dhcp.as_ref().map(|dhcp| (Component::Dhcp, dhcp.server)),
            plan.dns.as_ref().map(|dns| (Component::Dns, dns.server)),
            plan.proxy.as_ref().map(|proxy| (Component::Proxy, proxy.server)),
        ];
        plan.serves().then(|| Self {
            gateway: plan.gateway,
            servers: servers.into_iter().flatten().collect(),
            range: plan.dhcp.as_ref().map(|dhcp| dhcp.range),
            reserved: plan.dhcp.iter().flat_map(|dhcp| &dhcp.reservations).map(|reservation| reservation.ip).collect(),
        })
    }

    /// All that it uses, its range aside.
    pub(super) fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.fixed().chain(self.reserved.iter().copied())
    }

    /// Why no other host can have `address`. A reservation is for a host, and so is no obstacle.
    pub fn takes(&self, address: Ipv4Addr) -> Option<String> {
        self.use_of(address).filter(|_| !self.reserved.contains(&address))
    }

    fn fixed(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.servers.iter().map(|(_, address)| *address).chain([self.gateway])
    }

    /// What it does with `address`, its gateway aside: two Infras may share that.
    fn use_of(&self, address: Ipv4Addr) -> Option<String> {
        if let Some((component, _)) = self.servers.iter().find(|(_, server)| *server == address) {
            return Some(format!("has this as its {component} address"));
        }
        if self.reserved.contains(&address) {
            return Some("reserves this address".to_owned());
        }
        self.range.filter(|range| range.contains(address)).map(|range| format!("leases {range}"))
    }

    /// Empty exactly when `other.collisions(self)` is.
    pub fn collisions(&self, other: &Self) -> Vec<Collision> {
        let mut found = Vec::new();
        let mut add =
            |path, value, fact: Option<String>| found.extend(fact.map(|fact| Collision { path, value, fact }));
        if self.range.is_some() && other.range.is_some() {
            let fact = "already serves DHCP there; a network can have one DHCP server, so disable one of them";
            add(paths::DHCP.child("enabled"), None, Some(fact.to_owned()));
        }
        add(paths::GATEWAY, Some(self.gateway), other.use_of(self.gateway));
        for &(component, address) in &self.servers {
            let as_gateway = || (address == other.gateway).then(|| "has this as its gateway".to_owned());
            add(paths::server_ip(component), Some(address), other.use_of(address).or_else(as_gateway));
        }
        for address in other.fixed() {
            if let Some(range) = self.range.filter(|range| range.contains(address)) {
                add(paths::RANGE_START, Some(range.start), Some(format!("uses {address}, inside the range {range}")));
            } else if self.reserved.contains(&address) {
                add(paths::RESERVATIONS, Some(address), Some("uses this address".to_owned()));
            }
        }
        found
    }
}
