use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::RwLock;
use serde_json::Value;
use tombolo_api::value::ObjectKey;

/// What is kept of an object. A change that leaves the digest equal wakes nobody.
pub trait Digest: PartialEq + Send + Sync + Sized + 'static {
    /// `None` leaves the object out.
    fn read(key: &ObjectKey, object: &Value) -> Option<Self>;

    /// The names under which [`Cache::group`] finds it.
    fn groups(&self, _key: &ObjectKey) -> Vec<String> {
        Vec::new()
    }
}

/// The digests of one watch. Clones share their contents.
pub struct Cache<T>(Arc<RwLock<Contents<T>>>);

struct Contents<T> {
    items: HashMap<Arc<ObjectKey>, Arc<T>>,
    /// Sorted. Most have one member, for which a tree would take many times the memory.
    groups: HashMap<Box<str>, Vec<Arc<ObjectKey>>>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Listing,
    Watching,
    /// The cluster does not have the kind.
    Absent,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Digest> Cache<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::new(RwLock::new(Contents { items: HashMap::new(), groups: HashMap::new(), state: State::Listing })))
    }

    /// Whether the first list has arrived. Until then, an empty cache says nothing about the cluster.
    pub fn is_synced(&self) -> bool {
        self.0.read().state != State::Listing
    }

    /// Whether the cluster lacks the kind altogether.
    pub fn is_absent(&self) -> bool {
        self.0.read().state == State::Absent
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.0.read().items.get(key).cloned()
    }

    /// In the order of their keys.
    pub fn group(&self, name: &str) -> Vec<(ObjectKey, Arc<T>)> {
        let contents = self.0.read();
        let keys = contents.groups.get(name).into_iter().flatten();
        keys.filter_map(|key| Some((ObjectKey::clone(key), contents.items.get(key)?.clone()))).collect()
    }

    pub fn all(&self) -> Vec<(ObjectKey, Arc<T>)> {
        self.0.read().items.iter().map(|(key, item)| (ObjectKey::clone(key), item.clone())).collect()
    }

    /// Returns the digests before and after, if they differ.
    fn set(&self, key: &ObjectKey, new: Option<T>) -> Option<[Option<Arc<T>>; 2]> {
        let contents = &mut *self.0.write();
        if contents.items.get(key).map(Arc::as_ref) == new.as_ref() {
            return None;
        }
        let old = contents.items.remove(key);
        for group in old.iter().flat_map(|old| old.groups(key)) {
            let Some(keys) = contents.groups.get_mut(group.as_str()) else { continue };
            if let Ok(place) = keys.binary_search_by(|member| member.as_ref().cmp(key)) {
                keys.remove(place);
            }
            if keys.is_empty() {
                contents.groups.remove(group.as_str());
            }
        }
        let new = new.map(Arc::new);
        if let Some(new) = &new {
            let key = Arc::new(key.clone());
            for group in new.groups(&key) {
                let keys = contents.groups.entry(group.into()).or_default();
                if let Err(place) = keys.binary_search(&key) {
                    keys.insert(place, key.clone());
                }
            }
            contents.items.insert(key, new.clone());
        }
        Some([old, new])
    }
}

/// Where a watch puts what it sees.
pub(crate) trait Sink: Send + Sync {
    /// `None` removes the object.
    fn put(&self, key: &ObjectKey, object: Option<&Value>);

    /// Removes the other objects of `namespace`, or of all.
    fn keep_only(&self, kept: &HashSet<ObjectKey>, namespace: Option<&str>);

    fn set_state(&self, state: State);
}

/// A cache, and what to call with the digests before and after each change.
impl<T: Digest, F: Fn(&ObjectKey, [Option<&T>; 2]) + Send + Sync> Sink for (Cache<T>, F) {
    fn put(&self, key: &ObjectKey, object: Option<&Value>) {
        let (cache, changed) = self;
        if let Some([old, new]) = cache.set(key, object.and_then(|object| T::read(key, object))) {
            changed(key, [old.as_deref(), new.as_deref()]);
        }
    }

    fn keep_only(&self, kept: &HashSet<ObjectKey>, namespace: Option<&str>) {
        let (Cache(contents), _) = self;
        let is_gone = |key: &ObjectKey| namespace.is_none_or(|it| it == key.namespace) && !kept.contains(key);
        let gone: Vec<_> = contents.read().items.keys().filter(|key| is_gone(key)).cloned().collect();
        gone.iter().for_each(|key| self.put(key, None));
    }

    fn set_state(&self, state: State) {
        let (Cache(contents), _) = self;
        contents.write().state = state;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(PartialEq)]
    struct Member(&'static str);

    impl Digest for Member {
        fn read(_: &ObjectKey, _: &Value) -> Option<Self> {
            None
        }

        fn groups(&self, _: &ObjectKey) -> Vec<String> {
            self.0.chars().map(String::from).collect()
        }
    }

    #[test]
    fn groups_follow_their_members_in_order_and_go_with_the_last() {
        let cache = Cache::new();
        let set = |name, groups: Option<_>| cache.set(&ObjectKey::new("", name), groups.map(Member)).is_some();
        let members = |group| cache.group(group).into_iter().map(|(key, _)| key.name).collect::<String>();
        assert!(set("c", Some("xx")) && set("a", Some("xy")) && set("b", Some("x")) && !set("b", Some("x")));
        assert_eq!(["x", "y"].map(members), ["abc", "a"]);
        assert!(set("a", Some("z")) && set("c", None));
        assert_eq!(["x", "y", "z"].map(members), ["b", "", "a"]);
        assert_eq!(cache.0.read().groups.len(), 2);
    }
}
