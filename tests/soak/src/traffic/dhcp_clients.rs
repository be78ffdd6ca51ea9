//! The DHCP clients of one VLAN, with no socket and no clock. They keep their own record of who was promised what, and
//! hold the servers to it. The rules are the same in both families, and the terms are DHCPv4's.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use rand::RngExt;
use rand::seq::IteratorRandom;

use super::Rng;
use crate::checks::coverage::Counter;
use crate::record::{Check, Finding, clock};
use crate::topology::{ALWAYS_IN_RANGE, LONG_LIVED, Ledger, STATIC_HOSTS, WITH_GUESTS, number_of};

/// It doubles with each try, or the clients would bury a server that is slow.
const RETRY: Duration = Duration::from_millis(400);
/// A server that has no record of a rebooted client stays silent, as one that is down does. So the client sends a
/// DISCOVER between its requests, and this many offers with no ACK show the difference.
const OFFERS_FOR_SILENCE: u32 = 6;
/// A NAK does not say whose it is. An offer that follows within this time does.
const SAME_SERVER: Duration = Duration::from_secs(3);
/// Clients that come and go under new names would fill a pool whose leases are longer.
const SHORT_TERM: Duration = Duration::from_secs(60);

/// A server's successor takes over once. Two that take turns this often within [`TURNS_WITHIN`] both serve.
const TURNS: usize = 5;
const TURNS_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grant {
    pub address: IpAddr,
    pub server: IpAddr,
    pub ledger: Ledger,
    pub term: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ask {
    Discover,
    Select(Grant),
    /// Requests another client's address, which a server grants if it has forgotten that lease.
    RequestTaken(Grant),
    Renew(Grant),
    Reboot(Grant),
    Release(Grant),
}

pub struct Message {
    pub client: u32,
    pub xid: u32,
    pub ask: Ask,
    /// That of firmware which boots from the network.
    pub architecture: Option<u16>,
}

pub enum Answer {
    Offer(Grant),
    /// DHCPv6 says so, where DHCPv4 is silent.
    NoOffer,
    /// In DHCPv6 it may be of another address than the one that was asked for, which stands for a NAK of that.
    Ack(Grant),
    /// DHCPv6's answer to a reboot, which leaves the lease's time as it is.
    Confirmed,
    Nak(String),
}

pub struct Reply {
    pub xid: u32,
    pub answer: Answer,
    pub boot_url: Option<String>,
}

#[derive(Clone, Copy)]
struct Hold {
    grant: Grant,
    /// When it was first asked for, which is when a client starts to count (RFC 2131, 4.4.1).
    since: Duration,
    acknowledged: Duration,
}

#[derive(Clone, Copy)]
struct Exchange {
    xid: u32,
    ask: Ask,
    started: Duration,
    tries: u32,
    idle_offers: u32,
}

#[derive(Default)]
struct Client {
    id: u32,
    hold: Option<Hold>,
    exchange: Option<Exchange>,
    due: Duration,
    /// A lease that was taken from it, when, and why.
    refused: Option<(Hold, Duration, String)>,
}

pub struct DhcpClients {
    vlan: &'static str,
    clients: Vec<Client>,
    rng: Rng,
    is_ending: bool,
    /// Each offer that came from another Infra than the one before it.
    turns: Vec<(Grant, Duration)>,
    pub last_grant: Option<(Ledger, Duration)>,
    pub faults: Faults,
}

/// What was done to the VLAN's servers, as far as it bears on the clients' findings.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// When the only process that served the VLAN was last killed.
    pub last_kill: Duration,
    /// When the ledger was last replaced by an old one. A client that then reboots may be given another address.
    pub last_restore: Duration,
    /// Until then, a server may have checked an address by ARP while packets were being dropped.
    pub arp_unreliable_until: Duration,
}

struct Excused;

impl Exchange {
    /// For a client with no lease. Any request may be for a server that has gone.
    fn has_timed_out(&self) -> bool {
        self.ask != Ask::Discover && self.tries >= 4
    }
}

impl Client {
    fn held(&self, now: Duration) -> Option<Hold> {
        self.hold.filter(|hold| now < hold.since + hold.grant.term)
    }

    fn begin(&mut self, ask: Ask, now: Duration, rng: &mut Rng) {
        if !matches!(ask, Ask::Renew(_) | Ask::Reboot(_)) {
            self.hold = None;
        }
        // DHCPv6 has 24 bits for it.
        let xid = rng.random_range(0..1 << 24);
        (self.exchange, self.due) = (Some(Exchange { xid, ask, started: now, tries: 0, idle_offers: 0 }), now);
    }

    fn describe(&self, hold: Hold) -> String {
        let Grant { address, term, ledger, .. } = hold.grant;
        format!(
            "vm-{} has {address} for {term:?} from {}, of the Infra marked {}",
            self.id,
            clock(hold.since),
            ledger.0
        )
    }
}

