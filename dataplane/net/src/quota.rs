use std::{
    collections::{HashMap, hash_map::Entry},
    net::IpAddr,
    sync::Arc,
};

use parking_lot::Mutex;
use tombolo_api::value::Mac;

/// Who holds a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// All addresses of one network card together.
    Card(Mac),
    Address(IpAddr),
}

/// How much there is of something, and how much of it one source may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub total: usize,
    pub per_source: usize,
}

impl<A: Into<IpAddr>> From<A> for Source {
    fn from(address: A) -> Self {
        Self::Address(address.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exhausted {
    /// This source has had its share; others can still be served.
    Source,
    Total,
}

/// Shares a [`Quota`] between sources.
///
/// Besides its fixed limit, a source gets no more once it holds as much as is left. So several greedy sources still
/// leave room for a modest one.
#[derive(Clone, Debug)]
pub struct QuotaTracker(Arc<Mutex<Usage>>);

#[derive(Debug)]
struct Usage {
    per_source: usize,
    free: usize,
    held: HashMap<Source, usize>,
}

/// What one user holds, until this is dropped.
#[derive(Debug)]
pub struct Permit {
    tracker: QuotaTracker,
    source: Source,
    amount: usize,
}

impl QuotaTracker {
    pub fn new(quota: Quota) -> Self {
        Self(Arc::new(Mutex::new(Usage { per_source: quota.per_source, free: quota.total, held: HashMap::new() })))
    }

    /// A permit for one unit.
    pub fn take(&self, source: impl Into<Source>) -> Result<Permit, Exhausted> {
        let mut permit = self.empty(source);
        permit.grow(1).map(|()| permit)
    }

    /// A permit for nothing yet.
    pub fn empty(&self, source: impl Into<Source>) -> Permit {
        Permit { tracker: self.clone(), source: source.into(), amount: 0 }
    }
}

impl Permit {
    pub fn grow(&mut self, amount: usize) -> Result<(), Exhausted> {
        if amount == 0 {
            return Ok(());
        }
        let mut usage = self.tracker.0.lock();
        let held = usage.held.get(&self.source).copied().unwrap_or(0);
        let left = usage.free.checked_sub(amount).ok_or(Exhausted::Total)?;
        if held >= usage.free || held + amount > usage.per_source {
            return Err(Exhausted::Source);
        }
        usage.free = left;
        usage.held.insert(self.source, held + amount);
        self.amount += amount;
        Ok(())
    }

    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Only growing can fail.
    pub fn resize(&mut self, amount: usize) -> Result<(), Exhausted> {
        if amount >= self.amount {
            return self.grow(amount - self.amount);
        }
        let (returned, mut usage) = (self.amount - amount, self.tracker.0.lock());
        usage.free += returned;
        if let Entry::Occupied(mut held) = usage.held.entry(self.source) {
            *held.get_mut() -= returned;
            if *held.get() == 0 {
                held.remove();
            }
        }
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(tracker: &QuotaTracker, host: u8) -> Vec<Permit> {
        std::iter::from_fn(|| tracker.take([10, 0, 0, host]).ok()).collect()
    }

    #[test]
    fn greedy_sources_leave_room_for_another() {
        let tracker = QuotaTracker::new(Quota { total: 100, per_source: 40 });
        let held = [1, 2, 3, 4].map(|host| take_all(&tracker, host));
        assert_eq!(held.each_ref().map(Vec::len), [40, 30, 15, 8]);
        assert_eq!(tracker.take([10, 0, 0, 1]).unwrap_err(), Exhausted::Source);
        assert!(tracker.take([10, 0, 0, 5]).is_ok());
    }

    #[test]
    fn the_total_holds_against_any_number_of_sources_and_all_is_given_back() {
        let tracker = QuotaTracker::new(Quota { total: 100, per_source: 40 });
        let held: Vec<_> = (0..200).flat_map(|host| take_all(&tracker, host)).collect();
        assert_eq!(held.len(), 100);
        assert_eq!(tracker.take([10, 0, 1, 1]).unwrap_err(), Exhausted::Total);
        drop(held);
        let usage = tracker.0.lock();
        assert_eq!((usage.free, usage.held.len()), (100, 0));
    }
}
