//! Which address goes out next: one that was never used, or else the one that has been free longest. A listed
//! machine's last address goes out last of all.
//!
//! No step depends on the size of the range. A cursor walks it once, and only addresses that come back are listed.

use std::{collections::BTreeSet, net::IpAddr};

use tombolo_api::value::{from_ordinal, ordinal};

use super::{Engine, Policy, conflicts::Presence, offers::Offer, queue::MAX_WAITING};
use crate::{
    lease::{ClientKey, Time},
    wire::Request,
};

const OFFER_SECONDS: Time = 30;
/// With nothing else free, an offer this old goes to the next client.
const CONTESTED_OFFER_SECONDS: Time = 3;
pub const MAX_OFFERS: usize = 4096;

#[derive(Default)]
pub struct Unused {
    /// No address from here up has been looked at.
    cursor: u128,
    /// Addresses below the cursor that have no record.
    returned: BTreeSet<IpAddr>,
}

impl Engine {
    /// Whether leases and squatters have taken every address that a card with no reservation could get. Offers take none for good.
    pub fn is_exhausted(&self) -> bool {
        let Some(policy) = self.policy() else { return false };
        let used = self.table.live_count();
        let squatted = self.squatters().filter(|(address, _)| policy.in_pool(*address)).count();
        // Spares the count below while the pool is far from full.
        if used + squatted == 0 || (used + squatted) as u64 + policy.reservation_count() < policy.size {
            return false;
        }
        let leased = self.table.iter().filter(|lease| lease.live && policy.in_pool(lease.record.address)).count();
        let taken = leased + squatted;
        used >= policy.limit || (taken > 0 && taken as u64 >= policy.unreserved())
    }

    /// The next address for a new client, which may be one that was offered to another.
    pub(super) fn allocate(&mut self, policy: &Policy, request: &Request, now: Time) -> Option<IpAddr> {
        let next = self.next_free(policy, now);
        // A flood of DISCOVERs must tie up neither the pool nor the checks. An offer promises nothing: the first
        // REQUEST wins.
        let is_swamped = self.parked.len() >= MAX_WAITING;
        if next.is_some_and(|address| !is_swamped || self.presence(policy, request, address, now) != Presence::Unknown)
        {
            return next;
        }
        let contested = self.offers.oldest().filter(|&Offer { address, made, .. }| {
            (is_swamped || request.is_retry || made + CONTESTED_OFFER_SECONDS <= now)
                && policy.in_pool(address)
                && self.table.live(address).is_none()
                && !self.conflicts.is_occupied(address)
        });
        contested.map(|offer| offer.address).or(next)
    }

    /// Up to `count` of the addresses that go out next.
    pub(super) fn upcoming(&mut self, policy: &Policy, count: usize) -> Vec<IpAddr> {
        let (first_unused, first_reusable) = (self.next_unused(policy), self.next_reusable(policy));
        let untouched = (self.unused.cursor..=ordinal(policy.range.end)).map(from_ordinal);
        let unused = self.unused.returned.iter().copied().chain(untouched).filter(|it| self.is_unused(policy, *it));
        let [room, utmost] =
            [policy.capacity, policy.limit].map(|most| first_unused.map_or(0, |_| most.saturating_sub(self.stored())));
        let ended = self.table.reusable.iter().map(|(_, address)| *address);
        let ended = ended.filter(|address| Some(*address) != first_reusable && !self.is_set_aside(*address));
        let beyond = unused.clone().take(utmost).skip(room);
        unused.take(room).chain(first_reusable).chain(ended).chain(beyond).take(count).collect()
    }

    /// How many records the store has, or is about to.
    fn stored(&self) -> usize {
        self.table.len() + self.waiting.len()
    }

    pub(super) fn next_free(&mut self, policy: &Policy, now: Time) -> Option<IpAddr> {
        if self.is_recovering(now) {
            return None;
        }
        let unused = (self.stored() < policy.limit).then(|| self.next_unused(policy)).flatten();
        unused.filter(|_| self.stored() < policy.capacity).or_else(|| self.next_reusable(policy)).or(unused)
    }

