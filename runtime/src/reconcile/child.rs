//! What is kept of an object that a controller has made. These are most of a controller's memory.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
};

use miniz_oxide::{deflate::compress_to_vec, inflate::decompress_to_vec};
use parking_lot::Mutex;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Map, Value};
use tombolo_api::{
    meta::{self, Meta},
    value::ObjectKey,
};

use crate::{cluster::Projection, reconcile::owner};

/// The fields of the metadata that are in [`Marks`].
const MARKS: [&str; 2] = ["labels", "ownerReferences"];
/// Deflate's default. For objects this small it takes a few microseconds more than the fastest, and saves a tenth.
const LEVEL: u8 = 6;

static ALL_MARKS: LazyLock<Mutex<HashSet<Arc<Marks>>>> = LazyLock::new(Mutex::default);

/// An object as it is.
#[derive(PartialEq)]
pub struct Child {
    marks: Arc<Marks>,
    pub(super) is_terminating: bool,
    /// The rest, but for its key, as deflated JSON.
    packed: Box<[u8]>,
}

/// Half of a small child, and the same in most children of one owner. So each is kept once.
#[derive(PartialEq, Eq, Hash)]
struct Marks {
    owner: ObjectKey,
    owner_uid: String,
    json: Box<str>,
}

impl Marks {
    fn share(self) -> Arc<Self> {
        let all = &mut *ALL_MARKS.lock();
        all.get(&self).cloned().unwrap_or_else(|| {
            let new = Arc::new(self);
            all.insert(new.clone());
            new
        })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let all = &mut *ALL_MARKS.lock();
        // The set's, and this one.
        if Arc::strong_count(&self.marks) == 2 {
            all.remove(&self.marks);
        }
    }
}

impl Child {
    pub fn owner(&self) -> &ObjectKey {
        &self.marks.owner
    }

    pub(super) fn owner_uid(&self) -> &str {
        &self.marks.owner_uid
    }

    /// `key` is its own.
    pub(super) fn object(&self, key: &ObjectKey) -> Value {
        let json = decompress_to_vec(&self.packed).unwrap_or_default();
        let mut object: Value = serde_json::from_slice(&json).unwrap_or_default();
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.extend(serde_json::from_str::<Map<_, _>>(&self.marks.json).unwrap_or_default());
            let names = [("namespace", &key.namespace), ("name", &key.name)].into_iter().filter(|it| !it.1.is_empty());
            metadata.extend(names.map(|(field, name)| (field.to_owned(), name.as_str().into())));
        }
        object
    }
}

impl Projection for Child {
    type Source = Value;

    fn project(_: &ObjectKey, object: &Value) -> Option<Self> {
        let metadata = meta::of(object);
        let text = |fields| serde_json::to_string(&fields).ok();
        // Copies, since shrinking in place would leave a gap behind each one.
        let marks = Marks {
            owner: owner::key_in(&metadata)?,
            owner_uid: owner::uid_in(&metadata)?.to_owned(),
            json: text(Fields(&object["metadata"], |name| MARKS.contains(&name)))?.as_str().into(),
        };
        let packed = compress_to_vec(text(Fields(object, is_kept))?.as_bytes(), LEVEL).as_slice().into();
        Some(Self { marks: marks.share(), is_terminating: metadata.is_terminating(), packed })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.owner_uid().to_owned()]
    }
}

/// Of an object and of its metadata. A list omits the type. The version changes with fields that we do not see: a
/// ledger's `binaryData` is the data plane's, and a write to it must wake nobody.
fn is_kept(field: &str) -> bool {
    !matches!(field, "apiVersion" | "kind" | "resourceVersion" | "binaryData")
}

/// Some fields of an object. Its metadata goes without its key and its [`MARKS`].
struct Fields<'a>(&'a Value, fn(&str) -> bool);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(object, is_picked), mut picked) = (self, serializer.serialize_map(None)?);
        let is_own = |name: &str| is_kept(name) && !MARKS.contains(&name) && !matches!(name, "namespace" | "name");
        for (name, value) in object.as_object().into_iter().flatten().filter(|(name, _)| is_picked(name)) {
            match name.as_str() {
                "metadata" => picked.serialize_entry(name, &Fields(value, is_own))?,
                _ => picked.serialize_entry(name, value)?,
            }
        }
        picked.end()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tombolo_api::kinds::INFRA;

    use super::*;
    use crate::reconcile::owner::Owner;

    fn child(owner_uid: &str, key: &ObjectKey) -> (Value, Child) {
        let metadata = Owner::new(INFRA, ObjectKey::new("home", "one"), owner_uid).metadata(key);
        let object = json!({"metadata": metadata, "data": {"name": "a", "labels": "b"}});
        let mut served = object.clone();
        (served["kind"], served["metadata"]["resourceVersion"]) = ("ConfigMap".into(), "7".into());
        (object, Child::read(key, &served).unwrap())
    }

    #[test]
    fn a_child_comes_back_whole_but_for_its_type_and_version() {
        for key in [ObjectKey::new("home", "a"), ObjectKey::new("elsewhere", "a"), ObjectKey::new("", "a")] {
            let (object, child) = child("whole", &key);
            assert_eq!(child.object(&key), object);
        }
    }

    #[test]
    fn children_of_one_owner_share_their_marks_until_the_last_goes() {
        let kept = || ALL_MARKS.lock().iter().filter(|marks| marks.owner_uid == "shared").count();
        let [first, second] = ["a", "b"].map(|name| child("shared", &ObjectKey::new("home", name)).1);
        assert!(Arc::ptr_eq(&first.marks, &second.marks));
        drop(first);
        assert_eq!(kept(), 1);
        drop(second);
        assert_eq!(kept(), 0);
    }
}
