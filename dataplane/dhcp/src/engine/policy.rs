//! The configuration, in the form in which packets need it.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use ipnet::IpNet;
use tombolo_api::{
    dataplane::{Boot, BootFile, DhcpConfig, Machine, Member},
    value::{AddressRange, Duid, Mac},
};

use super::machines::Machines;
use crate::{
    lease::{HostName, Record, host_name},
    wire::{BootClient, Request, Settings},
};

const PROVISIONAL_SECONDS: u32 = 60;

pub struct Policy {
    pub server: IpAddr,
    pub subnet: IpNet,
    pub range: AddressRange,
    /// The lease time, in seconds.
    pub term: u32,
    /// The most records to keep, while any of them is of a lease that has ended.
    pub capacity: usize,
    /// The most leases that are live at once. It is no less than `capacity`.
    pub limit: usize,
    /// How many addresses can be leased at once.
    pub size: u64,
    pub(super) checks_link: bool,
    pub(super) machines: Machines,
    pub(super) settings: Settings,
    member_cards: HashSet<Mac>,
    known_only: bool,
    reservations: HashMap<IpAddr, Reserved>,
    by_card: HashMap<Mac, IpAddr>,
    by_duid: HashMap<Duid, IpAddr>,
    reserved_names: HashSet<HostName>,
    boot: Boot,
}

struct Reserved {
    name: Option<HostName>,
    is_by_duid: bool,
    boot: Boot,
}

impl Policy {
    pub fn new(config: &DhcpConfig, capacity: u32, limit: u32) -> Self {
        let entries = || config.reservations.iter();
        let reservations: HashMap<_, _> = entries()
            .map(|entry| {
                let name = entry.hostname.as_ref().and_then(|name| host_name(name.as_str().as_bytes()));
                (entry.ip, Reserved { name, is_by_duid: entry.duid.is_some(), boot: entry.boot.clone() })
            })
            .collect();
        let outside = entries().filter(|entry| !config.range.contains(entry.ip)).count();
        Self {
            server: config.server,
            subnet: config.subnet,
            range: config.range,
            term: u32::try_from(config.lease_time.as_secs()).unwrap_or(u32::MAX).max(1),
            capacity: capacity as usize,
            limit: limit as usize,
            size: config.range.size().saturating_add(outside as u64).min(limit.into()),
            by_card: entries().filter_map(|entry| Some((entry.mac?, entry.ip))).collect(),
            by_duid: entries().filter_map(|entry| Some((entry.duid.clone()?, entry.ip))).collect(),
            reserved_names: reservations.values().filter_map(|entry| entry.name.clone()).collect(),
            reservations,
            checks_link: !config.skip_address_check,
            machines: Machines::default(),
            member_cards: HashSet::new(),
            known_only: config.known_only,
            settings: Settings::new(config),
            boot: config.boot.clone(),
        }
    }

    pub fn with_machines(self, machines: &[Machine]) -> Self {
        Self { machines: Machines::new(machines), ..self }
    }

    pub fn with_members(self, members: &[Member]) -> Self {
        Self { member_cards: members.iter().filter_map(|member| member.mac).collect(), ..self }
    }

    /// Whether this client is served at all.
    pub fn admits(&self, request: &Request) -> bool {
        !self.known_only || self.knows(request)
    }

    /// Whether its card is a listed VM's or member's, or it has a reservation.
    pub fn knows(&self, request: &Request) -> bool {
        self.reserved_address(request).is_some()
            || self.machines.with_card(request.mac).is_some()
            || self.member_cards.contains(&request.mac)
    }

    /// A card that is not listed may be the new one of a VM that is. So its first lease is short, and it is soon back
    /// to be given that VM's address.
    pub fn promise(&self, request: &Request, seconds: u32) -> u32 {
        let is_provisional = request.is_first() && !self.machines.is_empty() && !self.knows(request);
        if is_provisional { seconds.min(PROVISIONAL_SECONDS) } else { seconds }
    }

    pub fn reservation_count(&self) -> u64 {
        self.reservations.len() as u64
    }

    /// How many addresses of the range are not reserved.
    pub fn unreserved(&self) -> u64 {
        self.range.size() - self.reservations.keys().filter(|address| self.range.contains(**address)).count() as u64
    }

    /// Whether any client may be given this address.
    pub fn in_pool(&self, address: IpAddr) -> bool {
        self.range.contains(address) && !self.is_reserved(address)
    }

    pub fn is_reserved(&self, address: IpAddr) -> bool {
        self.reservations.contains_key(&address)
    }

    /// Whether some client may be given this address.
    pub fn gives_out(&self, address: IpAddr) -> bool {
        self.range.contains(address) || self.is_reserved(address)
    }

    /// A card's own reservation comes before that of a DUID, which all cards of a host have.
    pub fn reserved_address(&self, request: &Request) -> Option<IpAddr> {
        self.by_card.get(&request.mac).or_else(|| self.by_duid.get(request.duid()?)).copied()
    }

    /// The name that goes with a reserved address, if it is this client's.
    pub fn reserved_name(&self, request: &Request, address: IpAddr) -> Option<&HostName> {
        self.reservations.get(&self.reserved_address(request).filter(|own| *own == address)?)?.name.as_ref()
    }

    /// The name that the configuration has for a client, whatever it calls itself.
    pub fn given_name(&self, request: &Request) -> Option<&HostName> {
        self.name_of_card(request.mac).or(self.machines.name_of(request.client))
    }

    /// The name that a lease may have, given the one that it wants.
    pub fn name_for<'a>(&'a self, lease: &Record, wanted: Option<&'a HostName>) -> Option<&'a HostName> {
        // A record has no DUID, so the address tells whose name this is.
        let reservation = self.reservations.get(&lease.address).filter(|entry| entry.is_by_duid);
        let by_duid = wanted.filter(|name| reservation.is_some_and(|entry| entry.name.as_ref() == Some(name)));
        let unreserved = self.machines.name_of(lease.client).or(wanted.filter(|name| !self.machines.has_name(name)));
        self.name_of_card(lease.mac).or(by_duid).or(unreserved.filter(|name| !self.reserved_names.contains(*name)))
    }

    pub fn boot_file(&self, request: &Request) -> Option<BootFile<'_>> {
        let own = self.reserved_address(request).and_then(|address| self.reservations.get(&address));
        let BootClient { firmware, is_ipxe } = request.boot();
        self.boot.choose(own.map(|entry| &entry.boot), firmware, is_ipxe)
    }

    fn name_of_card(&self, mac: Mac) -> Option<&HostName> {
        self.reservations.get(self.by_card.get(&mac)?)?.name.as_ref()
    }
}
