//! When to run the schema Job.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tombolo_api::{dataplane::short_hash, value::ObjectKey};
use tombolo_runtime::{
    cluster::Projection,
    reconcile::{
        legacy_health::{Problem, items, text},
        owner::uid_label,
    },
};

use crate::placement::{kinds, status::fault};

/// On a Job: the [`hash`] of what it was made for.
pub const ANNOTATION: &str = "hostedcluster.densityops.com/schema";
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

/// A Job runs once for each of these.
pub fn hash(image: &str, database_address: &str) -> String {
    short_hash(format!("{image} {database_address}").as_bytes())
}

/// One of our Jobs. Its group is its owner's UID.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub name: String,
    pub uid: String,
    owner_uid: String,
    schema: String,
    created: Timestamp,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Before its first try, or between two.
    Idle,
    Running,
    Succeeded,
    /// It has no tries left.
    Failed,
}

#[derive(Debug, PartialEq)]
pub enum Next<'a> {
    Done,
    /// MariaDB cannot roll a change of schema back, so an outdated Job that is at work is left to finish.
    WaitFor(&'a Job),
    /// Delete these first.
    Clear(Vec<&'a Job>),
    Run,
}

/// `wanted` is the name that the Job for `schema` has with the present spec and Secrets.
pub fn next<'a>(schema: &str, wanted: &str, jobs: &'a [Job]) -> Next<'a> {
    if let Some(busy) = jobs.iter().find(|job| job.state == State::Running && job.name != wanted) {
        return Next::WaitFor(busy);
    }
    if jobs.iter().any(|job| job.state == State::Succeeded && job.schema == schema) {
        return Next::Done;
    }
    let is_spent = |job: &&Job| job.state == State::Failed || (job.state == State::Idle && job.name != wanted);
    let spent: Vec<_> = jobs.iter().filter(is_spent).collect();
    if spent.is_empty() { Next::Run } else { Next::Clear(spent) }
}

/// A Job whose pod is refused, gets no network or hangs names no cause. It has no deadline, since a migration may be long.
pub fn overdue(jobs: &[Job], now: Timestamp) -> Option<Problem> {
    let Job { name, .. } =
        jobs.iter().find(|job| job.state != State::Succeeded && now.duration_since(job.created) >= PATIENCE)?;
    let message = format!(
        "the Job {name} has not ended in {} minutes; see kubectl describe for it and its pod, and if it hangs, kubectl delete job {name}",
        PATIENCE.as_mins()
    );
    Some(fault("SchemaOverdue", message))
}

impl Projection for Job {
    type Source = Value;

    fn project(key: &ObjectKey, job: &Value) -> Option<Self> {
        let (metadata, status) = (&job["metadata"], &job["status"]);
        let is = |kind| items(&status["conditions"]).any(|it| it["type"] == kind && it["status"] == "True");
        let state = match () {
            () if is("Complete") => State::Succeeded,
            () if is("Failed") => State::Failed,
            // Its pod has no probe, and so is ready for as long as it runs.
            () if status["ready"].as_i64() > Some(0) => State::Running,
            () => State::Idle,
        };
        Some(Self {
            name: key.name.clone(),
            uid: text(&metadata["uid"]).to_owned(),
            owner_uid: metadata["labels"][uid_label(kinds::PLACEMENT_API)].as_str()?.to_owned(),
            schema: text(&metadata["annotations"][ANNOTATION]).to_owned(),
            created: text(&metadata["creationTimestamp"]).parse().ok()?,
            state,
        })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.owner_uid.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::{State::*, *};

    /// The first letter of a Job's name is its schema, and `b1` is wanted.
    fn decide(jobs: &[(&str, State)]) -> String {
        let job = |(name, state): &(&str, State)| Job {
            name: (*name).to_owned(),
            uid: String::new(),
            owner_uid: String::new(),
            schema: name.chars().take(1).collect(),
            created: Timestamp::UNIX_EPOCH,
            state: *state,
        };
        match next("b", "b1", &jobs.iter().map(job).collect::<Vec<_>>()) {
            Next::WaitFor(job) => format!("wait {}", job.name),
            Next::Clear(jobs) => format!("clear {}", jobs.iter().map(|job| &*job.name).collect::<String>()),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_success_counts_for_its_own_image_and_database_whatever_else_has_changed() {
        assert_eq!([decide(&[]), decide(&[("a1", Succeeded)]), decide(&[("b0", Succeeded)])], ["Run", "Run", "Done"]);
    }

    #[test]
    fn an_outdated_job_is_replaced_but_never_while_it_works() {
        assert_eq!([decide(&[("a1", Running)]), decide(&[("a1", Idle)])], ["wait a1", "clear a1"]);
        assert_eq!([decide(&[("b1", Running)]), decide(&[("b1", Idle)])], ["Run", "Run"]);
    }

    #[test]
    fn a_job_that_has_not_succeeded_is_overdue_after_five_minutes() {
        let is_overdue = |status: Value, second| {
            let metadata = serde_json::json!({"creationTimestamp": "1970-01-01T00:00:00Z", "labels": {uid_label(kinds::PLACEMENT_API): "1"}});
            let job =
                Job::read(&ObjectKey::new("a", "b"), &serde_json::json!({"metadata": metadata, "status": status}));
            overdue(&[job.unwrap()], Timestamp::from_second(second).unwrap()).is_some()
        };
        let done = serde_json::json!({"conditions": [{"type": "Complete", "status": "True"}]});
        assert_eq!(
            [is_overdue(Value::Null, 299), is_overdue(Value::Null, 300), is_overdue(done, 300)],
            [false, true, false]
        );
    }

    #[test]
    fn a_job_with_no_tries_left_is_made_again() {
        assert_eq!(decide(&[("a1", Succeeded), ("b1", Failed)]), "clear b1");
    }
}
