//! Keeps leases from being lost with a ConfigMap or with their Infra.
//!
//! A ledger has no owner reference, or a foreground deletion would take it while its pod still serves. A namespace's
//! deletion takes it all the same, so what a deleted one last held is remembered. So is what a restore from backup
//! writes over a ledger that is in use, since its pod would only write its own leases back.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use tombolo_api::{
    dataplane::{
        LEDGER_KEY, RetainedLeases,
        lease::Time,
        ledger_shard,
        shard::{self, Content},
    },
    kinds::{CONFIG_MAP, INFRA},
    value::{Family, ObjectKey},
};
use tombolo_runtime::{
    cluster::{Cache, Projection, Watch},
    reconcile::{children::Rendered, metrics::Metrics, owner::Owner},
};

use crate::infra::render::{self, MAX_SHARDS, Shards};

/// Not the manager that applies the ConfigMap, whose next apply would remove the leases.
const MANAGER: &str = "tombolo-leases";

#[derive(Clone, PartialEq)]
struct Shard {
    owner: Owner,
    bytes: Arc<[u8]>,
    /// How many shards its ledger had when it was written.
    of: u32,
}

impl Projection for Shard {
    type Source = ConfigMap;

    fn project(key: &ObjectKey, map: &ConfigMap) -> Option<Self> {
        let owner = Owner::of(INFRA, &map.metadata).filter(|owner| owner.key.namespace == key.namespace)?;
        let (_, number) = render::names(&owner.key).shard_named(&key.name)?;
        let bytes = ledger_shard(map);
        let of = if let Content::Leases(header, _) = shard::decode(bytes) { header.shards } else { 0 };
        (number < MAX_SHARDS).then(|| Self { owner, bytes: bytes.into(), of })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.owner.uid.clone()]
    }
}

#[derive(Clone)]
pub struct Ledgers {
    client: Client,
    metrics: Metrics,
    live: Cache<Shard>,
    deleted: Arc<Mutex<HashMap<ObjectKey, Shard>>>,
    /// Before and after a write that gave it both other leases and another owner.
    overwritten: Arc<Mutex<HashMap<ObjectKey, [Shard; 2]>>>,
}

pub fn now() -> Time {
    Timestamp::now().as_second().unsigned_abs()
}

impl Ledgers {
    /// It fills before the children's cache of the same watch, which then wakes the owner.
    pub fn follow(watch: &mut Watch, client: &Client, metrics: &Metrics) -> Self {
        let deleted = Arc::<Mutex<HashMap<_, _>>>::default();
        let overwritten = Arc::<Mutex<HashMap<_, _>>>::default();
        let (noted, replaced) = (deleted.clone(), overwritten.clone());
        let live = watch.also_fill(move |key, [old, new]: [Option<&Shard>; 2]| match (old, new) {
            (Some(old), None) if !old.bytes.is_empty() => drop(noted.lock().insert(key.clone(), old.clone())),
            (Some(old), Some(new)) if old.owner != new.owner && old.bytes != new.bytes && !new.bytes.is_empty() => {
                replaced.lock().insert(key.clone(), [old.clone(), new.clone()]);
            }
            (_, Some(new)) if !new.bytes.is_empty() => drop(noted.lock().remove(key)),
            _ => {}
        });
        Self { client: client.clone(), metrics: metrics.clone(), live, deleted, overwritten }
    }

