//! Two Infras created at the same moment can both pass the webhook. A ConfigMap for each network, in the operator's
//! namespace, lists who holds what there, and is changed only by compare-and-swap. An Infra that gives up the DHCP role
//! leaves its leases there in the same write, so its successor cannot miss them.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};
use serde::{Deserialize, Serialize};
use tombolo_api::{
    attachment::NetworkId,
    dataplane::{LEDGER_KEY, RetainedLeases, lease::Time, short_hash},
    infra::{Claim, Neighbour},
    kinds::{CONFIG_MAP, INFRA},
    meta::Meta,
    value::{Family, ObjectKey, PerFamily},
};
use tombolo_runtime::{
    cluster::{Cache, PART_LABEL, Projection, Watch},
    reconcile::{
        metrics::Metrics,
        owner::{MANAGED_BY_LABEL, MANAGER, Owner},
    },
};

use super::ledgers::{self, Ledgers};
use crate::infra::{
    observe::{Dependency, Triggers},
    problem::{Problem, Reason},
};

const NETWORK_ANNOTATION: &str = "hostedcluster.densityops.com/network";

/// Stored as JSON under the Infra's UID.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Holding {
    infra: ObjectKey,
    /// Several during a change: the old pod keeps its addresses until the new one serves.
    claims: Box<[Claim]>,
}

/// One network's ConfigMap.
#[derive(Default, PartialEq)]
struct ClaimTable {
    /// By UID. Boxed, since most tables have one and a map makes room for eleven.
    holdings: BTreeMap<String, Box<Holding>>,
    /// The UIDs whose entries cannot be read. They hold nothing, and go with the next write.
    damaged: Vec<String>,
    /// When the last of the leases that wait here ends.
    leases_until: PerFamily<Time>,
}

impl Projection for ClaimTable {
    type Source = ConfigMap;

    fn project(_: &ObjectKey, map: &ConfigMap) -> Option<Self> {
        let leases = leases_in(map, 0);
        let leases_until = PerFamily::from_fn(|family| leases.only(|it| it == family).expires());
        Some(Self { leases_until, ..map.data.as_ref().map(Self::parse).unwrap_or_default() })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        self.holdings.keys().chain(&self.damaged).cloned().collect()
    }
}

impl ClaimTable {
    fn parse(data: &BTreeMap<String, String>) -> Self {
        let holdings: BTreeMap<_, _> =
            data.iter().filter_map(|(uid, text)| Some((uid.clone(), serde_json::from_str(text).ok()?))).collect();
        Self {
            damaged: data.keys().filter(|uid| !holdings.contains_key(*uid)).cloned().collect(),
            holdings,
            leases_until: PerFamily::default(),
        }
    }

    /// After a restore from backup an Infra meets itself under its old UID. The two share their pods' names, so they
    /// cannot run side by side.
    fn others(&self, infra: &ObjectKey) -> Vec<Neighbour> {
        let holdings = self.holdings.values().filter(|holding| holding.infra != *infra);
        holdings
            .flat_map(|holding| {
                holding.claims.iter().map(|claim| Neighbour { key: holding.infra.clone(), claim: claim.clone() })
            })
            .collect()
    }

    fn claims(&self, uid: &str) -> &[Claim] {
        self.holdings.get(uid).map_or(&[], |holding| &holding.claims)
    }
}

pub struct Claims {
    api: Api<ConfigMap>,
    namespace: String,
    cache: Cache<ClaimTable>,
    ledgers: Ledgers,
    metrics: Metrics,
    triggers: Triggers,
    /// Spares this process from racing itself. Against another controller, the compare-and-swap decides.
    locks: [tokio::sync::Mutex<()>; 256],
    hasher: RandomState,
}