impl DhcpClients {
    pub fn new(vlan: &'static str, size: u32, mut rng: Rng) -> Self {
        let clients = (0..size).map(|_| Client { id: rng.random(), ..Client::default() }).collect();
        Self { vlan, clients, rng, is_ending: false, turns: Vec::new(), last_grant: None, faults: Faults::default() }
    }

    /// Every holder reboots once more, and nobody starts anything else.
    pub fn reboot_holders(&mut self, now: Duration) {
        self.is_ending = true;
        for client in &mut self.clients {
            client.exchange = None;
            if let Some(hold) = client.held(now) {
                client.begin(Ask::Reboot(hold.grant), now, &mut self.rng);
            }
        }
    }

    pub fn holders(&self, now: Duration) -> BTreeMap<IpAddr, u32> {
        self.clients.iter().filter_map(|client| Some((client.held(now)?.grant.address, client.id))).collect()
    }

    /// The holder of an address that is being granted to the client with this exchange. If only ARP could have shown that
    /// holder, and ARP was being dropped, both start over as after a DECLINE.
    fn rival(&mut self, xid: u32, grant: Grant, now: Duration) -> Result<Option<String>, Excused> {
        let Faults { last_restore, arp_unreliable_until, .. } = self.faults;
        let is_asker = |client: &Client| client.exchange.is_some_and(|exchange| exchange.xid == xid);
        let holds_it = |client: &Client| client.held(now).filter(|hold| hold.grant.address == grant.address);
        let other = self.clients.iter().filter(|it| !is_asker(it)).find_map(|it| Some((it, holds_it(it)?)));
        let (rival, is_unrecorded) = match other {
            _ if STATIC_HOSTS.contains(&number_of(grant.address)) => ("a static host has it".to_owned(), true),
            Some((it, hold)) => {
                (it.describe(hold), hold.grant.ledger != grant.ledger || hold.acknowledged < last_restore)
            }
            None => return Ok(None),
        };
        if !is_unrecorded || now > arp_unreliable_until || !self.clients.iter().any(is_asker) {
            return Ok(Some(rival));
        }
        for client in self.clients.iter_mut().filter(|client| is_asker(client) || holds_it(client).is_some()) {
            *client = Client { id: self.rng.random(), ..Client::default() };
        }
        Err(Excused)
    }

    pub fn is_done(&self) -> bool {
        self.clients.iter().all(|client| client.exchange.is_none())
    }

    /// What is due to be sent.
    pub fn tick(&mut self, now: Duration) -> Vec<Message> {
        let Self { vlan, clients, rng, is_ending, .. } = self;
        if clients.iter().all(|client| client.due > now) {
            return Vec::new();
        }
        let taken = clients.iter().filter_map(|client| client.held(now)).choose(rng);
        // Where VMs are listed, a stranger's first lease is short and its next long.
        let has_short_terms = !WITH_GUESTS.iter().any(|slot| slot.vlan == *vlan);
        let mut messages = Vec::new();
        for client in clients.iter_mut().filter(|client| client.due <= now) {
            let held = client.held(now);
            client.exchange.take_if(|exchange| held.is_none() && exchange.has_timed_out());
            if client.exchange.is_none() && !*is_ending {
                let is_short =
                    has_short_terms && client.hold.or(taken).is_some_and(|hold| hold.grant.term <= SHORT_TERM);
                let ask = match (held, taken, rng.random_range(0..100)) {
                    (Some(hold), _, ..45) => Ask::Reboot(hold.grant),
                    (Some(hold), _, ..75) => Ask::Renew(hold.grant),
                    (Some(hold), _, 96..) if is_short => {
                        client.due = hold.since + hold.grant.term;
                        continue;
                    }
                    (Some(hold), ..) => Ask::Release(hold.grant),
                    (None, Some(hold), ..50) => Ask::RequestTaken(hold.grant),
                    (None, ..) => Ask::Discover,
                };
                if held.is_none() && is_short && rng.random() {
                    client.id = rng.random();
                }
                client.begin(ask, now, rng);
            }
            client.due = now + RETRY;
            let Some(exchange) = &mut client.exchange else { continue };
            client.due = now + RETRY * (1 << exchange.tries.min(if held.is_some() { 1 } else { 3 }));
            exchange.tries += 1;
            let is_probe = matches!(exchange.ask, Ask::Reboot(_)) && exchange.tries % 2 == 0;
            let ask = if is_probe { Ask::Discover } else { exchange.ask };
            messages.push(Message { client: client.id, xid: exchange.xid, ask, architecture: None });
            client.exchange.take_if(|exchange| matches!(exchange.ask, Ask::Release(_)));
        }
        messages
    }

    fn note_offer(&mut self, offer: Grant, now: Duration) -> Result<(), Finding> {
        self.turns.retain(|(_, at)| now < *at + TURNS_WITHIN);
        if self.turns.last().is_none_or(|(last, _)| last.ledger != offer.ledger && last.server != offer.server) {
            self.turns.push((offer, now));
        }
        if self.turns.len() <= TURNS {
            return Ok(());
        }
        let servers: Vec<_> = self.turns.drain(..).map(|(offer, _)| offer.server).collect();
        Err(Check::NoAddressHeldTwice.fails(format!("on VLAN {}, two servers make offers: {servers:?}", self.vlan)))
    }

