//! Two Infras created at the same moment can both pass the webhook. A ConfigMap for each network, in the operator's
//! namespace, lists who holds what there, and is changed only by compare-and-swap.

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
    dataplane::short_hash,
    infra::{Claim, Neighbour},
    value::ObjectKey,
};
use tombolo_cluster::{
    Cache, Counted, Digest, Watch,
    kinds::{CONFIG_MAP, INFRA},
};
use tombolo_reconcile::{
    metrics::Metrics,
    owner::{MANAGED_BY_LABEL, MANAGER, Owner},
};

use super::{
    Context,
    children::PART_LABEL,
    stored::Stored,
    topic::{Topic, Wakeups},
    trouble::{Reason, Trouble},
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
}

impl Digest for Register {
    fn read(_: &ObjectKey, object: &Value) -> Option<Self> {
        Some(Self::parse(&Deserialize::deserialize(&object["data"]).unwrap_or_default()))
    }

    fn groups(&self, _: &ObjectKey) -> Vec<String> {
        self.holdings.keys().chain(&self.damaged).cloned().collect()
    }
}

impl Register {
    fn parse(data: &BTreeMap<String, String>) -> Self {
        let holdings: BTreeMap<_, _> =
            data.iter().filter_map(|(uid, text)| Some((uid.clone(), serde_json::from_str(text).ok()?))).collect();
        Self { damaged: data.keys().filter(|uid| !holdings.contains_key(*uid)).cloned().collect(), holdings }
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
    pub fn watch(client: &Client, namespace: String, metrics: &Metrics, wakeups: &Wakeups) -> Self {
        let wakeups = wakeups.clone();
        let watch = Watch::new(client, CONFIG_MAP).within(&namespace).labelled(&format!("{PART_LABEL}=claim"));
        // Those who wait hear of every change, but a holder only of its own: many may share a network.
        let cache = watch.start_comparing(move |key, [old, new]: [Option<&Register>; 2]| {
            wakeups.changed(&Topic::Claim(key.name.clone()));
            for (one, other) in [(old, new), (new, old)] {
                let holdings = one.into_iter().flat_map(|register| &register.holdings);
                let changed =
                    holdings.filter(|(uid, holding)| other.and_then(|it| it.holdings.get(*uid)) != Some(holding));
                changed.for_each(|(_, holding)| wakeups.wake(&holding.infra));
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
    ) -> Result<Result<(), Trouble>, kube::Error> {
        let owner = &infra.owner;
        let key = ObjectKey::new(&self.namespace, name(network));
        if self.cache.get(&key).is_some_and(|register| register.claims(&owner.uid).contains(claim)) {
            return Ok(Ok(()));
        }
        context.wakeups.note(&owner.key, Topic::Claim(key.name.clone()));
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
        self.update(&key.name, Some(network), owner, edit).await?;
        Ok(outcome)
    }

    /// Gives up everything but `kept`.
    pub async fn narrow(&self, owner: &Owner, kept: Option<(&NetworkId, &Claim)>) -> Result<(), kube::Error> {
        for (key, register) in self.cache.group(&owner.uid) {
            let kept = kept.filter(|(network, _)| name(network) == key.name).map(|(_, claim)| claim);
            let edit = |register: &Register| {
                register.claims(&owner.uid).iter().filter(|&claim| Some(claim) == kept).cloned().collect::<Vec<_>>()
            };
            if edit(&register) != register.claims(&owner.uid) || !register.damaged.is_empty() {
                self.update(&key.name, None, owner, edit).await?;
            }
        }
        Ok(())
    }

    /// Sets the owner's claims to what `edit` makes of the live register. The ConfigMap goes with its last holder.
    async fn update(
        &self,
        name: &str,
        network: Option<&NetworkId>,
        owner: &Owner,
        mut edit: impl FnMut(&Register) -> Vec<Claim>,
    ) -> Result<(), kube::Error> {
        let _turn = self.turns[self.hasher.hash_one(name) as usize % self.turns.len()].lock().await;
        // The first on a network need not read: if another was faster, creating fails.
        if self.cache.get(&ObjectKey::new(&self.namespace, name)).is_none() && network.is_some() {
            match self.swap(blank(name, network), owner, &mut edit).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                result => return result,
            }
        }
        let live = self.api.get_opt(name).await?;
        self.swap(live.unwrap_or_else(|| blank(name, network)), owner, edit).await
    }

    async fn swap(
        &self,
        mut object: ConfigMap,
        owner: &Owner,
        edit: impl FnOnce(&Register) -> Vec<Claim>,
    ) -> Result<(), kube::Error> {
        let name = &object.name_any();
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
        self.metrics.writing(CONFIG_MAP, "claim");
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..Default::default() };
        match object.metadata.resource_version.clone() {
            None => self.api.create(&params, &object).await.map(drop),
            resource_version if data.is_empty() => {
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
        let has_pods = !context.pods.group(&key.to_string()).is_empty();
        let is_waiting = || context.infras.get(key).is_some_and(|other| other.is_in_conflict());
        Counted { wanted: has_pods && !is_waiting(), applied: has_pods || !tenant.is_leaving }
    })
}

fn name(network: &NetworkId) -> String {
    format!("tombolo-claim-{}", short_hash(network.to_string().as_bytes()))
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
fn conflict(owner: &Owner, claim: &Claim, others: &[Neighbour], register: &ObjectKey) -> Result<(), Trouble> {
    let first = others.iter().find_map(|other| Some((other, claim.collisions(&other.claim).into_iter().next()?)));
    let Some((other, collision)) = first else { return Ok(()) };
    let holder = if other.key.namespace == owner.key.namespace {
        format!("Infra {}", other.key)
    } else {
        format!("an Infra in another namespace (see ConfigMap {register})")
    };
    let message = format!("{}; this one is served once the other is changed or deleted", collision.error(&holder));
    Err(Trouble::new(Reason::Conflict, message))
}
