//! From evidence to a verdict on each link, in the order in which a VM needs them. Pure.
//!
//! Live objects count before the Infra's status, so most links can be judged while the controller is down.

mod fleet;
mod routes;
mod serving;
mod setup;
mod workload;

pub use fleet::judge_fleet;
use tombolo_api::infra::PoolStatus;

use crate::diagnosis::{
    evidence::Evidence,
    verdict::{Diagnosis, Finding, Link, Network, State},
};

type Check = fn(&Evidence) -> Vec<Finding>;

const LINKS: [(&str, Check); 10] = [
    ("controller", setup::controller),
    ("spec", setup::spec),
    ("attachment", setup::attachment),
    ("claim", setup::claim),
    ("pod", workload::pod),
    ("addresses", workload::addresses),
    ("pool", serving::pool),
    ("names", serving::names),
    ("upstreams", serving::upstreams),
    ("routes", routes::routes),
];

/// The link under which each condition about the VLAN is shown.
const LINK_CHECKS: [(&str, &str); 5] = [
    ("NeighborsReachable", "attachment"),
    ("VMsAttached", "attachment"),
    ("MTUFits", "attachment"),
    ("AddressesUnique", "addresses"),
    ("DHCPExclusive", "pool"),
];

pub fn judge(evidence: &Evidence) -> Diagnosis {
    let infra = &evidence.infra;
    let is_idle = infra.errors.is_none() && infra.plan.as_ref().is_some_and(|plan| !plan.serves());
    let link = |(name, check): (&'static str, Check)| match name {
        "controller" | "spec" => Link::new(name, check(evidence)),
        _ if is_idle => Link::new(name, vec![Finding::off("no component is enabled")]),
        _ => Link::new(name, check(evidence).into_iter().chain(link_checks(evidence, name)).collect()),
    };
    let links: Vec<_> = LINKS.into_iter().map(link).collect();
    let state = links.iter().map(|link| link.finding.state).fold(State::Ok, State::max);
    Diagnosis {
        namespace: infra.key.namespace.clone(),
        name: infra.key.name.clone(),
        state,
        stale: if infra.is_observed() { setup::is_down(&evidence.controllers) } else { Some(true) },
        cause: links.iter().find(|link| state > State::Ok && link.finding.state == state).cloned(),
        network: network(evidence),
        links,
    }
}

/// What the Infra's conditions say of the VLAN, for one link.
fn link_checks(evidence: &Evidence, link: &str) -> impl Iterator<Item = Finding> {
    let infra = &evidence.infra;
    let own = LINK_CHECKS.iter().filter(move |(_, at)| *at == link && infra.is_observed());
    own.filter_map(|(name, _)| infra.status.condition(name)).filter_map(|condition| match &*condition.status {
        "False" => Some(fleet::graded(condition)),
        "Unknown" => Some(Finding::of(State::Off, condition)),
        _ => None,
    })
}

fn network(evidence: &Evidence) -> Option<Network> {
    let (infra, plan) = (&evidence.infra, evidence.infra.served()?);
    let reported = workload::holder(evidence).ok().and_then(|holder| holder.report.pool).map(PoolStatus::from);
    Some(Network {
        cidr: plan.subnet,
        in_force: infra.applied.is_some(),
        gateway: plan.gateway,
        dhcp: plan.dhcp.as_ref().map(|dhcp| dhcp.server),
        dns: plan.dns.as_ref().map(|dns| dns.server),
        proxy: plan.proxy.as_ref().map(|proxy| proxy.server),
        range: plan.dhcp.as_ref().map(|dhcp| dhcp.range),
        reservations: plan.dhcp.as_ref().map_or(0, |dhcp| dhcp.reservations.len()),
        pool: reported.or(infra.status.pool.clone()),
    })
}

/// `Ready`, if it is false for one of `reasons`.
fn blamed(evidence: &Evidence, reasons: &[&str]) -> Option<Finding> {
    let ready = evidence.infra.failing("Ready").filter(|ready| reasons.contains(&ready.reason.as_str()));
    ready.map(|ready| Finding::of(State::Broken, ready))
}

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
