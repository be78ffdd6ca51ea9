//! What the link says of addresses. The store knows only what we gave out, and a restored one not even that.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    net::IpAddr,
};

use tombolo_api::value::Mac;

use super::{Engine, Health, Policy, table::Table};
use crate::{lease::Time, wire::Request};

/// How long a silence counts. With the time that a check takes, none is older than a minute.
const VALID_SECONDS: Time = 58;
const REFRESH_SECONDS: Time = 30;
/// How many addresses are kept checked at rest, and in a rush.
const AHEAD: usize = 8;
const MAX_AHEAD: usize = 4096;
/// With this many addresses occupied, more are checked only for a client that asks.
const MAX_IDLE_OCCUPIED: usize = 256;

/// The result of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    Silent,
    /// The kernel remembers this card, and has yet to ask it again.
    Cached(Mac),
    Answered(Mac),
}

/// Who has an address, as it bears on one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Unknown,
    Nobody,
    Client,
    Other,
}

struct Occupant {
    mac: Mac,
    seen: Time,
    has_answered: bool,
    /// One silence may be a lost packet, so it takes two.
    was_missed: bool,
}

#[derive(Default)]
pub struct Conflicts {
    silent: HashMap<IpAddr, Time>,
    occupied: BTreeMap<IpAddr, Occupant>,
    /// Addresses that their holders gave up. The kernel goes on trusting such a card for most of a minute.
    vacated: HashMap<IpAddr, (Mac, Time)>,
    /// What parked requests wait for, besides the pool's next addresses.
    awaited: BTreeSet<IpAddr>,
    /// A second, the addresses that the pool gave out in it, and those in the second before.
    demand: (Time, usize, usize),
    last_purge: Time,
}

impl Conflicts {
    pub fn is_occupied(&self, address: IpAddr) -> bool {
        self.occupied.contains_key(&address)
    }

    /// For when a lease begins or ends, which outdates what was seen before.
    pub fn forget(&mut self, address: IpAddr) {
        self.silent.remove(&address);
        self.occupied.remove(&address);
        self.vacated.remove(&address);
    }

    pub fn count_demand(&mut self, now: Time) {
        let (second, current, _) = self.demand;
        self.demand = match now.saturating_sub(second) {
            0 => (second, current + 1, self.demand.2),
            1 => (now, 1, current),
            _ => (now, 1, 0),
        };
    }

    fn is_silent(&self, address: IpAddr, within: Time, now: Time) -> bool {
        let vacated = self.vacated.get(&address).map(|(_, at)| at);
        self.silent.get(&address).max(vacated).is_some_and(|at| now < at + within)
    }
}

impl Engine {
    /// The addresses to check now, the most urgent first.
    pub fn addresses_to_check(&mut self, now: Time) -> Vec<IpAddr> {
        let Some(policy) = self.policy.clone().filter(|policy| policy.checks_link && self.active) else {
            return Vec::new();
        };
        self.purge_results(&policy, now);
        let mut wanted = Vec::from_iter(self.conflicts.awaited.iter().copied());
        if self.health != Health::Ready || self.is_recovering(now) {
            return wanted;
        }
        let (second, current, last) = self.conflicts.demand;
        let demand = if now <= second + 1 { current.max(last) } else { 0 };
        // A host that answers for every address must not draw the checks through the whole range.
        let ahead = if self.conflicts.occupied.len() < MAX_IDLE_OCCUPIED { AHEAD } else { 0 };
        let room = policy.limit.saturating_sub(self.conflicts.occupied.len()).min(MAX_AHEAD);
        let upcoming = self.upcoming(&policy, (ahead + self.parked.len() + demand).min(room));
        wanted.extend(upcoming.into_iter().filter(|address| !self.conflicts.is_silent(*address, REFRESH_SECONDS, now)));
        let due = self.conflicts.occupied.iter().filter(|(_, occupant)| occupant.seen + REFRESH_SECONDS <= now);
        wanted.extend(due.map(|(address, _)| *address).take(AHEAD));
        wanted
    }

