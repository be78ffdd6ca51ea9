//! The status, and how it follows from what a reconcile found.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use tombolo_runtime::reconcile::{conditions::Conditions, legacy_health::Problem};

/// The reason for what passes by itself.
pub const PROGRESSING: &str = "Progressing";

/// What the controller last saw. It holds no copy of the spec, whose customServiceConfig may have a password.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Ready, and one condition for each step towards it. A step that waits for an earlier one is Unknown.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// The number of pods that are ready.
    pub ready_count: Option<i64>,
    /// The pods' addresses, by the namespace/name of each attachment.
    pub network_attachments: Option<BTreeMap<String, Vec<String>>>,
    /// The host of the database in use.
    pub database_hostname: Option<String>,
    /// The database whose schema was last made. A change is judged against it.
    pub database: Option<DatabaseInUse>,
    /// In direct mode, the Secret with which a deletion removes the endpoints.
    pub keystone_secret: Option<String>,
    /// What has been done, as hashes. Those that cover a password have a secret salt.
    pub hash: Option<Hashes>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DatabaseInUse {
    /// Absent in direct mode.
    pub instance: Option<String>,
    /// As host:port/name.
    pub address: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hashes {
    /// The configuration and certificates that the pods were last given.
    pub input: Option<String>,
    /// The image and database for which the schema Job last succeeded.
    pub dbsync: Option<String>,
    /// What Keystone was last seen to hold.
    pub keystone: Option<String>,
}

/// In order. Their conditions have the names that the OpenStack operators use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Input,
    Tls,
    Attachments,
    Database,
    Config,
    Services,
    Schema,
    Deployment,
    KeystoneService,
    KeystoneEndpoints,
}

/// Each step's condition, and its message when true.
const STEPS: [(Step, &str, &str); 10] = [
    (Step::Input, "InputReady", "the passwords are there"),
    (Step::Tls, "TLSInputReady", "each certificate that the spec names is there"),
    (Step::Attachments, "NetworkAttachmentsReady", "each attachment that the spec names is there"),
    (Step::Database, "DBReady", "the database and its login are known"),
    (Step::Config, "ServiceConfigReady", "placement.conf is complete"),
    (Step::Services, "CreateServiceReady", "both Services exist, and have their addresses"),
    (Step::Schema, "DBSyncReady", "the schema suits this image"),
    (Step::Deployment, "DeploymentReady", "every pod is current and ready"),
    (Step::KeystoneService, "KeystoneServiceReady", "Keystone has the service and its user"),
    (Step::KeystoneEndpoints, "KeystoneEndpointReady", "Keystone has both endpoints"),
];

/// What a reconcile found.
pub struct Progress {
    /// Why nothing was tried.
    pub refusal: Option<Problem>,
    pub steps: BTreeMap<Step, Result<(), Problem>>,
    /// The next status, but for its conditions.
    pub status: Status,
}

pub fn fault(reason: &'static str, message: impl Into<String>) -> Problem {
    Problem { reason, message: message.into() }
}

impl Status {
    pub fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().flatten().find(|condition| condition.type_ == "Ready")
    }

    pub fn hashes(&mut self) -> &mut Hashes {
        self.hash.get_or_insert_default()
    }
}

impl Progress {
    pub fn after(before: &Status) -> Self {
        Self { refusal: None, steps: BTreeMap::new(), status: before.clone() }
    }

    pub fn note<T>(&mut self, step: Step, outcome: Result<T, Problem>) -> Option<T> {
        self.steps.insert(step, outcome.as_ref().map(drop).map_err(Problem::clone));
        outcome.ok()
    }

    pub fn finish(self, generation: Option<i64>, now: Timestamp) -> Status {
        let mut conditions = Conditions::after(&self.status.conditions, generation, now);
        let mut faults: Vec<_> =
            self.refusal.iter().chain(self.steps.values().filter_map(|it| it.as_ref().err())).collect();
        // What needs a person goes first.
        faults.sort_by_key(|fault| fault.reason == PROGRESSING);
        faults.dedup();
        let all = faults.iter().map(|fault| fault.message.as_str()).collect::<Vec<_>>().join("; ");
        match faults.first() {
            Some(first) => conditions.add("Ready", false, first.reason, &all),
            None if self.steps.len() < STEPS.len() => conditions.add("Ready", false, PROGRESSING, "starting"),
            None => conditions.add("Ready", true, "Ready", "Placement runs the current spec, and Keystone lists it"),
        }
        for (step, name, done) in STEPS {
            match self.steps.get(&step) {
                Some(Ok(())) => conditions.add(name, true, "Ready", done),
                Some(Err(fault)) => conditions.add(name, false, fault.reason, &fault.message),
                None => conditions.add_unknown(name, "NotReached", "not looked at; the Ready condition says why"),
            }
        }
        let conditions = Some(conditions.list);
        Status { conditions, observed_generation: generation, ..self.status }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ready_needs_every_step_and_names_a_fault_before_a_wait() {
        let finish = |progress: Progress, second| progress.finish(Some(1), Timestamp::from_second(second).unwrap());
        let stuck = |before: &Status| {
            let mut progress = Progress::after(before);
            progress.note::<()>(Step::Input, Err(fault(PROGRESSING, "soon")));
            progress.note::<()>(Step::Schema, Err(fault("SchemaFailed", "never")));
            progress
        };
        let first = finish(stuck(&Status::default()), 1);
        assert_eq!(
            (&*first.ready().unwrap().reason, &*first.ready().unwrap().message),
            ("SchemaFailed", "never; soon")
        );
        assert_eq!(finish(stuck(&first), 2), first, "the same findings must cause no write");
        for (count, ready) in [(9, "False"), (10, "True")] {
            let mut progress = Progress::after(&first);
            progress.steps.extend(STEPS.iter().take(count).map(|(step, ..)| (*step, Ok(()))));
            assert_eq!(finish(progress, 3).ready().unwrap().status, ready);
        }
    }
}
