//! Finds out whether any host answers on the link. Counting frames would not tell: the node and the probe interface
//! send some even on an empty bridge.

use std::{io, net::Ipv4Addr, time::Duration};

use tombolo_api::{dataplane::Config, value::AddressRange};
use tombolo_net::neighbours::{Neighbour, neighbours, resolve};

/// The kernel waits 5 s before it asks a card that it knows, and then asks for 3 s.
const POLL: Duration = Duration::from_secs(1);
const POLLS: usize = 8;
/// Of each sort. An unanswered question takes an entry in the node's neighbour table.
const BATCH: usize = 8;

/// Asks the gateway, and hosts that should be there, unless one has answered of late.
pub async fn any_answers(interface: &str, config: &Config, leased: Option<AddressRange>) -> io::Result<bool> {
    let table = neighbours(interface)?;
    if table.values().any(Neighbour::has_answered) {
        return Ok(true);
    }
    let cached = table.iter().filter(|(_, entry)| entry.mac().is_some()).map(|(at, _)| *at);
    let cached = cached.filter(|address| config.subnet.contains(address));
    let reserved = config.dhcp.iter().flat_map(|dhcp| &dhcp.reservations).map(|reservation| reservation.ip);
    let stated = config.machines.iter().filter_map(|machine| machine.address).chain(reserved);
    let leased = leased.into_iter().flat_map(|range| [range.start, range.end]);
    let targets: Vec<Ipv4Addr> =
        config.gateway.into_iter().chain(leased).chain(cached.take(BATCH)).chain(stated.take(BATCH)).collect();
    for poll in 0..POLLS {
        let table = resolve(interface, None, if poll == 0 { &targets } else { &[] }, POLL).await?;
        if table.values().any(Neighbour::has_answered) {
            return Ok(true);
        }
    }
    Ok(false)
}
