//! Corrects the neighbours' caches, with no capability if need be.
//!
//! A new pod has a new MAC address, and not every CNI plugin announces it: `bridge` does not. VMs would go on sending to
//! the old one for most of a minute. Gratuitous ARP takes `NET_RAW`, but any ARP request updates the entries that exist
//! for its sender (RFC 826, "Packet Reception"), and anyone can make the kernel send one.
//!
//! A neighbour solicitation updates only its target. So for IPv6 the controller gives each pod the MAC address of the one
//! before it.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::atomic::{AtomicU8, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::sleep;
use tombolo_net::neighbours::solicit;

use super::{Interface, Link};

/// Addresses for documentation (RFC 5737). Nobody answers for them, so the datagram itself never leaves.
const NOBODY: [u8; 3] = [203, 0, 113];
/// The kernel asks three times, a second apart. A second round makes that five seconds.
const ROUNDS: [Duration; 2] = [Duration::ZERO, Duration::from_millis(3200)];
const RAW_ROUNDS: usize = 3;
const RAW_PAUSE: Duration = Duration::from_secs(1);

pub async fn announce(interface: String, addresses: Vec<IpAddr>) {
    if let Some(link) = Interface::read(&interface).ok().and_then(|it| Link::open(&it).ok()) {
        for _ in 0..RAW_ROUNDS {
            addresses.iter().for_each(|address| link.announce(*address));
            sleep(RAW_PAUSE).await;
        }
        return;
    }
    // The kernel has one request open for each target, so each sender needs its own, also beside an earlier call's.
    static TURN: AtomicU8 = AtomicU8::new(0);
    let with_target = |address| (address, 1 + TURN.fetch_add(1, Relaxed) % 128);
    let senders = Vec::from_iter(addresses.into_iter().filter(IpAddr::is_ipv4).map(with_target));
    for pause in ROUNDS {
        sleep(pause).await;
        senders.iter().for_each(|(address, target)| ask_from(&interface, *address, *target));
    }
}

/// Has the kernel send ARP from an IPv4 address for a few seconds, so that another holder of it can hear of this one.
pub fn mention(interface: &str, address: IpAddr) {
    ask_from(interface, address, 253);
}

fn ask_from(interface: &str, address: IpAddr, target: u8) {
    let [a, b, c] = NOBODY;
    if let Err(error) = solicit(interface, Some(address), Ipv4Addr::new(a, b, c, target).into()) {
        tracing::debug!(%error, %address, "cannot announce the address");
    }
}
