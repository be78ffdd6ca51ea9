use std::{
    any::Any,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::RwLock;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tombolo_api::value::ObjectKey;

/// What is kept of an object. A change that leaves the projection equal wakes nobody.
pub trait Projection: PartialEq + Send + Sync + Sized + 'static {
    /// The type of the watched objects.
    type Source: DeserializeOwned + 'static;

    /// `None` leaves the object out.
    fn project(key: &ObjectKey, object: &Self::Source) -> Option<Self>;

    fn read(key: &ObjectKey, object: &Value) -> Option<Self> {
        // Decoding a `Value` as a `Value` would copy it.
        if let Some(same) = (object as &dyn Any).downcast_ref() {
            return Self::project(key, same);
        }
        let unreadable = |error: &_| tracing::warn!(object = %key, %error, "ignoring an object that does not decode");
        Self::project(key, &Self::Source::deserialize(object).inspect_err(unreadable).ok()?)
    }

    /// The names under which [`Cache::by_index`] finds it.
    fn index_keys(&self, _key: &ObjectKey) -> Vec<String> {
        Vec::new()
    }
}

/// The projections of one watch. Clones share their contents.
pub struct Cache<T>(Arc<RwLock<Contents<T>>>);

struct Contents<T> {
    items: HashMap<Key, Arc<T>>,
    /// Sorted. Most have one member, for which a tree would take many times the memory.
    index: HashMap<Box<str>, Vec<Key>>,
    state: State,
}

/// An [`ObjectKey`] in one allocation, which takes under half as much. It sorts the same.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key(Arc<str>);

impl Key {
    fn pack(key: &ObjectKey) -> Self {
        Self([&*key.namespace, &*key.name].join("\0").into())
    }

    fn unpack(&self) -> ObjectKey {
        let (namespace, name) = self.0.split_once('\0').unwrap_or_default();
        ObjectKey::new(namespace, name)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Listing,
    Watching,
    /// The cluster does not have the kind.
    Absent,
    /// The first list has failed, and nobody waits for it.
    Unreadable,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Projection> Cache<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::new(RwLock::new(Contents { items: HashMap::new(), index: HashMap::new(), state: State::Listing })))
    }

    /// Whether the wait for the first list is over. Until then, an empty cache says nothing about the cluster.
    pub fn is_synced(&self) -> bool {
        self.0.read().state != State::Listing
    }

    /// Whether the cluster lacks the kind altogether.
    pub fn is_absent(&self) -> bool {
        self.0.read().state == State::Absent
    }

    /// Whether it says nothing still, since its watch [may fail](super::Watch::may_fail) and has yet to succeed.
    pub fn is_unreadable(&self) -> bool {
        self.0.read().state == State::Unreadable
    }

    pub fn count(&self) -> usize {
        self.0.read().items.len()
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.0.read().items.get(&Key::pack(key)).cloned()
    }

    /// In the order of their keys.
    pub fn by_index(&self, name: &str) -> Vec<(ObjectKey, Arc<T>)> {
        let contents = self.0.read();
        let keys = contents.index.get(name).into_iter().flatten();
        keys.filter_map(|key| Some((key.unpack(), contents.items.get(key)?.clone()))).collect()
    }

    /// The same without the keys, which are most of its cost.
    pub fn items_by_index(&self, name: &str) -> Vec<Arc<T>> {
        let contents = self.0.read();
        contents.index.get(name).into_iter().flatten().filter_map(|key| contents.items.get(key).cloned()).collect()
    }

    pub fn all(&self) -> Vec<(ObjectKey, Arc<T>)> {
        self.0.read().items.iter().map(|(key, item)| (key.unpack(), item.clone())).collect()
    }

    /// The same without the keys.
    pub fn items(&self) -> Vec<Arc<T>> {
        self.0.read().items.values().cloned().collect()
    }

    /// Returns the projections before and after, if they differ.
    fn set(&self, key: &ObjectKey, new: Option<T>) -> Option<[Option<Arc<T>>; 2]> {
        let (contents, packed) = (&mut *self.0.write(), Key::pack(key));
        if contents.items.get(&packed).map(Arc::as_ref) == new.as_ref() {
            return None;
        }
        let old = contents.items.remove(&packed);
        for entry in old.iter().flat_map(|old| old.index_keys(key)) {
            let Some(keys) = contents.index.get_mut(entry.as_str()) else { continue };
            if let Ok(place) = keys.binary_search(&packed) {
                keys.remove(place);
            }
            if keys.is_empty() {
                contents.index.remove(entry.as_str());
            }
        }
        let new = new.map(Arc::new);
        if let Some(new) = &new {
            for entry in new.index_keys(key) {
                let keys = contents.index.entry(entry.into()).or_insert_with(|| Vec::with_capacity(1));
                if let Err(place) = keys.binary_search(&packed) {
                    keys.insert(place, packed.clone());
                }
            }
            contents.items.insert(packed, new.clone());
        }
        Some([old, new])
    }
}

