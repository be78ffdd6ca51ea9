//! From what a reconcile found to the Infra's status.

use jiff::Timestamp;
use tombolo_api::{
    dataplane::{Component, Config, FaultReason, Report},
    infra::{AddressStatus, ClusterStatus, ComponentStatus, HolderStatus, InfraSpec, InfraStatus, PoolStatus},
};
use tombolo_runtime::reconcile::conditions::Conditions;

use super::{
    guests::GuestBook,
    health::Health,
    isolation, link_checks, outages,
    problem::{Problem, Reason},
    running::{Member, Running},
    stored::Stored,
};

/// How far a reconcile got.
pub enum Progress {
    Blocked(Problem),
    /// No new pod may start, since it would forward packets.
    Unisolated(Problem),
    /// No component is on.
    Idle,
    Applied {
        health: Box<Health>,
        guests: Option<Box<GuestBook>>,
        /// Whether every Service that the proxy relays to can be used.
        backends: Result<(), Problem>,
        /// Whether the VMs of its HostedClusters are on its network.
        attached: Result<(), Problem>,
        /// `None` while it still holds claims from before, which a move to another link must first give up.
        network: Option<String>,
        /// `None` until a pod has probed the VLAN.
        isolation: Option<Result<(), Problem>>,
        is_unwatched: bool,
    },
}

impl Progress {
    /// Whether the result may change with no event that the controller watches.
    pub fn is_unwatched(&self) -> bool {
        match self {
            Self::Blocked(problem) => {
                matches!(
                    problem.reason,
                    Reason::AttachmentNotFound | Reason::Conflict | Reason::NameTaken | Reason::ApplyFailed
                )
            }
            Self::Idle | Self::Unisolated(_) => false,
            Self::Applied { is_unwatched, .. } => *is_unwatched,
        }
    }
}

