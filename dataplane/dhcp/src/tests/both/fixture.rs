//! An engine whose writes succeed at once.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use tombolo_api::{
    dataplane::{DhcpConfig, MAX_LEASES, Machine, Reservation},
    value::{AddressRange, Mac},
};

use super::client::*;
use crate::{
    Metrics,
    dropped::Dropped,
    engine::{Engine, Health, Policy, ProbeResult},
    lease::Record,
};

pub const LEASE: u64 = 3600;
pub const START: u64 = 1_800_000_000;

/// A pool of `size` addresses from `ip(100)`, in a far larger subnet.
pub fn config(size: u32) -> DhcpConfig {
    DhcpConfig {
        server: SERVER,
        subnet: SUBNET.parse().unwrap(),
        gateway: Some(ip(1)),
        range: AddressRange { start: ip(100), end: ip(99 + size) },
        lease_time: Duration::from_secs(LEASE),
        mtu: None,
        dns_servers: vec![ip(3)],
        domain: None,
        search_domains: Vec::new(),
        ntp_servers: Vec::new(),
        routes: Vec::new(),
        options: Vec::new(),
        reservations: Vec::new(),
        known_only: false,
        skip_address_check: true,
        boot: Default::default(),
    }
}

pub fn reserve(client: u32, address: IpAddr, name: Option<&str>) -> Reservation {
    Reservation {
        mac: Some(mac(client)),
        duid: None,
        boot: Default::default(),
        ip: address,
        hostname: name.map(|name| name.parse().unwrap()),
    }
}

pub struct Fixture {
    pub engine: Engine,
    pub metrics: Metrics,
    pub now: u64,
    /// The hosts that answer for their address. With `None`, no check gets a result.
    pub link: Option<BTreeMap<IpAddr, Mac>>,
    config: DhcpConfig,
    machines: Vec<Machine>,
}

impl Fixture {
    pub fn new(config: DhcpConfig) -> Self {
        Self::with_records(config, Vec::new())
    }

    pub fn with_records(config: DhcpConfig, records: Vec<Record>) -> Self {
        let metrics = Metrics::default();
        let engine = Engine::new(records, metrics.clone(), START);
        let mut fixture =
            Self { engine, metrics, now: START, link: Some(BTreeMap::new()), config, machines: Vec::new() };
        fixture.reload(|_| {});
        fixture.engine.set_active(true, START);
        fixture.engine.set_complete();
        fixture.engine.set_health(Health::Ready, START);
        fixture
    }

    pub fn reload(&mut self, change: impl FnOnce(&mut DhcpConfig)) {
        change(&mut self.config);
        self.engine
            .configure(Some(Policy::new(&self.config, MAX_LEASES, MAX_LEASES).with_machines(&self.machines)), self.now);
    }

    pub fn list(&mut self, machines: &[Machine]) {
        self.machines = machines.into();
        self.reload(|_| {});
    }

    pub fn break_store(&mut self) {
        self.engine.set_health(Health::Failed("broken".into()), self.now);
    }

    /// Gives the engine the result of every check that it asks for.
    pub fn check(&mut self) {
        let Some(link) = &self.link else { return };
        let ask =
            |address| (address, link.get(&address).map_or(ProbeResult::Silent, |mac| ProbeResult::Answered(*mac)));
        loop {
            let results: Vec<_> = self.engine.addresses_to_check(self.now).into_iter().map(ask).collect();
            if results.is_empty() {
                return;
            }
            self.engine.observe(&results, self.now);
        }
    }

    /// The answer, unless DHCPv4 would have none.
    pub fn send(&mut self, message: Message) -> Option<Answer> {
        self.exchange(message).filter(|answer| !answer.is_empty())
    }

    pub fn exchange(&mut self, message: Message) -> Option<Answer> {
        message.deliver(&mut self.engine, self.now);
        self.check();
        self.engine.commit(&self.engine.tickets(), self.now);
        assert!(self.engine.outbox.len() <= 1);
        self.engine.outbox.pop().map(Answer::new)
    }

    #[track_caller]
    pub fn ask(&mut self, message: Message) -> Answer {
        self.send(message).expect("no answer")
    }

    /// DHCPv6 tells why only if it has no other address to give.
    #[track_caller]
    pub fn assert_refused(&mut self, message: Message, why: &str) {
        let answer = self.exchange(message).expect("no answer");
        assert!(answer.refusal().is_some_and(|told| told == why || told.is_empty()), "{answer:?}");
    }

    #[track_caller]
    pub fn assert_dropped(&mut self, message: Message, reason: Dropped) {
        let before = self.metrics.drops(reason);
        assert_eq!(self.send(message).map(|answer| answer.summary()), None);
        assert_eq!(self.metrics.drops(reason), before + 1, "not counted as {reason:?}");
    }

    #[track_caller]
    pub fn lease(&mut self, client: u32) -> IpAddr {
        self.lease_with(client, |message| message)
    }

    #[track_caller]
    pub fn lease_with(&mut self, client: u32, adorn: impl Fn(Message) -> Message) -> IpAddr {
        let (kind, address) = self.ask(adorn(Message::discover(client))).summary();
        assert_eq!(kind, OFFER);
        assert_eq!(self.ask(adorn(Message::select(client, address))).summary(), (ACK, address));
        address
    }
}
