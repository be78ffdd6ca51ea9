//! Sends each [`Probe`], from the machine that it is about.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rand::seq::SliceRandom;
use tombolo_api::value::Family;
use tombolo_lab::Mirror;

use super::dhcp::Relay;
use super::dhcp_clients::{Ask, Message};
use super::{Rng, TIMEOUT, dns, exchange, intensity, proxy};
use crate::checks::guests::{AT_PROXY, Front, IN_TIME, Probe};
use crate::fixture::{Fixture, Segment};
use crate::guests::{Guests, MACHINE};
use crate::record::Finding;
use crate::topology::{AddressBlock, host};

const PAUSE: Duration = Duration::from_millis(600);
/// The codes of x86-64 UEFI firmware (RFC 4578).
const UEFI_PXE: u16 = 7;
const UEFI_HTTP: u16 = 16;
/// From 1900 to 1970.
const NTP_EPOCH: Duration = Duration::from_secs(2_208_988_800);

pub fn run(fixture: &Fixture, segment: &Segment, family: Family, mut rng: Rng) -> Result<()> {
    let (record, guests, mut probes) = (&fixture.record, fixture.guests(segment.name)?, Probe::all());
    while !fixture.is_ending() {
        probes.shuffle(&mut rng);
        for &probe in probes.iter().take_while(|_| !fixture.is_ending()) {
            sleep(PAUSE / intensity(segment));
            let before = guests.parts.lock().clone();
            match send(guests, probe, family) {
                Ok(answer) => {
                    probe.counter(&answer).into_iter().for_each(|counter| record.count_in(family, counter));
                    let parts = before.merge(&guests.parts.lock());
                    record.note(probe.evaluate(&answer, guests.slot, &parts).map_err(Into::into));
                }
                Err(error) if error.is::<Finding>() => record.note(Err(error)),
                Err(_) => {}
            }
        }
    }
    Ok(())
}

/// Who answers, or what. An error if nothing does. Call it inside the VLAN's own machine.
pub fn send(guests: &Guests, probe: Probe, family: Family) -> Result<String> {
    let (block, proxy) = (AddressBlock::FIRST, AddressBlock::FIRST.proxy(family));
    let dial = |address: SocketAddr, name: String| proxy::dial(address, name, b"payload").map(|(backend, _)| backend);
    let dial_api = || dial((proxy, 6443).into(), proxy.to_string());
    match probe {
        Probe::Resolve(name) => {
            let address =
                dns::resolve(block.dns(family), &name.host(guests.slot), false)?.context("it has no address")?;
            Ok(if address == proxy { AT_PROXY.to_owned() } else { address.to_string() })
        }
        Probe::Dial(name) => dial((proxy, name.port()).into(), name.host(guests.slot)),
        Probe::FromVm(index) => {
            let vm = guests.vms.get(index).context("there is no such VM")?;
            let is_up = vm.is_up.read();
            ensure!(*is_up, "the VM is restarting");
            vm.worker.vm.enter(dial_api)
        }
        Probe::FromMachine => guests.machine.enter(dial_api),
        Probe::Stream(front) | Probe::Datagram(front) => {
            let port = if front == Front::WayToIngress { 443 } else { Mirror::PORT };
            let address = SocketAddr::new(guests.address_of(front, family)?, port);
            let ask = || match probe {
                Probe::Stream(_) => dial(address, proxy.to_string()),
                _ => Ok(String::from_utf8(exchange(address, b"?")?)?),
            };
            if front.is_way_in() { guests.visitor.enter(ask) } else { ask() }
        }
        Probe::Time => tell_time((block.dhcp(family), 123).into()),
        Probe::PxeBoot => boot(guests, family, UEFI_PXE),
        Probe::HttpBoot => boot(guests, family, UEFI_HTTP),
    }
}

/// The server has this machine's clock, so its time must lie between the question and the answer (RFC 5905).
fn tell_time(server: SocketAddr) -> Result<String> {
    let now = || {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + NTP_EPOCH;
        ((time.as_nanos() << 32) / 1_000_000_000) as u64
    };
    let (version_4_client, asked) = (0x23, now());
    let reply = exchange(server, &[&[version_4_client][..], &[0; 39], &asked.to_be_bytes()].concat())?;
    let stamp = |offset| reply.get(offset..)?.first_chunk().copied().map(u64::from_be_bytes);
    let is_between = |time: Option<u64>| time.is_some_and(|time| (asked..=now()).contains(&time));
    let is_right = stamp(24) == Some(asked) && is_between(stamp(32)) && is_between(stamp(40));
    Ok(if is_right { IN_TIME.to_owned() } else { format!("{reply:02x?}, at {asked:x}") })
}

/// Asks DHCP as that firmware does, and has curl fetch what the offer names.
fn boot(guests: &Guests, family: Family, architecture: u16) -> Result<String> {
    let offer = guests.machine.enter(|| {
        let _port = guests.booting.lock();
        let (mut relay, xid) = (Relay::open(host(family, MACHINE), TIMEOUT)?, architecture.into());
        relay.send(&Message { client: 1, xid, ask: Ask::Discover, architecture: Some(architecture) })?;
        relay.receive()?.filter(|offer| offer.xid == xid).context("it gets no offer")
    })?;
    let url = offer.boot_url.context("the offer names no file")?;
    guests.machine.curl([family.pick("--ipv4", "--ipv6"), "--globoff", "--max-time", "3", &url]).run()
}
