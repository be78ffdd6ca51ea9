//! default, validate, check the change, claim, render, apply, prune, status.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tombolo_api::{
    attachment::NetworkId,
    infra::{Admission, Claim, Plan, Surroundings, readmit},
};
use tombolo_cluster::{Digest, Service, kinds};
use tombolo_reconcile::{
    children::{ApplyError, explain, is_refusal},
    queue::Again,
};

use super::{
    Context,
    context::Reader,
    events, facts, guests,
    health::{self, Health},
    hosted::{self, Guest},
    machines, oooi, reloads,
    render::{self, Facts, Link, Rendering},
    running::Running,
    status::{self, Progress},
    stored::Stored,
    teardown,
    trouble::{Reason, Trouble},
    upkeep,
};

/// For a state that may end with no event that we watch.
const RECHECK: Duration = reloads::GRACE;

/// Why a reconcile stops short. Whatever is running is left as it is.
enum Stop {
    /// The Infra's status says why.
    Blocked(Trouble),
    Api(kube::Error),
}

pub async fn reconcile(mut infra: Stored, context: &Context) -> Result<Again, kube::Error> {
    let key = infra.owner.key.clone();
    let reader = context.reader(&key);
    let running = Running::observe(&infra.owner, context).await?;
    if !context.watched.contains(&key.namespace) {
        return super::watched::leave_alone(&mut infra, &running, context).await.map(|()| None);
    }
    if infra.is_leaving {
        return teardown::finalize(&mut infra, &running, context).await.map(|()| None);
    }
    if let Some(pause) = oooi::truce(&infra, &running, Timestamp::now()) {
        return Ok(Some(pause));
    }
    infra.meet(&reader.hosted_clusters());
    let admission = readmit(&infra.candidate, &reader);
    let progress = match converge(&mut infra, &admission, &running, &reader).await {
        Ok(progress) => progress,
        Err(Stop::Blocked(trouble)) => {
            upkeep::withdraw_unbacked_policies(&infra.owner, &reader).await?;
            Progress::Blocked(trouble)
        }
        Err(Stop::Api(error)) => return Err(error),
    };
    infra.set_status(&status::next(&infra, &admission.spec, &progress, &running, Timestamp::now()), context).await?;

    let recheck = progress.is_unwatched().then_some(RECHECK);
    Ok(running.next_look(Timestamp::now()).or(recheck))
}

async fn converge(
    infra: &mut Stored,
    admission: &Admission,
    running: &Running,
    reader: &Reader<'_>,
) -> Result<Progress, Stop> {
    let context = reader.context;
    oooi::give_way(infra, running, context).await??;
    let plan = admission.plan().ok_or_else(|| Trouble::refused(&admission.findings))?;
    let Some(claim) = Claim::of(plan) else {
        teardown::retire(&infra.owner, running, context, |kind, key| running.is_ledger(kind, key)).await?;
        infra.set_finalizer(infra.has_finalizer() && !running.pods.is_empty(), context).await?;
        return Ok(Progress::Idle);
    };
    let (network, link) = link(plan, infra, running, reader)?;
    infra.set_finalizer(true, context).await?;
    context.claims.acquire(infra, &network, &claim, context).await??;

    let (plan, guests) = &hosted::admit_guests(infra, plan, reader);
    let machines = machines::on_network(&network, plan, guests, running, reader);
    let facts = facts::gather(&infra.owner, plan, machines, running, reader).await?;
    let applied = apply(infra, plan, &link, facts, running, context).await?;
    context.children.prune(&infra.owner, |kind, key| applied.rendering.contains(kind, key)).await?;
    upkeep::replace_stuck(running, plan.availability, context).await?;

    let health = health::judge(&applied.rendering, plan.availability, running);
    // Until then, an earlier pod may still hold what an earlier spec claimed.
    if health.ready.is_ok() || !running.may_hold_addresses() {
        context.claims.narrow(&infra.owner, Some((&network, &claim))).await?;
    }
    Ok(progress(infra, guests, &link, applied, health, context))
}

