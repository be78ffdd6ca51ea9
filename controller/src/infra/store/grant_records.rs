//! The webhook's records of grants: reading them, and removing those that have done their work.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::{Instant, sleep};
use tombolo_api::{
    grant::{GrantRecord, Grants, Proofs},
    kinds::CONFIG_MAP,
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{Cache, GrantStore, HostedClusters},
    reconcile::metrics::Metrics,
};

use crate::infra::observe::Queues;

const SWEEP_PERIOD: Duration = Duration::from_secs(60);
/// How long a record is kept that nothing is seen to need. Its request may have failed, or it is another controller's.
const GRACE: Duration = Duration::from_secs(3600);

/// What the records of one object come to.
#[derive(Default)]
pub struct Resolved {
    pub grants: Grants,
    /// The part of them that is in the controller's own records.
    pub lasting: Grants,
    /// The webhook's records that counted, in the order in which to remove them: a forged one must not outlast its twin.
    pub used: Vec<ObjectKey>,
    /// Whether one of those may be forged, and so counts only together with its twin. That of a create cannot be: the
    /// webhook writes it before anyone can know the UID.
    pub may_be_forged: bool,
}

impl Resolved {
    fn of<'a>(proofs: &Proofs, records: impl Iterator<Item = (&'a ObjectKey, &'a GrantRecord)>) -> Self {
        let mut records = Vec::from_iter(records);
        records.sort_by_key(|(_, record)| std::cmp::Reverse(record.grants.len()));
        let (grants, used) = proofs.resolve(&Vec::from_iter(records.iter().map(|(_, record)| *record)));
        let lasting = records.iter().filter(|(_, record)| record.proof.is_none()).flat_map(|(_, it)| it.grants.clone());
        let counted = records.iter().filter(|(_, it)| it.proof.as_deref().is_some_and(|proof| used.contains(proof)));
        let may_be_forged = counted.clone().any(|(_, it)| it.follows.is_some() || it.proof == proofs.approval);
        Self {
            grants,
            lasting: lasting.collect(),
            used: counted.map(|(key, _)| (*key).clone()).collect(),
            may_be_forged,
        }
    }

    /// The grants that hold even if some of the object's records were not among those given.
    pub fn certain(&self) -> &Grants {
        if self.may_be_forged { &self.lasting } else { &self.grants }
    }
}

pub struct GrantRecords {
    store: GrantStore,
    cache: Cache<GrantRecord>,
    metrics: Metrics,
}

impl GrantRecords {
    pub fn watch(store: GrantStore, metrics: &Metrics, queues: Queues) -> Self {
        let cache = store.watch().start_comparing(move |_, [_, new]: [Option<&GrantRecord>; 2]| {
            new.into_iter().for_each(|record| queues.wake(&record.object));
        });
        Self { store, cache, metrics: metrics.clone() }
    }

    pub fn is_synced(&self) -> bool {
        self.cache.is_synced()
    }

    /// Of the webhook's records it may lack some, so only what is [`Resolved::certain`] can be relied on.
    pub fn cached(&self, uid: &str, proofs: &Proofs) -> Resolved {
        Resolved::of(proofs, self.cache.by_index(uid).iter().map(|(key, record)| (key, record.as_ref())))
    }

    pub async fn is_granted(&self, uid: &str, proofs: &Proofs, wanted: &String) -> kube::Result<bool> {
        Ok(self.cached(uid, proofs).certain().contains(wanted)
            || self.store.granted(uid, proofs).await?.contains(wanted))
    }

    /// For each object, by its UID and proofs. The API server goes through every ConfigMap of the namespace for it.
    pub async fn read(&self, objects: &[(&str, &Proofs)]) -> kube::Result<Vec<Resolved>> {
        let all = self.store.read(&Vec::from_iter(objects.iter().map(|(uid, _)| *uid))).await?;
        let of = |&(uid, proofs): &(&str, _)| {
            Resolved::of(proofs, all.iter().filter(|(_, record)| record.uid == uid).map(|(key, record)| (key, record)))
        };
        Ok(objects.iter().map(of).collect())
    }

    pub async fn write(&self, record: &GrantRecord) -> kube::Result<()> {
        self.metrics.writing(CONFIG_MAP, "create");
        self.store.write(record).await
    }

    /// Removes the records of an object that is known to be gone.
    pub async fn remove_all(&self, uid: &str) -> kube::Result<()> {
        for (key, _) in self.cache.by_index(uid) {
            self.remove(&key).await?;
        }
        Ok(())
    }

    pub async fn remove(&self, key: &ObjectKey) -> kube::Result<()> {
        self.metrics.writing(CONFIG_MAP, "delete");
        self.store.delete(key).await
    }

    /// A hosted cluster's records stay while they are for what the cluster asks.
    pub async fn sweep_forever(&self, hosted: &HostedClusters) {
        let mut unneeded: HashMap<ObjectKey, Instant> = HashMap::new();
        loop {
            sleep(SWEEP_PERIOD).await;
            if hosted.unreadable().next().is_some() {
                continue;
            }
            let (mut requests, mut waiting) = (HashMap::new(), HashSet::new());
            hosted.for_each(|cluster| {
                requests.insert(cluster.uid.clone(), cluster.request_grant());
                waiting.extend(self.cached(&cluster.uid, &cluster.proofs).used);
            });
            let is_needed = |record: &GrantRecord| {
                requests
                    .get(&record.uid)
                    .is_some_and(|request| request.as_ref().is_none_or(|request| record.grants.contains(request)))
            };
            let mut all = self.cache.all();
            all.retain(
                |(key, record)| if record.proof.is_some() { !waiting.contains(key) } else { !is_needed(record) },
            );
            let since =
                |(key, _): (ObjectKey, _)| (key.clone(), unneeded.get(&key).copied().unwrap_or_else(Instant::now));
            unneeded = all.into_iter().map(since).collect();
            for (key, _) in unneeded.iter().filter(|(_, since)| since.elapsed() >= GRACE) {
                if let Err(error) = self.remove(key).await {
                    tracing::warn!(%error, "cannot remove a record of grants");
                    break;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_creates_record_and_the_controllers_own_count_without_a_list() {
        let key = ObjectKey::new("", "");
        let record = |proof: Option<&str>, follows: Option<&str>, grant: &str| GrantRecord {
            uid: String::new(),
            object: key.clone(),
            proof: proof.map(str::to_owned),
            follows: follows.map(str::to_owned),
            grants: [grant.to_owned()].into(),
        };
        let records = [
            record(None, None, "a"),
            record(Some("created"), None, "b"),
            record(Some("edited"), Some("created"), "c"),
            record(Some("approved"), None, "d"),
        ];
        let certain = |state: &str, approval: Option<&str>| {
            let proofs = Proofs { state: state.to_owned(), approval: approval.map(str::to_owned) };
            String::from_iter(Resolved::of(&proofs, records.iter().map(|record| (&key, record))).certain().clone())
        };
        assert_eq!(certain("created", None), "ab");
        assert_eq!([certain("edited", None), certain("created", Some("approved")), certain("other", None)], ["a"; 3]);
    }
}
