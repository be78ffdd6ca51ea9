//! A run passes only if it had traffic and faults of every kind.

use std::collections::BTreeMap;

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
    ControllerKilled,
    WebhookKilled,
    DataPlaneKilled,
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
    DnsAnswered,
    DnsUnanswered,
    ProxyRelayed,
    ProxyUnanswered,
    ConnectionKept,
}

/// The least of each for every two rounds. The plan guarantees the steps. Of the traffic, an idle machine has ten
/// times as much or more.
const LEAST: [(Counter, u64); 29] = [
    (Counter::InfraCreated, 2),
    (Counter::InfraChanged, 4),
    (Counter::InfraDeleted, 1),
    (Counter::SpecRefused, 3),
    (Counter::ConflictSeen, 1),
    (Counter::ClusterWritten, 1),
    (Counter::ClusterDeleted, 1),
    (Counter::ControllerKilled, 1),
    (Counter::WebhookKilled, 1),
    (Counter::DataPlaneKilled, 3),
    (Counter::PodDeleted, 1),
    (Counter::Frozen, 2),
    (Counter::ApiRestarted, 1),
    (Counter::ObjectDeleted, 2),
    (Counter::ObjectEdited, 4),
    (Counter::LedgerDamaged, 1),
    (Counter::LedgerRestored, 1),
    (Counter::IntrusionTried, 1000),
    (Counter::PacketDropped, 10),
    (Counter::ExitSeen, 1),
    (Counter::LeaseGranted, 50),
    (Counter::LeaseRenewed, 20),
    (Counter::LeaseConfirmed, 50),
    (Counter::LeaseReleased, 20),
    (Counter::LeaseDefended, 10),
    (Counter::AddressProbed, 100),
    (Counter::DnsAnswered, 200),
    (Counter::ProxyRelayed, 50),
    (Counter::ConnectionKept, 5),
];

pub fn evaluate(counters: &BTreeMap<Counter, u64>, rounds: u32) -> Vec<Finding> {
    let planned = LEAST.map(|(counter, least)| (counter, least * u64::from(rounds.div_ceil(2))));
    // Which data plane a kill finds is left to chance.
    let likely = (Counter::LeaseOutlivedServer, u64::from(rounds / 8));
    let lacking = planned.into_iter().chain([likely]).filter_map(|(counter, least)| {
        let count = counters.get(&counter).copied().unwrap_or_default();
        (count < least).then(|| Check::Coverage.fails(format!("{counter:?} happened {count} times, not {least}")))
    });
    lacking.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_little_of_any_kind_fails() {
        let mut counters = BTreeMap::from(LEAST);
        assert_eq!(evaluate(&counters, 1), []);
        assert_eq!(evaluate(&counters, 12).len(), LEAST.len() + 1);
        counters.remove(&Counter::ApiRestarted);
        assert_eq!(evaluate(&counters, 1), [Check::Coverage.fails("ApiRestarted happened 0 times, not 1")]);
    }
}