fn progress(
    infra: &Stored,
    guests: &[Guest],
    link: &Link,
    applied: Applied,
    mut health: Health,
    context: &Context,
) -> Progress {
    let Applied { facts, rendering, refused } = applied;
    let is_reloading = context.reloads.is_in_time(&infra.owner.uid, health.outdated.as_deref()) && infra.was_ready();
    if is_reloading {
        health.ready = Ok(());
    }
    let is_unwatched = is_reloading || facts.depends_on_pods || refused.values().any(|error| !error.is_final());
    let refused = refused.into_iter().map(|(namespace, error)| (namespace, error.to_string())).collect();
    let guests = guests::judge(guests, &facts, &refused, &health, infra.status.clusters.as_deref().unwrap_or_default());
    let backend_faults = rendering.backend_faults.into_iter().chain(refused.into_values()).collect();
    Progress::Applied {
        health,
        guests: guests.map(Box::new),
        backend_faults,
        tuning: (link.tuning, link.sysctl),
        is_unwatched,
    }
}

fn link(plan: &Plan, infra: &Stored, running: &Running, reader: &Reader<'_>) -> Result<(NetworkId, Link), Trouble> {
    let home = &infra.owner.key.namespace;
    let Some(attachment) = reader.attachment(&plan.attachment.key(home)) else {
        return Err(Trouble::no_attachment(&plan.attachment, home, reader.context.networks.attachments.is_absent()));
    };
    reader.unsuitable(&attachment).map_or(Ok(()), |why| Err(Trouble::new(Reason::AttachmentUnusable, why)))?;
    let tuning = |sysctl: &str| running.tuning(sysctl, reader.allowlist().as_deref());
    let link = Link::new(&infra.owner, plan, &attachment, tuning).map_err(|why| {
        Trouble::new(Reason::AttachmentUnusable, format!("attachment {} cannot be used: {why}", attachment.key))
    })?;
    Ok((attachment.network(), link))
}

struct Applied {
    facts: Facts,
    rendering: Rendering,
    /// By namespace, why a backend's NetworkPolicy could not be applied. That namespace is someone else's and may be on
    /// its way out, which must not hold up the data plane.
    refused: BTreeMap<String, ApplyError>,
}

async fn apply(
    infra: &Stored,
    plan: &Plan,
    link: &Link,
    mut facts: Facts,
    running: &Running,
    context: &Context,
) -> Result<Applied, ApplyError> {
    let (owner, children) = (&infra.owner, &context.children);
    let mut rendering = render::render(owner, plan, link, &facts, &context.settings);
    // The configuration holds the Service's address. Learning that first spares it a second write.
    if let Some(service) = rendering.objects.iter().find(|object| object.kind == kinds::SERVICE) {
        let live = events::apply(infra, service, context).await?;
        if !facts.services.contains_key(&service.key) {
            facts.services.extend(Service::read(&service.key, &live).map(|live| (service.key.clone(), live.into())));
            rendering = render::render(owner, plan, link, &facts, &context.settings);
        }
    }
    if let Some(secret) = &rendering.election_secret {
        upkeep::ensure_election_key(owner, secret, &rendering, running, context).await?;
    }
    for object in rendering.objects.iter().filter(|object| object.kind != kinds::SERVICE) {
        if object.kind == kinds::SERVICE_ACCOUNT {
            upkeep::end_pods_with_no_account(&object.key, running, context).await?;
        }
        events::apply(infra, object, context).await?;
    }
    let mut refused = BTreeMap::new();
    for policy in &rendering.backend_policies {
        refused.extend(children.apply(owner, policy).await.err().map(|error| (policy.key.namespace.clone(), error)));
    }
    Ok(Applied { facts, rendering, refused })
}

impl From<Trouble> for Stop {
    fn from(trouble: Trouble) -> Self {
        Self::Blocked(trouble)
    }
}

impl From<kube::Error> for Stop {
    fn from(error: kube::Error) -> Self {
        if is_refusal(&error) {
            Self::Blocked(Trouble::new(Reason::ApplyFailed, explain(&error)))
        } else {
            Self::Api(error)
        }
    }
}

impl From<ApplyError> for Stop {
    fn from(error: ApplyError) -> Self {
        let reason =
            if matches!(error, ApplyError::NameTaken { .. }) { Reason::NameTaken } else { Reason::ApplyFailed };
        error.into_refusal().map_or_else(Self::Api, |message| Self::Blocked(Trouble::new(reason, message)))
    }
}
