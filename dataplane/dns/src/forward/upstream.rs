use std::{
    net::SocketAddr,
    sync::atomic::AtomicBool,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Semaphore;

use crate::wire::EdnsMode;

/// How long we go by what an upstream has shown of its EDNS support.
const EDNS_MODE_MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpstreamHealth {
    pub address: SocketAddr,
    /// False from when it stops answering until it answers again.
    pub up: bool,
}

/// A server that we forward to, and what we remember of it.
#[derive(Debug)]
pub struct Upstream {
    pub address: SocketAddr,
    /// Bounds the sockets open to it, which outlive a query that another upstream has answered.
    pub sockets: Semaphore,
    /// Whether it has ever answered the check of a host's name.
    pub answers_for_hosts: AtomicBool,
    memory: Mutex<Memory>,
    up: Gauge,
}

#[derive(Debug, Default)]
struct Memory {
    last_heard: Option<Instant>,
    /// While it is down: when it was marked so, or last probed.
    down: Option<Instant>,
    /// While it is down: when the first query that it missed was sent.
    silent_since: Option<Instant>,
    /// When it last replied to the first copy of a query that had our mark.
    took_mark: Option<Instant>,
    /// What it replied to after it had ignored a richer EDNS mode, and when.
    fallback: Option<(EdnsMode, Instant)>,
}

impl Upstream {
    pub fn new(address: SocketAddr, sockets: usize, up: Gauge) -> Self {
        up.set(1);
        Self {
            address,
            sockets: Semaphore::new(sockets),
            answers_for_hosts: false.into(),
            memory: Mutex::default(),
            up,
        }
    }

    pub fn health(&self) -> UpstreamHealth {
        UpstreamHealth { address: self.address, up: self.memory.lock().down.is_none() }
    }

    pub fn is_quiet(&self, quiet: Duration, now: Instant) -> bool {
        self.memory.lock().last_heard.is_none_or(|heard| now.saturating_duration_since(heard) >= quiet)
    }

    pub fn heard(&self, now: Instant) {
        let mut memory = self.memory.lock();
        (memory.last_heard, memory.silent_since) = (Some(now), None);
        if memory.down.take().is_some() {
            self.up.set(1);
            tracing::info!(upstream = %self.address, "the upstream DNS server answers again");
        }
    }

    /// A query sent at `asked` has had no reply. If others have had one since, the fault lies with the name.
    pub fn missed(&self, asked: Instant, now: Instant) {
        let mut memory = self.memory.lock();
        if memory.down.is_none() && memory.last_heard.is_none_or(|heard| heard < asked) {
            (memory.down, memory.silent_since) = (Some(now), Some(asked));
            self.up.set(0);
            tracing::warn!(upstream = %self.address, "the upstream DNS server does not answer");
        }
    }

    /// Whether it has left queries unanswered for so long that it is not merely slow.
    pub fn has_been_silent(&self, time: Duration, now: Instant) -> bool {
        self.memory.lock().silent_since.is_some_and(|since| now.saturating_duration_since(since) >= time)
    }

    /// The EDNS mode to start with, if it drops richer ones.
    pub fn fallback_edns_mode(&self, now: Instant) -> Option<EdnsMode> {
        let fallback = self.memory.lock().fallback;
        fallback
            .filter(|(_, since)| now.saturating_duration_since(*since) < EDNS_MODE_MEMORY)
            .map(|(edns_mode, _)| edns_mode)
    }

    /// It replied to a query in `edns_mode`, having ignored copies in `first` if that is another.
    pub fn note_edns_mode(&self, first: EdnsMode, edns_mode: EdnsMode, now: Instant) {
        let mut memory = self.memory.lock();
        if matches!(edns_mode, EdnsMode::Marked(_)) {
            (memory.took_mark, memory.fallback) = (Some(now), None);
        } else if first != edns_mode
            // Otherwise a packet was lost, and no more.
            && memory.took_mark.is_none_or(|at| now.saturating_duration_since(at) >= EDNS_MODE_MEMORY)
        {
            memory.fallback = Some((edns_mode, now));
        }
    }

    /// True once in each `interval` while it is down.
    pub fn take_probe(&self, interval: Duration, now: Instant) -> bool {
        let mut memory = self.memory.lock();
        let is_due = memory.down.is_some_and(|since| now.saturating_duration_since(since) >= interval);
        if is_due {
            memory.down = Some(now);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_name_does_not_mark_a_working_upstream_down() {
        let upstream = Upstream::new(([127, 0, 0, 1], 53).into(), 1, Gauge::default());
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        upstream.heard(at(1));
        upstream.missed(at(0), at(2));
        assert!(upstream.health().up);

        upstream.missed(at(2), at(3));
        assert!(!upstream.health().up);
        let probes = [7, 8, 9, 13].map(|second| upstream.take_probe(Duration::from_secs(5), at(second)));
        assert_eq!(probes, [false, true, false, true]);
    }
}
