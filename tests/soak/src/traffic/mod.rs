//! The clients on each VLAN, and the servers behind the data planes. A question that gets no answer is no failure
//! here, since the plan causes outages; a checkpoint demands answers.

mod arp;
pub mod crowd;
mod dhcp;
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

use crate::cast::{Ledger, STEADY, Seat, WITNESSES};
use crate::scene::{Scene, Segment};

type Dice = Xoshiro256PlusPlus;
type Client = fn(&Scene, &Segment, Dice) -> Result<()>;

/// What the clients on a VLAN have noticed lately.
#[derive(Default)]
pub struct Heard {
    /// The server addresses that answered the last ARP probe.
    pub present: BTreeSet<Ipv4Addr>,
    /// Who last granted a new lease, and when it was asked for.
    pub last_grant: Option<(Ledger, Duration)>,
    /// When the connection that is kept open last carried data.
    pub last_echo: Duration,
    pub faults: crowd::Faults,
    /// The client that holds each address, and answers ARP for it.
    pub holders: BTreeMap<Ipv4Addr, u32>,
}

/// The clients run until [`Scene::end_traffic`].
pub fn start<'scope>(scene: &'scope Scene, scope: &'scope Scope<'scope, '_>, seed: u64) {
    let mut seeds = Dice::seed_from_u64(seed);
    scope.spawn(|| intruder::watch(scene));
    for segment in scene.segments() {
        let mut clients: Vec<Client> = vec![dhcp::run, arp::answer_for_clients, dns::run, proxy::run, intruder::run];
        if segment.name == STEADY.vlan {
            clients.push(proxy::keep_one_open);
        }
        for client in clients {
            let dice = Dice::seed_from_u64(seeds.random());
            scope.spawn(move || scene.record.note(segment.vm.enter(|| client(scene, segment, dice))));
        }
    }
}

/// Witnesses get more traffic, so that a leak for each request adds up.
fn intensity(segment: &Segment) -> u32 {
    if WITNESSES.iter().any(|witness| witness.vlan == segment.name) { 4 } else { 1 }
}

/// Visits one of the seats that are taken, again and again.
fn visit(scene: &Scene, segment: &Segment, mut dice: Dice, pause: Duration, call: impl Fn(Seat, &mut Dice)) {
    while !scene.is_ending() {
        sleep(pause / intensity(segment));
        let present = segment.heard.lock().present.clone();
        if let Some(seat) = Seat::ALL.into_iter().filter(|seat| present.contains(&seat.dns())).choose(&mut dice) {
            call(seat, &mut dice);
        }
    }
}
