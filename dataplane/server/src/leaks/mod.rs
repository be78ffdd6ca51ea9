//! Probes whether the nodes take packets from the VLAN, in either family, whichever the Infra serves.

mod arp;
mod kubelet;
mod link_local;

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use tokio::{sync::watch, time::sleep};
use tombolo_api::{dataplane::NoIpv6, value::Mac};

use crate::{
    cluster::Pod,
    desired::Desired,
    vlan::{Interface, no_ipv6},
};

const ROUND: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);
/// A probe that fails this many times in a row is reported as blind. The link-local address takes 2 s to come.
const TRIES: usize = 20;
/// A later answer counts in the next round.
const WAIT: Duration = Duration::from_millis(150);
const MAX_LEAKS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leaks {
    /// From which card.
    pub ipv4: Finding<Mac>,
    /// At which link-local address.
    pub ipv6: Finding<Ipv6Addr>,
    pub no_ipv6: Option<NoIpv6>,
}

/// What one family's probe has found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding<T> {
    /// The nodes that answer.
    pub leaks: BTreeMap<IpAddr, T>,
    /// Why it could have missed one.
    pub blind: Option<String>,
}

impl<T> Default for Finding<T> {
    fn default() -> Self {
        Self { leaks: BTreeMap::new(), blind: None }
    }
}

impl<T> Finding<T> {
    fn blind(why: impl Into<String>) -> Self {
        Self { blind: Some(why.into()), ..Self::default() }
    }

    /// A failure clears no leak, since a tenant may be able to cause one.
    fn update(&mut self, outcome: io::Result<Self>) {
        match outcome {
            Ok(finding) => *self = finding,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.blind = Some(format!("its probe is refused, as without net.ipv4.ping_group_range: {error}"));
            }
            Err(error) => self.blind = Some(format!("its probe fails: {error}")),
        }
    }
}

/// `found` is `None` until both probes have worked, one has found a leak, or they have had their tries.
pub async fn watch(
    interface: String,
    pod: Pod,
    mut desired: watch::Receiver<Desired>,
    found: watch::Sender<Option<Leaks>>,
) {
    let (mut by_arp, mut by_ping) = (arp::Probe::default(), link_local::Probe::default());
    let (mut leaks, mut failures) = (Leaks::default(), 0_usize);
    loop {
        let Ok(Some(revision)) = desired.wait_for(|it| it.revision.is_some()).await.map(|it| it.revision.clone())
        else {
            return;
        };
        let config = &revision.config;
        let listed =
            config.nodes.iter().map(|it| IpAddr::from(*it)).chain(config.nodes_ipv6.iter().map(|it| (*it).into()));
        let nodes = Vec::from_iter(pod.node.into_iter().chain(listed.filter(|node| Some(*node) != pod.node)));
        let (ipv4, ipv6) = match Interface::read(&interface).ok().filter(|vlan| vlan.running) {
            Some(vlan) => {
                leaks.no_ipv6 = no_ipv6(&interface);
                tokio::join!(
                    by_arp.run(&interface, &pod.interface, &nodes, config.gateways.ipv4),
                    by_ping.run(&vlan, &pod.interface, &nodes, config),
                )
            }
            None => (Err(io::ErrorKind::NetworkDown.into()), Err(io::ErrorKind::NetworkDown.into())),
        };
        failures = if ipv4.is_ok() && ipv6.is_ok() { 0 } else { failures.saturating_add(1) };
        leaks.ipv4.update(ipv4);
        leaks.ipv6.update(ipv6);
        let is_retrying = (1..TRIES).contains(&failures);
        if !is_retrying || !leaks.ipv4.leaks.is_empty() || !leaks.ipv6.leaks.is_empty() {
            found.send_if_modified(|known| known.replace(leaks.clone()).as_ref() != Some(&leaks));
        }
        sleep(if is_retrying { RETRY } else { ROUND }).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_that_fails_is_blind_and_keeps_the_leaks_that_it_had_found() {
        let leaks = BTreeMap::from([(IpAddr::from([192, 0, 2, 1]), ())]);
        let mut finding = Finding { leaks: leaks.clone(), blind: None };
        finding.update(Err(io::ErrorKind::NetworkDown.into()));
        assert_eq!(finding, Finding { leaks, blind: Some("its probe fails: network down".to_owned()) });
        finding.update(Ok(Finding::default()));
        assert_eq!(finding, Finding::default());
    }
}
