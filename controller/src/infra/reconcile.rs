//! One reconcile: observe, default and validate, check the change, render, apply, report.

use std::time::Duration;

use jiff::Timestamp;
use kube::runtime::events::Event;
use serde_json::Value;
use tombolo_api::{
    condition,
    grant::Proofs,
    hosted::{InfraRequest, PROVISIONED_LABEL},
    infra::{Claim, InfraStatus, PAUSED_ANNOTATION, SubmittedInfra, readmit},
    kinds::{INFRA, ResourceKind},
    meta::{self, Meta},
    value::ObjectKey,
};
use tombolo_runtime::reconcile::{
    children::{explain, is_refusal},
    driver::{Context, Controller, Report},
    queue::Action,
};

use super::{
    apply::{self, budget, pods, restrict, teardown},
    balancers::{self, mirrors},
    check::{self, Change, grants::Permissions},
    controller::{Infra, InfraController, InfraObject, Scope},
    hosted::{join, machines, members},
    observe::{self, Reloads},
    oooi::{self, SERVED_BY_ANNOTATION, ServedBy},
    pause,
    problem::{self, Problem, Reason, Stop},
    recovery,
    render::{self, RenderInputs},
    rollout::{self, Rollout},
    status::{self, Guests, Progress, health},
};

impl Controller for InfraController {
    const KIND: ResourceKind = INFRA;
    const FINALIZER: &str = "hostedcluster.densityops.com/cleanup";
    const RECHECK: Duration = Reloads::GRACE;

    type Object = InfraObject;
    type Status = InfraStatus;

    fn decode(key: &ObjectKey, object: &Value) -> InfraObject {
        let metadata = meta::of(object);
        InfraObject {
            submitted: SubmittedInfra::from_cluster(object, &key.namespace),
            proofs: Proofs::of(INFRA, object),
            served_by: ServedBy::stated(metadata.annotation(SERVED_BY_ANNOTATION)),
            is_paused: metadata.annotation(PAUSED_ANNOTATION) == Some("true"),
            is_provisioned: metadata.label(PROVISIONED_LABEL) == Some("true"),
            // The rest of the status may not decode.
            has_seen_cluster: object["status"]["provisioned"] == true,
            grants: None,
            adopted_records: Vec::new(),
        }
    }

    fn context(&self) -> &Context {
        &self.context
    }

    fn is_synced(&self) -> bool {
        self.children.is_synced()
            && self.caches.is_synced()
            && self.claims.is_synced()
            && self.grant_records.is_synced()
    }

    fn forget(&self, key: &ObjectKey) {
        self.caches.queues.infras.forget(key);
        if self.infras.get(key).is_none() {
            self.rollouts.remove(key);
        }
    }

    fn events(before: &InfraStatus, now: &InfraStatus) -> Vec<Event> {
        status::events::between(before, now)
    }

    async fn finalize(&self, infra: &mut Infra) -> kube::Result<Option<Report<Self>>> {
        let mut scope = self.observe(&infra.owner).await?;
        if let Some(report) = unwatched(infra, &scope) {
            return Ok(Some(report));
        }
        if infra.object.is_paused {
            return Ok(Some(report(infra, Progress::Paused(Err(pause::waiting("its deletion waits"))), None, &scope)));
        }
        let recheck = recovery::step(infra, &mut scope).await?;
        let is_gone = teardown::remove_all(&infra.owner, &scope).await?;
        let lost = scope.observed.pods.iter().find_map(|member| member.lost.as_ref());
        let cause = lost.map(|lost| format!(": {}", lost.message)).unwrap_or_default();
        let waiting = Problem::new(Reason::Deleting, format!("waiting for the data plane's pods to end{cause}"));
        Ok((!is_gone).then(|| report(infra, Progress::Blocked(waiting), recheck, &scope)))
    }

