//! Reads the Secrets that hosts and services name. Of all others it sees only the names and versions.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::Client;
use parking_lot::Mutex;
use tombolo_api::{kinds::SECRET, value::ObjectKey};
use tombolo_runtime::cluster::{Cache, Watch, get};

use crate::{
    optional::{Scope, Version},
    sip::secrets::{Secret, Secrets},
};

const AT_ONCE: usize = 8;

type Known = HashMap<ObjectKey, (Arc<Version>, Arc<Secret>)>;

pub struct SecretReader {
    versions: Cache<Version>,
    /// Each is at least as new as the version beside it.
    known: Arc<Mutex<Known>>,
}

impl SecretReader {
    pub fn watch(secrets: Watch, scope: &Scope) -> Self {
        let known = Arc::<Mutex<Known>>::default();
        let (outdated, triggers) = (known.clone(), scope.triggers.clone());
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
    pub async fn read(&self, keys: BTreeSet<ObjectKey>, reader: &ObjectKey, scope: &Scope) -> kube::Result<Secrets> {
        keys.iter().for_each(|key| scope.triggers.depend_on(reader, (SECRET, key.clone())));
        let reads = stream::iter(keys).map(|key| self.one(key, &scope.context.client));
        let found: Vec<_> = reads.buffered(AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Only a name that the API server has listed goes into a URL.
    async fn one(&self, key: ObjectKey, client: &Client) -> kube::Result<Option<(ObjectKey, Arc<Secret>)>> {
        let Some(version) = self.versions.get(&key) else { return Ok(None) };
        let known = self.known.lock().get(&key).cloned();
        if let Some((_, secret)) = known.filter(|(read, _)| *read == version) {
            return Ok(Some((key, secret)));
        }
        let Some(live) = get::<core::Secret>(client, &key).await? else { return Ok(None) };
        let secret = Arc::new(Secret::from(live));
        self.known.lock().insert(key.clone(), (version, secret.clone()));
        Ok(Some((key, secret)))
    }
}
