//! One reconcile: observe, default and validate, check the change, render, apply, report.

use std::time::Duration;

use jiff::Timestamp;
use kube::runtime::events::Event;
use serde_json::Value;
use tombolo_api::{
    condition,
    grant::Proofs,
    hosted::{InfraRequest, PROVISIONED_LABEL},
    infra::{Claim, InfraStatus, SubmittedInfra, readmit},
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
    apply::{self, pods, restrict, teardown},
    check::{self, Change, grants::Permissions},
    controller::{Infra, InfraController, InfraObject, Scope},
    hosted::{join, machines},
    observe::{self, Reloads},
    oooi::{self, SERVED_BY_ANNOTATION, ServedBy},
    problem::{self, Problem, Reason, Stop},
    render::{self, RenderInputs},
    status::{self, Progress, health},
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
            proofs: Proofs::of(object),
            served_by: ServedBy::stated(metadata.annotation(SERVED_BY_ANNOTATION)),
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
    }

    fn events(before: &InfraStatus, now: &InfraStatus) -> Vec<Event> {
        status::events::between(before, now)
    }

    async fn finalize(&self, infra: &mut Infra) -> kube::Result<Option<Report<Self>>> {
        let scope = self.observe(&infra.owner).await?;
        if let Some(report) = unwatched(infra, &scope) {
            return Ok(Some(report));
        }
        let is_gone = teardown::remove_all(&infra.owner, &scope).await?;
        let waiting =
            "waiting for the data plane's pods to end; a pod on a lost node ends when the node is deleted or fenced";
        Ok((!is_gone).then(|| report(infra, Progress::Blocked(Problem::new(Reason::Deleting, waiting)), None, &scope)))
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
        // Observe.
        let scope = self.observe(&infra.owner).await?;
        if let Some(report) = unwatched(infra, &scope).or_else(|| paused_for_oooi(infra, &scope)) {
            return Ok(report);
        }
        let mut progress = match converge(infra, &scope).await {
            Ok(progress) => progress,
            Err(Stop::Blocked(problem)) => Progress::Blocked(problem),
            Err(Stop::Api(error)) => return Err(error),
        };
        let is_refused = fail_closed(infra, &mut progress, &scope).await?;

        // Report.
        let recheck = (is_refused || progress.needs_recheck()).then_some(Self::RECHECK);
        Ok(report(infra, progress, scope.observed.next_poll(Timestamp::now()).or(recheck), &scope))
    }
}

async fn converge(infra: &mut Infra, scope: &Scope<'_>) -> Result<Progress, Stop> {
    let Scope { controller, lookup, observed, clusters } = scope;
    let is_requested = clusters.iter().any(|it| matches!(it.request, InfraRequest::Provision(_)));
    infra.object.has_seen_cluster |= infra.object.is_provisioned && is_requested;

    // Default and validate.
    let admission = readmit(&infra.object.submitted, lookup);
    let permissions = Permissions::gather(infra, admission.draft.as_ref(), scope).await?;
    pods::yield_to_oooi(infra, scope).await?;
    let plan = admission.plan().ok_or_else(|| problem::refused(&admission.findings))?;
    let Some(claim) = Claim::of(plan) else {
        teardown::idle(infra, scope).await?;
        return Ok(Progress::Idle);
    };

    // Check the change.
    permissions.check(plan)?;
    let change = Change::check(infra, &admission.spec, plan, scope)?;
    infra.set_finalizer(true, &controller.context).await?;
    check::acquire(&infra.owner, &change.network, &claim, controller).await?;
    if let Some(problem) = change.unisolated {
        pods::hold_back(infra, scope).await?;
        return Ok(Progress::Unisolated(problem));
    }

    // Render.
    let (plan, hosted) = &join::clusters(infra, plan, |cluster| permissions.check_cluster(cluster), scope);
    let machines = machines::on_network(&change.network, plan, hosted, observed, lookup);
    let attached = machines::check_attached(&change.network, &machines, hosted, lookup);
    let withheld = permissions.withheld(plan, hosted);
    let inputs = RenderInputs { machines, withheld, ..observe::render_inputs(plan, observed, lookup).await? };
    let render = |inputs: &RenderInputs| render::render(&infra.owner, plan, &change.link, inputs, &controller.settings);

    // Apply.
    let applied = apply::objects(infra, plan, &change.network, inputs, render, scope).await?;
    let health = health::evaluate(&applied.rendering, plan.availability, observed);
    if health.is_settled {
        controller.claims.release(&infra.owner, Some((&change.network, &claim)), change.has_moved).await?;
    }
    Ok(Progress::applied(infra, change, hosted, attached, applied, health, scope))
}

/// An Infra that cannot be served keeps what it has, but for what has become unsafe. Returns whether the API server
/// refuses to withdraw a policy.
async fn fail_closed(infra: &Infra, progress: &mut Progress, scope: &Scope<'_>) -> kube::Result<bool> {
    if let (Progress::Blocked(_) | Progress::Unisolated(_), Some(grants)) = (&*progress, &infra.object.grants) {
        let closed = restrict::close_ungranted_backends(&infra.owner, grants, scope).await;
        closed.or_else(|error| if is_refusal(&error) { Ok(()) } else { Err(error) })?;
    }
    let Progress::Blocked(problem) = progress else { return Ok(false) };
    match restrict::withdraw_unbacked_policies(&infra.owner, scope).await {
        Err(error) if is_refusal(&error) => {
            problem.message += &format!("; and a NetworkPolicy cannot be withdrawn: {}", explain(&error));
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
    let pause = oooi::grace_period(&infra.status, Timestamp::now()).filter(|_| scope.observed.workload.is_none())?;
    Some(Report { status: infra.status.clone(), action: Some(pause) })
}

fn report(infra: &Infra, progress: Progress, action: Action, scope: &Scope<'_>) -> Report<InfraController> {
    Report { status: status::next(infra, progress, &scope.observed, Timestamp::now()), action }
}
