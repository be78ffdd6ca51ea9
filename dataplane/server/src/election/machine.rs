//! Who holds the addresses. Adverts and times go in, a role and adverts come out.

use std::{cmp::Reverse, time::Duration};

use super::{
    HOLD, INTERVAL, SILENCE,
    advert::{Advert, Fitness, Ignored, Key, ProcessId, Role},
    peers::{Peers, Proven},
};

/// A few frames say nothing about which side of a partition the VMs are on.
const FRAMES_PER_AUDIENCE: u64 = 16;
/// Gratuitous ARP is repeated, as one may be lost, or overwritten by a frozen holder whose addresses have yet to expire.
const ANNOUNCE_FOR: Duration = Duration::from_secs(5);
/// It is also sent now and then, in case a rival came and went while we were cut off.
const REFRESH: Duration = Duration::from_secs(10);
/// How long the standby must be fitter than the holder before that hands over. An outage of the API server does not
/// begin or end for both at the same moment, and a failover breaks every connection.
const OUTDONE_FOR: Duration = Duration::from_secs(10);

/// What the process knows of itself at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// Since the process started.
    pub now: Duration,
    /// Whether it could hold the addresses and serve on them.
    pub able: bool,
    pub fitness: Fitness,
    /// How many frames the interface has ever received.
    pub frames: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub role: Role,
    /// To be broadcast once the addresses match the role.
    pub advert: Option<Vec<u8>>,
    /// Whether to send gratuitous ARP.
    pub announce: bool,
}

#[derive(Debug)]
pub struct Election {
    key: Key,
    id: ProcessId,
    role: Role,
    role_since: Duration,
    fitness: Fitness,
    /// Since when this holder has had a fitter standby.
    outdone_since: Option<Duration>,
    /// Until when it stays out, so that the standby can take over.
    aside_until: Duration,
    term: u64,
    highest_term: u64,
    /// Frames received as a holder with no peer in sight. It stands still while one is, so that both compare the same.
    frames_alone: u64,
    previous: Option<Observation>,
    peers: Peers,
    /// The known peers when the last advert was sent.
    advertised_peers: Vec<(ProcessId, bool)>,
    stamp: u64,
    next_advert: Duration,
    announce_until: Duration,
    announced: Duration,
}

impl Election {
    pub fn new(key: Key, id: ProcessId) -> Self {
        Self {
            key,
            id,
            role: Role::Out,
            role_since: Duration::ZERO,
            fitness: Fitness::Healthy,
            outdone_since: None,
            aside_until: Duration::ZERO,
            term: 0,
            highest_term: 0,
            frames_alone: 0,
            previous: None,
            peers: Peers::default(),
            advertised_peers: Vec::new(),
            stamp: 0,
            next_advert: Duration::ZERO,
            announce_until: Duration::ZERO,
            announced: Duration::ZERO,
        }
    }

    /// Takes in the payload of a frame. Call [`Self::decide`] afterwards.
    pub fn receive(&mut self, bytes: &[u8], now: Duration) -> Result<(), Ignored> {
        let advert = Advert::decode(bytes, &self.key)?;
        if advert.sender == self.id {
            return Err(Ignored::Replayed);
        }
        let echo = advert.echoes.iter().find(|echo| echo.process == self.id && echo.stamp <= self.stamp);
        let answers = echo.map(|echo| Duration::from_micros(echo.stamp));
        let (role, term) = (advert.role, advert.term);
        let outcome = self.peers.record(advert, answers, now);
        // A peer that cannot hear us proves nothing, yet draws the VMs to itself. Answering a recording does no harm.
        if role == Role::Active && self.role == Role::Active && outcome != Err(Ignored::Replayed) {
            self.announce_until = now + ANNOUNCE_FOR;
        }
        outcome.inspect(|()| self.highest_term = self.highest_term.max(term))
    }