impl Claims {
    pub fn watch(client: &Client, namespace: String, ledgers: Ledgers, metrics: &Metrics, triggers: &Triggers) -> Self {
        let on_change = triggers.clone();
        let watch = Watch::new(client, CONFIG_MAP).within(&namespace).labelled(&format!("{PART_LABEL}=claim"));
        // Those who wait hear of every change, but a holder only of its own: many may share a network.
        let cache = watch.start_comparing(move |key, [old, new]: [Option<&ClaimTable>; 2]| {
            on_change.changed(&Dependency::Claim(key.name.clone()));
            for (one, other) in [(old, new), (new, old)] {
                let holdings = one.into_iter().flat_map(|table| &table.holdings);
                let changed =
                    holdings.filter(|(uid, holding)| other.and_then(|it| it.holdings.get(*uid)) != Some(holding));
                changed.for_each(|(_, holding)| on_change.wake(&holding.infra));
            }
        });
        let api = Api::namespaced(client.clone(), &namespace);
        Self {
            api,
            namespace,
            cache,
            ledgers,
            metrics: metrics.clone(),
            triggers: triggers.clone(),
            locks: std::array::from_fn(|_| Default::default()),
            hasher: RandomState::new(),
        }
    }

    pub fn is_synced(&self) -> bool {
        self.cache.is_synced()
    }

    pub fn holders(&self) -> impl Iterator<Item = Owner> {
        let holders = |table: Arc<ClaimTable>| -> Vec<Owner> {
            table.holdings.iter().map(|(uid, holding)| Owner::new(INFRA, holding.infra.clone(), uid)).collect()
        };
        self.cache.items().into_iter().flat_map(holders)
    }

    /// Adds `claim` to what the Infra holds on `network`, or says with whom it collides. `unlisted` is given the Infras
    /// that the table lists, and returns the claims of any others.
    pub async fn acquire(
        &self,
        owner: &Owner,
        network: &NetworkId,
        claim: &Claim,
        unlisted: impl Fn(BTreeSet<&ObjectKey>) -> Vec<Neighbour>,
    ) -> kube::Result<Result<(), Problem>> {
        let key = ObjectKey::new(&self.namespace, name(network));
        if self.cache.get(&key).is_some_and(|table| table.claims(&owner.uid).contains(claim)) {
            return Ok(Ok(()));
        }
        self.triggers.depend_on(&owner.key, Dependency::Claim(key.name.clone()));
        let mut outcome = Ok(());
        let edit = |table: &ClaimTable| {
            let mut claims = table.claims(&owner.uid).to_vec();
            let listed = table.holdings.values().map(|holding| &holding.infra).collect();
            let others = [table.others(&owner.key), unlisted(listed)];
            outcome = conflict(owner, claim, &others.concat(), &key);
            if outcome.is_ok() && !claims.contains(claim) {
                // The rest of a claim reloads live. Of many changes of address, the first may be what still runs.
                claims.retain(|earlier| earlier.held().ne(claim.held()));
                if claims.len() > 2 {
                    claims.remove(1);
                }
                claims.push(claim.clone());
            }
            claims
        };
        self.update(&key.name, Some(network), owner, &RetainedLeases::default(), edit).await?;
        Ok(outcome)
    }

    pub fn holds_any(&self, owner: &Owner) -> bool {
        !self.cache.by_index(&owner.uid).is_empty()
    }

    /// The ConfigMaps in which it holds something.
    pub fn tables_of(&self, owner: &Owner) -> Vec<ObjectKey> {
        self.cache.by_index(&owner.uid).into_iter().map(|(key, _)| key).collect()
    }

