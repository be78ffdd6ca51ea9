//! Keeps a data plane from starting where it would forward packets, and judges the `Isolated` condition.

use serde_json::Value;
use tombolo_api::{infra::Plan, value::ObjectKey};
use tombolo_runtime::cluster::Projection;

use super::{
    allowlist::Allowlist,
    context::Reader,
    problem::{Problem, Reason},
    render::{self, FORWARDING_SYSCTL, Tuning},
    running::Running,
    stored::Stored,
};

const FORWARDS: &str = "forwards IP packets, so a VM that routes through it can send packets into the cluster";
const ACCEPT: &str = "or accept that with spec.networkConfig.allowUnisolated";

/// OpenShift's network configuration. Only OVN-Kubernetes turns forwarding off on the nodes, and pods inherit that.
#[derive(PartialEq)]
pub struct ClusterNetwork {
    pub nodes_forward: bool,
}

impl Projection for ClusterNetwork {
    type Source = Value;

    fn project(_: &ObjectKey, object: &Value) -> Option<Self> {
        let network = &object["spec"]["defaultNetwork"];
        let is_global = network["ovnKubernetesConfig"]["gatewayConfig"]["ipForwarding"] == "Global";
        Some(Self { nodes_forward: is_global || network["type"].as_str().is_some_and(|it| it != "OVNKubernetes") })
    }
}

/// Whether the pods get the `tuning` plugin, or why none may start. A pod that serves is left running: only an admin
/// takes a VLAN down.
pub fn tuning(plan: &Plan, infra: &Stored, running: &Running, reader: &Reader<'_>) -> Result<Tuning, Problem> {
    let allowlist = reader.allowlist();
    let wanted = match allowlist.as_deref() {
        Some(Allowlist { allows_forwarding: false }) => Tuning::Forbidden,
        _ if plan.allow_unisolated && running.gave_up_tuning(allowlist.is_some()) => Tuning::Unavailable,
        _ if allowlist.is_some() || running.gave_up_probe() => Tuning::ForwardingOnly,
        _ => Tuning::Chained,
    };
    // The pod that showed it has been stopped, and only an edit tries again.
    let was_forwarding = infra
        .status
        .condition("Isolated")
        .is_some_and(|it| it.reason == Reason::ForwardingOn.to_string() && it.observed_generation == infra.generation);
    match wanted {
        _ if plan.allow_unisolated => Ok(wanted),
        Tuning::Forbidden if running.forwards() || (was_forwarding && running.pods.is_empty()) => {
            Err(Problem::new(Reason::ForwardingOn, format!("the data plane's pod {FORWARDS}; {}", allow())))
        }
        Tuning::Forbidden if reader.nodes_forward() => Err(untuned(&allow())),
        Tuning::Chained | Tuning::ForwardingOnly if running.serves_untuned() => {
            let base = render::names(&infra.owner.key).base;
            Err(untuned(&format!("{}, and then delete StatefulSet {base}", install())))
        }
        _ => Ok(wanted),
    }
}

/// Whether pods that forward have only just started, and so serve nobody yet.
pub fn must_stop(infra: &Stored, running: &Running) -> bool {
    let holder = infra.status.holder.as_ref();
    running.forwards() && running.pods.iter().all(|member| holder.is_none_or(|holder| holder.uid != member.pod.uid))
}

/// `None` until a pod has probed the VLAN.
pub fn judge(tuning: Option<Tuning>, running: &Running) -> Option<Result<(), Problem>> {
    let mut leaks = running.pods.iter().filter_map(|member| member.report.as_ref()?.leaks.as_ref()).peekable();
    let is_probed = leaks.peek().is_some();
    let leak = leaks.flatten().next();
    let problem = if running.forwards() {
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
    } else if tuning.is_some_and(Tuning::is_chained) && !is_probed && running.fails_at_tuning() {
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
