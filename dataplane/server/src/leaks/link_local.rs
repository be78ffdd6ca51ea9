//! A node's bridge has a link-local address unless IPv6 is off there, and VMs reach the node at it.
//!
//! Neighbour discovery answers only for the asked interface's own addresses, so it does not tell whose that is. Instead
//! every host is pinged, and one that is no known VM is a node if its kubelet is a node's.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use futures::future::join_all;
use rand::seq::SliceRandom;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::{
    net::UdpSocket,
    time::{Instant, timeout},
};
use tombolo_api::{
    dataplane::{Config, NoIpv6},
    value::Family,
};
use tombolo_net::neighbours::{ECHO_REQUEST, neighbours, scoped};

use super::{
    Finding, MAX_LEAKS, WAIT,
    kubelet::{self, Certificate},
};
use crate::vlan::{Interface, ndp::ALL_NODES, no_ipv6};

/// The least time between pings while all is well.
const PING_PAUSE: Duration = Duration::from_secs(30);
/// How long it is known what a host is, or which certificate a node has.
const MEMORY: Duration = Duration::from_secs(300);
/// Connections in one round, to hosts and again to nodes.
const BATCH: usize = 32;
/// Bounds the work and the memory that a flood causes.
const MAX_HOSTS: usize = 4096;
const NO_KUBELET: &str = "a host there has a kubelet, and the pod reaches no node's port 10250 to compare it with";

#[derive(Default)]
pub struct Probe {
    /// It stays open, for the answers that come late.
    socket: Option<(UdpSocket, Option<usize>)>,
    last_ping: Option<Instant>,
    is_leaking: bool,
    /// Those that answered the last ping, and the one before it, so that one lost answer changes nothing.
    answered: [BTreeSet<Ipv6Addr>; 2],
    hosts: Kubelets,
    nodes: Kubelets,
}

impl Probe {
    pub async fn run(
        &mut self,
        vlan: &Interface,
        pod_network: &str,
        nodes: &[IpAddr],
        config: &Config,
    ) -> io::Result<Finding<Ipv6Addr>> {
        let interface = &vlan.name;
        if vlan.awaits_link_local() {
            return Err(io::ErrorKind::AddrNotAvailable.into());
        }
        if vlan.link_local().is_none() {
            return Ok(without_address(no_ipv6(interface), nodes));
        }
        self.listen(vlan).await?;

        let machines = config.machines.iter().map(|it| it.mac);
        let known: BTreeSet<_> = machines.chain(config.members.iter().map(|it| it.mac)).flatten().collect();
        let table = neighbours(interface, Family::Ipv6)?;
        let is_known = |host: &IpAddr| table.get(host).and_then(|it| it.mac()).is_some_and(|mac| known.contains(&mac));
        let [last, before] = &self.answered;
        let mut strangers = Vec::from_iter(last.union(before).map(|it| IpAddr::from(*it)).filter(|it| !is_known(it)));
        // So that no flood of answers can keep a node from its turn.
        strangers.shuffle(&mut rand::rng());
        self.hosts.visit(interface, &strangers).await;

        let kubelets = Vec::from_iter(last.union(before).filter_map(|at| Some((*at, self.hosts.of((*at).into())?))));
        let named = |certificate: &Certificate| nodes.iter().copied().find(|node| certificate.names(*node));
        let has_unnamed = kubelets.iter().any(|(_, certificate)| named(certificate).is_none());
        if has_unnamed {
            self.nodes.visit(pod_network, nodes).await;
        }
        let presenter = |certificate| nodes.iter().copied().find(|node| self.nodes.of(*node) == Some(certificate));
        let leaks = kubelets.into_iter().filter_map(|(at, it)| Some((presenter(it).or_else(|| named(it))?, at)));
        let leaks: BTreeMap<_, _> = leaks.take(MAX_LEAKS).collect();
        self.is_leaking = !leaks.is_empty();
        let cannot_compare = has_unnamed && nodes.iter().all(|node| self.nodes.of(*node).is_none());
        Ok(Finding { leaks, blind: cannot_compare.then(|| NO_KUBELET.to_owned()) })
    }

    /// Pings if that is due, and notes who has answered.
    async fn listen(&mut self, vlan: &Interface) -> io::Result<()> {
        self.socket.take_if(|(_, index)| *index != vlan.index());
        let (socket, _) = match &mut self.socket {
            Some(open) => open,
            closed => closed.insert((open(&vlan.name)?, vlan.index())),
        };
        let pause = ping_pause(self.answered[0].len(), self.is_leaking);
        if self.last_ping.is_none_or(|last| last.elapsed() >= pause) {
            socket.send_to(&ECHO_REQUEST, scoped(&vlan.name, ALL_NODES.into(), 0)?).await?;
            self.last_ping = Some(Instant::now());
            self.answered = [BTreeSet::new(), std::mem::take(&mut self.answered[0])];
        }
        let read = async {
            for _ in 0..MAX_HOSTS {
                let Ok((_, SocketAddr::V6(host))) = socket.recv_from(&mut [0; 8]).await else { break };
                if host.ip().is_unicast_link_local() && self.answered[0].len() < MAX_HOSTS {
                    self.answered[0].insert(*host.ip());
                }
            }
        };
        let _ = timeout(WAIT, read).await;
        Ok(())
    }
}

