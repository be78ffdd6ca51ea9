//! How the status and its Events follow from what a reconcile found.

use jiff::Timestamp;
use kube::runtime::events::{Event, EventType};
use tombolo_api::{
    condition::{Conditions, Problem},
    sip::{HostStatus, SkippedHost, Status},
    value::ObjectKey,
};
use tombolo_runtime::reconcile::events::event;

use crate::{
    optional::NOT_PERMITTED,
    sip::{
        schedule::Mismatch,
        selection::{Member, Selection},
    },
};

const MAX_SKIPPED: usize = 50;

/// The reasons of `Ready`. Of several, the first is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    RefNotPermitted,
    InvalidSpec,
    UnableToDecommission,
    UnableToApplyLabels,
    Unschedulable,
    InfraServiceFailure,
    Progressing,
    ReconciliationSucceeded,
}

/// What keeps a cluster from being ready.
#[derive(Default)]
pub struct Problems(Vec<Problem<Reason>>);

impl Problems {
    pub fn add(&mut self, reason: Reason, message: impl Into<String>) {
        self.0.push(Problem::new(reason, message));
    }

    /// For the message alone.
    pub fn advise(&mut self, message: &str) {
        self.add(Reason::ReconciliationSucceeded, message);
    }

    /// Whether one of them could pass with no change that is watched, as a refusal can.
    pub fn need_recheck(&self) -> bool {
        let watched = [Reason::InvalidSpec, Reason::Unschedulable, Reason::ReconciliationSucceeded];
        self.0.iter().any(|problem| !watched.contains(&problem.reason))
    }

    /// `status`, with the `Ready` that these problems call for.
    pub fn into_status(mut self, status: Status, generation: Option<i64>) -> Status {
        self.0.sort_by_key(|problem| problem.reason);
        let reason = self.0.first().map_or(Reason::ReconciliationSucceeded, |first| first.reason);
        let is_ready = reason == Reason::ReconciliationSucceeded;
        let success = is_ready.then_some("every host is labelled, and every service runs");
        let messages: Vec<_> = success.into_iter().chain(self.0.iter().map(|it| it.message.as_str())).collect();
        let mut conditions = Conditions::after(&status.conditions, generation, Timestamp::now());
        conditions.add("Ready", is_ready, &format!("{reason:?}"), &messages.join("; "));
        Status { conditions: Some(conditions.list), observed_generation: generation, ..status }
    }
}

/// For a status that has changed: a new reason, or any news of a cluster that has never been permitted.
pub fn ready_event(before: &Status, now: &Status) -> Option<Event> {
    let ready = now.ready().filter(|ready| ready.reason != "Progressing")?;
    let is_new = before.ready().is_none_or(|then| then.reason != ready.reason)
        || (ready.reason == NOT_PERMITTED && now.applied.is_none());
    let type_ = if ready.status == "True" { EventType::Normal } else { EventType::Warning };
    is_new.then(|| event(type_, "Reconcile", &ready.reason, &ready.message))
}

pub fn set_hosts(status: &mut Status, selection: &Selection<'_>) {
    let mut hosts: Vec<_> = selection.kept.iter().map(host_status).collect();
    hosts.sort_by_key(|host| (host.role, host.namespace.clone(), host.name.clone()));
    let skipped = selection.skipped.iter().take(MAX_SKIPPED).map(|(host, reason)| SkippedHost {
        name: host.key.name.clone(),
        namespace: host.key.namespace.clone(),
        reason: reason.clone(),
    });
    status.hosts = Some(hosts).filter(|hosts| !hosts.is_empty());
    status.skipped_hosts = Some(skipped.collect()).filter(|hosts: &Vec<_>| !hosts.is_empty());
}

fn host_status(Member { assignment, addresses, error, .. }: &Member<'_>) -> HostStatus {
    let mismatch = assignment.mismatch.map(|mismatch| match mismatch {
        Mismatch::Selector => "it no longer matches the labelSelector, and is kept",
        Mismatch::Topology => "it shares its value of the topologyKey with another host, and is kept",
    });
    let ObjectKey { namespace, name } = assignment.host.key.clone();
    let note = error.clone().or(mismatch.map(str::to_owned));
    HostStatus { name, namespace, role: assignment.role, duty: assignment.duty, addresses: addresses.clone(), note }
}