    async fn blocked(&self, infra: &Infra, why: condition::Problem) -> kube::Result<InfraStatus> {
        let problem = if infra.is_terminating {
            let message = format!("the deletion waits until the API server allows this: {}", why.message);
            Problem::new(Reason::DeleteFailed, message)
        } else {
            Problem::new(Reason::ApplyFailed, why.message)
        };
        let scope = self.observe(&infra.owner).await?;
        Ok(report(infra, Progress::Blocked(problem), None, &scope).status)
    }

    async fn reported(&self, infra: &mut Infra) -> kube::Result<()> {
        for record in &infra.object.adopted_records {
            self.grant_records.remove(record).await?;
        }
        Ok(())
    }

    async fn reconcile(&self, infra: &mut Infra) -> kube::Result<Report<Self>> {
        let outcome = observe_and_converge(infra, self).await;
        outcome.inspect_err(|error| self.rollouts.erred(&infra.owner.key, error, self.settings.rollout.timeout))
    }
}

async fn observe_and_converge(
    infra: &mut Infra,
    controller: &InfraController,
) -> kube::Result<Report<InfraController>> {
    // Observe.
    let mut scope = controller.observe(&infra.owner).await?;
    if let Some(report) = unwatched(infra, &scope).or_else(|| paused_for_oooi(infra, &scope)) {
        return Ok(report);
    }
    let recovery = recovery::step(infra, &mut scope).await?;
    let mut progress = match converge(infra, &scope).await {
        Ok(progress) => progress,
        Err(Stop::Blocked(problem)) => Progress::Blocked(problem),
        Err(Stop::Api(error)) => return Err(error),
    };
    let is_refused = fail_closed(infra, &mut progress, &scope).await?;
    let budget_ends = budget::lift_when_due(&infra.owner, &scope).await?;

    // Report.
    let recheck = progress.recheck(InfraController::RECHECK).or(is_refused.then_some(InfraController::RECHECK));
    let action =
        [scope.observed.next_poll(Timestamp::now()), recheck, budget_ends, recovery].into_iter().flatten().min();
    Ok(report(infra, progress, action, &scope))
}

async fn converge(infra: &mut Infra, scope: &Scope<'_>) -> Result<Progress, Stop> {
    let Scope { controller, lookup, observed, clusters, .. } = scope;
    join::check_readable(infra, controller)?;
    let is_requested = clusters.iter().any(|it| matches!(it.request, InfraRequest::Provision(_)));
    infra.object.has_seen_cluster |= infra.object.is_provisioned && is_requested;

    // Default and validate.
    let admission = readmit(&infra.object.submitted, lookup);
    let permissions = Permissions::gather(infra, admission.draft.as_ref(), scope).await?;
    if infra.object.is_paused {
        return Ok(pause::observe(infra, &admission, observed));
    }
    pods::yield_to_oooi(infra, scope).await?;
    let plan = admission.plan().ok_or_else(|| problem::refused(&admission.findings))?;
    let Some(claim) = Claim::of(plan) else {
        teardown::idle(infra, scope).await?;
        return Ok(Progress::Idle);
    };

    // Check the change.
    permissions.check(plan)?;
    let change = Change::check(infra, &admission.spec, plan, scope)?;
    check::privileges::check(infra, &change, scope).await?;
    infra.set_finalizer(true, &controller.context).await?;
    check::acquire(&infra.owner, &change.network, &claim, controller).await?;
    if let Some(problem) = change.unisolated {
        pods::hold_back(infra, scope).await?;
        return Ok(Progress::Unisolated(problem));
    }

    // Render.
    let (mut plan, hosted) = join::clusters(infra, plan, |cluster| permissions.admit(cluster), scope);
    let balancing = balancers::add(&mut plan, &hosted, |cluster| permissions.may_reach(cluster), scope);
    observe::add_cluster_ranges(&mut plan, lookup);
    let (plan, hosted) = (&plan, &hosted);
    let mut machines = machines::on_network(&change.network, plan, hosted, observed, lookup);
    let (members, refused_members) = members::on_network(plan, hosted, &mut machines, observed, lookup);
    let attached = machines::check_attached(&change.network, &machines, hosted, lookup);
    let withheld = permissions.withheld(plan, hosted);
    let mut rollout = Rollout::plan(infra, &change, scope);
    let lifts_budget = budget::is_due(observed);
    let inputs = RenderInputs {
        machines,
        members,
        refused_members,
        withheld,
        lifts_budget,
        holder: observed.newest_holder(infra.status.holder.as_ref()),
        ..observe::render_inputs(plan, observed, lookup).await?
    };
    let render = |inputs: &RenderInputs| render::render(&infra.owner, plan, &change.link, inputs, &controller.settings);

    // Apply.
    let applied = loop {
        let inputs = RenderInputs { staging: rollout.staging(), ..inputs.clone() };
        match apply::objects(infra, plan, &change.network, inputs, render, scope).await {
            Err(Stop::Blocked(refusal)) if rollout.abandon(&refusal, scope) => {}
            applied => break applied?,
        }
    };
    let rollout = rollout.advance(infra, scope).await?;
    let health = health::evaluate(&applied.rendering.expected, plan, observed);
    if health.is_settled {
        controller.claims.release(&infra.owner, Some((&change.network, &claim)), change.has_moved).await?;
    }
    let published = mirrors::publish(&infra.owner.key, &balancing.assignments, health.is_in_force, controller).await?;
    let guests = Guests { hosted, attached, balancing, published };
    Ok(Progress::applied(infra, change, guests, applied, health, rollout, scope))
}