/// A kernel with no IPv6 has nothing to leak, and the other nodes are taken to be alike unless one shows otherwise.
fn without_address(cause: Option<NoIpv6>, nodes: &[IpAddr]) -> Finding<Ipv6Addr> {
    match cause {
        Some(NoIpv6::NotInKernel) if nodes.iter().all(IpAddr::is_ipv4) => Finding::default(),
        Some(cause) => Finding::blind(format!("it cannot ping link-local addresses, since {cause}")),
        None => Finding::blind("it has no link-local address to ping from"),
    }
}

/// Each host that answers holds an entry in the node's neighbour table for half a minute, so many are asked less often.
/// A leak is looked at sooner, to see its end.
fn ping_pause(hosts: usize, is_leaking: bool) -> Duration {
    let pause = Duration::from_secs(hosts as u64).clamp(PING_PAUSE, MEMORY);
    if is_leaking { pause / 6 } else { pause }
}

/// A ping socket, which gets only the answers to its own requests.
fn open(interface: &str) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV6, Type::DGRAM.nonblocking(), Some(Protocol::ICMPV6))?;
    socket.bind_device(Some(interface.as_bytes()))?;
    socket.set_multicast_loop_v6(false)?;
    socket.set_recv_buffer_size(1 << 20)?;
    UdpSocket::from_std(socket.into())
}

/// For each host that was visited: when the next visit is due, and its kubelet's certificate if it has one.
#[derive(Default)]
struct Kubelets(HashMap<IpAddr, (Instant, Option<Certificate>)>);

impl Kubelets {
    /// Visits a batch of those that are new, and then of those that are overdue.
    async fn visit(&mut self, interface: &str, hosts: &[IpAddr]) {
        let present: BTreeSet<_> = hosts.iter().collect();
        self.0.retain(|host, _| present.contains(host));
        let next_visit = |host: &IpAddr| self.0.get(host).map(|(due, _)| *due);
        let is_due = |host: &IpAddr| next_visit(host).is_none_or(|due| due <= Instant::now());
        let mut due = Vec::from_iter(hosts.iter().copied().filter(is_due));
        due.sort_by_key(next_visit);
        due.truncate(BATCH);
        let visit = async |host| kubelet::certificate(interface, scoped(interface, host, kubelet::PORT)?).await;
        for (outcome, host) in join_all(due.iter().copied().map(visit)).await.into_iter().zip(due) {
            self.note(host, outcome, Instant::now());
        }
    }

    /// A host that was only slow must not pass for one with no kubelet.
    fn note(&mut self, host: IpAddr, outcome: io::Result<Certificate>, now: Instant) {
        let known = match outcome {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                (now + PING_PAUSE, self.0.remove(&host).and_then(|(_, certificate)| certificate))
            }
            outcome => (now + MEMORY, outcome.ok()),
        };
        self.0.insert(host, known);
    }

    fn of(&self, host: IpAddr) -> Option<&Certificate> {
        self.0.get(&host)?.1.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_cannot_ping_is_blind_unless_no_node_is_known_to_have_ipv6() {
        let (ipv4, ipv6): (IpAddr, IpAddr) = ([192, 0, 2, 1].into(), "2001:db8::1".parse().unwrap());
        let is_blind = |cause, nodes: &[IpAddr]| without_address(cause, nodes).blind.is_some();
        assert!([None, Some(NoIpv6::Disabled), Some(NoIpv6::MtuTooSmall)].iter().all(|it| is_blind(*it, &[ipv4])));
        assert!(!is_blind(Some(NoIpv6::NotInKernel), &[ipv4]) && is_blind(Some(NoIpv6::NotInKernel), &[ipv4, ipv6]));
    }

    #[test]
    fn a_crowded_vlan_is_pinged_less_often() {
        assert_eq!([3, 100, 4000].map(|hosts| ping_pause(hosts, false).as_secs()), [30, 100, 300]);
        assert_eq!([3, 4000].map(|hosts| ping_pause(hosts, true).as_secs()), [5, 50]);
    }

    #[test]
    fn silence_keeps_what_was_known_and_is_soon_checked_again_and_a_refusal_does_not() {
        let (mut kubelets, host, now) = (Kubelets::default(), IpAddr::from([192, 0, 2, 7]), Instant::now());
        let mut after = |outcome| {
            kubelets.note(host, outcome, now);
            (kubelets.of(host).is_some(), kubelets.0[&host].0 - now)
        };
        assert_eq!(after(Ok(Certificate(vec![1].into()))), (true, MEMORY));
        assert_eq!(after(Err(io::ErrorKind::TimedOut.into())), (true, PING_PAUSE));
        assert_eq!(after(Err(io::ErrorKind::ConnectionRefused.into())), (false, MEMORY));
    }
}
