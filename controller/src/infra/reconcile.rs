//! default, validate, check the change, claim, render, apply, prune, status.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tombolo_api::{
    attachment::{Attachment, NetworkId},
    hosted::HostedCluster,
    infra::{Admission, Claim, InfraSpec, Lookup, Plan, check_move, readmit},
};
use tombolo_runtime::{
    cluster::{Projection, Service, kinds},
    reconcile::{
        children::{ApplyError, explain, is_refusal},
        queue::Action,
    },
};

use super::{
    Context,
    context::Reader,
    events, facts,
    grants::Permissions,
    guests,
    health::{self, Health},
    hosted::{self, Guest},
    isolation, ledgers, machines, oooi,
    problem::{Problem, Reason},
    reloads,
    render::{self, Link, RenderInputs, Rendering, Tuning},
    running::Running,
    status::{self, Progress},
    stored::Stored,
    teardown, upkeep,
};

/// For a state that may end with no event that we watch.
pub const RECHECK: Duration = reloads::GRACE;

/// How many backends a condition names. The status must stay small enough to be stored.
const NAMED_FAULTS: usize = 8;

/// Why a reconcile stops short. Whatever is running is left as it is.
enum Stop {
    /// The Infra's status says why.
    Blocked(Problem),
    Api(kube::Error),
}

pub async fn reconcile(mut infra: Stored, context: &Context) -> Result<Action, kube::Error> {
    let key = infra.owner.key.clone();
    let reader = context.reader(&key);
    let running = Running::observe(&infra.owner, context).await?;
    if !context.watched.contains(&key.namespace) {
        return super::watched::leave_alone(&mut infra, &running, context).await.map(|()| None);
    }
    if infra.is_terminating {
        return teardown::finalize(&mut infra, &running, context).await;
    }
    if let Some(pause) = oooi::truce(&infra, &running, Timestamp::now()) {
        return Ok(Some(pause));
    }
    let clusters = reader.hosted_clusters();
    infra.meet(&clusters);
    let admission = readmit(&infra.candidate, &reader);
    let mut adopted = Vec::new();
    let outcome = match Permissions::gather(&mut infra, admission.draft.as_ref(), &clusters, &reader).await {
        Ok(permissions) => {
            let outcome = converge(&mut infra, &admission, (clusters, &permissions), &running, &reader).await;
            if matches!(outcome, Err(Stop::Blocked(_)) | Ok(Progress::Unisolated(_))) {
                permissions
                    .close_ungranted(&running)
                    .await
                    .or_else(|it| if is_refusal(&it) { Ok(()) } else { Err(it) })?;
            }
            adopted = permissions.adopted;
            outcome
        }
        Err(error) => Err(error.into()),
    };
    let mut is_refused = false;
    let progress = match outcome {
        Ok(progress) => progress,
        Err(Stop::Blocked(mut problem)) => {
            match upkeep::withdraw_unbacked_policies(&infra.owner, &reader).await {
                Err(error) if is_refusal(&error) => {
                    is_refused = true;
                    problem.message += &format!("; and a NetworkPolicy cannot be withdrawn: {}", explain(&error));
                }
                outcome => outcome?,
            }
            Progress::Blocked(problem)
        }
        Err(Stop::Api(error)) => return Err(error),
    };
    infra.set_status(&status::next(&infra, &admission.spec, &progress, &running, Timestamp::now()), context).await?;
    for record in &adopted {
        context.grant_records.remove(record).await?;
    }

    let recheck = (is_refused || progress.is_unwatched()).then_some(RECHECK);
    Ok(running.next_look(Timestamp::now()).or(recheck))
}

