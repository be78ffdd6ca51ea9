//! The webhook's records of grants: reading them, and removing those that have done their work.

use std::{collections::HashMap, time::Duration};

use tokio::time::{Instant, sleep};
use tombolo_api::{grant::Grants, value::ObjectKey};
use tombolo_cluster::{Cache, GrantRecord, GrantStore, kinds::CONFIG_MAP};
use tombolo_reconcile::metrics::Metrics;

use super::{Context, stored::Stored};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);
/// How long a record is kept that nothing is seen to need. Its request may have failed, or it is another controller's.
const GRACE: Duration = Duration::from_secs(3600);

pub struct GrantRecords {
    pub store: GrantStore,
    cache: Cache<GrantRecord>,
    metrics: Metrics,
}

impl GrantRecords {
    pub fn watch(store: GrantStore, metrics: &Metrics, added: impl Fn(&ObjectKey) + Send + Sync + 'static) -> Self {
        let cache = store.watch().start_comparing(move |_, [_, new]: [Option<&GrantRecord>; 2]| {
            new.into_iter().for_each(|record| added(&record.object));
        });
        Self { store, cache, metrics: metrics.clone() }
    }

    pub fn is_synced(&self) -> bool {
        self.cache.is_synced()
    }

    /// Those of the object with this UID.
    pub fn cached(&self, uid: &str) -> Grants {
        self.cache.group(uid).iter().flat_map(|(_, record)| record.grants.clone()).collect()
    }

    pub async fn write(&self, record: &GrantRecord) -> kube::Result<()> {
        self.metrics.writing(CONFIG_MAP, "create");
        self.store.write(record).await
    }

    /// Removes the records whose grants the Infra's stored status has.
    pub async fn remove_adopted(&self, infra: &Stored) -> kube::Result<()> {
        let Some(stored) = &infra.status.grants else { return Ok(()) };
        for (key, record) in self.cache.group(&infra.owner.uid) {
            // A spec in between might drop a grant that this one brings back.
            if record.generation <= infra.generation && record.grants.is_subset(stored) {
                self.remove(&key).await?;
            }
        }
        Ok(())
    }

    /// Removes the records of an object that is known to be gone.
    pub async fn remove_all(&self, uid: &str) -> kube::Result<()> {
        for (key, _) in self.cache.group(uid) {
            self.remove(&key).await?;
        }
        Ok(())
    }

    async fn remove(&self, key: &ObjectKey) -> kube::Result<()> {
        self.metrics.writing(CONFIG_MAP, "delete");
        self.store.delete(key).await
    }
}

/// A HostedCluster's record stays while it is for what the cluster asks.
pub async fn sweep_forever(context: &Context) {
    let records = &context.grant_records;
    let mut unneeded: HashMap<ObjectKey, Instant> = HashMap::new();
    loop {
        sleep(SWEEP_PERIOD).await;
        let clusters = context.hosted.all();
        let wishes: HashMap<_, _> = clusters.iter().map(|(_, it)| (&it.0.uid, it.0.wish_grant())).collect();
        let is_needed = |record: &GrantRecord| {
            wishes.get(&record.uid).is_some_and(|wish| wish.as_ref().is_none_or(|wish| record.grants.contains(wish)))
        };
        let keys = records.cache.all().into_iter().filter(|(_, record)| !is_needed(record)).map(|(key, _)| key);
        unneeded = keys
            .map(|key| (unneeded.remove(&key).unwrap_or_else(Instant::now), key))
            .map(|(at, key)| (key, at))
            .collect();
        for (key, _) in unneeded.iter().filter(|(_, since)| since.elapsed() >= GRACE) {
            if let Err(error) = records.remove(key).await {
                tracing::warn!(%error, "cannot remove a record of grants");
                break;
            }
        }
    }
}
