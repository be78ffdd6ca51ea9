//! Brings back times that were stored by a server whose clock was fast.
//!
//! No open record is written with more time left than its term, so any more is the clock's doing.

use super::{Engine, expiry, limits::QUARANTINE_SECONDS};
use crate::lease::{ClientKey, Record, Time};

/// A time with no term beside it may stem from a longer lease time that is no longer known. Up to this much is believed.
const TOLERANCE_SECONDS: Time = 86_400;

/// For a stored time that came from some lease time, of which `longest` is the longest that we know.
pub fn cap_deadline(deadline: Time, longest: u32, now: Time) -> Time {
    let latest = expiry(now, longest);
    if deadline > latest + TOLERANCE_SECONDS { latest } else { deadline }
}

/// Keeps time that was promised earlier, with a term that shows it to be genuine.
pub(super) fn keep_promise(record: Record, until: Time, now: Time) -> Record {
    let left = u32::try_from(until.saturating_sub(expiry(now, 0))).unwrap_or(u32::MAX);
    Record { expires: record.expires.max(until), term: record.term.max(left), ..record }
}

impl Engine {
    pub(super) fn cap_expiries(&mut self, now: Time) {
        let Some(policy) = self.policy() else { return };
        let longest = self.records().map(|record| record.term).fold(policy.term, u32::max);
        let capped = |record: &Record| match record {
            _ if record.is_open() => expiry(now, record.term),
            Record { client: ClientKey::NOBODY, .. } => now + QUARANTINE_SECONDS,
            _ => cap_deadline(record.expires, longest, now),
        };
        let late: Vec<_> =
            self.records().filter(|it| it.expires > capped(it)).map(|it| (it.address, capped(it))).collect();
        if !late.is_empty() {
            tracing::info!(leases = late.len(), "shortening leases that were stored while a clock was ahead of ours");
        }
        late.into_iter().for_each(|(address, expires)| self.table.shorten(address, expires, now));
    }
}
