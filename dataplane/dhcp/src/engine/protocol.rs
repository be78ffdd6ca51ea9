//! Who a client is, and which address it may have, in both families. The terms are DHCPv4's (RFC 2131, 4.3).

use std::net::IpAddr;

use super::{
    Decision, Engine, Health, Policy,
    clock_errors::keep_promise,
    conflicts::Presence,
    expiry,
    table::{Lease, RETIRED},
};
use crate::{
    dropped::Dropped,
    lease::{ClientKey, HostName, Record, Time},
    wire::{Request, RequestKind, v6::Part},
};

pub(super) const OFF_LINK: &str = "the address is on another network";

/// Where a client is when it sends a REQUEST. Renewing and rebinding differ only in how the packet is addressed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Selecting,
    Rebooting,
    Renewing,
}

impl Engine {
    /// An identifier counts only on its own card. A stored lease may have the bare identifier as its key.
    pub(super) fn set_client(&self, request: &mut Request) {
        let is_bare = self.table.of_client(request.identifier).is_some_and(|lease| lease.record.mac == request.mac);
        if !is_bare {
            request.identifier = request.identifier.on_card(request.mac);
        }
        request.client = self.identify(request);
    }

    /// A machine's card is known as that machine. Any other with a reservation is known by its address alone, whatever
    /// its identifier. A lease from before the reservation was added or removed is still renewed under the
    /// key that it has.
    pub(super) fn identify(&self, request: &Request) -> ClientKey {
        if let Some(machine) = self.machine_behind(request) {
            return machine;
        }
        let card = || request.card_key();
        let is_reserved = self.policy().is_some_and(|policy| policy.reserved_address(request).is_some());
        let named =
            request.in_use.or(request.requested.filter(|_| is_reserved && request.kind != RequestKind::Discover));
        let record = named.and_then(|address| self.table.live(address)).map(|lease| &lease.record);
        match record.filter(|record| record.mac == request.mac).map(|record| record.client) {
            Some(holder) if holder == request.identifier || (request.has_card() && holder == card()) => holder,
            _ if is_reserved => card(),
            _ => request.identifier,
        }
    }

    fn machine_behind(&self, request: &Request) -> Option<ClientKey> {
        let machines = &self.policy()?.machines;
        machines.with_card(request.mac).or_else(|| {
            // The list can lag: a machine that it calls stopped may still speak of its lease, from the card that has it.
            let address = request.address().filter(|_| request.kind != RequestKind::Discover)?;
            let record = &self.table.get(address)?.record;
            (record.mac == request.mac && machines.is_stopped(record.client)).then_some(record.client)
        })
    }

    pub(super) fn inform(&mut self, now: Time) -> Decision {
        if self.limits.admit_inform(now) { Decision::Inform } else { Decision::Drop(Dropped::RateLimited) }
    }

    pub(super) fn discover(&mut self, policy: &Policy, request: &Request, now: Time) -> Decision {
        let last = self.table.of_client(request.client).map(|lease| (lease.record.address, lease.live));
        if let Some((address, true)) = last
            && self.suits(policy, request, address)
            && !self.may_be_stale()
        {
            match self.verify_lease(policy, request, address, now) {
                Presence::Unknown => return self.check_first(address),
                Presence::Nobody | Presence::Client => return Decision::Offer(address, policy.term),
                Presence::Other => {}
            }
        }
        if self.is_card_full(request) {
            return self.recycle(policy, request, now);
        }
        let has_reservation =
            policy.reserved_address(request).is_some_and(|own| self.is_free_for(policy, request, own));
        if self.health != Health::Ready || (self.is_recovering(now) && !has_reservation) {
            return Decision::NeedsStore;
        }
        // A request for an address that another client used last is not met: reuse stays oldest first.
        let is_on_it = |address| {
            policy.in_pool(address)
                && self.table.live(address).is_none()
                && self.presence(policy, request, address, now) == Presence::Client
        };
        let requested = (request.requested)
            .filter(|it| is_on_it(*it) || (self.is_unused(policy, *it) && self.table.len() < policy.capacity));
        let last = last.map(|(address, _)| address).filter(|address| !self.offers.contains(*address));
        let preferred = [policy.reserved_address(request), self.underway(request.client), last, requested];
        let preferred = preferred.into_iter().flatten().find(|address| self.is_usable(policy, request, *address));
        let Some(address) = preferred.or_else(|| self.allocate(policy, request, now)) else {
            return Decision::Drop(Dropped::PoolExhausted);
        };
        if self.presence(policy, request, address, now) == Presence::Unknown {
            return self.check_first(address);
        }
        self.conflicts.count_demand(now);
        self.set_aside(policy, address, request.client, now);
        Decision::Offer(address, policy.term)
    }

