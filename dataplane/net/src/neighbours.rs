//! ARP with no capability. A datagram makes the kernel ask for its destination, and rtnetlink(7) shows what came of it.

use std::{
    collections::HashMap,
    io::{self, Read},
    net::{Ipv4Addr, SocketAddrV4},
    time::Duration,
};

use libc::{
    AF_INET, AF_NETLINK, MSG_DONTROUTE, NDA_CACHEINFO, NDA_DST, NDA_LLADDR, NETLINK_ROUTE, NLM_F_DUMP, NLM_F_REQUEST,
    NLMSG_DONE, NLMSG_ERROR, NUD_FAILED, NUD_INCOMPLETE, NUD_REACHABLE, RTM_GETNEIGH, RTM_GETNEIGHTBL,
};
use socket2::{Domain, Socket, Type};
use tombolo_api::value::Mac;

const DISCARD_PORT: u16 = 9;
/// The sizes of `struct nlmsghdr`, `struct ndmsg` and `struct ndtmsg`.
const HEADER_LEN: usize = 16;
const NEIGHBOUR_LEN: usize = 12;
const TABLE_LEN: usize = 4;
const NDTA_THRESH3: u16 = 4;
const NDTA_CONFIG: u16 = 5;
/// The unit of `struct nda_cacheinfo`.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Neighbour {
    /// The kernel is asking by broadcast: three times, a second apart.
    Asking,
    /// It has given up.
    Absent,
    /// `confirmed` is how long ago the card answered, if the kernel still trusts that. If not, a datagram has it ask
    /// that card again, after 5 s.
    Known { mac: Mac, confirmed: Option<Duration> },
}

impl Neighbour {
    /// The card that the kernel remembers, whether or not it still trusts that.
    pub fn mac(&self) -> Option<Mac> {
        if let Self::Known { mac, .. } = self { Some(*mac) } else { None }
    }

    pub fn has_answered(&self) -> bool {
        matches!(self, Self::Known { confirmed: Some(_), .. })
    }
}

/// The table of IPv4 neighbours, which all network namespaces of a node share.
#[derive(Clone, Copy, Debug)]
pub struct TableUse {
    pub entries: usize,
    pub limit: usize,
}

/// Has the kernel look for `target` on the link. With no `sender`, it chooses the address that asks.
pub fn solicit(interface: &str, sender: Option<Ipv4Addr>, target: Ipv4Addr) -> io::Result<()> {
    // A socket of its own, since a datagram that waits for ARP counts against its socket's buffer.
    let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
    socket.bind_device(Some(interface.as_bytes()))?;
    sender.map_or(Ok(()), |sender| socket.bind(&SocketAddrV4::new(sender, 0).into()))?;
    // A router that does proxy ARP would answer, and must then drop the datagram.
    socket.set_ttl_v4(1)?;
    socket.send_to_with_flags(&[], &SocketAddrV4::new(target, DISCARD_PORT).into(), MSG_DONTROUTE).map(drop)
}

/// Solicits `targets`, and returns the interface's entries as they are after `wait`.
pub async fn resolve(
    interface: &str,
    sender: Option<Ipv4Addr>,
    targets: &[Ipv4Addr],
    wait: Duration,
) -> io::Result<HashMap<Ipv4Addr, Neighbour>> {
    targets.iter().try_for_each(|target| solicit(interface, sender, *target))?;
    tokio::time::sleep(wait).await;
    neighbours(interface)
}

/// The entries of one interface.
pub fn neighbours(interface: &str) -> io::Result<HashMap<Ipv4Addr, Neighbour>> {
    let index = nix::net::if_::if_nametoindex(interface)?;
    let mut found = HashMap::new();
    dump(RTM_GETNEIGH, NEIGHBOUR_LEN, |fixed, rest| {
        found.extend(neighbour(fixed, rest).filter(|_| word(fixed, 4) == Some(index)));
    })?;
    Ok(found)
}

pub fn table_use() -> io::Result<TableUse> {
    let mut found = None;
    dump(RTM_GETNEIGHTBL, TABLE_LEN, |_, rest| {
        let number = |kind, at| Some(word(attribute(rest, kind)?, at)? as usize);
        let table = number(NDTA_CONFIG, 4).zip(number(NDTA_THRESH3, 0));
        found = found.or(table.map(|(entries, limit)| TableUse { entries, limit }));
    })?;
    found.ok_or_else(|| io::Error::other("the kernel lists no table of IPv4 neighbours"))
}

fn neighbour(fixed: &[u8], rest: &[u8]) -> Option<(Ipv4Addr, Neighbour)> {
    let address = Ipv4Addr::from(*attribute(rest, NDA_DST)?.first_chunk::<4>()?);
    let state = half_word(fixed, 8)?;
    let neighbour = match attribute(rest, NDA_LLADDR).and_then(<[u8]>::first_chunk) {
        _ if state & NUD_FAILED != 0 => Neighbour::Absent,
        _ if state & NUD_INCOMPLETE != 0 => Neighbour::Asking,
        None => Neighbour::Absent,
        Some(mac) => {
            let age = TICK * word(attribute(rest, NDA_CACHEINFO)?, 0)?;
            Neighbour::Known { mac: Mac(*mac), confirmed: (state & NUD_REACHABLE != 0).then_some(age) }
        }
    };
    Some((address, neighbour))
}

/// Gives `each` the fixed part and the attributes of every message in a dump for IPv4.
fn dump(kind: u16, fixed_len: usize, mut each: impl FnMut(&[u8], &[u8])) -> io::Result<()> {
    // The kernel has queued the next part by the time that a call returns, so there is never a need to wait.
    let mut socket = Socket::new(AF_NETLINK.into(), Type::RAW.nonblocking(), Some(NETLINK_ROUTE.into()))?;
    let (length, flags) = ((HEADER_LEN + fixed_len) as u32, (NLM_F_REQUEST | NLM_F_DUMP) as u16);
    let mut request =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &[AF_INET as u8]].concat();
    request.resize(length as usize, 0);
    socket.send(&request)?;
    let mut buffer = vec![0; 32 << 10];
    loop {
        let received = socket.read(&mut buffer)?;
        let mut messages = buffer.get(..received).unwrap_or_default();
        while let Some(message) = word(messages, 0).and_then(|length| messages.get(..length as usize)) {
            let body = message.get(HEADER_LEN..).ok_or(io::ErrorKind::InvalidData)?;
            match (half_word(message, 4).map(i32::from), word(body, 0).unwrap_or(0).cast_signed()) {
                (Some(NLMSG_DONE), 0..) => return Ok(()),
                (Some(NLMSG_DONE | NLMSG_ERROR), code) => return Err(io::Error::from_raw_os_error(-code)),
                _ => body.split_at_checked(fixed_len).into_iter().for_each(|(fixed, rest)| each(fixed, rest)),
            }
            messages = messages.get(message.len().next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn attribute(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(half_word(attributes, 0)?);
        let value = attributes.get(4..length)?;
        if half_word(attributes, 2)? == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn half_word(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_ne_bytes)
}