    /// Gives up everything but `kept`. Unless the Infra `has_moved`, another table is its own link's, under a name
    /// that an earlier spelling gave.
    pub async fn release(
        &self,
        owner: &Owner,
        kept: Option<(&NetworkId, &Claim)>,
        has_moved: bool,
    ) -> kube::Result<()> {
        let stays = |family| !has_moved && serves_dhcp(kept.map(|(_, claim)| claim), family);
        for (key, table) in self.cache.by_index(&owner.uid) {
            let kept = kept.filter(|(network, _)| name(network) == key.name).map(|(_, claim)| claim);
            let edit = |table: &ClaimTable| {
                table.claims(&owner.uid).iter().filter(|&claim| Some(claim) == kept).cloned().collect::<Vec<_>>()
            };
            let (before, after) = (table.claims(&owner.uid), edit(&table));
            if after != before || !table.damaged.is_empty() {
                let ends = |family| serves_dhcp(before, family) && !serves_dhcp(&after, family) && !stays(family);
                let leases = match Family::ALL.into_iter().any(ends) {
                    true => self.ledgers.leases_of(owner).await?.only(ends),
                    false => RetainedLeases::default(),
                };
                self.update(&key.name, None, owner, &leases, edit).await?;
            }
        }
        Ok(())
    }

    /// The leases that wait for `successor`, which has acquired the network's DHCP role in the families that `serves`
    /// picks, and the table that has them.
    pub async fn retained_leases(
        &self,
        network: &NetworkId,
        successor: &Owner,
        serves: impl Fn(Family) -> bool,
    ) -> kube::Result<Option<(RetainedLeases, ConfigMap)>> {
        let cached = self.cache.get(&ObjectKey::new(&self.namespace, name(network)));
        let has_none = |family| {
            let is_current = |table: &ClaimTable| serves_dhcp(table.claims(&successor.uid), family);
            cached.as_ref().is_some_and(|table| is_current(table) && table.leases_until.get(family).is_none())
        };
        if Family::ALL.into_iter().all(|family| !serves(family) || has_none(family)) {
            return Ok(None);
        }
        let live = self.api.get_opt(&name(network)).await?;
        let found = live.map(|table| (leases_in(&table, ledgers::now()).only(&serves), table));
        Ok(found.filter(|(leases, _)| leases.expires().is_some()))
    }

    /// Drops the leases of these families, and those that have ended.
    pub async fn drop_retained_leases(&self, table: ConfigMap, families: &[Family]) -> kube::Result<()> {
        let rest = leases_in(&table, ledgers::now()).only(|family| !families.contains(&family));
        self.write(ConfigMap { binary_data: stored(&rest), ..table }).await
    }

    /// Drops a network's retained leases of each family once they have all ended, and returns when the next will have.
    pub async fn expire_retained_leases(&self) -> kube::Result<Option<Time>> {
        let (all, now) = (self.cache.all(), ledgers::now());
        for (key, _) in all.iter().filter(|(_, table)| table.leases_until.iter().any(|until| *until <= now)) {
            let live = self.api.get_opt(&key.name).await?;
            if let Some(table) = live.filter(|it| it.binary_data != stored(&leases_in(it, now))) {
                self.drop_retained_leases(table, &[]).await?;
            }
        }
        Ok(all.iter().flat_map(|(_, table)| table.leases_until).filter(|until| *until > now).min())
    }

