//! Two Infras created at the same moment can both pass the webhook. A ConfigMap for each network, in the operator's
//! namespace, lists who holds what there, and is changed only by compare-and-swap. An Infra that gives up the DHCP role
//! leaves its leases there in the same write, so its successor cannot miss them.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tombolo_api::{
    attachment::NetworkId,
    dataplane::{Bequest, lease::Time, short_hash},
    infra::{Claim, Neighbour},
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{
        Cache, Counted, PART_LABEL, Projection, Watch,
        kinds::{CONFIG_MAP, INFRA},
    },
    reconcile::{
        metrics::Metrics,
        owner::{MANAGED_BY_LABEL, MANAGER, Owner},
    },
};

use super::{
    Context,
    dependency::{Dependency, Triggers},
    ledgers,
    problem::{Problem, Reason},
    stored::Stored,
};

const NETWORK_ANNOTATION: &str = "hostedcluster.densityops.com/network";

/// Stored as JSON under the Infra's UID.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Holding {
    infra: ObjectKey,
    /// Several during a change: the old pod keeps its addresses until the new one serves.
    claims: Vec<Claim>,
}

/// One network's ConfigMap.
#[derive(Default, PartialEq)]
struct Register {
    /// By UID.
    holdings: BTreeMap<String, Holding>,
    /// The UIDs whose entries cannot be read. They hold nothing, and go with the next write.
    damaged: Vec<String>,
    /// When the last of the leases that wait here ends.
    leases_until: Option<Time>,
}

impl Projection for Register {
    type Source = Value;

    fn project(_: &ObjectKey, object: &Value) -> Option<Self> {
        let leases_until = Bequest::of([&ledgers::stored_bytes(object)[..]], 0).expires();
        Some(Self { leases_until, ..Self::parse(&Deserialize::deserialize(&object["data"]).unwrap_or_default()) })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        self.holdings.keys().chain(&self.damaged).cloned().collect()
    }
}

