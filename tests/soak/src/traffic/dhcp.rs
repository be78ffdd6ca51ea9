//! Puts [`DhcpClients`] on the wire, behind a relay. Every message is broadcast, so any server on the VLAN may answer.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};

use super::dhcp_clients::{Answer, Ask, DhcpClients, Grant, Message, Reply};
use super::{Rng, intensity};
use crate::checks::coverage::Counter;
use crate::fixture::{Fixture, Segment};
use crate::topology::{CLIENT, Ledger};

const CLIENTS: u32 = 12;
const TICK: Duration = Duration::from_millis(100);
/// For the last check of every lease. Those of an Infra that is gone get no answer.
const FINAL_CHECK: Duration = Duration::from_secs(12);

pub fn run(fixture: &Fixture, segment: &Segment, rng: Rng) -> Result<()> {
    let socket = UdpSocket::bind((CLIENT, 67))?;
    socket.set_broadcast(true)?;
    socket.set_read_timeout(Some(TICK))?;
    let (record, mut clients) = (&fixture.record, DhcpClients::new(segment.name, CLIENTS * intensity(segment), rng));
    let (mut buffer, mut ending, mut next_tick) = ([0; 1500], None, Duration::ZERO);
    loop {
        if ending.is_none() && fixture.is_ending() {
            ending = Some(record.now() + FINAL_CHECK);
            clients.reboot_holders(record.now());
        }
        if ending.is_some_and(|end| clients.is_done() || record.now() > end) {
            return Ok(());
        }
        if record.now() >= next_tick {
            for message in clients.tick(record.now()) {
                record.add(Counter::LeaseReleased, matches!(message.ask, Ask::Release(_)).into());
                socket.send_to(&encode(&message), (Ipv4Addr::BROADCAST, 67))?;
            }
            next_tick = record.now() + TICK;
            segment.observed.lock().holders = clients.holders(record.now());
        }
        let Ok(length) = socket.recv(&mut buffer) else { continue };
        let reply = buffer.get(..length).and_then(decode).context("a DHCP reply cannot be read")?;
        clients.faults = segment.observed.lock().faults;
        match clients.receive(&reply, record.now(), fixture.losses.load(Ordering::Relaxed) > 0) {
            Ok(Some(counter)) => record.count(counter),
            Ok(None) => {}
            Err(finding) => record.find(finding),
        }
        let mut observed = segment.observed.lock();
        (observed.last_grant, observed.holders) = (clients.last_grant, clients.holders(record.now()));
    }
}

pub fn mac_of(client: u32) -> [u8; 6] {
    let [a, b, c, d] = client.to_be_bytes();
    [2, 0x50, a, b, c, d]
}

fn encode(message: &Message) -> Vec<u8> {
    let none = Ipv4Addr::UNSPECIFIED;
    let (kind, own, wanted, server) = match message.ask {
        Ask::Discover => (1, none, None, None),
        Ask::Select(grant) | Ask::RequestTaken(grant) => (3, none, Some(grant.address), Some(grant.server)),
        Ask::Renew(grant) => (3, grant.address, None, None),
        Ask::Reboot(grant) => (3, none, Some(grant.address), None),
        Ask::Release(grant) => (7, grant.address, None, Some(grant.server)),
    };
    let (xid, client_mac) = (message.xid.to_be_bytes(), mac_of(message.client));
    let mut bytes = [&[1, 1, 6, 1][..], &xid, &[0; 4], &own.octets(), &[0; 8], &CLIENT.octets(), &client_mac].concat();
    bytes.resize(236, 0);
    bytes.extend([99, 130, 83, 99, 53, 1, kind]);
    let name = format!("vm-{}", message.client).into_bytes();
    let address = |address: Option<Ipv4Addr>| address.map(|address| address.octets().to_vec());
    // Every other client is a clone of one image.
    let identifier = message.client.is_multiple_of(2).then(|| b"\xffclone".to_vec());
    for (code, value) in [(50, address(wanted)), (54, address(server)), (12, Some(name)), (61, identifier)] {
        bytes.extend(value.into_iter().flat_map(|value| [vec![code, value.len() as u8], value].concat()));
    }
    bytes.push(255);
    bytes
}

fn decode(bytes: &[u8]) -> Option<Reply> {
    let word = |bytes: &[u8]| bytes.first_chunk().copied().map(u32::from_be_bytes);
    let (mut options, mut rest) = (BTreeMap::new(), bytes.get(240..)?);
    while let [code @ ..=254, length, after @ ..] = rest {
        let value;
        (value, rest) = after.split_at_checked((*length).into())?;
        options.insert(*code, value);
    }
    let grant = || {
        let option = |code| word(options.get(&code)?);
        let (address, server) = (word(bytes.get(16..)?)?.into(), option(54)?.into());
        Some(Grant {
            address,
            server,
            ledger: Ledger(option(3)?.into()),
            term: Duration::from_secs(option(51)?.into()),
        })
    };
    let answer = match options.get(&53)? {
        [2] => Answer::Offer(grant()?),
        [5] => Answer::Ack(grant()?),
        [6] => Answer::Nak(String::from_utf8_lossy(options.get(&56)?).into_owned()),
        _ => return None,
    };
    Some(Reply { xid: word(bytes.get(4..)?)?, answer })
}
