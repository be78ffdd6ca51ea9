//! The timeline of a run, what it found, and how often each kind of thing happened.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tombolo_api::value::Family;

use crate::checks::coverage::{Counter, Counters};

/// One fault can be met many times a second.
const SHOWN_PER_CHECK: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Admission,
    Converged,
    NoOrphan,
    NoLeaseLost,
    NoAddressHeldTwice,
    NoPacketIn,
    NoWayOut,
    RightAnswer,
    RightBackend,
    ConnectionKept,
    RolledOut,
    NoCrash,
    QuietAtRest,
    FlatFootprint,
    Coverage,
    /// The soak itself could not do its work.
    Harness,
}

#[derive(Debug, PartialEq)]
pub struct Finding {
    pub check: Check,
    pub evidence: String,
}

impl Check {
    pub fn fails(self, evidence: impl Display) -> Finding {
        Finding { check: self, evidence: format!("{evidence:#}") }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {}", self.check, self.evidence)
    }
}

impl std::error::Error for Finding {}

pub struct Record {
    started: Instant,
    counters: Mutex<Counters>,
    counts: Mutex<BTreeMap<Check, u64>>,
    findings: Mutex<Vec<String>>,
}

impl Record {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            counters: Mutex::default(),
            counts: Mutex::default(),
            findings: Mutex::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn say(&self, line: impl Display) {
        println!("{} {line}", clock(self.now()));
    }

    pub fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub fn add(&self, counter: Counter, amount: u64) {
        *self.counters.lock().entry((counter, None)).or_default() += amount;
    }

    /// For traffic, which must pass in each family.
    pub fn add_in(&self, family: Family, counter: Counter, amount: u64) {
        *self.counters.lock().entry((counter, Some(family))).or_default() += amount;
    }

    pub fn count_in(&self, family: Family, counter: Counter) {
        self.add_in(family, counter, 1);
    }

    /// Counts something that took effect, and puts it on the timeline.
    pub fn did(&self, counter: Counter, line: impl Display) {
        self.count(counter);
        self.say(line);
    }

    pub fn find(&self, finding: Finding) {
        let count = *self.counts.lock().entry(finding.check).and_modify(|count| *count += 1).or_insert(1);
        if count <= SHOWN_PER_CHECK {
            self.say(format_args!("FAILED {finding}"));
            self.findings.lock().push(format!("{} {finding}", clock(self.now())));
        }
    }

    /// An error that is no finding is the soak's own.
    pub fn note(&self, outcome: anyhow::Result<()>) {
        if let Err(error) = outcome {
            self.find(error.downcast().unwrap_or_else(|error| Check::Harness.fails(error)));
        }
    }

    pub fn counters(&self) -> Counters {
        self.counters.lock().clone()
    }

    /// The first few of each check.
    pub fn findings(&self) -> Vec<String> {
        self.findings.lock().clone()
    }
}

pub fn clock(time: Duration) -> String {
    format!("{:02}:{:04.1}", time.as_secs() / 60, (time.as_millis() % 60_000 / 100) as f64 / 10.0)
}
