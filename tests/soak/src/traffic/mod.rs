//! The clients on each VLAN, and the servers behind the data planes. A question that gets no answer is no failure
//! here, since the plan causes outages; a checkpoint demands answers.

mod dhcp;
mod dhcp4;
mod dhcp6;
pub mod dhcp_clients;
pub mod dns;
mod frames;
pub mod guests;
mod intruder;
mod neighbours;
pub mod proxy;
pub mod servers;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::thread::{Scope, sleep};
use std::time::Duration;

use anyhow::Result;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use tombolo_api::value::{Family, HasFamily};

pub use neighbours::watch_addresses;

use crate::fixture::{Fixture, Segment};
use crate::topology::{AddressBlock, LONG_LIVED, Ledger, STEADY};

/// For the answer to a datagram.
const TIMEOUT: Duration = Duration::from_secs(1);

type Rng = Xoshiro256PlusPlus;
type Client = fn(&Fixture, &Segment, Family, Rng) -> Result<()>;

/// What the clients on a VLAN have noticed lately.
#[derive(Default)]
pub struct Observed {
    families: BTreeMap<Family, InFamily>,
    pub last_advertisement: Duration,
    pub faults: dhcp_clients::Faults,
}

#[derive(Default)]
pub struct InFamily {
    /// The server addresses that answered the last probe.
    pub present: BTreeSet<IpAddr>,
    /// Who last granted a new lease, and when it was asked for.
    pub last_grant: Option<(Ledger, Duration)>,
    /// When the connection that is kept open last carried data.
    pub last_echo: Duration,
    /// The client that holds each address, and answers for it on the link.
    pub holders: BTreeMap<IpAddr, u32>,
}

impl Observed {
    pub fn of(&mut self, family: Family) -> &mut InFamily {
        self.families.entry(family).or_default()
    }
}

/// The clients run until [`Fixture::end_traffic`].
pub fn start<'scope>(fixture: &'scope Fixture, scope: &'scope Scope<'scope, '_>, seed: u64) {
    let mut seeds = Rng::seed_from_u64(seed);
    for family in Family::ALL {
        scope.spawn(move || fixture.record.note(intruder::watch(fixture, family)));
        for segment in fixture.segments().filter(|segment| segment.families().contains(&family)) {
            let mut clients: Vec<Client> = vec![dhcp::run, neighbours::answer, dns::run, proxy::run, intruder::run];
            if segment.name == STEADY.vlan {
                clients.push(proxy::keep_one_open);
            }
            if fixture.guests(segment.name).is_ok() {
                clients.push(guests::run);
            }
            for client in clients {
                let rng = Rng::seed_from_u64(seeds.random());
                scope.spawn(move || fixture.record.note(segment.vm.enter(|| client(fixture, segment, family, rng))));
            }
        }
    }
}

/// Long-lived Infras get more traffic, so that a leak for each request adds up.
fn intensity(segment: &Segment) -> u32 {
    if LONG_LIVED.iter().any(|slot| slot.vlan == segment.name) { 3 } else { 1 }
}

/// Visits one of the address blocks that are taken, again and again.
fn visit(
    fixture: &Fixture,
    segment: &Segment,
    family: Family,
    mut rng: Rng,
    pause: Duration,
    call: impl Fn(AddressBlock, &mut Rng),
) {
    while !fixture.is_ending() {
        sleep(pause / intensity(segment));
        let present = segment.observed.lock().of(family).present.clone();
        let taken = AddressBlock::ALL.into_iter().filter(|block| present.contains(&block.dns(family)));
        if let Some(block) = taken.choose(&mut rng) {
            call(block, &mut rng);
        }
    }
}

/// Sends a datagram from a new port, and returns the answer.
fn exchange(server: SocketAddr, question: &[u8]) -> Result<Vec<u8>> {
    let socket = UdpSocket::bind((server.ip().family().unspecified(), 0))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.connect(server)?;
    socket.send(question)?;
    let mut reply = vec![0; 512];
    let length = socket.recv(&mut reply)?;
    reply.truncate(length);
    Ok(reply)
}

/// An address's 4 or 16 bytes.
fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn address_in(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
