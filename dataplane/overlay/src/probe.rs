//! Whether the peers' tunnel packets arrive. A firewall that drops them is the likeliest fault, and nothing else shows it.
//!
//! Each agent sends its peers a VXLAN header with VNI 0. A rule behind the node's firewall notes who sent one.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use anyhow::Result;
use socket2::{Domain, Socket, Type};
use tombolo_api::overlay::agent::{SOURCE_PORTS, Unheard};

use crate::{
    attribute::address,
    links::TUNNEL_TTL,
    nftables::Nftables,
    rules::{self, Guard},
};

const PROBE: [u8; 8] = [0x08, 0, 0, 0, 0, 0, 0, 0];
const INTERVAL: Duration = Duration::from_secs(10);
/// For a new peer, which may not take our packets yet.
pub const FIRST_INTERVAL: Duration = Duration::from_secs(1);
/// Three probes in a row may be lost, or an agent be replaced, before a peer counts as unreachable.
pub const TIMEOUT: Duration = Duration::from_secs(45);
const MAX_REPORTED: usize = 32;

struct Peer {
    since: Instant,
    probed: Option<Instant>,
}

#[derive(Default)]
pub struct Probes(BTreeMap<SocketAddr, Peer>);

impl Probes {
    /// Probes each of `peers` that is due, and returns those whose own probes have not come.
    pub fn run(
        &mut self,
        guard: &Guard<'_>,
        peers: &BTreeSet<SocketAddr>,
        nftables: &mut Nftables,
    ) -> Result<Vec<Unheard>> {
        let table = guard.probe_table();
        let is_new = nftables.ensure(&table)?;
        self.0.retain(|peer, _| !is_new && peers.contains(peer));
        let mut heard = BTreeSet::new();
        for port in guard.ports {
            let keys = nftables.keys(&table, &rules::heard(*port))?;
            heard.extend(keys.iter().filter_map(|key| Some(SocketAddr::new(address(key)?, *port))));
        }
        let mut unheard = Vec::new();
        for address in peers {
            let peer = self.0.entry(*address).or_insert_with(|| Peer { since: Instant::now(), probed: None });
            let is_overdue = peer.since.elapsed() > TIMEOUT;
            if peer.probed.is_none_or(|at| at.elapsed() >= if is_overdue { INTERVAL } else { FIRST_INTERVAL }) {
                peer.probed = Some(Instant::now());
                // It is the peer that reports a probe as missing.
                send(guard.address, *address).unwrap_or_else(|error| tracing::debug!(%address, %error, "cannot probe"));
            }
            unheard.extend((!heard.contains(address)).then_some(Unheard { peer: *address, is_overdue }));
        }
        unheard.truncate(MAX_REPORTED);
        Ok(unheard)
    }

    pub fn has_new_peer(&self) -> bool {
        self.0.values().any(|peer| peer.since.elapsed() <= TIMEOUT)
    }
}

/// A socket of its own, since a datagram that waits for ARP counts against its socket's buffer.
fn send(own: IpAddr, peer: SocketAddr) -> io::Result<()> {
    let socket = Socket::new(Domain::for_address(peer), Type::DGRAM.nonblocking(), None)?;
    if own.is_ipv4() { socket.set_ttl_v4(TUNNEL_TTL.into()) } else { socket.set_unicast_hops_v6(TUNNEL_TTL.into()) }?;
    let mut tries = SOURCE_PORTS.map(|port| socket.bind(&SocketAddr::new(own, port).into()));
    let is_taken = |tried: &io::Result<()>| tried.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
    tries.find(|tried| !is_taken(tried)).ok_or(io::ErrorKind::AddrInUse)??;
    socket.send_to(&PROBE, &peer.into()).map(drop)
}
