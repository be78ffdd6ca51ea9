//! Keeps a UDP socket able to send.
//!
//! A reply that waits for ARP is charged to the socket, so a few sources that never answer ARP could fill its buffer and
//! silence it for everyone. Half of the buffer is therefore kept back. When the other half is full, the reserve is
//! opened for a while, to neighbours whose link address is known.

use std::{
    collections::HashSet,
    fs, io,
    net::{Ipv4Addr, UdpSocket},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use socket2::SockRef;
use tombolo_net::Side;

/// The kernel gives up on ARP, and frees what waited for it, after 3 s.
const CONGESTION: Duration = Duration::from_secs(4);
const NEIGHBOURS_MAX_AGE: Duration = Duration::from_millis(100);
/// `ATF_COM`, in the flags of an ARP entry.
const COMPLETE: u32 = 2;

pub struct UdpSender {
    pub socket: UdpSocket,
    /// The whole send buffer, as it is asked for: Linux doubles the figure. `None` on the pod network, where clients are
    /// behind a router and have no ARP entries.
    whole: Option<usize>,
    congestion: Mutex<Option<Congestion>>,
}

struct Congestion {
    since: Instant,
    neighbours: HashSet<Ipv4Addr>,
    read: Instant,
}

impl UdpSender {
    pub fn new(socket: UdpSocket, side: Side) -> io::Result<Self> {
        let whole = (side == Side::Vlan).then_some(SockRef::from(&socket).send_buffer_size()? / 2);
        if let Some(whole) = whole {
            SockRef::from(&socket).set_send_buffer_size(whole / 2)?;
        }
        Ok(Self { socket, whole, congestion: Mutex::new(None) })
    }

    pub fn is_congested(&self) -> bool {
        self.congestion.lock().is_some()
    }

    /// Whether a reply to `client` may be sent.
    pub fn admits(&self, client: Ipv4Addr) -> bool {
        let mut state = self.congestion.lock();
        if let (Some(_), Some(whole)) = (state.take_if(|state| state.since.elapsed() >= CONGESTION), self.whole) {
            let _ = SockRef::from(&self.socket).set_send_buffer_size(whole / 2);
        }
        let Some(congestion) = state.as_mut() else { return true };
        if congestion.read.elapsed() >= NEIGHBOURS_MAX_AGE {
            (congestion.neighbours, congestion.read) = (neighbours(), Instant::now());
        }
        congestion.neighbours.contains(&client)
    }

    /// Call it when the buffer was full.
    pub fn open_reserve(&self) {
        let Some(whole) = self.whole else { return };
        self.congestion.lock().get_or_insert_with(|| {
            let _ = SockRef::from(&self.socket).set_send_buffer_size(whole);
            Congestion { since: Instant::now(), neighbours: neighbours(), read: Instant::now() }
        });
    }
}

fn neighbours() -> HashSet<Ipv4Addr> {
    resolved_in(&fs::read_to_string("/proc/thread-self/net/arp").unwrap_or_default())
}

fn resolved_in(table: &str) -> HashSet<Ipv4Addr> {
    let resolved = |line: &str| {
        let mut fields = line.split_whitespace();
        let (address, flags) = (fields.next()?.parse().ok()?, fields.nth(1)?.strip_prefix("0x")?);
        (u32::from_str_radix(flags, 16).ok()? & COMPLETE != 0).then_some(address)
    };
    table.lines().filter_map(resolved).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_complete_arp_entries_count() {
        let table = "IP address  HW type  Flags  HW address         Mask  Device
                     192.0.2.1   0x1      0x2    02:00:00:00:00:01  *     vlan0
                     192.0.2.2   0x1      0x0    00:00:00:00:00:00  *     vlan0
                     192.0.2.3   0x1      0x6    02:00:00:00:00:03  *     vlan0";
        assert_eq!(resolved_in(table), [1, 3].map(|last| Ipv4Addr::new(192, 0, 2, last)).into());
    }

    #[test]
    fn the_reserve_is_closed_to_strangers_and_is_kept_back_again_afterwards() {
        let sender = UdpSender::new(UdpSocket::bind("127.0.0.1:0").unwrap(), Side::Vlan).unwrap();
        let size = || SockRef::from(&sender.socket).send_buffer_size().unwrap();
        let (usual, stranger) = (size(), Ipv4Addr::LOCALHOST);
        sender.open_reserve();
        assert_eq!((sender.admits(stranger), size()), (false, 2 * usual));
        sender.congestion.lock().as_mut().unwrap().since -= CONGESTION;
        assert_eq!((sender.admits(stranger), size()), (true, usual));
    }
}