    /// Returns what was achieved. While packets are being dropped, silence proves nothing.
    pub fn receive(&mut self, reply: &Reply, now: Duration, is_lossy: bool) -> Result<Option<Counter>, Finding> {
        if let Answer::Offer(offer) = reply.answer {
            self.note_offer(offer, now)?;
        }
        let is_asker = |client: &Client| client.exchange.is_some_and(|exchange| exchange.xid == reply.xid);
        let rival = if let Answer::Ack(grant) = reply.answer { self.rival(reply.xid, grant, now) } else { Ok(None) };
        let Ok(rival) = rival else { return Ok(None) };
        let Some(client) = self.clients.iter_mut().find(|client| is_asker(client)) else { return Ok(None) };
        let Some(mut exchange) = client.exchange else { return Ok(None) };
        let vlan = self.vlan;
        let promised = client.held(now).filter(|hold| {
            let is_seen = matches!(exchange.ask, Ask::Renew(_)) && now > self.faults.arp_unreliable_until;
            number_of(hold.grant.address) <= ALWAYS_IN_RANGE
                && (hold.acknowledged >= self.faults.last_restore || is_seen)
        });
        let lost = |what: String| Err(Check::NoLeaseLost.fails(format!("on VLAN {vlan}, {what}")));
        let has_outlived = |hold: Hold| (hold.acknowledged..exchange.started).contains(&self.faults.last_kill);
        let confirmed =
            if promised.is_some_and(has_outlived) { Counter::LeaseOutlivedServer } else { Counter::LeaseConfirmed };
        let next_step = now + Duration::from_millis(self.rng.random_range(500..6000));
        match (&reply.answer, exchange.ask) {
            (Answer::Confirmed, Ask::Reboot(_)) => {
                (client.exchange, client.due) = (None, next_step);
                Ok(Some(confirmed))
            }
            (&Answer::Ack(grant), ask) => {
                (client.hold, client.exchange) =
                    (Some(Hold { grant, since: exchange.started, acknowledged: now }), None);
                client.due = next_step;
                if let Some((rival, own)) = rival.zip(client.held(now)) {
                    return Err(Check::NoAddressHeldTwice
                        .fails(format!("on VLAN {vlan}, {}; but {rival}", client.describe(own))));
                }
                if let Some(hold) =
                    promised.filter(|it| it.grant.ledger == grant.ledger && it.grant.address != grant.address)
                {
                    return lost(format!("{}; it was moved to {}", client.describe(hold), grant.address));
                }
                Ok(Some(match ask {
                    Ask::Renew(_) => Counter::LeaseRenewed,
                    Ask::Reboot(_) => confirmed,
                    Ask::RequestTaken(taken) if taken.address != grant.address => {
                        self.last_grant = Some((grant.ledger, exchange.started));
                        Counter::LeaseDefended
                    }
                    _ => {
                        self.last_grant = Some((grant.ledger, exchange.started));
                        Counter::LeaseGranted
                    }
                }))
            }
            (Answer::Nak(why), ask) => {
                client.refused = promised.map(|hold| (hold, now, why.clone()));
                client.begin(Ask::Discover, now, &mut self.rng);
                // No other Infra ever serves beside a long-lived one.
                if let Some(hold) = promised.filter(|_| LONG_LIVED.iter().any(|slot| slot.vlan == vlan)) {
                    client.refused = None;
                    return lost(format!("{}; it got a NAK: {why}", client.describe(hold)));
                }
                Ok(matches!(ask, Ask::RequestTaken(_)).then_some(Counter::LeaseDefended))
            }
            (Answer::Offer(offer), Ask::Reboot(own)) if offer.ledger == own.ledger => {
                exchange.idle_offers += u32::from(!is_lossy);
                client.exchange = Some(exchange);
                let Some(hold) = promised.filter(|_| exchange.idle_offers >= OFFERS_FOR_SILENCE) else {
                    return Ok(None);
                };
                client.begin(Ask::Discover, now, &mut self.rng);
                lost(format!("{}; the server makes it offers, but does not confirm that", client.describe(hold)))
            }
            (&Answer::Offer(offer), Ask::Discover | Ask::Reboot(_)) => {
                client.begin(Ask::Select(offer), now, &mut self.rng);
                match client.refused.take() {
                    Some((hold, at, why)) if hold.grant.ledger == offer.ledger && now < at + SAME_SERVER => {
                        lost(format!("{}; it got a NAK: {why}", client.describe(hold)))
                    }
                    _ => Ok(None),
                }
            }
            (Answer::Offer(_) | Answer::NoOffer | Answer::Confirmed, _) => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests;
