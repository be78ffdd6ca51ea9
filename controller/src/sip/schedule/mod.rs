//! Which hosts a cluster keeps, takes and gives up. The same hosts in the same order always give the same answer.

mod flow;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use flow::Network;
use kube::core::SelectorExt;
use tombolo_api::sip::plan::{Demand, Duty, Role};

use crate::sip::host::Host;

/// A host's place in the cluster.
#[derive(Clone, Copy, Debug)]
pub struct Assignment<'a> {
    pub host: &'a Host,
    pub role: Role,
    pub duty: Duty,
    pub mismatch: Option<Mismatch>,
}

/// Why a host that is kept would not be chosen today. It may be running the cluster, so it stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    Topology,
    Selector,
}

#[derive(Debug, Default)]
pub struct Schedule<'a> {
    pub kept: Vec<Assignment<'a>>,
    /// Empty while there is a shortfall. Each role's active hosts come first.
    pub chosen: Vec<Assignment<'a>>,
    pub surplus: Vec<&'a Host>,
    pub shortfalls: Vec<Shortfall>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub role: Role,
    pub needs: usize,
    pub holds: usize,
    /// The most that it can get, once the roles before it are served.
    pub could_get: usize,
    /// The free hosts that it could use, each taken alone.
    pub suitable: usize,
}

/// `held` has the role in which each host serves. A host never changes its role: it was installed for it.
pub fn schedule<'a>(
    demands: &[Demand],
    held: &[(&'a Host, Option<Role>)],
    free: &[&'a Host],
    is_usable: impl Fn(&Host, Role) -> bool,
) -> Schedule<'a> {
    let mut schedule = Schedule::default();
    for demand in demands {
        let of_role = held.iter().filter(|(host, role)| *role == Some(demand.role) && !host.is_terminating);
        let ranked = rank(demand, of_role.map(|(host, _)| *host).collect()).into_iter().take(demand.total());
        schedule.kept.extend(ranked.enumerate().map(|(place, (host, mismatch))| assign(demand, place, host, mismatch)));
    }
    let is_kept = |host: &Host| schedule.kept.iter().any(|it| it.host.key == host.key);
    schedule.surplus = held.iter().map(|(host, _)| *host).filter(|host| !is_kept(host)).collect();
    choose(demands, free, is_usable, &mut schedule);
    schedule
}

fn assign<'a>(demand: &Demand, place: usize, host: &'a Host, mismatch: Option<Mismatch>) -> Assignment<'a> {
    Assignment {
        host,
        role: demand.role,
        duty: if place < demand.active { Duty::Active } else { Duty::Standby },
        mismatch,
    }
}

fn domain<'a>(demand: &Demand, host: &'a Host) -> Option<&'a str> {
    host.label(demand.topology_key.as_ref()?)
}

/// From the one that is kept longest. Releasing the last never changes the order of the others.
fn rank<'a>(demand: &Demand, mut hosts: Vec<&'a Host>) -> Vec<(&'a Host, Option<Mismatch>)> {
    // Cluster API knows nothing of duties, and may have installed a standby. A host that the original labelled has none.
    let priority = |host: &Host| (!host.is_consumed, host.duty == Some(Duty::Standby), host.duty.is_none());
    let matches = |host: &Host| demand.selector.matches(&host.labels);
    hosts.sort_by_key(|host| (priority(host), !matches(host)));
    let mut seen = BTreeSet::new();
    let mismatch = |host: &'a Host| {
        let shares = domain(demand, host).is_some_and(|domain| !seen.insert(domain));
        (host, if matches(host) { shares.then_some(Mismatch::Topology) } else { Some(Mismatch::Selector) })
    };
    let mut ranked: Vec<_> = hosts.into_iter().map(mismatch).collect();
    ranked.sort_by_key(|(host, mismatch)| (priority(host), *mismatch));
    ranked
}

/// A unit of flow goes from a role, through one of its domains and a host, to the sink. So no domain serves a role
/// twice, no host serves twice, and a role gives a host up to another whenever it can do with a different one.
fn choose<'a>(
    demands: &[Demand],
    free: &[&'a Host],
    is_usable: impl Fn(&Host, Role) -> bool,
    schedule: &mut Schedule<'a>,
) {
    let mut network = Network::default();
    let sink = network.node();
    let mut hosts = Vec::new();
    for host in free.iter().filter(|host| !host.is_terminating) {
        let node = network.node();
        network.edge(node, sink);
        hosts.push((*host, node));
    }

    let mut offers = Vec::new();
    for demand in demands {
        let kept: Vec<_> = schedule.kept.iter().filter(|it| it.role == demand.role).collect();
        let occupied: BTreeSet<_> = kept.iter().filter_map(|it| domain(demand, it.host)).collect();
        let (source, mut domains, mut edges, mut suitable) = (network.node(), HashMap::new(), Vec::new(), 0);
        for &(host, node) in
            hosts.iter().filter(|(it, _)| demand.selector.matches(&it.labels) && is_usable(it, demand.role))
        {
            suitable += 1;
            let mut new_domain = || {
                let through = network.node();
                network.edge(source, through);
                through
            };
            let through = match domain(demand, host) {
                Some(domain) if occupied.contains(domain) => continue,
                Some(domain) => *domains.entry(domain).or_insert_with(new_domain),
                None => new_domain(),
            };
            edges.push((host, network.edge(through, node)));
        }
        let (needs, holds) = (demand.total(), kept.len());
        let could_get = (holds..needs).take_while(|_| network.send(source, sink)).count();
        if holds + could_get < needs {
            schedule.shortfalls.push(Shortfall { role: demand.role, needs, holds, could_get, suitable });
        }
        offers.push((demand, holds, edges));
    }

    for (demand, holds, edges) in offers.into_iter().filter(|_| schedule.shortfalls.is_empty()) {
        let taken = edges.into_iter().filter(|(_, edge)| network.carries(*edge));
        schedule.chosen.extend((holds..).zip(taken).map(|(place, (host, _))| assign(demand, place, host, None)));
    }
}