/// `spec` is the Infra's, with every default.
pub fn next(infra: &Stored, spec: &InfraSpec, progress: &Progress, running: &Running, now: Timestamp) -> InfraStatus {
    let mut conditions = Conditions::after(&infra.status.conditions, infra.generation, now);
    let mut applied = infra.candidate.applied.clone();
    let (mut addresses, mut last_holder) = (infra.status.addresses, infra.status.holder.clone());
    let (mut clusters, mut network) = (None, infra.status.network.clone());
    let isolated = match progress {
        Progress::Applied { isolation, .. } => isolation.clone(),
        Progress::Unisolated(problem) => Some(Err(problem.clone())),
        Progress::Blocked(_) | Progress::Idle => isolation::judge(None, running),
    };
    match progress {
        Progress::Blocked(problem) | Progress::Unisolated(problem) => {
            let problem =
                &if matches!(progress, Progress::Blocked(_)) { problem.clone() } else { isolation::unready(problem) };
            conditions.set("Ready", Err(problem.clone()), "", "");
            let (reason, message) = (problem.reason.to_string(), "as last seen; see Ready".to_owned());
            let stale = |line: &ClusterStatus| ClusterStatus {
                ready: false,
                reason: reason.clone(),
                message: message.clone(),
                ..line.clone()
            };
            clusters = infra.status.clusters.as_ref().map(|lines| lines.iter().map(stale).collect());
        }
        Progress::Idle if running.pods.is_empty() => {
            (applied, addresses, last_holder, network) = (None, None, None, None);
            conditions.set("Ready", Ok::<_, Problem>(()), "NoComponents", "no component is enabled, so nothing runs");
        }
        Progress::Idle => {
            conditions.set(
                "Ready",
                Err(Problem::new(Reason::Progressing, "waiting for the data plane to end")),
                "",
                "",
            );
        }
        Progress::Applied { health, guests, backends, attached, network: link, .. } => {
            clusters = guests.as_ref().map(|guests| guests.lines.clone());
            if health.is_in_force {
                (applied, network) = (Some(spec.clone()), link.clone().or(network));
                addresses = running.config.as_ref().map(self::addresses).or(addresses);
            }
            let serving = "the data plane holds its addresses and serves the current spec";
            conditions.set("Ready", health.ready.clone(), "Serving", serving);
            if let Some(redundant) = &health.redundant {
                conditions.set("Redundant", redundant.clone(), "StandbyReady", "a second pod is ready to take over");
            }
            if let Some(guests) = guests {
                let all = "DNS leads to every service that the HostedClusters have published";
                conditions.set("NamesRedirected", guests.redirected.clone(), "Redirected", all);
                let all = "no VM of its HostedClusters runs on another network instead";
                conditions.set("VMsAttached", attached.clone(), "Attached", all);
            }
            if spec.proxy().is_some() {
                let all = "every Service that the proxy relays to exists";
                conditions.set("BackendsResolved", backends.clone(), "Resolved", all);
            }
            if let Some(ingress) = guests.as_ref().and_then(|guests| guests.ingress.clone()) {
                let all = "a router answers for each HostedCluster whose ingress is on the VLAN";
                conditions.set("IngressReachable", ingress, "RouterAnswers", all);
            }
        }
    }
    if let Some(state) = isolated {
        let both = "the data plane forwards no IP packets from the VLAN, and no node answers there";
        conditions.set("Isolated", state, "ForwardingOff", both);
    }
    let holder = holder(running, last_holder.as_ref());
    let report = holder.and_then(|member| member.report.as_ref());
    // Leases outlast a pod.
    let last_pool =
        infra.status.pool.clone().filter(|_| running.config.as_ref().is_some_and(|config| config.dhcp.is_some()));
    let pool = report.and_then(|report| report.pool).map(PoolStatus::from).or(last_pool);
    if let Some((config, report)) = running.config.as_ref().zip(report) {
        for (name, state, reason, message) in outages::judge(config, &report.outages, pool.as_ref(), &infra.status) {
            conditions.set(name, state, reason, &message);
        }
        if let Some(link) = &report.outages.link {
            if link.conflicts.is_none() {
                conditions.add_unknown(link_checks::ADDRESSES, "NotChecked", link_checks::NOT_CHECKED);
            }
            for (name, state, reason, message) in link_checks::judge(config, link) {
                conditions.set(name, state, reason, &message);
            }
        }
    }
    let holder = holder.map(|member| HolderStatus { name: member.key.name.clone(), uid: member.pod.uid.clone() });
    InfraStatus {
        conditions: Some(conditions.list),
        component_status: Some(report.map(|report| components(report, running)).unwrap_or_default()),
        observed_generation: infra.generation,
        clusters,
        provisioned: infra.has_met_its_cluster.then_some(true),
        addresses,
        network,
        holder: holder.or(last_holder),
        pool,
        grants: infra.grants.clone().or_else(|| infra.status.grants.clone()),
        applied,
    }
}

/// A pod that died leaves its report behind, so for a moment two may seem to be active. The last holder then stays.
fn holder<'a>(running: &'a Running, last: Option<&HolderStatus>) -> Option<&'a Member> {
    let serving = running.pods.iter().filter(|member| member.pod.is_ready && !member.pod.is_terminating);
    let active = serving.filter(|member| member.report.as_ref().is_some_and(|report| report.active));
    active.min_by_key(|member| last.is_none_or(|last| last.uid != member.pod.uid))
}

fn addresses(config: &Config) -> AddressStatus {
    let dhcp = config.dhcp.as_ref();
    AddressStatus {
        dhcp: dhcp.map(|dhcp| dhcp.server),
        dns: config.dns.as_ref().map(|dns| dns.server),
        proxy: config.proxy.as_ref().map(|proxy| proxy.server),
        range_start: dhcp.map(|dhcp| dhcp.range.start),
        range_end: dhcp.map(|dhcp| dhcp.range.end),
    }
}

fn components(report: &Report, running: &Running) -> ComponentStatus {
    let Some(config) = &running.config else { return ComponentStatus::default() };
    // With an unreadable configuration, the one before it is still served.
    let faults = || report.faults.iter().filter(|fault| fault.reason != FaultReason::ConfigUnreadable);
    let works = |component: Component| faults().all(|fault| fault.component.is_some_and(|at| at != component));
    ComponentStatus {
        dhcp_ready: config.dhcp.is_some() && works(Component::Dhcp),
        dns_ready: config.dns.is_some() && works(Component::Dns),
        proxy_ready: config.proxy.is_some() && works(Component::Proxy),
    }
}
