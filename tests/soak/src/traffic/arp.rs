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

use super::{Dice, dhcp};
use crate::cast::Seat;
use crate::checks::addresses::Overlaps;
use crate::checks::coverage::Tally;
use crate::scene::{Scene, Segment};

const ARP: u16 = 0x0806;
const PAUSE: Duration = Duration::from_millis(400);

/// A kernel answers at once, so two answers to one probe mean two holders at one moment.
pub fn watch_addresses(scene: &Scene, segment: &Segment, is_over: impl Fn() -> bool) -> Result<()> {
    let (socket, mac) = segment.vm.enter(open)?;
    let mut overlaps = Overlaps::default();
    while !is_over() {
        for address in Seat::ALL.into_iter().flat_map(Seat::addresses) {
            socket.send(&probe(mac, address))?;
        }
        sleep(PAUSE);
        let mut holders: BTreeMap<Ipv4Addr, BTreeSet<String>> = BTreeMap::new();
        let mut frame = [0; 42];
        while (&socket).read(&mut frame).is_ok() {
            // A reply, to a probe and not to the machine's own question.
            if let [.., 0, 2, m0, m1, m2, m3, m4, m5, a, b, c, d, _, _, _, _, _, _, 0, 0, 0, 0] = frame {
                let card = [m0, m1, m2, m3, m4, m5].map(|byte| format!("{byte:02x}")).join(":");
                holders.entry(Ipv4Addr::new(a, b, c, d)).or_default().insert(card);
            }
        }
        scene.record.add(Tally::AddressProbed, holders.len() as u64);
        segment.heard.lock().present = holders.keys().copied().collect();

        holders.retain(|_, cards| cards.len() > 1);
        if !holders.is_empty() {
            scene.node.look(scene.record.now());
        }
        let pods = |cards: BTreeSet<String>| {
            cards.into_iter().map(|card| scene.node.pod_of_card(&card).unwrap_or(card)).collect()
        };
        let shared = holders.into_iter().map(|(address, cards)| (address, pods(cards))).collect();
        let is_lossy = scene.losses.load(Ordering::Relaxed) > 0;
        scene.record.note(overlaps.judge(segment.name, &shared, scene.record.now(), is_lossy).map_err(Into::into));
    }
    Ok(())
}

/// As a real host does, each client answers for its address while its lease lasts.
pub fn answer_for_clients(scene: &Scene, segment: &Segment, _: Dice) -> Result<()> {
    let (socket, mac) = open()?;
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(PAUSE))?;
    let mut frame = [0; 42];
    while !scene.is_ending() {
        let Ok(42) = (&socket).read(&mut frame) else { continue };
        let [.., 0, 1, m0, m1, m2, m3, m4, m5, s0, s1, s2, s3, _, _, _, _, _, _, a, b, c, d] = frame else { continue };
        let Some(client) = segment.heard.lock().holders.get(&Ipv4Addr::new(a, b, c, d)).copied() else { continue };
        let (asker, card) = ([m0, m1, m2, m3, m4, m5], dhcp::card(client));
        let reply = [0, 1, 8, 0, 6, 4, 0, 2];
        socket.send(
            &[&asker[..], &mac, &ARP.to_be_bytes(), &reply, &card, &[a, b, c, d], &asker, &[s0, s1, s2, s3]].concat(),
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