    pub(super) fn check_first(&mut self, address: IpAddr) -> Decision {
        self.await_check(address);
        Decision::NeedsCheck
    }

    /// Before a client that is not using its stored lease gets it back. If the store is from a backup, the address may
    /// since have gone to another card, and the lease then ends.
    fn verify_lease(&mut self, policy: &Policy, request: &Request, address: IpAddr, now: Time) -> Presence {
        if self.table.live(address).is_some_and(|lease| lease.is_confirmed) {
            return Presence::Client;
        }
        let presence = self.proven_presence(policy, request, address, now);
        if presence == Presence::Other {
            self.end(policy, address, now);
        }
        presence
    }

    /// A client renews an address that the store gives to another, or has another for. If nobody has confirmed those
    /// leases and the link shows the client on the address, the store is out of date and they end.
    fn settle_dispute(&mut self, policy: &Policy, request: &Request, address: IpAddr, now: Time) -> Option<Decision> {
        let held = self.table.of_client(request.client).filter(|lease| lease.live);
        let disputed: Vec<_> = self.table.live(address).into_iter().chain(held).collect();
        if (disputed.is_empty() && !self.is_squatted_by_another(request, address))
            || disputed.iter().any(|lease| lease.is_confirmed)
            || !self.suits(policy, request, address)
        {
            return None;
        }
        let disputed: Vec<_> = disputed.iter().map(|lease| lease.record.address).collect();
        match self.proven_presence(policy, request, address, now) {
            Presence::Unknown => Some(self.check_first(address)),
            Presence::Nobody | Presence::Other => None,
            Presence::Client if self.health != Health::Ready => Some(Decision::NeedsStore),
            Presence::Client => {
                disputed.into_iter().for_each(|address| self.end(policy, address, now));
                None
            }
        }
    }

    pub(super) fn request(
        &mut self,
        policy: &Policy,
        request: &Request,
        address: IpAddr,
        phase: Phase,
        now: Time,
    ) -> Decision {
        if let Some(other) = self.waiting.address_of(request.client).filter(|other| *other != address) {
            self.cancel_write(policy, other);
        }
        if !policy.subnet.contains(&address) {
            return Decision::Nak(OFF_LINK);
        }
        if let Some(lease) = self.table.live(address).filter(|lease| lease.record.client == request.client).cloned() {
            let presence = (phase != Phase::Renewing).then(|| self.verify_lease(policy, request, address, now));
            return match presence {
                Some(Presence::Unknown) => self.check_first(address),
                Some(Presence::Other) => Decision::Nak("the address is in use"),
                _ => self.extend(policy, request, lease, phase, now),
            };
        }
        if !self.complete {
            return Decision::NeedsStore;
        }
        if phase == Phase::Renewing
            && let Some(decision) = self.settle_dispute(policy, request, address, now)
        {
            return decision;
        }
        if self.is_card_full(request) {
            return Decision::Nak("the card holds too many leases");
        }
        if !self.is_free_for(policy, request, address) {
            return Decision::Nak("the address is in use");
        }
        if !self.suits(policy, request, address) {
            return Decision::Nak("the address is not one that this client may have");
        }
        let last = self.table.of_client(request.client);
        let held = last.filter(|lease| lease.live).map(|lease| lease.record.address);
        let is_known = policy.is_reserved(address) || last.is_some_and(|lease| lease.record.address == address);
        match phase {
            // While records are missing, only a client's word that it holds an address shows that no other does.
            Phase::Selecting if self.is_recovering(now) && !policy.is_reserved(address) => return Decision::NeedsStore,
            _ if self.is_recovering(now) => {}
            Phase::Selecting if self.takes_machine_from_its_address(policy, request, address) => {
                return Decision::Nak("the client has another address");
            }
            Phase::Rebooting | Phase::Renewing if held.is_some() => {
                return Decision::Nak("the client has another address");
            }
            Phase::Rebooting if !is_known && last.is_some() => return Decision::Nak("the client had another address"),
            // RFC 2131, 4.3.2: a server with no record of the client stays silent. In DHCPv6, silence means yes.
            Phase::Rebooting if !is_known && request.part().is_none() => return Decision::Drop(Dropped::UnknownClient),

            // A client that renews a free address is using it, so the safest thing is to record that.
            _ => {}
        }
        if self.health != Health::Ready {
            return Decision::NeedsStore;
        }
        let is_checked = phase == Phase::Renewing || self.offers.contains(address) || self.waiting.contains(address);
        if !is_checked && self.presence(policy, request, address, now) == Presence::Unknown {
            return self.check_first(address);
        }
        for old in [held, self.before_it_was_known(request, phase)].into_iter().flatten() {
            self.leave(policy, request, old, now);
        }
        // A reserved address may still be leased to its card's earlier identifier.
        self.vacate(policy, address, now);
        if !self.waiting.contains(address) && !self.make_room(policy, address) {
            return Decision::Drop(Dropped::PoolExhausted);
        }
        self.withdraw_offer(policy, request.client);
        self.offers.remove(address);
        Decision::Write(self.record_for(policy, request, address, policy.term, now))
    }

