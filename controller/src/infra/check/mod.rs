//! Whether a valid spec may be served in the cluster as it is: its attachment, its link, its claim, its grants and its
//! isolation.

pub mod grants;
mod ipv6;
pub mod isolation;
pub mod privileges;

use std::sync::Arc;

use tombolo_api::{
    attachment::{Attachment, NetworkId},
    infra::{Claim, InfraSpec, Lookup, Plan, check_move},
    kinds,
    value::{HasFamily, parse_cidr},
};
use tombolo_runtime::{cluster::Counted, reconcile::owner::Owner};

use super::{
    controller::{Infra, InfraController, Scope},
    problem::{self, Problem, Reason, Stop},
    render::{self, Link, Tuning},
};

/// A spec that may be served, and where.
pub struct Change<'a> {
    /// With every default.
    pub spec: &'a InfraSpec,
    pub plan: &'a Plan,
    pub network: NetworkId,
    pub attachment: Arc<Attachment>,
    pub link: Link,
    /// Whether it was last served on another link.
    pub has_moved: bool,
    /// That a subnet overlaps the cluster's own addresses.
    pub misrouting: Option<Problem>,
    /// Why no new pod may start.
    pub unisolated: Option<Problem>,
}

impl<'a> Change<'a> {
    pub fn check(infra: &Infra, spec: &'a InfraSpec, plan: &'a Plan, scope: &Scope<'_>) -> Result<Self, Problem> {
        let (submitted, wanted) = (&infra.object.submitted, &spec.network_config);
        let applied = submitted.applied.as_ref().map(|applied| &applied.network_config);
        let mut misrouting = None;
        for (subnet, why) in plan.subnets.into_iter().filter_map(|it| Some((it, scope.lookup.misrouting(it)?))) {
            let problem = Problem::new(Reason::RangeOverlap, format!("{subnet} {why}"));
            // One that serves goes on, since only then does its proxy stop dialling into the overlap.
            if applied.and_then(|it| parse_cidr(it.cidr(subnet.family())?).ok()) != Some(subnet) {
                return Err(problem);
            }
            misrouting.get_or_insert(problem);
        }
        ipv6::check(infra, plan, &scope.observed)?;
        let tuning = isolation::tuning(plan, infra, &scope.observed, &scope.lookup);
        let (attachment, link) = link(&infra.owner, plan, *tuning.as_ref().unwrap_or(&Tuning::FULL), scope)?;
        let network = attachment.network();
        let served = served_network(infra, scope.controller);
        if let Some(served) = &served
            && applied.is_some_and(|it| it.attachment() == wanted.attachment())
            && let Some(error) = check_move(served, &network, submitted)
        {
            return Err(Problem::new(Reason::UnsafeChange, error.to_string()));
        }
        let has_moved = served.is_some_and(|served| served != network.to_string());
        Ok(Self { spec, plan, network, attachment, link, has_moved, misrouting, unisolated: tuning.err() })
    }
}

fn link(owner: &Owner, plan: &Plan, tuning: Tuning, scope: &Scope<'_>) -> Result<(Arc<Attachment>, Link), Problem> {
    let home = &owner.key.namespace;
    let Some(attachment) = scope.lookup.attachment(&plan.attachment.key(home)) else {
        let is_crd_absent = scope.controller.caches.networks.attachments.is_absent();
        return Err(problem::no_attachment(&plan.attachment, home, is_crd_absent));
    };
    scope.lookup.unsuitable(&attachment).map_or(Ok(()), |why| Err(Problem::new(Reason::AttachmentUnusable, why)))?;
    let link = Link::new(owner, plan, &attachment, tuning).map_err(|why| {
        Problem::new(Reason::AttachmentUnusable, format!("attachment {} cannot be used: {why}", attachment.key))
    })?;
    Ok((attachment, link.with_card_of(scope.observed.applied_template())))
}

/// A status with no record of it leaves the derived attachment to tell.
fn served_network(infra: &Infra, controller: &InfraController) -> Option<String> {
    infra.status.network.clone().or_else(|| {
        let key = render::base_key(&infra.owner.key);
        controller.children.find(kinds::ATTACHMENT, &key)?;
        let network = controller.caches.networks.attachment(&key)?.network();
        matches!(network, NetworkId::Link { .. }).then(|| network.to_string())
    })
}

/// Claims the addresses on the network. Infras that its table does not list, as after the ConfigMap was lost, come
/// before anyone who wants more than it has served.
pub async fn acquire(
    owner: &Owner,
    network: &NetworkId,
    claim: &Claim,
    controller: &InfraController,
) -> Result<(), Stop> {
    let (networks, pods) = (&controller.caches.networks, &controller.caches.pods);
    let is_in_conflict = |infra: &Infra| infra.status.condition("Ready").is_some_and(|it| it.reason == "Conflict");
    let acquired = controller.claims.acquire(owner, network, claim, |listed| {
        let own = networks.claims_on(network, |key, _| Counted { wanted: false, applied: *key == owner.key });
        if own.iter().any(|served| served.claim == *claim) {
            return Vec::new();
        }
        networks.claims_on(network, |key, other| {
            if *key == owner.key || listed.contains(key) {
                return Counted { wanted: false, applied: false };
            }
            let has_pods = !pods.by_index(&key.to_string()).is_empty();
            let is_waiting = || controller.infras.get(key).is_some_and(|other| is_in_conflict(&other));
            Counted { wanted: has_pods && !is_waiting(), applied: has_pods || !other.is_terminating }
        })
    });
    Ok(acquired.await??)
}
