//! Finds out whether an upstream forwards our domain to us. Such a server asks us for the very name that we ask it about,
//! and without the lease's address neither would ever get an answer.
//!
//! Most resolvers drop the loop mark, and a source address alone proves nothing. So we ask for a name that no client
//! can guess, and see from where it comes back.

use std::net::IpAddr;

use parking_lot::Mutex;
use tombolo_net::WireName;

use super::SearchDomain;

const MAX_SOURCES: usize = 32;

#[derive(Debug)]
pub struct Delegation {
    pub probe: WireName,
    sources: Mutex<Vec<IpAddr>>,
}

impl Delegation {
    pub fn new(domain: &SearchDomain) -> Option<Self> {
        let probe = domain.name_of(format!("{:016x}", rand::random::<u64>()).as_bytes())?;
        Some(Self { probe, sources: Mutex::default() })
    }

    /// Whether `name` is the probe. If so, its source is remembered.
    pub fn note(&self, name: &WireName, source: IpAddr) -> bool {
        if *name != self.probe {
            return false;
        }
        let mut sources = self.sources.lock();
        sources.retain(|known| *known != source);
        sources.insert(0, source);
        sources.truncate(MAX_SOURCES);
        true
    }

    pub fn comes_from(&self, source: IpAddr) -> bool {
        self.sources.lock().contains(&source)
    }
}