/// An Infra that is paused or cannot be served keeps what it has, but for what has become unsafe. Returns whether the API server
/// refuses to withdraw a policy.
async fn fail_closed(infra: &Infra, progress: &mut Progress, scope: &Scope<'_>) -> kube::Result<bool> {
    if let (Progress::Blocked(_) | Progress::Unisolated(_) | Progress::Paused(_), Some(grants)) =
        (&*progress, &infra.object.grants)
    {
        let closed = restrict::close_ungranted_backends(&infra.owner, grants, scope).await;
        closed.or_else(|error| if is_refusal(&error) { Ok(()) } else { Err(error) })?;
    }
    if !matches!(progress, Progress::Blocked(_) | Progress::Paused(_)) {
        return Ok(false);
    }
    match restrict::withdraw_unbacked_policies(&infra.owner, scope).await {
        Err(error) if is_refusal(&error) => {
            if let Progress::Blocked(problem) = progress {
                problem.message += &format!("; and a NetworkPolicy cannot be withdrawn: {}", explain(&error));
            }
            Ok(true)
        }
        outcome => outcome.map(|()| false),
    }
}

/// Outside the watched namespaces, only an Infra that was served before is told so: its status would otherwise stay
/// `Ready` whatever became of it. Any other may be another operator's.
fn unwatched(infra: &Infra, scope: &Scope<'_>) -> Option<Report<InfraController>> {
    let namespace = &infra.owner.key.namespace;
    if scope.controller.caches.watched.contains(namespace) {
        return None;
    }
    if !infra.has_finalizer() {
        return Some(Report { status: infra.status.clone(), action: None });
    }
    let message = format!(
        "the controller no longer serves namespace {namespace}, so the data plane is left as it is, and edits and \
         deletion wait; add the namespace to the chart's watchNamespaces"
    );
    Some(report(infra, Progress::Blocked(Problem::new(Reason::NotWatched, message)), None, scope))
}

/// Reports the stored status, so that none is written. A data plane that has to be stopped does not wait.
fn paused_for_oooi(infra: &Infra, scope: &Scope<'_>) -> Option<Report<InfraController>> {
    let pause = oooi::grace_period(&infra.status, Timestamp::now()).filter(|_| scope.observed.workload().is_none())?;
    Some(Report { status: infra.status.clone(), action: Some(pause) })
}

fn report(infra: &Infra, progress: Progress, action: Action, scope: &Scope<'_>) -> Report<InfraController> {
    if !matches!(progress, Progress::Applied(_)) {
        rollout::sit_out(infra, scope);
    }
    Report { status: status::next(infra, progress, &scope.observed, Timestamp::now()), action }
}
