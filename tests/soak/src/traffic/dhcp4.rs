//! The clients' messages in DHCPv4, as a relay passes them on.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use tombolo_api::value::Family;

use super::dhcp::{is_clone, mac_of};
use super::dhcp_clients::{Answer, Ask, Grant, Message, Reply};
use super::{address_in, octets};
use crate::topology::Ledger;

pub fn encode(message: &Message, relay: IpAddr) -> Vec<u8> {
    let none = Family::Ipv4.unspecified();
    let (kind, own, wanted, server) = match message.ask {
        Ask::Discover => (1, none, None, None),
        Ask::Select(grant) | Ask::RequestTaken(grant) => (3, none, Some(grant.address), Some(grant.server)),
        Ask::Renew(grant) => (3, grant.address, None, None),
        Ask::Reboot(grant) => (3, none, Some(grant.address), None),
        Ask::Release(grant) => (7, grant.address, None, Some(grant.server)),
    };
    let (xid, client_mac) = (message.xid.to_be_bytes(), mac_of(message.client));
    let mut bytes = [&[1, 1, 6, 1][..], &xid, &[0; 4], &octets(own), &[0; 8], &octets(relay), &client_mac].concat();
    bytes.resize(236, 0);
    bytes.extend([99, 130, 83, 99, 53, 1, kind]);
    for (code, value) in [
        (50, wanted.map(octets)),
        (54, server.map(octets)),
        (12, Some(format!("vm-{}", message.client).into_bytes())),
        (61, is_clone(message.client).then(|| b"\xffclone".to_vec())),
        (93, message.architecture.map(|code| code.to_be_bytes().into())),
    ] {
        bytes.extend(value.into_iter().flat_map(|value| [vec![code, value.len() as u8], value].concat()));
    }
    bytes.push(255);
    bytes
}

pub fn decode(bytes: &[u8]) -> Option<Reply> {
    let word = |bytes: &[u8]| bytes.first_chunk().copied().map(u32::from_be_bytes);
    let (mut options, mut rest) = (BTreeMap::new(), bytes.get(240..)?);
    while let [code @ ..=254, length, after @ ..] = rest {
        let value;
        (value, rest) = after.split_at_checked((*length).into())?;
        options.insert(*code, value);
    }
    let grant = || {
        Some(Grant {
            address: address_in(bytes.get(16..20)?)?,
            server: address_in(options.get(&54)?)?,
            ledger: Ledger(*options.get(&42).or(options.get(&3))?.last()?),
            term: Duration::from_secs(word(options.get(&51)?)?.into()),
        })
    };
    let answer = match options.get(&53)? {
        [2] => Answer::Offer(grant()?),
        [5] => Answer::Ack(grant()?),
        [6] => Answer::Nak(String::from_utf8_lossy(options.get(&56)?).into_owned()),
        _ => return None,
    };
    // As firmware does, it goes by the header's file and next server.
    let (file, server) = (String::from_utf8_lossy(bytes.get(108..236)?), address_in(bytes.get(20..24)?)?);
    let boot_url = match file.trim_end_matches('\0') {
        "" => None,
        url if url.contains("://") => Some(url.to_owned()),
        file => Some(format!("tftp://{server}/{file}")),
    };
    Some(Reply { xid: word(bytes.get(4..)?)?, answer, boot_url })
}