    /// Call it by [`Self::deadline`], and whenever something has changed.
    pub fn decide(&mut self, seen: Observation) -> Decision {
        let Observation { now, able, fitness, frames } = seen;
        self.fitness = fitness;
        let previous = self.previous.replace(seen).unwrap_or(seen);
        let was_alone = self.is_alone();
        self.peers.expire(now);
        let stalled = now >= previous.now + HOLD;

        if self.role == Role::Active && self.is_alone() {
            self.frames_alone = self.frames_alone.saturating_add(frames.saturating_sub(previous.frames));
        }
        if !was_alone && self.is_alone() {
            self.frames_alone = 0;
        }
        // The loser of a partition may have drawn VMs to itself, and may stand down before we see it as a holder.
        let is_new = |peer: &Proven| !self.advertised_peers.contains(&(peer.advert.sender, true));
        if self.role == Role::Active && self.peers.alive().any(is_new) {
            self.announce_until = now + ANNOUNCE_FOR;
        }

        let is_fitter = |peer: &Proven| peer.advert.role == Role::Standby && peer.advert.fitness > fitness;
        let outdone = self.role == Role::Active && !stalled && self.peers.alive().any(is_fitter);
        self.outdone_since = outdone.then(|| self.outdone_since.unwrap_or(now));
        if self.outdone_since.is_some_and(|since| now >= since + OUTDONE_FOR) {
            self.aside_until = now + SILENCE;
        }

        let role = match self.role {
            _ if !able => Role::Out,
            _ if now < self.aside_until && self.sees(Role::Standby) => Role::Out,
            // After a stall, the peer may have taken over, and nothing that we remember of it can be trusted.
            _ if stalled => Role::Standby,
            Role::Out => Role::Standby,
            Role::Standby if self.may_take_over(now) => Role::Active,
            Role::Active if self.peers.alive().any(|peer| self.yields_to(&peer.advert)) => Role::Standby,
            role => role,
        };
        let changed = role != self.role || stalled;
        if changed {
            self.enter(role, now);
        }
        let due = changed || now >= self.next_advert || self.peers.known() != self.advertised_peers;
        let announce = due && role == Role::Active && (now < self.announce_until || now >= self.announced + REFRESH);
        if announce {
            self.announced = now;
        }
        Decision { role, advert: due.then(|| self.advertise(now)), announce }
    }

    pub fn deadline(&self) -> Duration {
        self.next_advert
    }

    /// Whether a peer in this role is known to be alive.
    pub fn sees(&self, role: Role) -> bool {
        self.peers.alive().any(|peer| peer.advert.role == role)
    }

    fn is_alone(&self) -> bool {
        self.peers.alive().next().is_none()
    }

    fn may_take_over(&self, now: Duration) -> bool {
        if self.is_alone() {
            return now >= self.role_since + SILENCE;
        }
        // A peer that has not yet heard that we stand may be taking over at this moment.
        self.peers.alive().all(|Proven { advert, answers }| {
            *answers >= self.role_since
                && match advert.role {
                    Role::Out => true,
                    // The last holder is preferred, as its connections may still be open; then the older process.
                    Role::Standby => (self.term, Reverse(self.id)) > (advert.term, Reverse(advert.sender)),
                    Role::Active => false,
                }
        })
    }

    /// Of two holders, the one stays that the VMs were talking to; on a quiet VLAN, the one that took over last.
    fn yields_to(&self, peer: &Advert) -> bool {
        peer.role == Role::Active && (peer.audience, peer.term, peer.sender) > (self.audience(), self.term, self.id)
    }

    fn audience(&self) -> u64 {
        self.frames_alone / FRAMES_PER_AUDIENCE
    }

    fn enter(&mut self, role: Role, now: Duration) {
        (self.role, self.role_since, self.frames_alone) = (role, now, 0);
        if role == Role::Active {
            self.highest_term = self.highest_term.saturating_add(1);
            self.term = self.highest_term;
            self.announce_until = now + ANNOUNCE_FOR;
        }
    }

    fn advertise(&mut self, now: Duration) -> Vec<u8> {
        // Rounded up, so that an echo of this stamp is never older than `role_since`.
        let micros = u64::try_from(now.as_nanos().div_ceil(1000)).unwrap_or(u64::MAX);
        self.stamp = micros.max(self.stamp.saturating_add(1));
        self.next_advert = now + INTERVAL;
        self.advertised_peers = self.peers.known();
        let (sender, stamp, role, term) = (self.id, self.stamp, self.role, self.term);
        let (fitness, audience) = (self.fitness, self.audience());
        Advert { sender, stamp, role, fitness, term, audience, echoes: self.peers.echoes() }.encode(&self.key)
    }
}