    /// Takes in the results of checks, and decides the requests that waited for them.
    pub fn observe(&mut self, results: &[(IpAddr, ProbeResult)], now: Time) {
        let Some(policy) = self.policy.clone().filter(|_| !results.is_empty()) else { return };
        for &(address, result) in results {
            let (ProbeResult::Cached(mac) | ProbeResult::Answered(mac)) = result else {
                let known = self.conflicts.occupied.get_mut(&address);
                if let Some(occupant) = known.filter(|it| it.has_answered && !it.was_missed) {
                    (occupant.seen, occupant.was_missed) = (now, true);
                    continue;
                }
                self.conflicts.silent.insert(address, now);
                if self.conflicts.occupied.remove(&address).is_some() {
                    self.put_back(&policy, address);
                }
                continue;
            };
            let has_left = self.conflicts.vacated.get(&address).is_some_and(|(card, _)| *card == mac);
            if has_left && result == ProbeResult::Cached(mac) {
                continue;
            }
            let had_answered = self.conflicts.occupied.get(&address).is_some_and(|it| it.has_answered && it.mac == mac);
            let has_answered = had_answered || result == ProbeResult::Answered(mac);
            if has_answered && !had_answered && self.table.live(address).is_none() && self.last_conflict_logged < now {
                self.last_conflict_logged = now;
                tracing::warn!(%address, %mac, "an address with no lease answers on the link, and is not offered");
            }
            self.conflicts.forget(address);
            self.conflicts.occupied.insert(address, Occupant { mac, seen: now, has_answered, was_missed: false });
        }
        self.conflicts.awaited.clear();
        mem::take(&mut self.parked).into_values().for_each(|request| self.handle(request, now));
    }

    /// The addresses that we could give out, and that a host with no lease answers for.
    pub fn squatters(&self) -> impl Iterator<Item = (IpAddr, Mac)> {
        let found = self.conflicts.occupied.iter().filter(|(_, occupant)| occupant.has_answered);
        found
            .map(|(address, occupant)| (*address, occupant.mac))
            .filter(move |(address, _)| self.policy().is_some_and(|policy| is_on_offer(policy, &self.table, *address)))
    }

    pub(super) fn presence(&self, policy: &Policy, request: &Request, address: IpAddr, now: Time) -> Presence {
        if self.is_squatted_by_another(request, address) {
            Presence::Other
        } else if self.conflicts.is_occupied(address) {
            Presence::Client
        } else if !policy.checks_link || self.conflicts.is_silent(address, VALID_SECONDS, now) {
            Presence::Nobody
        } else {
            Presence::Unknown
        }
    }

    /// Before a client loses an address that it has, the other card must have answered, and not merely be remembered.
    pub(super) fn proven_presence(&self, policy: &Policy, request: &Request, address: IpAddr, now: Time) -> Presence {
        match self.presence(policy, request, address, now) {
            Presence::Other if self.conflicts.occupied.get(&address).is_some_and(|it| !it.has_answered) => {
                Presence::Unknown
            }
            presence => presence,
        }
    }

    /// A VM that has a new card is still the client while the kernel remembers its old one.
    pub(super) fn is_squatted_by_another(&self, request: &Request, address: IpAddr) -> bool {
        self.conflicts.occupied.get(&address).is_some_and(|Occupant { mac, .. }| {
            let last = self.table.get(address).map(|lease| &lease.record);
            *mac != request.mac && last.is_none_or(|last| (last.client, last.mac) != (request.client, *mac))
        })
    }

    pub(super) fn await_check(&mut self, address: IpAddr) {
        self.conflicts.awaited.insert(address);
    }

    /// Ends a lease whose holder has left the address.
    pub(super) fn vacate(&mut self, policy: &Policy, address: IpAddr, now: Time) {
        let Some(mac) = self.table.live(address).map(|lease| lease.record.mac) else { return };
        if policy.checks_link && self.conflicts.occupied.get(&address).is_none_or(|occupant| occupant.mac == mac) {
            self.conflicts.forget(address);
            self.conflicts.vacated.insert(address, (mac, now));
        }
        self.end(policy, address, now);
    }

    fn purge_results(&mut self, policy: &Policy, now: Time) {
        if mem::replace(&mut self.conflicts.last_purge, now) == now {
            return;
        }
        let Conflicts { silent, occupied, vacated, awaited, .. } = &mut self.conflicts;
        silent.retain(|_, at| now < *at + VALID_SECONDS);
        vacated.retain(|_, (_, at)| now < *at + VALID_SECONDS);
        awaited.retain(|_| !self.parked.is_empty());
        occupied.retain(|address, occupant| {
            is_on_offer(policy, &self.table, *address) || now < occupant.seen + REFRESH_SECONDS
        });
    }
}

/// Whether the address is ours to give out, and has no lease.
fn is_on_offer(policy: &Policy, table: &Table, address: IpAddr) -> bool {
    policy.gives_out(address) && table.live(address).is_none()
}
