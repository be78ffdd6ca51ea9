//! What the rest of the process tells the election of itself.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::advert::Fitness;

/// The services' runtime sends a heartbeat every second.
const STALE: Duration = Duration::from_secs(5);

/// Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct Liveness {
    heartbeat: watch::Sender<Option<Instant>>,
    reaches_cluster: watch::Sender<bool>,
}

impl Liveness {
    pub fn heartbeat(&self) {
        self.heartbeat.send_replace(Some(Instant::now()));
    }

    pub fn set_reaches_cluster(&self, reaches: bool) {
        self.reaches_cluster.send_replace(reaches);
    }

    pub(super) fn fitness(&self, now: Instant) -> Fitness {
        if self.heartbeat.borrow().is_none_or(|heartbeat| now >= heartbeat + STALE) {
            Fitness::Hung
        } else if *self.reaches_cluster.borrow() {
            Fitness::Healthy
        } else {
            Fitness::Isolated
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_sound_only_with_a_recent_beat_and_an_answer_from_the_cluster() {
        let (liveness, start) = (Liveness::default(), Instant::now());
        assert_eq!(liveness.fitness(start), Fitness::Hung);
        liveness.heartbeat();
        assert_eq!(liveness.fitness(start), Fitness::Isolated);
        liveness.set_reaches_cluster(true);
        assert_eq!(liveness.fitness(start), Fitness::Healthy);
        assert_eq!(liveness.fitness(Instant::now() + STALE), Fitness::Hung);
    }
}