    /// Whether `address` was offered to a card before it was listed as a machine's, which can have its own address back.
    fn takes_machine_from_its_address(&self, policy: &Policy, request: &Request, address: IpAddr) -> bool {
        let own = self.table.of_client(request.client).map(|lease| lease.record.address);
        policy.machines.contains(request.client)
            && self.underway(request.client) != Some(address)
            && own.is_some_and(|own| own != address && self.is_usable(policy, request, own))
    }

    /// The address that is being stored for a client, or else the one that it was offered.
    fn underway(&self, client: ClientKey) -> Option<IpAddr> {
        self.waiting.address_of(client).or(self.offers.to_client(client))
    }

    fn is_usable(&self, policy: &Policy, request: &Request, address: IpAddr) -> bool {
        self.suits(policy, request, address) && self.is_free_for(policy, request, address)
    }

    /// For the address that a client had before the one that it is getting. A DHCPv6 client that names it goes on using
    /// it if our reply is lost, so that lease runs its time, but for nobody.
    fn leave(&mut self, policy: &Policy, request: &Request, old: IpAddr, now: Time) {
        if request.part().is_none_or(|part| !part.message().is_renewal() && !part.addresses().contains(&old)) {
            self.vacate(policy, old, now);
        } else if self.table.live(old).is_some() {
            self.table.edit(old, now, |record| record.name = None);
            self.reassign(policy, old, *RETIRED, now);
        }
    }

    /// The address that a card took under its identifier, before it was reserved for or listed, and is now leaving.
    fn before_it_was_known(&self, request: &Request, phase: Phase) -> Option<IpAddr> {
        let record = &self.table.of_client(request.identifier)?.record;
        (phase == Phase::Selecting && record.mac == request.mac).then_some(record.address)
    }

    /// Answers the holder of a live lease.
    fn extend(&mut self, policy: &Policy, request: &Request, lease: Lease, phase: Phase, now: Time) -> Decision {
        let Lease { record: old, until, .. } = lease;
        let address = old.address;
        // The peer may have given the address away since we last read the ledger, but not while this client holds it.
        let surely_holds =
            (phase == Phase::Renewing && until > now) || (phase == Phase::Rebooting && old.expires > now);
        if self.may_be_stale() && !surely_holds {
            return Decision::NeedsStore;
        }
        let is_ready = self.health == Health::Ready;
        let rest = match u32::try_from(until.saturating_sub(now + 1)).unwrap_or(u32::MAX).min(policy.term) {
            0 if is_ready => Decision::Nak("the lease has run out"),
            0 => Decision::NeedsStore,
            seconds => Decision::Ack(address, seconds),
        };
        if !self.suits(policy, request, address) {
            // A NAK takes the address from a running guest, so it waits until there is another to give.
            let reserved = policy.reserved_address(request).filter(|own| self.is_free_for(policy, request, *own));
            if is_ready && (reserved.is_some() || self.next_free(policy, now).is_some()) {
                return Decision::Nak("the address is no longer one that this client may have");
            }
            if !policy.in_pool(address) {
                return rest;
            }
        }
        // The store may still know an adopted lease only by the card that the machine had before.
        if old.mac != request.mac && policy.machines.contains(request.client) {
            if !is_ready {
                return Decision::NeedsStore;
            }
            if let Some(interim) = self.before_it_was_known(request, phase) {
                self.leave(policy, request, interim, now);
            }
            let record = self.record_for(policy, request, address, policy.term, now);
            return Decision::Write(keep_promise(Record { term: record.term.max(old.term), ..record }, until, now));
        }
        // A longer term must be written first. A client that has to ask again gets the term that the store covers.
        if old.term < policy.term && is_ready && !(old.is_open() && self.waiting.contains(address)) {
            let record = self.record_for(policy, request, address, policy.term, now);
            return Decision::Write(keep_promise(record, until, now));
        }
        if !old.is_open() {
            return if self.health == Health::Syncing { Decision::NeedsStore } else { rest };
        }
        let seconds = old.term.min(policy.term);
        let mut record = self.record_for(policy, request, address, seconds, now);
        if phase != Phase::Selecting || request.part().is_some() {
            // If this ACK is lost, the client keeps the time that it had.
            record = keep_promise(record, until, now);
        }
        if self.has_peer {
            // The peer's copy may still have the longer term, and it would renew by that.
            record.term = old.term;
        }
        self.table.grant(record, now);
        Decision::Ack(address, seconds)
    }

