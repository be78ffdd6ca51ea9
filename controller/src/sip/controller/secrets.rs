//! Reads the Secrets that hosts and services name. Of all others it sees only the names and versions.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::{Apis, Cache, Watch},
    reconcile::legacy::{Shell, Version},
};

use crate::sip::{
    extract::{Secret, Secrets},
    kinds::SECRET,
};

const AT_ONCE: usize = 8;

type Known = HashMap<ObjectKey, (Arc<Version>, Arc<Secret>)>;

pub struct SecretReader {
    versions: Cache<Version>,
    /// Each is at least as new as the version beside it.
    known: Arc<Mutex<Known>>,
}

impl SecretReader {
    pub fn watch(secrets: Watch, shell: &Shell) -> Self {
        let known = Arc::<Mutex<Known>>::default();
        let (outdated, triggers) = (known.clone(), shell.triggers.clone());
        let versions = secrets.metadata_only().start_comparing(move |key, _| {
            outdated.lock().remove(key);
            triggers.changed(&(SECRET, key.clone()));
        });
        Self { versions, known }
    }

    pub fn is_synced(&self) -> bool {
        self.versions.is_synced()
    }

    /// A change to any of them wakes `reader`.
    pub async fn read(&self, keys: BTreeSet<ObjectKey>, reader: &ObjectKey, shell: &Shell) -> kube::Result<Secrets> {
        keys.iter().for_each(|key| shell.triggers.depend_on(reader, (SECRET, key.clone())));
        let found: Vec<_> = stream::iter(keys).map(|key| self.one(key, shell)).buffered(AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Only a name that the API server has listed goes into a URL.
    async fn one(&self, key: ObjectKey, shell: &Shell) -> kube::Result<Option<(ObjectKey, Arc<Secret>)>> {
        let Some(version) = self.versions.get(&key) else { return Ok(None) };
        let known = self.known.lock().get(&key).cloned();
        if let Some((_, secret)) = known.filter(|(read, _)| *read == version) {
            return Ok(Some((key, secret)));
        }
        let Some(live) = SECRET.within(&shell.client, &key.namespace).get_opt(&key.name).await? else {
            return Ok(None);
        };
        let secret = Arc::new(Secret::read(&live.data));
        self.known.lock().insert(key.clone(), (version, secret.clone()));
        Ok(Some((key, secret)))
    }
}
