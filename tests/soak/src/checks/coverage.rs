//! A run passes only if it had traffic and faults of every kind.

use std::collections::BTreeMap;

use crate::record::{Check, Finding};

/// Each is counted when it has taken effect, not when it is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tally {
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
    LedgerSpoiled,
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
const LEAST: [(Tally, u64); 29] = [
    (Tally::InfraCreated, 2),
    (Tally::InfraChanged, 4),
    (Tally::InfraDeleted, 1),
    (Tally::SpecRefused, 3),
    (Tally::ConflictSeen, 1),
    (Tally::ClusterWritten, 1),
    (Tally::ClusterDeleted, 1),
    (Tally::ControllerKilled, 1),
    (Tally::WebhookKilled, 1),
    (Tally::DataPlaneKilled, 3),
    (Tally::PodDeleted, 1),
    (Tally::Frozen, 2),
    (Tally::ApiRestarted, 1),
    (Tally::ObjectDeleted, 2),
    (Tally::ObjectEdited, 4),
    (Tally::LedgerSpoiled, 1),
    (Tally::LedgerRestored, 1),
    (Tally::IntrusionTried, 1000),
    (Tally::PacketDropped, 10),
    (Tally::ExitSeen, 1),
    (Tally::LeaseGranted, 50),
    (Tally::LeaseRenewed, 20),
    (Tally::LeaseConfirmed, 50),
    (Tally::LeaseReleased, 20),
    (Tally::LeaseDefended, 10),
    (Tally::AddressProbed, 100),
    (Tally::DnsAnswered, 200),
    (Tally::ProxyRelayed, 50),
    (Tally::ConnectionKept, 5),
];

pub fn judge(tallies: &BTreeMap<Tally, u64>, rounds: u32) -> Vec<Finding> {
    let planned = LEAST.map(|(tally, least)| (tally, least * u64::from(rounds.div_ceil(2))));
    // Which data plane a kill finds is left to chance.
    let likely = (Tally::LeaseOutlivedServer, u64::from(rounds / 8));
    let lacking = planned.into_iter().chain([likely]).filter_map(|(tally, least)| {
        let count = tallies.get(&tally).copied().unwrap_or_default();
        (count < least).then(|| Check::Coverage.fails(format!("{tally:?} happened {count} times, not {least}")))
    });
    lacking.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_little_of_any_kind_fails() {
        let mut tallies = BTreeMap::from(LEAST);
        assert_eq!(judge(&tallies, 1), []);
        assert_eq!(judge(&tallies, 12).len(), LEAST.len() + 1);
        tallies.remove(&Tally::ApiRestarted);
        assert_eq!(judge(&tallies, 1), [Check::Coverage.fails("ApiRestarted happened 0 times, not 1")]);
    }
}
