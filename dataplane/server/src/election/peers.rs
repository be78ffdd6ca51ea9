//! The other processes on the VLAN, and which of them are proven to be alive.
//!
//! A signature shows who wrote an advert, not when. So an advert counts only if it echoes a recent stamp of this very
//! process. That needs no stored counter and no common clock, and no recording from before a restart can pass.

use std::{cmp::Reverse, time::Duration};

use super::{
    SILENCE,
    advert::{Advert, Echo, Ignored, MAX_ECHOES, ProcessId},
};

#[derive(Debug)]
struct Peer {
    id: ProcessId,
    /// Its highest stamp, and when that arrived.
    stamp: u64,
    heard: Duration,
    proven: Option<Proven>,
}

/// An advert that is known to be recent.
#[derive(Debug)]
pub struct Proven {
    pub advert: Advert,
    /// When we sent the advert that it echoes. The peer knows what we had said by then.
    pub answers: Duration,
}

#[derive(Debug, Default)]
pub struct Peers(Vec<Peer>);

impl Peers {
    /// Notes an advert. `answers` is when we sent the stamp that it echoes, if it echoes one.
    pub fn record(&mut self, advert: Advert, answers: Option<Duration>, now: Duration) -> Result<(), Ignored> {
        let (id, stamp) = (advert.sender, advert.stamp);
        let proven = answers.filter(|answers| now < *answers + SILENCE).map(|answers| Proven { advert, answers });
        let outcome = if proven.is_some() { Ok(()) } else { Err(Ignored::Unproven) };
        match self.0.iter_mut().find(|peer| peer.id == id) {
            Some(peer) if stamp <= peer.stamp => return Err(Ignored::Replayed),
            Some(peer) => *peer = Peer { id, stamp, heard: now, proven: proven.or(peer.proven.take()) },
            None => {
                // Recordings of dead processes must not crowd out a live one. The youngest live process is younger
                // than all of those, so it gets its echo, which makes its peer proven in turn.
                self.0.push(Peer { id, stamp, heard: now, proven });
                self.0.sort_by_key(|peer| Reverse((peer.proven.is_some(), peer.id)));
                self.0.truncate(MAX_ECHOES);
            }
        }
        outcome
    }

    pub fn expire(&mut self, now: Duration) {
        self.0.retain(|peer| now < peer.heard + SILENCE);
        for peer in &mut self.0 {
            peer.proven.take_if(|proven| now >= proven.answers + SILENCE);
        }
    }

    pub fn alive(&self) -> impl Iterator<Item = &Proven> {
        self.0.iter().filter_map(|peer| peer.proven.as_ref())
    }

    /// Who is known, and who of them is proven. A change calls for an advert at once.
    pub fn known(&self) -> Vec<(ProcessId, bool)> {
        self.0.iter().map(|peer| (peer.id, peer.proven.is_some())).collect()
    }

    pub fn echoes(&self) -> Vec<Echo> {
        self.0.iter().map(|peer| Echo { process: peer.id, stamp: peer.stamp }).collect()
    }
}