    /// DECLINE and RELEASE.
    pub(super) fn give_up(&mut self, policy: &Policy, request: &Request, address: IpAddr, now: Time) -> Decision {
        if self.table.live(address).is_none_or(|lease| lease.record.client != request.client) {
            return if self.complete { Decision::Drop(Dropped::NotHolder) } else { Decision::NeedsStore };
        }
        if request.kind == RequestKind::Release {
            // The client may start again beyond a split, where the peer would give it this address back.
            if !self.peer_may_serve() {
                self.vacate(policy, address, now);
            }
        } else {
            self.end(policy, address, now);
            // A flood of them must not flood the log.
            if self.last_conflict_logged < now {
                self.last_conflict_logged = now;
                tracing::warn!(%address, mac = %request.mac, "a client found its address in use by another host");
            }
            self.quarantine(policy, address, request.mac, now);
        }
        Decision::Done
    }

    /// Whether the configuration lets this client have `address`. It must move to its reservation once that is free.
    fn suits(&self, policy: &Policy, request: &Request, address: IpAddr) -> bool {
        match policy.reserved_address(request) {
            Some(reserved) if reserved == address => true,
            Some(reserved) if self.is_free_for(policy, request, reserved) => false,
            _ => policy.in_pool(address),
        }
    }

    fn is_free_for(&self, policy: &Policy, request: &Request, address: IpAddr) -> bool {
        let is_same_card = |record: &Record| {
            record.client != ClientKey::NOBODY
                && record.mac == request.mac
                && record.mac.is_unicast()
                && policy.reserved_address(request) == Some(address)
        };
        !self.is_squatted_by_another(request, address)
            && self.waiting.get(address).is_none_or(|waiter| waiter.record.client == request.client)
            && (self.table.live(address))
                .is_none_or(|lease| lease.record.client == request.client || is_same_card(&lease.record))
    }

    fn record_for(&self, policy: &Policy, request: &Request, address: IpAddr, term: u32, now: Time) -> Record {
        // Some clients send their name only at first. A name stays with the card that had it first, and goes along when
        // that comes back under a new identifier.
        let on_card =
            || self.table.of_card(request.mac).filter(|_| request.mac.is_unicast()).map(|lease| &lease.record);
        let takes_name = request.in_use.is_none() && request.part().is_none_or(Part::is_first);
        let inherited = on_card().filter(|_| takes_name).find_map(|record| record.name.as_ref());
        let old = self.table.live(address).and_then(|lease| lease.record.name.as_ref());
        let is_own = |holder| holder == address || on_card().any(|record| record.address == holder);
        let is_free = |name: &&HostName| self.table.hosts.address_of(name).is_none_or(is_own);
        let wanted = policy.reserved_name(request, address).or(request.name.as_ref()).or(old).or(inherited);
        let record =
            Record { address, client: request.client, mac: request.mac, expires: expiry(now, term), term, name: None };
        let name = policy.name_for(&record, wanted).filter(is_free);
        Record { name: old.filter(|old| Some(*old) == name).or(name).cloned(), ..record }
    }
}
