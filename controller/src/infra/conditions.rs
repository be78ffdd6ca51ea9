//! Each Infra's conditions as a metric. It is read from the cache at each scrape, so a series cannot outlast its Infra.

use std::fmt;

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use tombolo_cluster::Cache;

use super::{Context, stored::Stored};

const READY: &str = "Ready";

struct Conditions(Cache<Stored>);

impl Context {
    pub fn conditions(&self) -> Box<dyn Collector> {
        Box::new(Conditions(self.infras.clone()))
    }
}

impl Collector for Conditions {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let help = "Whether a condition of an Infra is true.";
        let mut family = encoder.encode_descriptor("tombolo_infra_condition", help, None, MetricType::Gauge)?;
        for (key, infra) in self.0.all() {
            let mut report = |name: &str, reason: &str, is_true: bool| {
                // Prometheus gives `namespace` to the pod that it scrapes.
                let labels =
                    [("infra_namespace", &*key.namespace), ("infra", &*key.name), ("type", name), ("reason", reason)];
                family.encode_family(&labels)?.encode_gauge(&i64::from(is_true))
            };
            for condition in infra.status.conditions.iter().flatten() {
                report(&condition.type_, &condition.reason, condition.status == "True")?;
            }
            // An Infra whose status was never written must not escape the alert.
            if infra.status.condition(READY).is_none() {
                report(READY, "Unknown", false)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conditions").finish_non_exhaustive()
    }
}
