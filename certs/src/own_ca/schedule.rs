use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::{Error, certificate::Certificate};

/// Certificates are valid from this long before they are made, for the sake of API servers whose clocks are behind.
pub const BACKDATE: SignedDuration = SignedDuration::from_hours(1);

const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

/// The periods that rotation follows. The margins shrink in proportion when the lifetimes are short.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub ca: SignedDuration,
    pub leaf: SignedDuration,
    /// How far apart the clocks of replicas and API servers may be.
    pub skew: SignedDuration,
    /// How long a CA is in the bundles before it takes over. At least three times `skew`.
    pub lead: SignedDuration,
}

impl Schedule {
    pub fn new(ca: Duration, leaf: Duration) -> Result<Self, Error> {
        let checked = |of, given: Duration, least| {
            SignedDuration::try_from(given).ok().filter(|_| (least..=LONGEST).contains(&given)).ok_or(Error::Lifetime {
                of,
                given,
                least,
            })
        };
        let lifetimes = (checked("CA", ca, Duration::from_secs(30))?, checked("leaf", leaf, Duration::from_secs(10))?);
        if leaf > ca {
            return Err(Error::LeafOutlivesCa { leaf, ca });
        }
        let (ca, leaf) = lifetimes;
        let skew = SignedDuration::from_mins(5).min(leaf / 8).min(ca / 24);
        Ok(Self { ca, leaf, skew, lead: SignedDuration::from_mins(15).min(ca / 6) })
    }

    /// Two thirds through its life. A shorter lifetime, or the wider margins of a longer one, apply at once.
    pub fn needs_rotation(&self, ca: &Certificate, now: Timestamp) -> bool {
        let lifetime = (ca.not_after.duration_since(ca.not_before) - BACKDATE).min(self.ca);
        now.duration_since(ca.not_before) - BACKDATE >= lifetime * 2 / 3 || !self.is_safely_valid(ca, now)
    }

    /// Whether some clock may still find it valid.
    pub fn may_be_valid(&self, ca: &Certificate, now: Timestamp) -> bool {
        ca.not_before <= now && now.duration_since(ca.not_after) <= self.skew
    }

    /// Whether every clock finds it valid, with time left to move on.
    pub fn is_safely_valid(&self, ca: &Certificate, now: Timestamp) -> bool {
        ca.not_before <= now && ca.not_after.duration_since(now) > self.skew * 2
    }
}

/// `time + span`, stopping at the ends of time.
pub fn after(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.saturating_add(span).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(ca: u64, leaf: u64) -> String {
        Schedule::new(Duration::from_secs(ca), Duration::from_secs(leaf)).unwrap_err().to_string()
    }

    #[test]
    fn refuses_lifetimes_that_leave_no_room_to_rotate() {
        assert_eq!(refusal(29, 10), "the CA lifetime is 29s, but must be between 30s and 100 years");
        assert_eq!(refusal(60, 0), "the leaf lifetime is 0ns, but must be between 10s and 100 years");
        assert_eq!(refusal(60, 61), "the leaf lifetime (61s) must not be longer than the CA lifetime (60s)");
        assert!(refusal(u64::MAX, 60).starts_with("the CA lifetime is"));
    }
}
