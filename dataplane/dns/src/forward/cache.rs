use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use crate::wire::Answer;

/// What an entry costs besides its key and records: slots in the map and the queue, the `Answer`, malloc's headers.
const OVERHEAD: usize = 320;

/// Answers by question, bounded in bytes.
///
/// The oldest entry goes first, unless it was read since its last turn. So a flood of names that are asked once does not
/// push out those in use.
#[derive(Debug)]
pub struct Cache {
    entries: HashMap<Arc<[u8]>, Entry>,
    /// Each key of `entries`, once.
    queue: VecDeque<Arc<[u8]>>,
    bytes: usize,
    capacity: usize,
}

#[derive(Debug)]
struct Entry {
    answer: Arc<Answer>,
    stored: Instant,
    was_read: bool,
}

impl Entry {
    fn age_if_fresh(&self, now: Instant) -> Option<Duration> {
        Some(now.saturating_duration_since(self.stored)).filter(|age| *age < self.answer.lifetime())
    }
}

fn cost(key: &[u8], answer: &Answer) -> usize {
    OVERHEAD + key.len() + answer.size()
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        Self { entries: HashMap::new(), queue: VecDeque::new(), bytes: 0, capacity }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// An answer that is still fresh, and its age.
    pub fn get(&mut self, key: &[u8], now: Instant) -> Option<(&Answer, Duration)> {
        let entry = self.entries.get_mut(key)?;
        let age = entry.age_if_fresh(now)?;
        entry.was_read = true;
        Some((&entry.answer, age))
    }

    pub fn insert(&mut self, key: Arc<[u8]>, answer: Arc<Answer>, now: Instant) {
        let added = cost(&key, &answer);
        if answer.lifetime().is_zero() || added > self.capacity / 16 {
            return;
        }
        self.bytes += added;
        match self.entries.get_mut(&key) {
            Some(entry) => {
                self.bytes -= cost(&key, &entry.answer);
                *entry = Entry { answer, stored: now, was_read: true };
            }
            None => {
                self.entries.insert(key.clone(), Entry { answer, stored: now, was_read: false });
                self.queue.push_back(key);
            }
        }
        self.shrink(now);
    }

    fn shrink(&mut self, now: Instant) {
        while self.bytes > self.capacity
            && let Some(key) = self.queue.pop_front()
            && let Some(entry) = self.entries.get_mut(&key)
        {
            if std::mem::take(&mut entry.was_read) && entry.age_if_fresh(now).is_some() {
                self.queue.push_back(key);
            } else {
                self.bytes -= cost(&key, &entry.answer);
                self.entries.remove(&key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Rcode;

    fn insert(cache: &mut Cache, key: &[u8], now: Instant) {
        cache.insert(key.into(), Arc::new(Answer::failure(Rcode::ServerFailure)), now);
    }

    #[test]
    fn an_entry_lasts_exactly_its_lifetime() {
        let (mut cache, start) = (Cache::new(1 << 16), Instant::now());
        insert(&mut cache, b"key", start);
        let almost = Duration::from_millis(999);
        assert_eq!(cache.get(b"key", start + almost).map(|(_, age)| age), Some(almost));
        assert!(cache.get(b"key", start + Duration::from_secs(1)).is_none());
    }

    #[test]
    fn a_flood_stays_within_the_bound_and_spares_what_is_in_use() {
        let (mut cache, now) = (Cache::new(1 << 16), Instant::now());
        insert(&mut cache, b"popular", now);
        for number in 0..10_000_u32 {
            insert(&mut cache, &number.to_be_bytes(), now);
            assert!(cache.bytes() <= 1 << 16);
            assert!(number % 50 != 0 || cache.get(b"popular", now).is_some());
        }
        assert!(cache.get(&0_u32.to_be_bytes(), now).is_none());
        assert_eq!(cache.bytes(), cache.entries.iter().map(|(key, entry)| cost(key, &entry.answer)).sum::<usize>());
    }

    #[test]
    fn refreshing_an_entry_takes_no_more_room() {
        let (mut cache, now) = (Cache::new(1 << 16), Instant::now());
        (0..100).for_each(|_| insert(&mut cache, b"key", now));
        assert_eq!((cache.queue.len(), cache.bytes()), (1, OVERHEAD + 3));
    }
}
