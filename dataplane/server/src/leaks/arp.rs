//! A node answers ARP for its own address on any link that passes its check of the source, and one that does also takes
//! and routes what VMs send it there.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr},
};

use tombolo_api::value::Mac;
use tombolo_net::neighbours::{Neighbour, resolve};

use super::{Finding, MAX_LEAKS, WAIT};
use crate::vlan::Interface;

/// How many other nodes are asked in the first round, and in each after it. An unanswered question takes an entry
/// in the node's neighbour table.
const FIRST_BATCH: usize = 16;
const BATCH: usize = 2;
/// An address for documentation (RFC 5737), for which only proxy ARP answers.
const NOBODY: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 254));

#[derive(Default)]
pub struct Probe {
    asked: usize,
    leaks: BTreeMap<IpAddr, Mac>,
}

impl Probe {
    /// The first of `nodes` is asked each time.
    pub async fn run(
        &mut self,
        interface: &str,
        pod_network: &str,
        nodes: &[IpAddr],
        gateway: Option<IpAddr>,
    ) -> io::Result<Finding<Mac>> {
        let nodes = Vec::from_iter(nodes.iter().copied().filter(IpAddr::is_ipv4));
        let Some((own, others)) = nodes.split_first() else { return Ok(Finding::default()) };
        // With no address to ask from, the kernel would send a probe, which even an isolated node answers.
        let has_sender = |name| Interface::read(name).is_ok_and(|it| it.addresses.iter().any(IpAddr::is_ipv4));
        if !has_sender(pod_network) && !has_sender(interface) {
            return Ok(Finding::blind("it has no IPv4 address to ask from"));
        }
        let batch = others.len().min(if self.asked == 0 { FIRST_BATCH } else { BATCH });
        let next = others.iter().cycle().skip(self.asked % others.len().max(1)).take(batch);
        let targets: Vec<_> = next.chain([own]).chain(self.leaks.keys()).copied().collect();
        let table = resolve(interface, None, &targets, WAIT).await?;
        let answer = |node: &IpAddr| {
            let entry = table.get(node).filter(|entry| entry.has_answered() || self.leaks.contains_key(node))?;
            Some((*node, entry.mac()?))
        };
        let mut leaks: BTreeMap<_, _> = nodes.iter().filter_map(answer).collect();
        // A gateway that does proxy ARP answers for every address, and what it lets through is its admin's choice.
        if let Some(gateway) = gateway.filter(|_| !leaks.is_empty()) {
            let table = resolve(interface, None, &[gateway, NOBODY], WAIT).await?;
            let card = |address| table.get(&address).and_then(Neighbour::mac);
            leaks.retain(|_, mac| [card(gateway), card(NOBODY)] != [Some(*mac); 2]);
        }
        (self.asked, self.leaks) = (self.asked + batch, leaks.into_iter().take(MAX_LEAKS).collect());
        Ok(Finding { leaks: self.leaks.clone(), blind: None })
    }
}
