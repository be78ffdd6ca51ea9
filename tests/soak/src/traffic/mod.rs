//! The clients on each VLAN, and the servers behind the data planes. A question that gets no answer is no failure
//! here, since the plan causes outages; a checkpoint demands answers.

mod arp;
mod dhcp;
pub mod dhcp_clients;
pub mod dns;
mod intruder;
pub mod proxy;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::thread::{Scope, sleep};
use std::time::Duration;

use anyhow::Result;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

pub use arp::watch_addresses;
pub use dns::serve_upstream;
pub use proxy::serve_backend;

use crate::fixture::{Fixture, Segment};
use crate::topology::{AddressBlock, LONG_LIVED, Ledger, STEADY};

type Rng = Xoshiro256PlusPlus;
type Client = fn(&Fixture, &Segment, Rng) -> Result<()>;

/// What the clients on a VLAN have noticed lately.
#[derive(Default)]
pub struct Observed {
    /// The server addresses that answered the last ARP probe.
    pub present: BTreeSet<Ipv4Addr>,
    /// Who last granted a new lease, and when it was asked for.
    pub last_grant: Option<(Ledger, Duration)>,
    /// When the connection that is kept open last carried data.
    pub last_echo: Duration,
    pub faults: dhcp_clients::Faults,
    /// The client that holds each address, and answers ARP for it.
    pub holders: BTreeMap<Ipv4Addr, u32>,
}

/// The clients run until [`Fixture::end_traffic`].
pub fn start<'scope>(fixture: &'scope Fixture, scope: &'scope Scope<'scope, '_>, seed: u64) {
    let mut seeds = Rng::seed_from_u64(seed);
    scope.spawn(|| intruder::watch(fixture));
    for segment in fixture.segments() {
        let mut clients: Vec<Client> = vec![dhcp::run, arp::answer_for_clients, dns::run, proxy::run, intruder::run];
        if segment.name == STEADY.vlan {
            clients.push(proxy::keep_one_open);
        }
        for client in clients {
            let rng = Rng::seed_from_u64(seeds.random());
            scope.spawn(move || fixture.record.note(segment.vm.enter(|| client(fixture, segment, rng))));
        }
    }
}

/// Long-lived Infras get more traffic, so that a leak for each request adds up.
fn intensity(segment: &Segment) -> u32 {
    if LONG_LIVED.iter().any(|slot| slot.vlan == segment.name) { 4 } else { 1 }
}

/// Visits one of the address blocks that are taken, again and again.
fn visit(fixture: &Fixture, segment: &Segment, mut rng: Rng, pause: Duration, call: impl Fn(AddressBlock, &mut Rng)) {
    while !fixture.is_ending() {
        sleep(pause / intensity(segment));
        let present = segment.observed.lock().present.clone();
        if let Some(block) =
            AddressBlock::ALL.into_iter().filter(|block| present.contains(&block.dns())).choose(&mut rng)
        {
            call(block, &mut rng);
        }
    }
}