async fn converge(
    infra: &mut Stored,
    admission: &Admission,
    (clusters, permissions): (Vec<HostedCluster>, &Permissions<'_>),
    running: &Running,
    reader: &Reader<'_>,
) -> Result<Progress, Stop> {
    let context = reader.context;
    oooi::give_way(infra, running, context).await??;
    let plan = admission.plan().ok_or_else(|| super::problem::refused(&admission.findings))?;
    let Some(claim) = Claim::of(plan) else {
        teardown::retire(&infra.owner, running, context, |kind, key| running.is_ledger(kind, key)).await?;
        infra.set_finalizer(infra.has_finalizer() && !running.pods.is_empty(), context).await?;
        return Ok(Progress::Idle);
    };
    permissions.check(plan)?;
    // One that serves goes on, since only then does its proxy stop dialling into the overlap.
    let misrouting =
        reader.misrouting(plan.subnet).map(|why| Problem::new(Reason::RangeOverlap, format!("{} {why}", plan.subnet)));
    let is_served =
        infra.candidate.applied.as_ref().is_some_and(|it| it.network_config.cidr == admission.spec.network_config.cidr);
    misrouting.clone().filter(|_| !is_served).map_or(Ok(()), Err)?;
    let tuning = isolation::tuning(plan, infra, running, reader);
    let (network, link) = link(plan, infra, *tuning.as_ref().unwrap_or(&Tuning::Chained), reader)?;
    let served = served_network(infra, context);
    let is_same_attachment =
        |applied: &InfraSpec| applied.network_config.attachment() == admission.spec.network_config.attachment();
    if let Some(served) = served.as_ref().filter(|_| infra.candidate.applied.as_ref().is_some_and(is_same_attachment))
        && let Some(error) = check_move(served, &network, &infra.candidate)
    {
        return Err(Problem::new(Reason::UnsafeChange, error.to_string()).into());
    }
    infra.set_finalizer(true, context).await?;
    context.claims.acquire(infra, &network, &claim, context).await??;
    if let Err(problem) = tuning {
        if isolation::must_stop(infra, running) {
            running.stop(&infra.owner, context).await?;
        } else if reader.nodes_forward() {
            running.orphan_pods(&infra.owner, context).await?;
        }
        return Ok(Progress::Unisolated(problem));
    }

    let (plan, guests) = &hosted::admit_guests(infra, plan, clusters, permissions, reader);
    let machines = machines::on_network(&network, plan, guests, running, reader);
    let attached = machines::check_attached(&network, &machines, guests, reader);
    let facts =
        facts::gather(&infra.owner, plan, machines, permissions.withheld(plan, guests), running, reader).await?;
    let applied = apply(infra, plan, (&network, &link), facts, running, context).await?;
    context.children.prune(&infra.owner, |kind, key| applied.rendering.contains(kind, key)).await?;
    upkeep::replace_stuck(running, plan.availability, context).await?;

    let mut health = health::judge(&applied.rendering, plan.availability, running);
    // Until then, an earlier pod may still hold what an earlier spec claimed.
    let is_settled = health.ready.is_ok() || !running.may_hold_addresses();
    if is_settled {
        let has_moved = served.is_some_and(|served| served != network.to_string());
        context.claims.narrow(&infra.owner, Some((&network, &claim)), has_moved, context).await?;
    }
    let isolated = isolation::judge(Some(link.tuning), running);
    let leak = isolated.as_ref().and_then(|it| it.as_ref().err()).filter(|_| !plan.allow_unisolated);
    if let Some(problem) = misrouting.or(leak.map(isolation::unready)) {
        (health.ready, health.outdated) = (Err(problem), None);
    }
    Ok(progress(infra, (guests, attached), (is_settled.then_some(&network), isolated), applied, health, context))
}

/// A status with no record of it leaves the derived attachment to tell.
fn served_network(infra: &Stored, context: &Context) -> Option<String> {
    infra.status.network.clone().or_else(|| {
        let key = render::base_key(&infra.owner.key);
        let derived = context.children.legacy_get(kinds::ATTACHMENT, &key);
        let network = Attachment::read(key, &derived).network();
        matches!(network, NetworkId::Link { .. }).then(|| network.to_string())
    })
}

fn progress(
    infra: &Stored,
    (guests, attached): (&[Guest], Result<(), Problem>),
    (network, isolation): (Option<&NetworkId>, Option<Result<(), Problem>>),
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
    let mut faults: Vec<_> = rendering.backend_faults.into_iter().chain(refused.into_values()).collect();
    if faults.len() > NAMED_FAULTS {
        let more = faults.drain(NAMED_FAULTS..).count();
        faults.push(format!("and {more} more"));
    }
    let reason = if facts.withheld.is_empty() { Reason::BackendUnavailable } else { Reason::RefNotPermitted };
    Progress::Applied {
        health: Box::new(health),
        guests: guests.map(Box::new),
        backends: faults.is_empty().then_some(()).ok_or_else(|| Problem::new(reason, faults.join("; "))),
        attached,
        network: network.map(ToString::to_string),
        isolation,
        is_unwatched,
    }
}

fn link(plan: &Plan, infra: &Stored, tuning: Tuning, reader: &Reader<'_>) -> Result<(NetworkId, Link), Problem> {
    let home = &infra.owner.key.namespace;
    let Some(attachment) = reader.attachment(&plan.attachment.key(home)) else {
        return Err(super::problem::no_attachment(
            &plan.attachment,
            home,
            reader.context.networks.attachments.is_absent(),
        ));
    };
    reader.unsuitable(&attachment).map_or(Ok(()), |why| Err(Problem::new(Reason::AttachmentUnusable, why)))?;
    let link = Link::new(&infra.owner, plan, &attachment, tuning).map_err(|why| {
        Problem::new(Reason::AttachmentUnusable, format!("attachment {} cannot be used: {why}", attachment.key))
    })?;
    Ok((attachment.network(), link))
}

struct Applied {
    facts: RenderInputs,
    rendering: Rendering,
    /// By namespace, why a backend's NetworkPolicy could not be applied. That namespace is someone else's and may be on
    /// its way out, which must not hold up the data plane.
    refused: BTreeMap<String, ApplyError>,
}

async fn apply(
    infra: &Stored,
    plan: &Plan,
    (network, link): (&NetworkId, &Link),
    mut facts: RenderInputs,
    running: &Running,
    context: &Context,
) -> Result<Applied, Stop> {
    let (owner, children) = (&infra.owner, &context.children);
    let mut bequest = match plan.dhcp {
        Some(_) => context.claims.bequest(network, owner).await?,
        None => None,
    };
    facts.ledger_shards = facts.ledger_shards.max(bequest.as_ref().map_or(0, |(leases, _)| leases.shards()));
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
        let is_ledger = object.kind == kinds::CONFIG_MAP && rendering.ledger.contains(&object.key);
        if is_ledger {
            context.ledgers.restore(owner, object, context).await?;
        }
        events::apply(infra, object, context).await?;
        // The configuration that turns DHCP on comes after the ledger.
        if let Some((leases, register)) = bequest.take_if(|_| is_ledger && rendering.ledger.last() == Some(&object.key))
            && ledgers::inherit(&leases, &rendering.ledger, context).await?
        {
            context.claims.drop_bequest(register).await?;
        }
    }
    let mut refused = BTreeMap::new();
    for policy in &rendering.backend_policies {
        refused.extend(children.apply(owner, policy).await.err().map(|error| (policy.key.namespace.clone(), error)));
    }
    Ok(Applied { facts, rendering, refused })
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Blocked(problem)
    }
}

impl From<kube::Error> for Stop {
    fn from(error: kube::Error) -> Self {
        if is_refusal(&error) {
            Self::Blocked(Problem::new(Reason::ApplyFailed, explain(&error)))
        } else {
            Self::Api(error)
        }
    }
}

impl From<ApplyError> for Stop {
    fn from(error: ApplyError) -> Self {
        let reason =
            if matches!(error, ApplyError::NameTaken { .. }) { Reason::NameTaken } else { Reason::ApplyFailed };
        error.into_refusal().map_or_else(Self::Api, |message| Self::Blocked(Problem::new(reason, message)))
    }
}
