//! Asks the link whether another card has one of our addresses.

use std::{collections::BTreeMap, io, net::Ipv4Addr, time::Duration};

use tokio::time::sleep;
use tombolo_api::{dataplane::PROBE_INTERFACE, value::Mac};
use tombolo_net::neighbours::resolve;

use super::Interfaces;
use crate::vlan::{Interface, Link, arp_sender};

/// With the probe interface's settings, the kernel asks for 4 s and trusts an answer for 1.5 s at least.
const POLL: Duration = Duration::from_millis(500);
const POLLS: usize = 10;
const RAW_WAIT: Duration = Duration::from_secs(1);
/// Bounds the work that a flood of ARP causes.
const MAX_FRAMES: usize = 4096;

type Holders = BTreeMap<Ipv4Addr, Mac>;

#[derive(Clone, Copy)]
pub enum Method {
    /// A pod of a pair may send frames of its own.
    RawSocket,
    /// The kernel sends no ARP for an address of the sending interface, but does from another. The sender is the pod's
    /// own address: with one of the VLAN's, VMs would take the probe's card for its holder.
    ProbeInterface { sender: Ipv4Addr },
}

impl Method {
    pub fn available(interfaces: &Interfaces) -> Option<Self> {
        if Interface::read(&interfaces.vlan).is_ok_and(|vlan| Link::open_for_arp(&vlan).is_ok()) {
            return Some(Self::RawSocket);
        }
        Interface::read(PROBE_INTERFACE).ok()?;
        Some(Self::ProbeInterface { sender: *Interface::read(&interfaces.pod_network).ok()?.addresses.first()? })
    }

    pub async fn find(self, vlan: &str, ours: &[Ipv4Addr]) -> io::Result<Holders> {
        let vlan = Interface::read(vlan).map_err(io::Error::other)?;
        // The probe interface also hears our own ARP.
        let is_rival = |(address, mac): &(Ipv4Addr, Mac)| ours.contains(address) && Some(*mac) != vlan.mac();
        let mut holders = Holders::new();
        match self {
            Self::RawSocket => {
                let link = Link::open_for_arp(&vlan)?;
                ours.iter().for_each(|address| link.probe(*address));
                sleep(RAW_WAIT).await;
                let mut buffer = [0; 64];
                let senders = std::iter::from_fn(|| link.receive(&mut buffer).map(arp_sender));
                holders.extend(senders.take(MAX_FRAMES).flatten().filter(is_rival));
            }
            Self::ProbeInterface { sender } => {
                for poll in 0..POLLS {
                    let table =
                        resolve(PROBE_INTERFACE, Some(sender), if poll == 0 { ours } else { &[] }, POLL).await?;
                    let answered = table.into_iter().filter(|(_, entry)| entry.has_answered());
                    let answers = answered.filter_map(|(address, entry)| Some((address, entry.mac()?)));
                    holders.extend(answers.filter(is_rival));
                }
            }
        }
        Ok(holders)
    }
}
