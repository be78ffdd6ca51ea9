//! Each Infra's conditions as a metric. It is read from the cache at each scrape, so a series cannot outlast its Infra.

use std::fmt;

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use tombolo_runtime::cluster::Cache;

use crate::{
    infra::controller::{Infra, InfraController},
    options::WatchedNamespaces,
};

const READY: &str = "Ready";

pub struct ConditionMetric {
    infras: Cache<Infra>,
    watched: WatchedNamespaces,
}

impl ConditionMetric {
    pub fn new(controller: &InfraController) -> Self {
        Self { infras: controller.infras.clone(), watched: controller.caches.watched.clone() }
    }
}

impl Collector for ConditionMetric {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let help = "Whether a condition of an Infra is true.";
        let mut family = encoder.encode_descriptor("tombolo_infra_condition", help, None, MetricType::Gauge)?;
        for (key, infra) in self.infras.all() {
            for (name, reason, is_true) in series(&infra, &self.watched) {
                // Prometheus gives `namespace` to the pod that it scrapes.
                let labels =
                    [("infra_namespace", &*key.namespace), ("infra", &*key.name), ("type", name), ("reason", reason)];
                family.encode_family(&labels)?.encode_gauge(&i64::from(is_true))?;
            }
        }
        Ok(())
    }
}

/// Each condition's type, its reason, and whether it is true.
fn series<'a>(infra: &'a Infra, watched: &WatchedNamespaces) -> Vec<(&'a str, &'a str, bool)> {
    // One that was never served may be another operator's, and must page nobody.
    if !watched.contains(&infra.owner.key.namespace) && !infra.has_finalizer() {
        return Vec::new();
    }
    let stated = infra.status.conditions.iter().flatten().map(|it| (&*it.type_, &*it.reason, it.status == "True"));
    // An Infra whose status was never written must not escape the alert.
    stated.chain(infra.status.condition(READY).is_none().then_some((READY, "Unknown", false))).collect()
}

impl fmt::Debug for ConditionMetric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConditionMetric").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tombolo_api::value::ObjectKey;
    use tombolo_runtime::cluster::Projection;

    use super::*;

    #[test]
    fn an_unwatched_infra_counts_only_if_it_was_served() {
        let watched = WatchedNamespaces::from_iter(["ours".to_owned()]);
        let is_unready = |namespace: &str, finalizers: &[&str]| {
            let object = json!({"metadata": {"name": "a", "finalizers": finalizers}});
            let infra = Infra::read(&ObjectKey::new(namespace, "a"), &object).unwrap();
            series(&infra, &watched) == [(READY, "Unknown", false)]
        };
        assert!(is_unready("ours", &[]));
        assert!(is_unready("theirs", &["hostedcluster.densityops.com/cleanup"]));
        assert!(!is_unready("theirs", &[]));
    }
}
