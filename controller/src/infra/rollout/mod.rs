//! Takes a new image, new pod settings or a new link to a few data planes at a time.
//!
//! A StatefulSet keeps its template until its turn has come and a trial pod has passed, so that a pod which is evicted
//! meanwhile comes back as it was. If the new pods then do not serve, it gets that template back.

mod coordinator;
mod fleet;
mod pods;
mod step;

use std::time::Duration;

pub use coordinator::Coordinator;
use fleet::{Priority, Stage, Standing};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::PodTemplateSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use pods::{Condition, Outcome};
use step::{Situation, Step};
use tombolo_api::{kinds, meta::Meta};

use super::{
    apply::side_pods,
    check::Change,
    controller::{Infra, Scope},
    observe::{Member, age},
    problem::{Problem, Reason, Stop},
    render::{self, LINK_ANNOTATION, Link, Purpose, Record, SidePod, Staging},
};

/// Timeouts, and the Events of a pod that is stuck, wake nobody.
const POLL: Duration = Duration::from_secs(2);
const FAILED_POLL: Duration = Duration::from_secs(10);

/// What one reconcile does for the rollout.
pub struct Rollout {
    step: Step,
    trial: Option<SidePod>,
    /// What led to the step, if that begins a replacement.
    before: Option<Situation>,
}

/// What it found.
pub struct RolloutProgress {
    pub up_to_date: Result<(), Problem>,
    /// That the pod ignores a part of the spec.
    pub misread: Option<Problem>,
    pub recheck: Option<Duration>,
}

impl Rollout {
    pub fn plan(infra: &Infra, change: &Change<'_>, scope: &Scope<'_>) -> Self {
        let (Scope { controller, observed, .. }, owner, now) = (scope, &infra.owner, Timestamp::now());
        let (settings, coordinator) = (&controller.settings, &controller.rollouts);
        let (submitted, replicas) = (&infra.object.submitted, render::replicas(change.plan.availability));
        let holder = observed.pods.iter().find(|member| member.serves());
        // A StatefulSet that is made for such pods would replace them at once.
        let orphan = holder.filter(|it| {
            let is_unedited = submitted.applied.as_ref() == Some(change.spec) && it.pod.owner_uid == owner.uid;
            observed.workload().is_none() && it.pod.link != change.link.hash && is_unedited && !change.has_moved
        });
        let template = match (observed.applied_template(), orphan) {
            (Some(template), _) if infra.status.holder.is_some() || holder.is_some() => template.clone(),
            (_, Some(orphan)) => {
                let metadata = ObjectMeta::default().with_annotations([(LINK_ANNOTATION, &orphan.pod.link)]);
                PodTemplateSpec { metadata: Some(metadata), spec: None }
            }
            _ => return Self { step: Step::up_to_date(), trial: None, before: None },
        };
        let record = observed.workload().map(Record::of).unwrap_or_default();
        let wanted = render::revision(owner, change.plan, settings);
        let applied = submitted.applied.as_ref().map(|applied| applied.network_config.attachment());
        let is_on_its_network =
            !change.has_moved && applied.is_none_or(|applied| applied == change.spec.network_config.attachment());
        let serves_spec = |it: &PodTemplateSpec| is_on_its_network && render::has_addresses_of(it, owner, &change.link);
        let link = render::link_of(&template);
        let is_link_broken =
            holder.is_none() && observed.pods.iter().any(|it| it.pod.link == link && it.sandbox_error.is_some());
        let may_keep_link =
            link != change.link.hash && record.replacement.is_none() && serves_spec(&template) && !is_link_broken;
        let kept_link =
            (may_keep_link || orphan.is_some()).then(|| Link::save(owner, |key| controller.children.get(key)));
        let trial = (record.revision != wanted || may_keep_link).then(|| {
            let link = Link::unaddressed(owner, Purpose::Trial, &change.attachment, change.link.tuning);
            render::trial(owner, change.plan, &link, settings)
        });
        let outcome = trial.as_ref().filter(|_| settings.rollout.trial).and_then(|trial| {
            let pod = side_pods::find(trial, scope).filter(|member| !member.pod.is_terminating);
            let outcome = pod.map(|member| pods::trial(member, settings.rollout.timeout, now));
            let earlier =
                || coordinator.failure_of(&owner.key, &trial.key.name, settings.rollout.timeout).map(Outcome::Failed);
            outcome.clone().filter(|it| *it != Outcome::Pending).or_else(earlier).or(outcome)
        });
        let elapsed = record.replacement.as_ref().map(|it| age(it.started, now).min(coordinator.uptime()));
        let is_overdue = elapsed.is_some_and(|elapsed| elapsed >= settings.rollout.timeout * replicas.into());
        let situation = Situation {
            may_go_back: record.replacement.as_ref().is_some_and(|it| it.template.as_deref().is_none_or(serves_spec)),
            template,
            record,
            is_orphaned: orphan.is_some(),
            wanted,
            wanted_link: change.link.hash.clone(),
            kept_link,
            condition: Condition::of(observed, replicas.into()),
            may_misread: pods::may_misread(observed),
            generation: infra.generation,
            observed_generation: infra.status.observed_generation,
            successors: pods::successors(observed, replicas.into(), is_overdue, now),
            trial: outcome,
            has_turn: coordinator.has_turn(&owner.key),
            now,
        };
        let before = (situation.record.replacement.is_none() && trial.is_some()).then(|| situation.clone());
        let step = situation.next(&settings.rollout);
        Self {
            trial: trial.filter(|_| step.wants_trial),
            before: before.filter(|_| step.standing.stage == Stage::Replacing),
            step,
        }
    }