impl Register {
    fn parse(data: &BTreeMap<String, String>) -> Self {
        let holdings: BTreeMap<_, _> =
            data.iter().filter_map(|(uid, text)| Some((uid.clone(), serde_json::from_str(text).ok()?))).collect();
        Self {
            damaged: data.keys().filter(|uid| !holdings.contains_key(*uid)).cloned().collect(),
            holdings,
            leases_until: None,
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
    cache: Cache<Register>,
    metrics: Metrics,
    /// Spares this process from racing itself. Against another controller, the compare-and-swap decides.
    turns: [tokio::sync::Mutex<()>; 256],
    hasher: RandomState,
}

impl Claims {
    pub fn watch(client: &Client, namespace: String, metrics: &Metrics, triggers: &Triggers) -> Self {
        let triggers = triggers.clone();
        let watch = Watch::new(client, CONFIG_MAP).within(&namespace).labelled(&format!("{PART_LABEL}=claim"));
        // Those who wait hear of every change, but a holder only of its own: many may share a network.
        let cache = watch.start_comparing(move |key, [old, new]: [Option<&Register>; 2]| {
            triggers.changed(&Dependency::Claim(key.name.clone()));
            for (one, other) in [(old, new), (new, old)] {
                let holdings = one.into_iter().flat_map(|register| &register.holdings);
                let changed =
                    holdings.filter(|(uid, holding)| other.and_then(|it| it.holdings.get(*uid)) != Some(holding));
                changed.for_each(|(_, holding)| triggers.wake(&holding.infra));
            }
        });
        let api = Api::namespaced(client.clone(), &namespace);
        Self {
            api,
            namespace,
            cache,
            metrics: metrics.clone(),
            turns: std::array::from_fn(|_| Default::default()),
            hasher: RandomState::new(),
        }
    }

    pub fn is_synced(&self) -> bool {
        self.cache.is_synced()
    }

    pub fn holders(&self) -> Vec<Owner> {
        let holders = |register: &Register| -> Vec<Owner> {
            register.holdings.iter().map(|(uid, holding)| Owner::new(INFRA, holding.infra.clone(), uid)).collect()
        };
        self.cache.all().iter().flat_map(|(_, register)| holders(register)).collect()
    }

    /// Adds `claim` to what the Infra holds on `network`, or says with whom it collides.
    pub async fn acquire(
        &self,
        infra: &Stored,
        network: &NetworkId,
        claim: &Claim,
        context: &Context,
    ) -> Result<Result<(), Problem>, kube::Error> {
        let owner = &infra.owner;
        let key = ObjectKey::new(&self.namespace, name(network));
        if self.cache.get(&key).is_some_and(|register| register.claims(&owner.uid).contains(claim)) {
            return Ok(Ok(()));
        }
        context.triggers.depend_on(&owner.key, Dependency::Claim(key.name.clone()));
        let mut outcome = Ok(());
        let edit = |register: &Register| {
            let mut claims = register.claims(&owner.uid).to_vec();
            let others = [register.others(&owner.key), unlisted(&owner.key, claim, network, register, context)];
            outcome = conflict(owner, claim, &others.concat(), &key);
            if outcome.is_ok() && !claims.contains(claim) {
                // The rest of a claim reloads live. Of many changes of address, the first may be what still runs.
                claims.retain(|earlier| earlier.servers != claim.servers);
                if claims.len() > 2 {
                    claims.remove(1);
                }
                claims.push(claim.clone());
            }
            claims
        };
        self.update(&key.name, Some(network), owner, &Bequest::default(), edit).await?;
        Ok(outcome)
    }

    pub fn holds_any(&self, owner: &Owner) -> bool {
        !self.cache.by_index(&owner.uid).is_empty()
    }

    /// Gives up everything but `kept`. Unless the Infra `has_moved`, another register is its own link's, under a name
    /// that an earlier spelling gave.
    pub async fn narrow(
        &self,
        owner: &Owner,
        kept: Option<(&NetworkId, &Claim)>,
        has_moved: bool,
        context: &Context,
    ) -> Result<(), kube::Error> {
        let serves_dhcp = |claims: &[Claim]| claims.iter().any(|claim| claim.range.is_some());
        let stays = !has_moved && kept.is_some_and(|(_, claim)| claim.range.is_some());
        for (key, register) in self.cache.by_index(&owner.uid) {
            let kept = kept.filter(|(network, _)| name(network) == key.name).map(|(_, claim)| claim);
            let edit = |register: &Register| {
                register.claims(&owner.uid).iter().filter(|&claim| Some(claim) == kept).cloned().collect::<Vec<_>>()
            };
            let (before, after) = (register.claims(&owner.uid), edit(&register));
            if after != before || !register.damaged.is_empty() {
                let leases = match serves_dhcp(before) && !serves_dhcp(&after) && !stays {
                    true => context.ledgers.bequest(owner, context).await?,
                    false => Bequest::default(),
                };
                self.update(&key.name, None, owner, &leases, edit).await?;
            }
        }
        Ok(())
    }

    /// The leases that wait for `heir`, which has acquired the network's DHCP role, and the register that has them.
    pub async fn bequest(
        &self,
        network: &NetworkId,
        heir: &Owner,
    ) -> Result<Option<(Bequest, ConfigMap)>, kube::Error> {
        let cached = self.cache.get(&ObjectKey::new(&self.namespace, name(network)));
        let is_heir = |register: &Register| register.claims(&heir.uid).iter().any(|claim| claim.range.is_some());
        if cached.is_some_and(|register| is_heir(&register) && register.leases_until.is_none()) {
            return Ok(None);
        }
        let live = self.api.get_opt(&name(network)).await?;
        let found = live.map(|register| (leases_in(&register), register));
        Ok(found.filter(|(leases, _)| leases.expires().is_some()))
    }

    pub async fn drop_bequest(&self, register: ConfigMap) -> Result<(), kube::Error> {
        self.write(ConfigMap { binary_data: None, ..register }).await
    }

    /// Drops each bequest whose leases have all ended, and returns when the next one's have.
    pub async fn expire_bequests(&self) -> Result<Option<Time>, kube::Error> {
        let (all, now) = (self.cache.all(), ledgers::now());
        for (key, _) in all.iter().filter(|(_, register)| register.leases_until.is_some_and(|until| until <= now)) {
            let live = self.api.get_opt(&key.name).await?;
            if let Some(register) = live.filter(|it| leases_in(it).expires().is_none()) {
                self.drop_bequest(register).await?;
            }
        }
        Ok(all.iter().filter_map(|(_, register)| register.leases_until).filter(|until| *until > now).min())
    }

    /// Sets the owner's claims to what `edit` makes of the live register.
    async fn update(
        &self,
        name: &str,
        network: Option<&NetworkId>,
        owner: &Owner,
        leases: &Bequest,
        mut edit: impl FnMut(&Register) -> Vec<Claim>,
    ) -> Result<(), kube::Error> {
        let _turn = self.turns[self.hasher.hash_one(name) as usize % self.turns.len()].lock().await;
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
        leases: &Bequest,
        edit: impl FnOnce(&Register) -> Vec<Claim>,
    ) -> Result<(), kube::Error> {
        let data = object.data.get_or_insert_default();
        let register = Register::parse(data);
        let claims = edit(&register);
        if claims == register.claims(&owner.uid) && register.damaged.is_empty() {
            return Ok(());
        }
        data.retain(|uid, _| register.holdings.contains_key(uid));
        if claims.is_empty() {
            data.remove(&owner.uid);
        } else {
            data.insert(owner.uid.clone(), json!(Holding { infra: owner.key.clone(), claims }).to_string());
        }
        if leases.expires().is_some() {
            let all = leases_in(&object).and(leases);
            object = ledgers::with_leases(object, all.encode());
        }
        self.write(object).await
    }

    /// The ConfigMap goes with its last holder and lease.
    async fn write(&self, object: ConfigMap) -> Result<(), kube::Error> {
        let name = &object.name_any();
        let is_empty = object.data.as_ref().is_none_or(BTreeMap::is_empty) && ledgers::bytes_of(&object).is_empty();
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

/// What Infras that the register does not list may be using, as after its ConfigMap was lost. They come before anyone
/// who wants more than it has served.
fn unlisted(
    infra: &ObjectKey,
    claim: &Claim,
    network: &NetworkId,
    register: &Register,
    context: &Context,
) -> Vec<Neighbour> {
    let own = context.networks.claims_on(network, |key, _| Counted { wanted: false, applied: key == infra });
    if own.iter().any(|served| served.claim == *claim) {
        return Vec::new();
    }
    let listed: BTreeSet<_> = register.holdings.values().map(|holding| &holding.infra).chain([infra]).collect();
    context.networks.claims_on(network, |key, tenant| {
        if listed.contains(key) {
            return Counted { wanted: false, applied: false };
        }
        let has_pods = !context.pods.by_index(&key.to_string()).is_empty();
        let is_waiting = || context.infras.get(key).is_some_and(|other| other.is_in_conflict());
        Counted { wanted: has_pods && !is_waiting(), applied: has_pods || !tenant.is_terminating }
    })
}

fn name(network: &NetworkId) -> String {
    format!("tombolo-claim-{}", short_hash(network.to_string().as_bytes()))
}

/// The leases that wait in a register, and have yet to end.
fn leases_in(register: &ConfigMap) -> Bequest {
    Bequest::of([ledgers::bytes_of(register)], ledgers::now())
}

fn blank(name: &str, network: Option<&NetworkId>) -> ConfigMap {
    let labels =
        [(MANAGED_BY_LABEL, MANAGER), (PART_LABEL, "claim")].map(|(name, value)| (name.to_owned(), value.to_owned()));
    let metadata = ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(labels.into()),
        annotations: network.map(|network| [(NETWORK_ANNOTATION.to_owned(), network.to_string())].into()),
        ..Default::default()
    };
    ConfigMap { metadata, ..Default::default() }
}

/// Whoever reads the Infra's status may have no right to other namespaces, so a holder there is not named.
fn conflict(owner: &Owner, claim: &Claim, others: &[Neighbour], register: &ObjectKey) -> Result<(), Problem> {
    let first = others.iter().find_map(|other| Some((other, claim.collisions(&other.claim).into_iter().next()?)));
    let Some((other, collision)) = first else { return Ok(()) };
    let holder = if other.key.namespace == owner.key.namespace {
        format!("Infra {}", other.key)
    } else {
        format!("an Infra in another namespace (see ConfigMap {register})")
    };
    let message = format!("{}; this one is served once the other is changed or deleted", collision.error(&holder));
    Err(Problem::new(Reason::Conflict, message))
}
