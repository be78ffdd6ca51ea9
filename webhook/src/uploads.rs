//! Bounds the memory of the reviews in flight. Anyone who reaches the port can send one, with no credentials.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

/// For bodies as they arrive, and until they are decoded.
const BUFFERED_BYTES: usize = 48 << 20;
/// For decoded reviews, which are copied a few times as they are evaluated.
const DECODED_BYTES: usize = 64 << 20;
/// What a value takes while it is decoded, beyond its text.
const BYTES_PER_VALUE: usize = 140;
/// A review of this size or less, as nearly all are, never waits behind a larger one.
const SMALL: usize = 256 << 10;
const SMALL_DECODED_BYTES: usize = 16 << 20;

pub struct Budget {
    uploads: Mutex<Uploads>,
    small: Semaphore,
    large: Semaphore,
}

#[derive(Default)]
struct Uploads {
    next_id: u64,
    bytes: usize,
    open: HashMap<u64, Entry>,
}

struct Entry {
    bytes: usize,
    began: Instant,
    evicted: Arc<Notify>,
}

/// A body's share of the budget, until it is dropped.
pub struct Upload<'a> {
    budget: &'a Budget,
    id: u64,
    evicted: Arc<Notify>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            uploads: Mutex::default(),
            small: Semaphore::new(SMALL_DECODED_BYTES),
            large: Semaphore::new(DECODED_BYTES),
        }
    }
}

impl Budget {
    pub fn begin(&self) -> Upload<'_> {
        let (mut uploads, evicted) = (self.lock(), Arc::<Notify>::default());
        uploads.next_id += 1;
        let id = uploads.next_id;
        uploads.open.insert(id, Entry { bytes: 0, began: Instant::now(), evicted: evicted.clone() });
        Upload { budget: self, id, evicted }
    }

    /// Waits for room to decode a body.
    pub async fn decode(&self, bytes: usize, values: usize) -> Option<SemaphorePermit<'_>> {
        let size = (bytes + values * BYTES_PER_VALUE).min(DECODED_BYTES);
        let lane = if size <= SMALL { &self.small } else { &self.large };
        lane.acquire_many(size.try_into().ok()?).await.ok()
    }

    fn lock(&self) -> MutexGuard<'_, Uploads> {
        self.uploads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Upload<'_> {
    /// Notes that it holds this much now. Refusing the newcomer would let stalled uploads lock the API server out, so
    /// room is taken from those that have held the most for the longest. The API server's arrive in milliseconds.
    pub fn holds(&self, bytes: usize) {
        let uploads = &mut *self.budget.lock();
        let Some(entry) = uploads.open.get_mut(&self.id) else { return };
        uploads.bytes = uploads.bytes + bytes - std::mem::replace(&mut entry.bytes, bytes);
        let now = Instant::now();
        while uploads.bytes > BUFFERED_BYTES {
            let cost = |entry: &Entry| entry.bytes as u128 * (1 + (now - entry.began).as_micros());
            let worst = uploads.open.iter().max_by_key(|(_, entry)| cost(entry)).map(|(id, _)| *id);
            let Some(entry) = worst.and_then(|id| uploads.open.remove(&id)) else { return };
            uploads.bytes -= entry.bytes;
            entry.evicted.notify_one();
        }
    }

    /// Ends once its room has been taken.
    pub async fn evicted(&self) {
        self.evicted.notified().await;
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        let uploads = &mut *self.budget.lock();
        uploads.bytes -= uploads.open.remove(&self.id).map_or(0, |entry| entry.bytes);
    }
}
