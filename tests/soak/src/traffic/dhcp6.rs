//! The clients' messages in DHCPv6, as a relay passes them on (RFC 8415). A reboot is a Confirm.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use super::dhcp::{is_clone, mac_of};
use super::dhcp_clients::{Answer, Ask, Grant, Message, Reply};
use super::{address_in, octets};
use crate::topology::Ledger;

pub const SERVERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 1, 2);

const ADVERTISE: u8 = 2;
const RELAY_FORWARD: u8 = 12;
const CLIENT_ID: u8 = 1;
const SERVER_ID: u8 = 2;
const IA_NA: u8 = 3;
const ADDRESS: u8 = 5;
const REQUESTED: u8 = 6;
const RELAYED: u8 = 9;
const STATUS: u8 = 13;
const TIME_SERVERS: u8 = 31;
const NAME: u8 = 39;
const BOOT_URL: u8 = 59;
const ARCHITECTURE: u8 = 61;
const CARD: u8 = 79;

/// The DUID that each server's address has answered with.
pub type ServerIds = BTreeMap<IpAddr, Vec<u8>>;

pub fn encode(message: &Message, relay: IpAddr, server_ids: &ServerIds) -> Vec<u8> {
    let (kind, grant, names_server) = match message.ask {
        Ask::Discover => (1, None, false),
        Ask::Select(grant) | Ask::RequestTaken(grant) => (3, Some(grant), true),
        Ask::Reboot(grant) => (4, Some(grant), false),
        // A Renew, or a Rebind.
        Ask::Renew(grant) if message.xid.is_multiple_of(2) => (5, Some(grant), true),
        Ask::Renew(grant) => (6, Some(grant), false),
        Ask::Release(grant) => (8, Some(grant), true),
    };
    let ([_, xid @ ..], client) = (message.xid.to_be_bytes(), message.client.to_be_bytes());
    let listed = grant.map(|grant| option(ADDRESS, &[octets(grant.address), vec![0; 8]].concat())).unwrap_or_default();
    let (name, enterprise) = (format!("vm-{}", message.client), [0, 2, 0, 0, 0, 9]);
    let mut inner = [
        &[kind][..],
        &xid,
        &option(CLIENT_ID, &[&enterprise[..], if is_clone(message.client) { b"same" } else { &client }].concat()),
        &option(IA_NA, &[vec![0; 12], listed].concat()),
        &option(REQUESTED, &[0, TIME_SERVERS, 0, BOOT_URL]),
        &option(NAME, &[&[1, name.len() as u8], name.as_bytes()].concat()),
    ]
    .concat();
    let server = grant.filter(|_| names_server).and_then(|grant| server_ids.get(&grant.server));
    inner.extend(server.into_iter().flat_map(|id| option(SERVER_ID, id)));
    inner.extend(message.architecture.into_iter().flat_map(|code| option(ARCHITECTURE, &code.to_be_bytes())));
    let peer = [&[0xfe, 0x80][..], &[0; 10], &client].concat();
    let card = option(CARD, &[&[0, 1][..], &mac_of(message.client)].concat());
    [&[RELAY_FORWARD, 0][..], &octets(relay), &peer, &card, &option(RELAYED, &inner)].concat()
}

pub fn decode(bytes: &[u8], server: IpAddr, server_ids: &mut ServerIds) -> Option<Reply> {
    let (&[kind, a, b, c], options) = find(bytes.get(34..)?, RELAYED).next()?.split_first_chunk()?;
    server_ids.insert(server, find(options, SERVER_ID).next()?.into());
    let ia = find(options, IA_NA).next().and_then(|ia| ia.get(12..));
    // An address that the client must give up is listed with no time left.
    let given = find(ia.unwrap_or_default(), ADDRESS).find_map(|it| {
        let seconds = u32::from_be_bytes(*it.get(20..)?.first_chunk()?);
        Some((address_in(it.get(..16)?)?, seconds)).filter(|_| seconds > 0)
    });
    let answer = match (given, find(ia.unwrap_or(options), STATUS).next()) {
        (Some((address, seconds)), _) => {
            let ledger = Ledger(*find(options, TIME_SERVERS).next()?.last()?);
            let grant = Grant { address, server, ledger, term: Duration::from_secs(seconds.into()) };
            if kind == ADVERTISE { Answer::Offer(grant) } else { Answer::Ack(grant) }
        }
        _ if kind == ADVERTISE => Answer::NoOffer,
        (None, Some([0, 0, ..])) => Answer::Confirmed,
        (None, status) => Answer::Nak(String::from_utf8_lossy(status.and_then(|it| it.get(2..)).unwrap_or(b"")).into()),
    };
    let boot_url = find(options, BOOT_URL).next().map(|url| String::from_utf8_lossy(url).into_owned());
    Some(Reply { xid: u32::from_be_bytes([0, a, b, c]), answer, boot_url })
}

fn option(code: u8, value: &[u8]) -> Vec<u8> {
    [&[0, code][..], &(value.len() as u16).to_be_bytes(), value].concat()
}

fn find(mut options: &[u8], code: u8) -> impl Iterator<Item = &[u8]> {
    let all = std::iter::from_fn(move || {
        let (&[high, low, a, b], rest) = options.split_first_chunk()?;
        let value;
        (value, options) = rest.split_at_checked(u16::from_be_bytes([a, b]).into())?;
        Some(([high, low], value))
    });
    all.filter(move |(known, _)| *known == [0, code]).map(|(_, value)| value)
}
