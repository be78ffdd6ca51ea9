//! Asks by ARP who has each server address, and answers for the DHCP clients.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::bind;
use socket2::{Domain, Socket, Type};

use super::{Rng, dhcp};
use crate::checks::addresses::Overlaps;
use crate::checks::coverage::Counter;
use crate::fixture::{Fixture, Segment};
use crate::topology::AddressBlock;

const ARP: u16 = 0x0806;
const PAUSE: Duration = Duration::from_millis(400);

/// A kernel answers at once, so two answers to one probe mean two holders at one moment.
pub fn watch_addresses(fixture: &Fixture, segment: &Segment, is_over: impl Fn() -> bool) -> Result<()> {
    let (socket, mac) = segment.vm.enter(open)?;
    let mut overlaps = Overlaps::default();
    while !is_over() {
        for address in AddressBlock::ALL.into_iter().flat_map(AddressBlock::addresses) {
            socket.send(&probe(mac, address))?;
        }
        sleep(PAUSE);
        let mut holders: BTreeMap<Ipv4Addr, BTreeSet<String>> = BTreeMap::new();
        let mut frame = [0; 42];
        while (&socket).read(&mut frame).is_ok() {
            // A reply, to a probe and not to the machine's own question.
            if let [.., 0, 2, m0, m1, m2, m3, m4, m5, a, b, c, d, _, _, _, _, _, _, 0, 0, 0, 0] = frame {
                let holder = [m0, m1, m2, m3, m4, m5].map(|byte| format!("{byte:02x}")).join(":");
                holders.entry(Ipv4Addr::new(a, b, c, d)).or_default().insert(holder);
            }
        }
        fixture.record.add(Counter::AddressProbed, holders.len() as u64);
        segment.observed.lock().present = holders.keys().copied().collect();

        holders.retain(|_, macs| macs.len() > 1);
        if !holders.is_empty() {
            fixture.node.look(fixture.record.now());
        }
        let pods = |macs: BTreeSet<String>| {
            macs.into_iter().map(|holder| fixture.node.pod_of_mac(&holder).unwrap_or(holder)).collect()
        };
        let shared = holders.into_iter().map(|(address, macs)| (address, pods(macs))).collect();
        let is_lossy = fixture.losses.load(Ordering::Relaxed) > 0;
        fixture
            .record
            .note(overlaps.evaluate(segment.name, &shared, fixture.record.now(), is_lossy).map_err(Into::into));
    }
    Ok(())
}

/// As a real host does, each client answers for its address while its lease lasts.
pub fn answer_for_clients(fixture: &Fixture, segment: &Segment, _: Rng) -> Result<()> {
    let (socket, mac) = open()?;
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(PAUSE))?;
    let mut frame = [0; 42];
    while !fixture.is_ending() {
        let Ok(42) = (&socket).read(&mut frame) else { continue };
        let [.., 0, 1, m0, m1, m2, m3, m4, m5, s0, s1, s2, s3, _, _, _, _, _, _, a, b, c, d] = frame else { continue };
        let Some(client) = segment.observed.lock().holders.get(&Ipv4Addr::new(a, b, c, d)).copied() else { continue };
        let (asker, client_mac) = ([m0, m1, m2, m3, m4, m5], dhcp::mac_of(client));
        let reply = [0, 1, 8, 0, 6, 4, 0, 2];
        socket.send(
            &[&asker[..], &mac, &ARP.to_be_bytes(), &reply, &client_mac, &[a, b, c, d], &asker, &[s0, s1, s2, s3]]
                .concat(),
        )?;
    }
    Ok(())
}

fn open() -> Result<(Socket, [u8; 6])> {
    let links = getifaddrs()?.filter(|entry| entry.interface_name == "eth0");
    let link = links.filter_map(|entry| entry.address?.as_link_addr().copied()).next().context("no eth0")?;
    let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(i32::from(ARP.to_be()).into()))?;
    bind(socket.as_raw_fd(), &link)?;
    Ok((socket, link.addr().context("eth0 has no MAC address")?))
}

/// From 0.0.0.0, as in RFC 5227, so that it changes nobody's cache.
fn probe(mac: [u8; 6], address: Ipv4Addr) -> Vec<u8> {
    [&[0xff; 6][..], &mac, &ARP.to_be_bytes(), &[0, 1, 8, 0, 6, 4, 0, 1], &mac, &[0; 10], &address.octets()].concat()
}