    fn next_unused(&mut self, policy: &Policy) -> Option<IpAddr> {
        while let Some(&address) = self.unused.returned.first() {
            if self.is_unused(policy, address) {
                return Some(address);
            }
            self.unused.returned.pop_first();
        }
        while self.unused.cursor <= ordinal(policy.range.end) {
            let address = from_ordinal(self.unused.cursor);
            if self.is_unused(policy, address) {
                return Some(address);
            }
            self.unused.cursor = self.unused.cursor.checked_add(1)?;
        }
        None
    }

    fn next_reusable(&mut self, policy: &Policy) -> Option<IpAddr> {
        while self.table.reusable.first().is_some_and(|(_, address)| self.is_set_aside(*address)) {
            self.table.reusable.pop_first();
        }
        let is_awaited = |address| {
            let machine = self.table.get(address).map(|it| it.record.client).filter(|it| policy.machines.contains(*it));
            machine.and_then(|key| self.table.of_client(key)).is_some_and(|last| last.record.address == address)
        };
        let mut ended = self.table.reusable.iter().map(|(_, address)| *address);
        let oldest = ended.clone().next();
        ended.find(|address| !is_awaited(*address) && !self.is_set_aside(*address)).or(oldest)
    }

    pub(super) fn is_unused(&self, policy: &Policy, address: IpAddr) -> bool {
        policy.in_pool(address) && self.table.get(address).is_none() && !self.is_set_aside(address)
    }

    pub(super) fn is_set_aside(&self, address: IpAddr) -> bool {
        self.offers.contains(address) || self.waiting.contains(address) || self.conflicts.is_occupied(address)
    }

    /// Makes sure that the table can take a record for `address`, by forgetting the oldest ended lease.
    pub(super) fn make_room(&mut self, policy: &Policy, address: IpAddr) -> bool {
        if self.table.get(address).is_some() || self.stored() < policy.capacity {
            return true;
        }
        let Some(oldest) = self.next_reusable(policy) else {
            return self.stored() < policy.limit || policy.is_reserved(address);
        };
        self.table.remove(oldest);
        self.put_back(policy, oldest);
        true
    }

    /// Lets the pool have an address again, unless it is leased.
    pub(super) fn put_back(&mut self, policy: &Policy, address: IpAddr) {
        match self.table.get(address) {
            Some(lease) if lease.live => {}
            _ if !policy.in_pool(address) => self.table.remove(address),
            Some(lease) => {
                self.table.reusable.insert((lease.record.expires, address));
            }
            None if ordinal(address) < self.unused.cursor => {
                self.unused.returned.insert(address);
            }
            None => {}
        }
    }

    /// Starts afresh, after the range or the table has changed at large.
    pub(super) fn reset_pool(&mut self, policy: &Policy) {
        self.unused = Unused { cursor: ordinal(policy.range.start), returned: BTreeSet::new() };
        let ended: Vec<_> = self.table.iter().filter(|lease| !lease.live).map(|lease| lease.record.address).collect();
        ended.into_iter().for_each(|address| self.put_back(policy, address));
    }

    pub(super) fn set_aside(&mut self, policy: &Policy, address: IpAddr, client: ClientKey, now: Time) {
        self.withdraw_offer(policy, client);
        if let Some(oldest) = self.offers.oldest().filter(|_| self.offers.len() >= MAX_OFFERS) {
            self.withdraw_offer(policy, oldest.client);
        }
        // A reserved address is offered to one card only, and needs no protection.
        if policy.in_pool(address) {
            self.offers.insert(Offer { address, client, made: now });
        }
    }

    pub(super) fn withdraw_offer(&mut self, policy: &Policy, client: ClientKey) {
        if let Some(address) = self.offers.to_client(client) {
            self.offers.remove(address);
            self.put_back(policy, address);
        }
    }

    pub(super) fn expire_offers(&mut self, policy: &Policy, now: Time) {
        while let Some(offer) = self.offers.oldest().filter(|offer| offer.made + OFFER_SECONDS <= now) {
            self.withdraw_offer(policy, offer.client);
        }
    }
}
