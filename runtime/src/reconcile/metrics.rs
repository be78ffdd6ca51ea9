use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use tombolo_api::kinds::ResourceKind;

type Label = (&'static str, &'static str);

#[derive(Clone)]
pub struct Metrics {
    reconciles: Family<[Label; 2], Counter>,
    duration: Family<[Label; 1], Histogram>,
    writes: Family<[Label; 2], Counter>,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let metrics = Self {
            reconciles: Family::default(),
            duration: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
            writes: Family::default(),
        };
        let registry = registry.sub_registry_with_prefix("tombolo_controller");
        registry.register("reconciles", "Reconciles, by the kind of their object", metrics.reconciles.clone());
        registry.register_with_unit(
            "reconcile_duration",
            "Time per reconcile",
            Unit::Seconds,
            metrics.duration.clone(),
        );
        registry.register("writes", "Writes sent to the API server", metrics.writes.clone());
        metrics
    }

    /// Starts a kind's series at zero. One that appears only with the first error hides that error from `rate`.
    pub fn will_reconcile(&self, kind: ResourceKind) {
        for succeeded in [true, false] {
            drop(self.reconciles.get_or_create(&outcome(kind, succeeded)));
        }
        drop(self.duration.get_or_create(&[("kind", kind.name)]));
    }

    pub fn reconciled(&self, kind: ResourceKind, succeeded: bool, took: Duration) {
        self.reconciles.get_or_create(&outcome(kind, succeeded)).inc();
        self.duration.get_or_create(&[("kind", kind.name)]).observe(took.as_secs_f64());
    }

    pub fn writing(&self, kind: ResourceKind, verb: &'static str) {
        self.writes.get_or_create(&[("kind", kind.name), ("verb", verb)]).inc();
    }
}

fn outcome(kind: ResourceKind, succeeded: bool) -> [Label; 2] {
    [("kind", kind.name), ("result", if succeeded { "success" } else { "error" })]
}
