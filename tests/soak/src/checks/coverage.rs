//! A run passes only if it had traffic and faults of every kind, and that traffic in both families.

use std::collections::BTreeMap;

use tombolo_api::value::Family;

use crate::plan::{Action, Plan, Target};
use crate::record::{Check, Finding};

/// Each is counted when it has taken effect, not when it is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    InfraCreated,
    InfraChanged,
    InfraDeleted,
    TokenUsed,
    SpecRefused,
    ConflictSeen,
    ClusterWritten,
    ClusterDeleted,
    /// A checkpoint found it gone.
    PartRemoved,
    VmKeptAddresses,
    OverlayToggled,
    EditWithheld,
    RolledOut,
    RolloutRetried,
    TrialRun,
    ServedFromSecondNode,
    NodeDrained,
    LostPodReplaced,
    WitnessRun,
    NodeReturned,
    ControllerKilled,
    WebhookKilled,
    DataPlaneKilled,
    AgentKilled,
    PodDeleted,
    Frozen,
    ApiRestarted,
    ObjectDeleted,
    ObjectEdited,
    LedgerDamaged,
    LedgerRestored,
    IntrusionTried,
    PacketDropped,
    ExitSeen,
    LeaseGranted,
    LeaseRenewed,
    LeaseConfirmed,
    /// Confirmed by a later process than the one that acknowledged it.
    LeaseOutlivedServer,
    LeaseReleased,
    LeaseDefended,
    AddressProbed,
    RouterAdvertised,
    DnsAnswered,
    DnsUnanswered,
    ProxyRelayed,
    ProxyUnanswered,
    ConnectionKept,
    GuestNameResolved,
    VmRouted,
    MachineRouted,
    KamajiReached,
    AttachmentReached,
    IngressReached,
    TcpBalanced,
    UdpBalanced,
    WayInUsed,
    EgressRelayed,
    /// At a checkpoint, while an allowed name got out.
    EgressRefused,
    TimeTold,
    BootedByTftp,
    BootedByHttp,
}

/// Traffic is counted by family.
pub type Counters = BTreeMap<(Counter, Option<Family>), u64>;

/// The least of each for every two rounds. The plan guarantees the steps.
const LEAST: [(Counter, u64); 25] = [
    (Counter::InfraCreated, 2),
    (Counter::InfraChanged, 4),
    (Counter::InfraDeleted, 1),
    (Counter::SpecRefused, 3),
    (Counter::ConflictSeen, 1),
    (Counter::ClusterWritten, 1),
    (Counter::ClusterDeleted, 1),
    (Counter::PartRemoved, 2),
    (Counter::VmKeptAddresses, 1),
    (Counter::OverlayToggled, 1),
    (Counter::EditWithheld, 1),
    (Counter::TrialRun, 1),
    (Counter::ServedFromSecondNode, 1),
    (Counter::WebhookKilled, 1),
    (Counter::DataPlaneKilled, 3),
    (Counter::AgentKilled, 1),
    (Counter::PodDeleted, 1),
    (Counter::Frozen, 4),
    (Counter::ApiRestarted, 1),
    (Counter::ObjectDeleted, 2),
    (Counter::ObjectEdited, 4),
    (Counter::LedgerDamaged, 1),
    (Counter::LedgerRestored, 1),
    (Counter::PacketDropped, 10),
    (Counter::ExitSeen, 1),
];

/// The same in each family. An idle machine has several times as much.
const LEAST_TRAFFIC: [(Counter, u64); 23] = [
    (Counter::IntrusionTried, 1000),
    (Counter::LeaseGranted, 50),
    (Counter::LeaseRenewed, 20),
    (Counter::LeaseConfirmed, 50),
    (Counter::LeaseReleased, 20),
    (Counter::LeaseDefended, 10),
    (Counter::AddressProbed, 100),
    (Counter::DnsAnswered, 200),
    (Counter::ProxyRelayed, 50),
    (Counter::ConnectionKept, 5),
    (Counter::VmRouted, 4),
    (Counter::MachineRouted, 1),
    (Counter::KamajiReached, 1),
    (Counter::AttachmentReached, 1),
    (Counter::IngressReached, 2),
    (Counter::TcpBalanced, 2),
    (Counter::UdpBalanced, 2),
    (Counter::WayInUsed, 4),
    (Counter::EgressRelayed, 2),
    (Counter::EgressRefused, 2),
    (Counter::TimeTold, 2),
    (Counter::BootedByTftp, 2),
    (Counter::BootedByHttp, 2),
];

pub fn evaluate(counters: &Counters, plan: &Plan) -> Vec<Finding> {
    let lacking = least(plan).into_iter().filter_map(|(key @ (counter, family), least)| {
        let count = counters.get(&key).copied().unwrap_or_default();
        let family = family.map(|family| format!(" in {family}")).unwrap_or_default();
        (count < least)
            .then(|| Check::Coverage.fails(format!("{counter:?} happened {count} times{family}, not {least}")))
    });
    lacking.collect()
}

fn least(plan: &Plan) -> Counters {
    let twos = u64::from(plan.rounds.div_ceil(2));
    let mut least = Counters::from(LEAST.map(|(counter, least)| ((counter, None), least * twos)));
    for family in Family::ALL {
        least.extend(LEAST_TRAFFIC.map(|(counter, least)| ((counter, Some(family)), least * twos)));
        // Which data plane a kill finds is left to chance.
        least.insert((Counter::LeaseOutlivedServer, Some(family)), u64::from(plan.rounds / 8));
    }
    least.insert((Counter::RouterAdvertised, None), 10 * twos);
    // Not every round has these.
    for step in &plan.steps {
        let counters: &[_] = match step.action {
            Action::Kill(Target::Controller) => &[Counter::ControllerKilled],
            Action::Rollout => &[Counter::RolledOut],
            Action::Drain => &[Counter::NodeDrained],
            Action::LoseNode => &[Counter::LostPodReplaced, Counter::WitnessRun, Counter::NodeReturned],
            _ => &[],
        };
        counters.iter().for_each(|counter| *least.entry((*counter, None)).or_default() += 1);
    }
    least
}

/// Traffic shows as IPv4's count and IPv6's.
pub fn summary(counters: &Counters) -> String {
    let mut counts = BTreeMap::<_, Vec<_>>::new();
    counters.iter().for_each(|((counter, _), count)| counts.entry(counter).or_default().push(count.to_string()));
    Vec::from_iter(counts.iter().map(|(counter, counts)| format!("{counter:?} {}", counts.join("+")))).join(", ")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn too_little_of_any_kind_fails_and_one_family_does_not_stand_in_for_the_other() {
        let plan = Plan::new(1, Duration::from_secs(1800));
        let enough = least(&plan);
        assert_eq!(evaluate(&enough, &plan), []);
        for key in enough.keys() {
            let mut counters = enough.clone();
            *counters.get_mut(key).unwrap() -= 1;
            assert_eq!(evaluate(&counters, &plan).len(), 1, "{key:?}");
        }
        let mut counters = enough.clone();
        counters.remove(&(Counter::LeaseRenewed, Some(Family::Ipv6)));
        counters.insert((Counter::LeaseRenewed, Some(Family::Ipv4)), 1000);
        assert_eq!(
            evaluate(&counters, &plan),
            [Check::Coverage.fails("LeaseRenewed happened 0 times in IPv6, not 100")]
        );
        assert_eq!(enough[&(Counter::LostPodReplaced, None)], 3);
    }
}