    /// For when the API server refuses the objects. Returns whether a replacement was to begin, and is now given up.
    pub fn abandon(&mut self, refusal: &Problem, scope: &Scope<'_>) -> bool {
        let Some(mut before) = self.before.take() else { return false };
        before.undo(before.wanted.clone(), self.step.standing.is_canary, refusal.message.clone());
        self.step = before.next(&scope.controller.settings.rollout);
        true
    }

    pub fn staging(&self) -> Option<Staging> {
        self.step.staging.clone()
    }

    /// For when the StatefulSet is applied: runs the trial pod or ends it, and tells the fleet.
    pub async fn advance(self, infra: &Infra, scope: &Scope<'_>) -> Result<RolloutProgress, Stop> {
        let (Scope { controller, observed, .. }, owner) = (scope, &infra.owner);
        let Self { step: Step { mut standing, .. }, trial, .. } = self;
        side_pods::prune(owner, Purpose::Trial, trial.as_ref(), scope).await?;
        if let Some(trial) = &trial {
            // The kubelet does not try again a pod that it has given up.
            let is_spent = |it: &&Member| {
                it.pod.is_failed && age(it.pod.created, Timestamp::now()) >= controller.settings.rollout.timeout
            };
            if let Some(spent) = side_pods::find(trial, scope).filter(is_spent) {
                controller.children.delete(kinds::POD, &spent.key, &spent.pod.uid).await?;
            }
            if let Err(error) = side_pods::start(owner, trial, scope).await {
                standing.stage = Stage::Failed(error.into_refusal()?);
            }
        }
        let ignores = |it: &&Member| it.report.as_ref().is_some_and(|report| report.reads_all == Some(false));
        let misread =
            observed.pods.iter().find(ignores).filter(|_| standing.priority == Priority::Next).map(|member| {
                let message =
                    format!("pod {} is too old for this edit, and is the next to be replaced", member.key.name);
                Problem::new(Reason::Progressing, message)
            });
        let recheck = match standing.stage {
            Stage::Trying | Stage::Replacing => Some(POLL),
            _ => trial.as_ref().map(|_| FAILED_POLL),
        };
        let up_to_date = explain(&standing);
        controller.rollouts.set(&owner.key, standing, trial.as_ref().map(|it| it.key.name.as_str()));
        Ok(RolloutProgress { up_to_date, misread, recheck })
    }
}

/// For an Infra whose objects were not applied. One that is down for its replacement still counts.
pub fn sit_out(infra: &Infra, Scope { controller, observed, .. }: &Scope<'_>) {
    let replacement = observed.workload().and_then(|set| Record::of(set).replacement);
    let standing = match replacement.filter(|_| !observed.pods.iter().any(Member::serves)) {
        Some(it) if age(it.started, Timestamp::now()) < controller.settings.rollout.timeout => {
            Standing { is_canary: it.is_canary, ..Stage::Replacing.into() }
        }
        Some(it) => {
            let cause = "it was paused or blocked while its pods were being replaced, and none serves".to_owned();
            Standing { is_canary: it.is_canary, ..Stage::Failed(cause).into() }
        }
        None if observed.workload().is_none() && observed.pods.is_empty() => Stage::Absent.into(),
        None => Stage::Skipped.into(),
    };
    controller.rollouts.set(&infra.owner.key, standing, None);
}

/// It names no other Infra and no count, since each step of the fleet would then rewrite every status.
fn explain(standing: &Standing) -> Result<(), Problem> {
    let (reason, message) = match &standing.stage {
        Stage::UpToDate | Stage::Skipped | Stage::Absent => return Ok(()),
        Stage::Held => (Reason::RolloutHeld, "the pods stay as they are until the chart's rollout.hold is cleared"),
        Stage::Unsettled => (Reason::RolloutPending, "the pods are replaced once they are all ready"),
        Stage::Waiting => (Reason::RolloutPending, "the pods wait for their turn; `tombolo rollout` shows the fleet"),
        Stage::Trying => (Reason::Updating, "a trial pod is showing that the new pods will start"),
        Stage::Replacing => (Reason::Updating, "the pods are being replaced"),
        Stage::Failed(cause) => {
            let scope = if standing.is_canary && !standing.has_own_settings {
                "the rollout is stopped"
            } else {
                "the pods are not replaced"
            };
            return Err(Problem::new(Reason::RolloutFailed, format!("{scope}: {cause}")));
        }
    };
    Err(Problem::new(reason, message))
}
