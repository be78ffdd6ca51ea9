use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use tombolo_api::{
    field::{ErrorKind, Findings},
    optional::OptionalKind,
};
use tombolo_cluster::kinds::{HOSTED_CLUSTER, INFRA, Kind};

use crate::review::{Phase, Request, Verdict};

/// What is always reviewed. The sender of a request writes its kind, so an unknown one is counted as `other`.
const REVIEWED: &[(Kind, &[Phase])] = &[(INFRA, BOTH_PHASES), (HOSTED_CLUSTER, &[Phase::Validate])];
const BOTH_PHASES: &[Phase] = &[Phase::Mutate, Phase::Validate];

const ALLOWED: &str = "allowed";
const DENIED: &str = "denied";
const UNAVAILABLE: &str = "unavailable";

/// A denial counts once, under the first of these that it holds, or else as [`INVALID`].
const REASONS: [(ErrorKind, &str); 3] =
    [(ErrorKind::Forbidden, "forbidden"), (ErrorKind::Unsafe, "unsafe"), (ErrorKind::Conflict, "conflict")];
const INVALID: &str = "invalid";

type Label = (&'static str, &'static str);

pub struct Metrics {
    reviews: Family<[Label; 3], Counter>,
    denials: Family<[Label; 2], Counter>,
    duration: Histogram,
    optional_kinds: &'static [OptionalKind],
}

impl Metrics {
    pub fn new(registry: &mut Registry, optional_kinds: &'static [OptionalKind]) -> Self {
        let duration = Histogram::new(exponential_buckets(0.00025, 4.0, 8));
        let metrics = Self { reviews: Family::default(), denials: Family::default(), duration, optional_kinds };
        // A series that appears only with its first event hides that event from `rate`.
        let optional = optional_kinds.iter().map(|kind| (kind.kind(), BOTH_PHASES));
        for (kind, phases) in REVIEWED.iter().map(|(kind, phases)| (kind.name, *phases)).chain(optional) {
            for result in [ALLOWED, DENIED, UNAVAILABLE] {
                phases.iter().for_each(|phase| metrics.add_reviews(kind, *phase, result, 0));
            }
            for reason in REASONS.map(|(_, reason)| reason).into_iter().chain([INVALID]) {
                metrics.add_denials(kind, reason, 0);
            }
        }
        let registry = registry.sub_registry_with_prefix("tombolo_webhook");
        registry.register("reviews", "Admission reviews answered", metrics.reviews.clone());
        registry.register("denials", "Reviews denied, by their gravest reason", metrics.denials.clone());
        registry.register_with_unit(
            "review_duration",
            "Time to judge a review",
            Unit::Seconds,
            metrics.duration.clone(),
        );
        metrics
    }

    pub fn record(&self, phase: Phase, request: &Request, verdict: &Verdict, took: Duration) {
        let optional =
            || self.optional_kinds.iter().find(|kind| request.is_about_optional(kind)).map(OptionalKind::kind);
        let kind = REVIEWED.iter().find(|(kind, _)| request.is_about(*kind)).map(|(kind, _)| kind.name);
        let kind = kind.or_else(optional).unwrap_or("other");
        let result = match verdict {
            Verdict::Judged { findings, .. } if !findings.errors.is_empty() => {
                self.add_denials(kind, gravest_reason(findings), 1);
                DENIED
            }
            Verdict::Judged { .. } | Verdict::Patch(_) => ALLOWED,
            Verdict::Unavailable(_) => UNAVAILABLE,
        };
        self.add_reviews(kind, phase, result, 1);
        self.duration.observe(took.as_secs_f64());
    }

    fn add_reviews(&self, kind: &'static str, phase: Phase, result: &'static str, count: u64) {
        let phase = if phase == Phase::Mutate { "mutate" } else { "validate" };
        self.reviews.get_or_create(&[("kind", kind), ("phase", phase), ("result", result)]).inc_by(count);
    }

    fn add_denials(&self, kind: &'static str, reason: &'static str, count: u64) {
        self.denials.get_or_create(&[("kind", kind), ("reason", reason)]).inc_by(count);
    }
}

fn gravest_reason(findings: &Findings) -> &'static str {
    REASONS.into_iter().find(|(kind, _)| findings.has(*kind)).map_or(INVALID, |(_, reason)| reason)
}
