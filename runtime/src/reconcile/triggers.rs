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
pub trait Dependency: Clone + Eq + Hash + Send + 'static {}

impl<T: Clone + Eq + Hash + Send + 'static> Dependency for T {}

#[derive(Clone)]
pub struct Triggers<T> {
    sender: UnboundedSender<ObjectKey>,
    index: Arc<Mutex<Index>>,
    dependency: PhantomData<fn(T)>,
}

/// A dependency is kept as its hash. Should two ever share one, the cost is a needless reconcile.
#[derive(Default)]
struct Index {
    hasher: RandomState,
    readers: BTreeSet<(u64, Arc<ObjectKey>)>,
    dependencies: HashMap<Arc<ObjectKey>, Vec<u64>>,
}

impl<T: Dependency> Triggers<T> {
    pub fn new() -> (Self, UnboundedReceiver<ObjectKey>) {
        let (sender, receiver) = mpsc::unbounded();
        (Self { sender, index: Arc::default(), dependency: PhantomData }, receiver)
    }

    pub fn wake(&self, reader: &ObjectKey) {
        // Fails only during shutdown.
        let _ = self.sender.unbounded_send(reader.clone());
    }

    pub fn changed(&self, dependency: &T) {
        let index = self.index.lock();
        let dependency = index.hasher.hash_one(dependency);
        let from_its_first = index.readers.range((dependency, Arc::new(ObjectKey::new("", "")))..);
        from_its_first.take_while(|(read, _)| *read == dependency).for_each(|(_, reader)| self.wake(reader));
    }

    /// Call before reading, so that no change falls between the two.
    pub fn depend_on(&self, reader: &ObjectKey, dependency: T) {
        let index = &mut *self.index.lock();
        let dependency = index.hasher.hash_one(dependency);
        let known = index.dependencies.get_key_value(reader).map(|(shared, _)| shared.clone());
        let reader = known.unwrap_or_else(|| Arc::new(reader.clone()));
        if index.readers.insert((dependency, reader.clone())) {
            index.dependencies.entry(reader).or_default().push(dependency);
        }
    }

    pub fn forget(&self, reader: &ObjectKey) {
        let index = &mut *self.index.lock();
        let Some((reader, dependencies)) = index.dependencies.remove_entry(reader) else { return };
        for dependency in dependencies {
            index.readers.remove(&(dependency, reader.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_wakes_each_reader_of_its_topic_once_until_that_is_forgotten() {
        let (triggers, mut woken) = Triggers::new();
        let key = |name| ObjectKey::new("home", name);
        for (reader, dependency) in [("a", 1), ("a", 1), ("a", 2), ("b", 1), ("c", 2), ("c", 3)] {
            triggers.depend_on(&key(reader), dependency);
        }
        let mut readers_of = |dependency| {
            triggers.changed(&dependency);
            std::iter::from_fn(|| woken.try_recv().ok()).map(|key| key.name).collect::<String>()
        };
        assert_eq!([1, 2, 3, 4].map(&mut readers_of), ["ab", "ac", "c", ""]);
        triggers.forget(&key("a"));
        assert_eq!([1, 2].map(readers_of), ["b", "c"]);
    }
}
