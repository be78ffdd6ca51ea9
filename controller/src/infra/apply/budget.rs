//! A pair's PodDisruptionBudget goes while the pair cannot be whole, or a drain would wait for ever.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use tombolo_api::{kinds::DISRUPTION_BUDGET, meta::Meta};
use tombolo_runtime::reconcile::owner::Owner;

use crate::infra::{
    controller::Scope,
    observe::{ObservedState, age},
    render,
};

/// How long an evicted pod has to be ready elsewhere.
const TIMEOUT: Duration = Duration::from_secs(120);

/// How much longer the budget holds. `None` while no pod is missed.
fn time_left(observed: &ObservedState, now: Timestamp) -> Option<Duration> {
    if observed.rejection.is_some() || (observed.workload().is_none() && !observed.pods.is_empty()) {
        return Some(Duration::ZERO);
    }
    let since = observed.pods.iter().filter_map(|member| member.pod.unready_since).min()?;
    Some(TIMEOUT.saturating_sub(age(since, now)))
}

pub fn is_due(observed: &ObservedState) -> bool {
    time_left(observed, Timestamp::now()) == Some(Duration::ZERO)
}

/// Also for an Infra that is blocked or paused. Returns when to look again.
pub async fn lift_when_due(owner: &Owner, scope: &Scope<'_>) -> kube::Result<Option<Duration>> {
    let (children, key) = (&scope.controller.children, render::base_key(&owner.key));
    let Some(budget) = children.get::<PodDisruptionBudget>(&key).filter(|it| owner.made(&it.metadata)) else {
        return Ok(None);
    };
    match time_left(&scope.observed, Timestamp::now()) {
        Some(Duration::ZERO) => children.delete(DISRUPTION_BUDGET, &key, budget.metadata.uid()).await.map(|()| None),
        left => Ok(left),
    }
}
