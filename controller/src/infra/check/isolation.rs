//! Keeps a data plane from starting where it would forward packets, and evaluates the `Isolated` condition.

use tombolo_api::infra::Plan;

use crate::infra::{
    controller::Infra,
    observe::{Allowlist, CachedLookup, ObservedState},
    problem::{Problem, Reason},
    render::{self, FORWARDING_SYSCTL, Tuning},
};

const FORWARDS: &str = "forwards IP packets, so a VM that routes through it can send packets into the cluster";
const ACCEPT: &str = "or accept that with spec.networkConfig.allowUnisolated";

/// Whether the pods get the `tuning` plugin, or why none may start. A pod that serves is left running: only an admin
/// takes a VLAN down.
pub fn tuning(
    plan: &Plan,
    infra: &Infra,
    observed: &ObservedState,
    lookup: &CachedLookup<'_>,
) -> Result<Tuning, Problem> {
    let allowlist = lookup.allowlist();
    let wanted = match allowlist.as_deref() {
        Some(Allowlist { allows_forwarding: false }) => Tuning::Forbidden,
        _ if plan.allow_unisolated && observed.gave_up_tuning(allowlist.is_some()) => Tuning::Unavailable,
        _ if allowlist.is_some() || observed.gave_up_probe() => Tuning::ForwardingOnly,
        _ => Tuning::Chained,
    };
    // The pod that showed it has been stopped, and only an edit tries again.
    let was_forwarding = infra
        .status
        .condition("Isolated")
        .is_some_and(|it| it.reason == Reason::ForwardingOn.to_string() && it.observed_generation == infra.generation);
    match wanted {
        _ if plan.allow_unisolated => Ok(wanted),
        Tuning::Forbidden if observed.forwards() || (was_forwarding && observed.pods.is_empty()) => {
            Err(Problem::new(Reason::ForwardingOn, format!("the data plane's pod {FORWARDS}; {}", allow())))
        }
        Tuning::Forbidden if lookup.nodes_forward() => Err(untuned(&allow())),
        Tuning::Chained | Tuning::ForwardingOnly if observed.serves_untuned() => {
            let base = render::names(&infra.owner.key).base;
            Err(untuned(&format!("{}, and then delete StatefulSet {base}", install())))
        }
        _ => Ok(wanted),
    }
}

/// `None` until a pod has probed the VLAN.
pub fn evaluate(tuning: Option<Tuning>, observed: &ObservedState) -> Option<Result<(), Problem>> {
    let mut leaks = observed.pods.iter().filter_map(|member| member.report.as_ref()?.leaks.as_ref()).peekable();
    let is_probed = leaks.peek().is_some();
    let leak = leaks.flatten().next();
    let problem = if observed.forwards() {
        let remedy = match tuning {
            Some(Tuning::Forbidden) => allow(),
            _ => format!("{}, and then delete its StatefulSet", install()),
        };
        Problem::new(Reason::ForwardingOn, format!("the data plane's pod {FORWARDS}; {remedy}"))
    } else if let Some((node, mac)) = leak {
        let message = format!(
            "node {node} answers on the VLAN, from {mac}, so VMs can send packets to it and through it; on each node \
             set net.ipv4.conf.LINK.forwarding=0 and net.ipv4.conf.LINK.rp_filter=1, where LINK is its bridge or \
             interface on the VLAN, and give that no address"
        );
        Problem::new(Reason::NodeReachable, message)
    } else if tuning.is_some_and(Tuning::is_chained) && !is_probed && observed.fails_at_tuning() {
        untuned(&install())
    } else {
        return is_probed.then_some(Ok(()));
    };
    Some(Err(problem))
}

/// What `Ready` says of a VLAN that is not isolated.
pub fn unready(isolation: &Problem) -> Problem {
    Problem::new(Reason::NotIsolated, format!("{}, {ACCEPT}", isolation.message))
}

fn untuned(remedy: &str) -> Problem {
    let cause = "a pod that cannot turn forwarding off lets VMs send packets into the cluster, so no new one starts";
    Problem::new(Reason::TuningUnavailable, format!("{cause}; {remedy}"))
}

fn allow() -> String {
    format!("add the line ^{FORWARDING_SYSCTL}$ to allowlist.conf in ConfigMap {}", Allowlist::key())
}

fn install() -> String {
    format!("install the tuning and loopback CNI plugins on the nodes, with the right to set {FORWARDING_SYSCTL}")
}
