//! Keeps leases from being lost with a ConfigMap or with their Infra.
//!
//! A ledger has no owner reference, or a foreground deletion would take it while its pod still serves. A namespace's
//! deletion takes it all the same, so what a deleted one last held is remembered.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{Api, api::PostParams};
use serde::Deserialize;
use serde_json::Value;
use tombolo_api::{
    dataplane::{Bequest, LEDGER_KEY, lease::Time},
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{
        Cache, Projection, Watch,
        kinds::{CONFIG_MAP, INFRA},
    },
    reconcile::{children::Rendered, owner::Owner},
};

use super::{
    Context,
    render::{self, MAX_SHARDS},
};

/// Not the manager that applies the ConfigMap, whose next apply would remove the leases.
const MANAGER: &str = "tombolo-leases";

#[derive(Clone, PartialEq)]
struct Shard {
    owner: Owner,
    bytes: Arc<[u8]>,
}

impl Projection for Shard {
    type Source = Value;

    fn project(key: &ObjectKey, object: &Value) -> Option<Self> {
        let owner = Owner::legacy_of(INFRA, object).filter(|owner| owner.key.namespace == key.namespace)?;
        let names = render::names(&owner.key);
        (0..MAX_SHARDS)
            .any(|shard| names.ledger(shard) == key.name)
            .then(|| Self { owner, bytes: stored_bytes(object).into() })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.owner.uid.clone()]
    }
}

pub struct Ledgers {
    live: Cache<Shard>,
    deleted: Arc<Mutex<HashMap<ObjectKey, Shard>>>,
}

pub fn now() -> Time {
    Timestamp::now().as_second().unsigned_abs()
}

pub fn stored_bytes(map: &Value) -> Vec<u8> {
    ByteString::deserialize(&map["binaryData"][LEDGER_KEY]).unwrap_or_default().0
}

pub fn bytes_of(map: &ConfigMap) -> &[u8] {
    map.binary_data.as_ref().and_then(|data| data.get(LEDGER_KEY)).map_or(&[], |bytes| &bytes.0)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Ledgers {
    /// It fills before the children's cache of the same watch, which then wakes the owner.
    pub fn follow(watch: &mut Watch) -> Self {
        let deleted = Arc::<Mutex<HashMap<_, _>>>::default();
        let noted = deleted.clone();
        let live = watch.also_fill(move |key, [old, new]: [Option<&Shard>; 2]| match (old, new) {
            (Some(old), None) if !old.bytes.is_empty() => drop(lock(&noted).insert(key.clone(), old.clone())),
            (_, Some(new)) if !new.bytes.is_empty() => drop(lock(&noted).remove(key)),
            _ => {}
        });
        Self { live, deleted }
    }

    /// Whose ledgers exist or are remembered.
    pub fn owners(&self) -> Vec<Owner> {
        let remembered: Vec<_> = lock(&self.deleted).values().map(|shard| shard.owner.clone()).collect();
        self.live.all().iter().map(|(_, shard)| shard.owner.clone()).chain(remembered).collect()
    }

    pub fn forget(&self, owner: &Owner) {
        lock(&self.deleted).retain(|_, shard| shard.owner != *owner);
    }

    /// The leases of an Infra whose pods no longer grant any.
    pub async fn bequest(&self, owner: &Owner, context: &Context) -> Result<Bequest, kube::Error> {
        let api = Api::<ConfigMap>::namespaced(context.client.clone(), &owner.key.namespace);
        let mut shards = Vec::new();
        for (key, cached) in self.live.by_index(&owner.uid).into_iter().filter(|(_, shard)| shard.owner == *owner) {
            // The cache may lack a pod's last write.
            shards.push(api.get_opt(&key.name).await?.map_or(cached.bytes.clone(), |map| bytes_of(&map).into()));
        }
        shards.extend(lock(&self.deleted).values().filter(|it| it.owner == *owner).map(|it| it.bytes.clone()));
        Ok(Bequest::of(shards.iter().map(AsRef::as_ref), now()))
    }

    /// Makes a deleted shard again with what it held, in one write, so that no pod finds it empty.
    pub async fn restore(&self, owner: &Owner, shard: &Rendered, context: &Context) -> Result<(), kube::Error> {
        let remembered = lock(&self.deleted).get(&shard.key).filter(|it| it.owner == *owner).cloned();
        let Some(Shard { bytes, .. }) = remembered.filter(|_| self.live.get(&shard.key).is_none()) else {
            return Ok(());
        };
        let metadata = Deserialize::deserialize(&shard.object["metadata"]).map_err(kube::Error::SerdeError)?;
        let map = with_leases(ConfigMap { metadata, ..ConfigMap::default() }, bytes.to_vec());
        context.metrics.writing(CONFIG_MAP, "create");
        match Api::namespaced(context.client.clone(), &shard.key.namespace).create(&params(), &map).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            result => result.map(drop),
        }
    }
}

/// Adds a bequest to a ledger whose pods do not serve DHCP on that network yet. Returns whether it could.
pub async fn inherit(bequest: &Bequest, ledger: &[ObjectKey], context: &Context) -> Result<bool, kube::Error> {
    let mut maps = Vec::new();
    for key in ledger {
        let api = Api::<ConfigMap>::namespaced(context.client.clone(), &key.namespace);
        maps.push((api.get(&key.name).await?, api));
    }
    let stored: Vec<_> = maps.iter().map(|(map, _)| bytes_of(map)).collect();
    let Some(merged) = bequest.added_to(&stored, now()) else { return Ok(false) };
    for ((key, (map, api)), bytes) in ledger.iter().zip(maps).zip(merged) {
        context.metrics.writing(CONFIG_MAP, "apply");
        api.replace(&key.name, &params(), &with_leases(map, bytes)).await?;
    }
    Ok(true)
}

pub fn with_leases(mut map: ConfigMap, bytes: Vec<u8>) -> ConfigMap {
    map.binary_data.get_or_insert_default().insert(LEDGER_KEY.to_owned(), ByteString(bytes));
    map
}

fn params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() }
}
