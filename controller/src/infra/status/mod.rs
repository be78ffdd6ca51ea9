//! From what a reconcile found to the Infra's status.

mod balancers;
mod clusters;
pub mod events;
pub mod health;
mod link_checks;
mod metric;
mod outages;
mod pools;
mod progress;

use jiff::Timestamp;
pub use metric::ConditionMetric;
pub use progress::{Guests, Progress};
use tombolo_api::{
    condition::Conditions,
    dataplane::{Component, ComponentErrorReason, Config, Report},
    infra::{AddressStatus, ClusterStatus, ComponentStatus, HolderStatus, InfraStatus, PAUSED_ANNOTATION},
    value::Family,
};

use super::{
    check::isolation,
    controller::Infra,
    observe::{Member, ObservedState},
    problem::Problem,
};

pub fn next(infra: &Infra, progress: Progress, observed: &ObservedState, now: Timestamp) -> InfraStatus {
    let before = &infra.status;
    let mut conditions = Conditions::after(&before.conditions, infra.generation, now);
    let mut status = InfraStatus {
        observed_generation: infra.generation,
        provisioned: infra.object.has_seen_cluster.then_some(true),
        addresses: before.addresses,
        addresses_ipv6: before.addresses_ipv6,
        network: before.network.clone(),
        load_balancers: before.load_balancers.clone(),
        holder: before.holder.clone(),
        grants: infra.object.grants.clone().or_else(|| before.grants.clone()),
        applied: infra.object.submitted.applied.clone(),
        ..InfraStatus::default()
    };
    let isolated = match &progress {
        Progress::Applied(served) => served.isolated.clone(),
        Progress::Unisolated(problem) => Some(Err(problem.clone())),
        Progress::Blocked(_) | Progress::Paused(_) | Progress::Idle => isolation::evaluate(None, observed),
    };
    let ledger_grows = matches!(progress, Progress::Applied(_));
    match progress {
        Progress::Blocked(problem) | Progress::Paused(Err(problem)) => {
            status.clusters = set_unready(&mut conditions, problem, before);
        }
        Progress::Paused(Ok(())) => {
            conditions.add("Ready", true, "Serving", progress::SERVING);
            status.clusters = before.clusters.clone();
        }
        Progress::Unisolated(problem) => {
            status.clusters = set_unready(&mut conditions, isolation::unready(&problem), before);
        }
        Progress::Idle if observed.pods.is_empty() => {
            (status.applied, status.addresses, status.holder, status.network) = (None, None, None, None);
            (status.addresses_ipv6, status.load_balancers) = (None, None);
            conditions.add("Ready", true, "NoComponents", "no component is enabled, so nothing runs");
        }
        Progress::Idle => conditions.add("Ready", false, "Progressing", "waiting for the data plane to end"),
        Progress::Applied(served) => {
            served.set_conditions(&mut conditions);
            status.load_balancers = served.balancers.status;
            status.clusters = served.clusters.map(|clusters| clusters.statuses);
            if served.health.is_in_force {
                (status.applied, status.network) = (Some(served.spec), served.network.or(status.network));
                if let Some(config) = &observed.config {
                    [status.addresses, status.addresses_ipv6] = Family::ALL.map(|family| addresses(config, family));
                }
            }
        }
    }
    if infra.object.is_paused {
        let message = format!("edits, repairs, rollouts and deletion wait until {PAUSED_ANNOTATION} is removed");
        conditions.add("Paused", true, "Annotated", &message);
    }
    if let (Some(Ok(())), Some(why)) = (&isolated, isolation::unprobed(observed)) {
        conditions.add_unknown("Isolated", "NotChecked", &why);
    } else if let Some(state) = isolated {
        let both = "the data plane forwards no IP packets from the VLAN, and no node answers there";
        conditions.set("Isolated", state, "ForwardingOff", both);
    }
    let holder = holder(observed, status.holder.as_ref());
    let report = holder.and_then(|member| member.report.as_ref());
    let pools = pools::all(observed.config.as_ref(), report, ledger_grows, before);
    [status.pool, status.pool_ipv6] = Family::ALL.map(|family| Some(pools.get(family)?.status.clone()));
    if let Some((config, report)) = observed.config.as_ref().zip(report) {
        pools::set_condition(&mut conditions, &pools, &report.outages, before);
        outages::set_conditions(&mut conditions, config, &report.outages);
        if let Some(link) = &report.outages.link {
            link_checks::set_conditions(&mut conditions, config, link);
        }
    }
    let holder = holder.map(|member| HolderStatus { name: member.key.name.clone(), uid: member.pod.uid.clone() });
    InfraStatus {
        conditions: Some(conditions.list),
        component_status: Some(report.map(|report| components(report, observed)).unwrap_or_default()),
        holder: holder.or(status.holder),
        ..status
    }
}

/// Returns the HostedClusters as last seen, none of them ready.
fn set_unready(conditions: &mut Conditions<'_>, problem: Problem, before: &InfraStatus) -> Option<Vec<ClusterStatus>> {
    let (reason, message) = (problem.reason.to_string(), "as last seen; see Ready");
    conditions.add("Ready", false, &reason, &problem.message);
    let stale = |old: &ClusterStatus| ClusterStatus {
        ready: false,
        reason: reason.clone(),
        message: message.into(),
        ..old.clone()
    };
    before.clusters.as_ref().map(|clusters| clusters.iter().map(stale).collect())
}

/// A pod that died leaves its report behind, so for a moment two may seem to be active. The last holder then stays.
fn holder<'a>(observed: &'a ObservedState, last: Option<&HolderStatus>) -> Option<&'a Member> {
    let active = observed.pods.iter().filter(|member| member.serves());
    active.min_by_key(|member| last.is_none_or(|last| last.uid != member.pod.uid))
}

fn addresses(config: &Config, family: Family) -> Option<AddressStatus> {
    let [dhcp, dns, proxy] = Component::ALL.map(|component| config.server(component).get(family).copied());
    let range = config.dhcp.get(family).map(|dhcp| dhcp.range);
    let (range_start, range_end) = range.map(|range| (range.start, range.end)).unzip();
    config.subnets.get(family).map(|_| AddressStatus { dhcp, dns, proxy, range_start, range_end })
}

fn components(report: &Report, observed: &ObservedState) -> ComponentStatus {
    let Some(config) = &observed.config else { return ComponentStatus::default() };
    // With an unreadable configuration, the one before it is still served.
    let faults = || report.faults.iter().filter(|fault| fault.reason != ComponentErrorReason::ConfigUnreadable);
    let works = |component: Component| faults().all(|fault| fault.component.is_some_and(|at| at != component));
    ComponentStatus {
        dhcp_ready: !config.dhcp.is_empty() && works(Component::Dhcp),
        dns_ready: config.dns.is_some() && works(Component::Dns),
        proxy_ready: config.proxy.is_some() && works(Component::Proxy),
    }
}
