//! Which objects to reconcile when something changes. A reconcile notes what it reads, so a change wakes only those
//! whose result it could alter.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, Hash, RandomState},
    marker::PhantomData,
    sync::Arc,
};

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use parking_lot::Mutex;
use tombolo_api::value::ObjectKey;

/// Something that a reconcile reads and does not own. It need not exist.
pub trait Topic: Clone + Eq + Hash + Send + 'static {}

impl<T: Clone + Eq + Hash + Send + 'static> Topic for T {}

#[derive(Clone)]
pub struct Wakeups<T> {
    sender: UnboundedSender<ObjectKey>,
    interests: Arc<Mutex<Interests>>,
    topic: PhantomData<fn(T)>,
}

/// A topic is kept as its hash. Should two ever share one, the cost is a needless reconcile.
#[derive(Default)]
struct Interests {
    hasher: RandomState,
    readers: BTreeSet<(u64, Arc<ObjectKey>)>,
    topics: HashMap<Arc<ObjectKey>, Vec<u64>>,
}

impl<T: Topic> Wakeups<T> {
    pub fn new() -> (Self, UnboundedReceiver<ObjectKey>) {
        let (sender, receiver) = mpsc::unbounded();
        (Self { sender, interests: Arc::default(), topic: PhantomData }, receiver)
    }

    pub fn wake(&self, reader: &ObjectKey) {
        // Fails only during shutdown.
        let _ = self.sender.unbounded_send(reader.clone());
    }

    pub fn changed(&self, topic: &T) {
        let interests = self.interests.lock();
        let topic = interests.hasher.hash_one(topic);
        let from_its_first = interests.readers.range((topic, Arc::new(ObjectKey::new("", "")))..);
        from_its_first.take_while(|(read, _)| *read == topic).for_each(|(_, reader)| self.wake(reader));
    }

    /// Call before reading, so that no change falls between the two.
    pub fn note(&self, reader: &ObjectKey, topic: T) {
        let interests = &mut *self.interests.lock();
        let topic = interests.hasher.hash_one(topic);
        let known = interests.topics.get_key_value(reader).map(|(shared, _)| shared.clone());
        let reader = known.unwrap_or_else(|| Arc::new(reader.clone()));
        if interests.readers.insert((topic, reader.clone())) {
            interests.topics.entry(reader).or_default().push(topic);
        }
    }

    pub fn forget(&self, reader: &ObjectKey) {
        let interests = &mut *self.interests.lock();
        let Some((reader, topics)) = interests.topics.remove_entry(reader) else { return };
        for topic in topics {
            interests.readers.remove(&(topic, reader.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_wakes_each_reader_of_its_topic_once_until_that_is_forgotten() {
        let (wakeups, mut woken) = Wakeups::new();
        let key = |name| ObjectKey::new("home", name);
        for (reader, topic) in [("a", 1), ("a", 1), ("a", 2), ("b", 1), ("c", 2), ("c", 3)] {
            wakeups.note(&key(reader), topic);
        }
        let mut readers_of = |topic| {
            wakeups.changed(&topic);
            std::iter::from_fn(|| woken.try_recv().ok()).map(|key| key.name).collect::<String>()
        };
        assert_eq!([1, 2, 3, 4].map(&mut readers_of), ["ab", "ac", "c", ""]);
        wakeups.forget(&key("a"));
        assert_eq!([1, 2].map(readers_of), ["b", "c"]);
    }
}