    /// Sets the owner's claims to what `edit` makes of the live table.
    async fn update(
        &self,
        name: &str,
        network: Option<&NetworkId>,
        owner: &Owner,
        leases: &RetainedLeases,
        mut edit: impl FnMut(&ClaimTable) -> Vec<Claim>,
    ) -> kube::Result<()> {
        let _lock = self.locks[self.hasher.hash_one(name) as usize % self.locks.len()].lock().await;
        // The first on a network need not read: if another was faster, creating fails.
        if self.cache.get(&ObjectKey::new(&self.namespace, name)).is_none() && network.is_some() {
            match self.swap(blank(name, network), owner, leases, &mut edit).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                result => return result,
            }
        }
        let live = self.api.get_opt(name).await?;
        self.swap(live.unwrap_or_else(|| blank(name, network)), owner, leases, edit).await
    }

    async fn swap(
        &self,
        mut object: ConfigMap,
        owner: &Owner,
        leases: &RetainedLeases,
        edit: impl FnOnce(&ClaimTable) -> Vec<Claim>,
    ) -> kube::Result<()> {
        let data = object.data.get_or_insert_default();
        let table = ClaimTable::parse(data);
        let claims = edit(&table);
        if claims == table.claims(&owner.uid) && table.damaged.is_empty() {
            return Ok(());
        }
        data.retain(|uid, _| table.holdings.contains_key(uid));
        if claims.is_empty() {
            data.remove(&owner.uid);
        } else {
            let holding = serde_json::to_string(&Holding { infra: owner.key.clone(), claims: claims.into() });
            data.insert(owner.uid.clone(), holding.map_err(kube::Error::SerdeError)?);
        }
        if leases.expires().is_some() {
            object.binary_data = stored(&leases_in(&object, ledgers::now()).and(leases));
        }
        self.write(object).await
    }

    /// The ConfigMap goes with its last holder and lease.
    async fn write(&self, object: ConfigMap) -> kube::Result<()> {
        let name = &object.name_any();
        let is_empty = object.data.as_ref().is_none_or(BTreeMap::is_empty) && object.binary_data.is_none();
        self.metrics.writing(CONFIG_MAP, "claim");
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..Default::default() };
        match object.metadata.resource_version.clone() {
            None => self.api.create(&params, &object).await.map(drop),
            resource_version if is_empty => {
                let unchanged = DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
                self.api.delete(name, &unchanged).await.map(drop)
            }
            Some(_) => self.api.replace(name, &params, &object).await.map(drop),
        }
    }
}

fn name(network: &NetworkId) -> String {
    format!("tombolo-claim-{}", short_hash(network.to_string().as_bytes()))
}

fn serves_dhcp<'a>(claims: impl IntoIterator<Item = &'a Claim>, family: Family) -> bool {
    claims.into_iter().any(|claim| claim.ranges.get(family).is_some())
}

/// In a table's `binaryData`.
fn leases_key(family: Family) -> &'static str {
    family.pick(LEDGER_KEY, "leases6")
}

/// The leases that wait in a table, and have not ended by `now`.
fn leases_in(table: &ConfigMap, now: Time) -> RetainedLeases {
    let bytes = |family| Some(table.binary_data.as_ref()?.get(leases_key(family))?.0.as_slice());
    RetainedLeases::of(PerFamily::from_fn(bytes), now)
}

fn stored(leases: &RetainedLeases) -> Option<BTreeMap<String, ByteString>> {
    let entry = |family| Some((leases_key(family).to_owned(), ByteString(leases.encode(family)?)));
    PerFamily::from_fn(entry).non_empty().map(BTreeMap::from_iter)
}

fn blank(name: &str, network: Option<&NetworkId>) -> ConfigMap {
    let annotations = network.map(|network| [(NETWORK_ANNOTATION.to_owned(), network.to_string())].into());
    let metadata = ObjectMeta { name: Some(name.to_owned()), annotations, ..Default::default() };
    let labels = [(MANAGED_BY_LABEL, MANAGER), (PART_LABEL, "claim")];
    ConfigMap { metadata: metadata.with_labels(labels), ..Default::default() }
}

/// Whoever reads the Infra's status may have no right to other namespaces, so a holder there is not named.
fn conflict(owner: &Owner, claim: &Claim, others: &[Neighbour], table: &ObjectKey) -> Result<(), Problem> {
    let first = others.iter().find_map(|other| Some((other, claim.collisions(&other.claim).into_iter().next()?)));
    let Some((other, collision)) = first else { return Ok(()) };
    let holder = if other.key.namespace == owner.key.namespace {
        format!("Infra {}", other.key)
    } else {
        format!("an Infra in another namespace (see ConfigMap {table})")
    };
    let message = format!("{}; this one is served once the other is changed or deleted", collision.error(&holder));
    Err(Problem::new(Reason::Conflict, message))
}
