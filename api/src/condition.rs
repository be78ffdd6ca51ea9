//! The conditions of a status.

use std::fmt::Display;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

/// Messages quote pods and users, and the API server takes 32 KiB at most.
const MAX_MESSAGE: usize = 4096;

/// Why a condition is false. `R` is a kind's own list of reasons, if it has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem<R = &'static str> {
    pub reason: R,
    /// The cause, and what to do.
    pub message: String,
}

impl<R> Problem<R> {
    pub fn new(reason: R, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// The conditions of the next status. One that stays true, or false, keeps the time of its last transition.
pub struct Conditions<'a> {
    before: &'a [Condition],
    generation: Option<i64>,
    now: Timestamp,
    pub list: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    pub fn after(before: &'a Option<Vec<Condition>>, generation: Option<i64>, now: Timestamp) -> Self {
        Self { before: before.as_deref().unwrap_or_default(), generation, now, list: Vec::new() }
    }

    pub fn add(&mut self, name: &str, is_true: bool, reason: &str, message: &str) {
        self.push(name, if is_true { "True" } else { "False" }, reason, message);
    }

    /// `reason` and `message` are for the true condition.
    pub fn set<R: Display>(&mut self, name: &str, state: Result<(), Problem<R>>, reason: &str, message: &str) {
        match state {
            Ok(()) => self.add(name, true, reason, message),
            Err(problem) => self.add(name, false, &problem.reason.to_string(), &problem.message),
        }
    }

    pub fn add_unknown(&mut self, name: &str, reason: &str, message: &str) {
        self.push(name, "Unknown", reason, message);
    }

    fn push(&mut self, name: &str, status: &str, reason: &str, message: &str) {
        let before = self.before.iter().find(|old| old.type_ == name && old.status == status);
        self.list.push(Condition {
            type_: name.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.get(..message.floor_char_boundary(MAX_MESSAGE)).unwrap_or_default().to_owned(),
            observed_generation: self.generation,
            last_transition_time: before.map_or(Time(self.now), |old| old.last_transition_time.clone()),
        });
    }
}
