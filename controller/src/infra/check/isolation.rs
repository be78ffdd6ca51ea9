//! Keeps a data plane from starting where it would forward packets, and evaluates the `Isolated` condition.

use tombolo_api::{dataplane::Report, infra::Plan};

use crate::infra::{
    controller::Infra,
    observe::{Allowlist, CachedLookup, ObservedState},
    problem::{Problem, Reason},
    render::{self, FORWARDING_SYSCTL, IPV6_FORWARDING_SYSCTL, Level, ROUTER_SYSCTLS, Tuning},
};

const FORWARDS: &str = "forwards IP packets, so a VM that routes through it can send packets into the cluster";
const FORWARDING_SYSCTLS: [&str; 2] = [FORWARDING_SYSCTL, IPV6_FORWARDING_SYSCTL];
const ACCEPT: &str = "or accept that with spec.networkConfig.allowUnisolated";

/// Whether the pods get the `tuning` plugin, or why none may start. A pod that serves is left running: only an admin
/// takes a VLAN down.
pub fn tuning(
    plan: &Plan,
    infra: &Infra,
    observed: &ObservedState,
    lookup: &CachedLookup<'_>,
) -> Result<Tuning, Problem> {
    let wanted = observed.tuning(lookup.allowlist().map_or(Tuning::FULL, |list| list.tuning), plan);
    // The pod that showed it has been stopped, and only an edit tries again.
    let was_forwarding = infra
        .status
        .condition("Isolated")
        .is_some_and(|it| it.reason == Reason::ForwardingOn.to_string() && it.observed_generation == infra.generation);
    match wanted.level {
        _ if plan.allow_unisolated => Ok(wanted),
        Level::Forbidden if observed.forwards() || (was_forwarding && observed.pods.is_empty()) => Err(Problem::new(
            Reason::ForwardingOn,
            format!("the data plane's pod {FORWARDS}; {}", allow(FORWARDING_SYSCTLS)),
        )),
        Level::Forbidden if lookup.nodes_forward() => Err(untuned(&allow(FORWARDING_SYSCTLS))),
        Level::Chained | Level::ForwardingOnly if observed.serves_untuned() => {
            let base = render::names(&infra.owner.key).base;
            Err(untuned(&format!("{}, and then delete StatefulSet {base}", install(FORWARDING_SYSCTLS))))
        }
        _ => Ok(wanted),
    }
}

/// `None` until a pod has probed the VLAN.
pub fn evaluate(tuning: Option<Tuning>, observed: &ObservedState) -> Option<Result<(), Problem>> {
    let reports = || observed.pods.iter().filter_map(|member| member.report.as_ref());
    let is_probed = reports().any(|report| report.leaks.is_some());
    let remedy = |sysctls| match tuning {
        Some(tuning) if tuning.is_listed => allow(sysctls),
        _ => format!("{}, and then delete its StatefulSet", install(sysctls)),
    };
    let problem = if observed.forwards() {
        Problem::new(Reason::ForwardingOn, format!("the data plane's pod {FORWARDS}; {}", remedy(FORWARDING_SYSCTLS)))
    } else if let Some(leak) = reports().find_map(leak) {
        let message = format!(
            "{leak}, so VMs can send packets to it and through it; on each node set net.ipv4.conf.LINK.forwarding=0, \
             net.ipv4.conf.LINK.rp_filter=1 and net.ipv6.conf.LINK.disable_ipv6=1, where LINK is its bridge or \
             interface on the VLAN, and give that no address"
        );
        Problem::new(Reason::NodeReachable, message)
    } else if reports().any(|report| report.accepts_routes) {
        let cause = "the data plane's pod takes IPv6 routes from the VLAN, so a VM can draw its traffic to the cluster";
        Problem::new(Reason::RoutesAccepted, format!("{cause}; {}", remedy(ROUTER_SYSCTLS)))
    } else if tuning.is_some_and(Tuning::is_chained) && !is_probed && observed.fails_at_tuning() {
        untuned(&install(FORWARDING_SYSCTLS))
    } else {
        return is_probed.then_some(Ok(()));
    };
    Some(Err(problem))
}

/// Why the probes, which found no leak, do not show that there is none.
pub fn unprobed(observed: &ObservedState) -> Option<String> {
    let reports = observed.pods.iter().filter_map(|member| Some((member, member.report.as_ref()?)));
    let (seeing, blind): (Vec<_>, Vec<_>) =
        reports.filter(|(_, report)| report.leaks.is_some()).partition(|(_, report)| report.unprobed.is_none());
    let why = match &seeing[..] {
        [] => blind.first().and_then(|(_, report)| report.unprobed.as_deref())?,
        [(first, _), ..] if observed.hides_own_node && seeing.iter().all(|(it, _)| it.pod.node == first.pod.node) => {
            "on a macvlan or an ipvlan it cannot reach its own node"
        }
        _ => return None,
    };
    Some(format!("the data plane forwards no IP packets, but may miss a node that answers on the VLAN: {why}"))
}

fn leak(report: &Report) -> Option<String> {
    let ipv4 = report.leaks.iter().flatten().map(|(node, mac)| (node, format!("from {mac}")));
    let ipv6 = report.leaks_ipv6.iter().map(|(node, address)| (node, format!("at {address}")));
    ipv4.chain(ipv6).next().map(|(node, place)| format!("node {node} answers on the VLAN, {place}"))
}

/// What `Ready` says of a VLAN that is not isolated.
pub fn unready(isolation: &Problem) -> Problem {
    Problem::new(Reason::NotIsolated, format!("{}, {ACCEPT}", isolation.message))
}

fn untuned(remedy: &str) -> Problem {
    let cause = "a pod that cannot turn forwarding off lets VMs send packets into the cluster, so no new one starts";
    Problem::new(Reason::TuningUnavailable, format!("{cause}; {remedy}"))
}

fn allow([first, second]: [&str; 2]) -> String {
    format!("add the lines ^{first}$ and ^{second}$ to allowlist.conf in ConfigMap {}", Allowlist::key())
}

fn install([first, second]: [&str; 2]) -> String {
    format!("install the tuning and loopback CNI plugins on the nodes, with the right to set {first} and {second}")
}