/// Where a watch puts what it sees.
pub(crate) trait Sink: Send + Sync {
    /// `None` removes the object.
    fn put(&self, key: &ObjectKey, object: Option<&Value>);

    fn is_empty(&self) -> bool;

    /// Removes the other objects of `namespace`, or of all.
    fn keep_only(&self, kept: &HashSet<ObjectKey>, namespace: Option<&str>);

    fn set_state(&self, state: State);
}

/// A cache, and what to call with the projections before and after each change.
impl<T: Projection, F: Fn(&ObjectKey, [Option<&T>; 2]) + Send + Sync> Sink for (Cache<T>, F) {
    fn put(&self, key: &ObjectKey, object: Option<&Value>) {
        let (cache, changed) = self;
        if let Some([old, new]) = cache.set(key, object.and_then(|object| T::read(key, object))) {
            changed(key, [old.as_deref(), new.as_deref()]);
        }
    }

    fn is_empty(&self) -> bool {
        let (Cache(contents), _) = self;
        contents.read().items.is_empty()
    }

    fn keep_only(&self, kept: &HashSet<ObjectKey>, namespace: Option<&str>) {
        let (Cache(contents), _) = self;
        let is_gone = |key: &ObjectKey| namespace.is_none_or(|it| it == key.namespace) && !kept.contains(key);
        let gone: Vec<_> = contents.read().items.keys().map(Key::unpack).filter(is_gone).collect();
        gone.iter().for_each(|key| self.put(key, None));
    }

    fn set_state(&self, state: State) {
        let (Cache(contents), _) = self;
        let mut contents = contents.write();
        // What was once read stays in use.
        if state != State::Unreadable || contents.state == State::Listing {
            contents.state = state;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(PartialEq)]
    struct Member(&'static str);

    impl Projection for Member {
        type Source = Value;

        fn project(_: &ObjectKey, _: &Value) -> Option<Self> {
            None
        }

        fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
            self.0.chars().map(String::from).collect()
        }
    }

    #[test]
    fn packed_keys_come_back_whole_and_sort_by_namespace_first() {
        let keys = [("", "z"), ("a", "b/c"), ("a", "z"), ("a-b", "a")].map(|(space, name)| ObjectKey::new(space, name));
        let packed = keys.each_ref().map(Key::pack);
        assert!(keys.is_sorted() && packed.is_sorted());
        assert_eq!(packed.each_ref().map(Key::unpack), keys);
    }

    #[test]
    fn index_entries_follow_their_members_in_order_and_go_with_the_last() {
        let cache = Cache::new();
        let set = |name, entries: Option<_>| cache.set(&ObjectKey::new("", name), entries.map(Member)).is_some();
        let members = |entry| cache.by_index(entry).into_iter().map(|(key, _)| key.name).collect::<String>();
        assert!(set("c", Some("xx")) && set("a", Some("xy")) && set("b", Some("x")) && !set("b", Some("x")));
        assert_eq!(["x", "y"].map(members), ["abc", "a"]);
        assert!(set("a", Some("z")) && set("c", None));
        assert_eq!(["x", "y", "z"].map(members), ["b", "", "a"]);
        assert_eq!(cache.0.read().index.len(), 2);
    }
}
