//! Which objects to reconcile when something changes. A reconcile notes what it reads, so a change wakes only those
//! whose result it could alter.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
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
    interests: Arc<Mutex<Interests<T>>>,
}

struct Interests<T> {
    readers: HashMap<T, HashSet<ObjectKey>>,
    topics: HashMap<ObjectKey, Vec<T>>,
}

impl<T: Topic> Wakeups<T> {
    pub fn new() -> (Self, UnboundedReceiver<ObjectKey>) {
        let (sender, receiver) = mpsc::unbounded();
        let interests = Interests { readers: HashMap::new(), topics: HashMap::new() };
        (Self { sender, interests: Arc::new(Mutex::new(interests)) }, receiver)
    }

    pub fn wake(&self, reader: &ObjectKey) {
        // Fails only during shutdown.
        let _ = self.sender.unbounded_send(reader.clone());
    }

    pub fn changed(&self, topic: &T) {
        self.interests.lock().readers.get(topic).into_iter().flatten().for_each(|reader| self.wake(reader));
    }

    /// Call before reading, so that no change falls between the two.
    pub fn note(&self, reader: &ObjectKey, topic: T) {
        let interests = &mut *self.interests.lock();
        if interests.readers.entry(topic.clone()).or_default().insert(reader.clone()) {
            interests.topics.entry(reader.clone()).or_default().push(topic);
        }
    }

    pub fn forget(&self, reader: &ObjectKey) {
        let interests = &mut *self.interests.lock();
        for topic in interests.topics.remove(reader).unwrap_or_default() {
            if interests.readers.get_mut(&topic).is_some_and(|readers| readers.remove(reader) && readers.is_empty()) {
                interests.readers.remove(&topic);
            }
        }
    }
}
