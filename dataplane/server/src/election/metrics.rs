use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use tombolo_net::Counters;

use super::advert::Ignored;

pub struct Metrics {
    pub takeovers: Counter,
    pub peer_up: Gauge,
    pub ignored: Counters<Ignored>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let (takeovers, peer_up) = (Counter::default(), Gauge::default());
        let registry = registry.sub_registry_with_prefix("tombolo_election");
        registry.register("takeovers", "Times that this process took the addresses", takeovers.clone());
        registry.register("peer_up", "Whether another pod that can serve answers on the VLAN", peer_up.clone());
        let ignored = Counters::register(registry, "adverts_ignored", "Adverts that were ignored, by reason");
        Self { takeovers, peer_up, ignored }
    }
}