    fn api(&self, shard: &ObjectKey) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &shard.namespace)
    }

    /// Whose ledgers exist or are remembered.
    pub fn owners(&self) -> impl Iterator<Item = Owner> {
        let remembered: Vec<_> = self.deleted.lock().values().map(|shard| shard.owner.clone()).collect();
        let replaced: Vec<_> = self.overwritten.lock().values().map(|[before, _]| before.owner.clone()).collect();
        self.live.items().into_iter().map(|shard| shard.owner.clone()).chain(remembered).chain(replaced)
    }

    pub fn forget(&self, owner: &Owner) {
        self.deleted.lock().retain(|_, shard| shard.owner != *owner);
        self.overwritten.lock().retain(|_, [before, _]| before.owner != *owner);
    }

    pub fn shards_of(&self, owner: &Owner) -> Vec<ObjectKey> {
        let shards = self.live.by_index(&owner.uid).into_iter();
        shards.filter(|(_, shard)| shard.owner == *owner).map(|(key, _)| key).collect()
    }

    /// How many shards a ledger has by the word of those in `known`. A restore may have yet to bring the rest.
    pub fn length(&self, known: &[ObjectKey]) -> u32 {
        known.iter().filter_map(|key| Some(self.live.get(key)?.of)).max().unwrap_or(0)
    }

    /// Keeps both the leases of a backup and those that it was written over. The later ones win.
    pub async fn merge_restored(&self, owner: &Owner, ledger: &Shards) -> kube::Result<()> {
        let noted = |key: &ObjectKey| Some((key.clone(), self.overwritten.lock().get(key)?.clone()));
        let all: HashMap<_, _> = ledger.keys().filter_map(noted).collect();
        let own = || all.values().filter(|[before, _]| before.owner == *owner);
        let [own, restored] = [0, 1].map(|side| RetainedLeases::of(own().map(|it| it[side].bytes.as_ref()), now()));
        let leases = restored.and(&own);
        for family in Family::ALL {
            if self.inherit(&leases, family, ledger).await? {
                tracing::info!("added the {family} leases of a restored ledger");
            }
        }
        self.overwritten.lock().retain(|key, shards| all.get(key) != Some(shards));
        Ok(())
    }

    /// The leases of an Infra whose pods no longer grant any.
    pub async fn leases_of(&self, owner: &Owner) -> kube::Result<RetainedLeases> {
        let mut shards = Vec::new();
        for (key, cached) in self.live.by_index(&owner.uid).into_iter().filter(|(_, shard)| shard.owner == *owner) {
            // The cache may lack a pod's last write.
            let live = self.api(&key).get_opt(&key.name).await?;
            shards.push(live.map_or(cached.bytes.clone(), |map| ledger_shard(&map).into()));
        }
        shards.extend(self.deleted.lock().values().filter(|it| it.owner == *owner).map(|it| it.bytes.clone()));
        Ok(RetainedLeases::of(shards.iter().map(AsRef::as_ref), now()))
    }

    /// Makes a deleted shard again with what it held, in one write, so that no pod finds it empty.
    pub async fn restore(&self, owner: &Owner, shard: &Rendered) -> kube::Result<()> {
        let remembered = self.deleted.lock().get(&shard.key).filter(|it| it.owner == *owner).cloned();
        let remembered = remembered.filter(|_| self.live.get(&shard.key).is_none());
        let Some(map) = remembered.and_then(|it| Some(with_leases(shard.decode()?, it.bytes.to_vec()))) else {
            return Ok(());
        };
        self.metrics.writing(CONFIG_MAP, "create");
        match self.api(&shard.key).create(&params(), &map).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            result => result.map(drop),
        }
    }

    /// Adds one family's leases to its ledger. A pod that serves it reads them before it grants another. Returns whether
    /// there were any, and it could.
    pub async fn inherit(&self, leases: &RetainedLeases, family: Family, ledger: &Shards) -> kube::Result<bool> {
        if leases.shards(family) == 0 {
            return Ok(false);
        }
        let (ledger, mut maps) = (ledger.of(family), Vec::new());
        for key in ledger {
            maps.push(self.api(key).get(&key.name).await?);
        }
        let Some(merged) = leases.added_to(family, &Vec::from_iter(maps.iter().map(ledger_shard)), now()) else {
            return Ok(false);
        };
        for ((key, map), bytes) in ledger.iter().zip(maps).zip(merged) {
            self.metrics.writing(CONFIG_MAP, "apply");
            self.api(key).replace(&key.name, &params(), &with_leases(map, bytes)).await?;
        }
        Ok(true)
    }
}

fn with_leases(mut map: ConfigMap, bytes: Vec<u8>) -> ConfigMap {
    map.binary_data.get_or_insert_default().insert(LEDGER_KEY.to_owned(), ByteString(bytes));
    map
}

fn params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() }
}
