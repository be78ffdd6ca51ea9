//! When to run the schema Job.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1 as batch;
use tombolo_api::{condition::Problem, dataplane::short_hash, kinds, meta::Meta, value::ObjectKey};
use tombolo_runtime::{cluster::Projection, reconcile::owner::uid_label};

/// On a Job: the [`hash`] of what it was made for.
pub const ANNOTATION: &str = "hostedcluster.densityops.com/schema";
const TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

/// A Job runs once for each of these.
pub fn hash(image: &str, database_address: &str) -> String {
    short_hash(format!("{image} {database_address}").as_bytes())
}

/// One of our Jobs. It is indexed by its owner's UID.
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
        jobs.iter().find(|job| job.state != State::Succeeded && now.duration_since(job.created) >= TIMEOUT)?;
    let message = format!(
        "the Job {name} has not ended in {} minutes; see kubectl describe for it and its pod, and if it hangs, kubectl delete job {name}",
        TIMEOUT.as_mins()
    );
    Some(Problem::new("SchemaOverdue", message))
}

impl Projection for Job {
    type Source = batch::Job;

    fn project(key: &ObjectKey, batch::Job { metadata, status, .. }: &batch::Job) -> Option<Self> {
        let conditions = || status.iter().flat_map(|status| &status.conditions).flatten();
        let is = |name: &str| conditions().any(|it| it.type_ == name && it.status == "True");
        let state = match () {
            () if is("Complete") => State::Succeeded,
            () if is("Failed") => State::Failed,
            // Its pod has no probe, and so is ready for as long as it runs.
            () if status.as_ref().and_then(|status| status.ready) > Some(0) => State::Running,
            () => State::Idle,
        };
        Some(Self {
            name: key.name.clone(),
            uid: metadata.uid().to_owned(),
            owner_uid: metadata.label(&uid_label(kinds::PLACEMENT_API))?.to_owned(),
            schema: metadata.annotation(ANNOTATION).unwrap_or_default().to_owned(),
            created: metadata.creation_timestamp.as_ref()?.0,
            state,
        })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.owner_uid.clone()]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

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
