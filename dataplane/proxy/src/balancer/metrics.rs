use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tombolo_net::{Counters, label};

use crate::metrics::Direction;

label! {
    /// Why a connection was turned away or cut.
    pub enum DropReason as "reason" {
        AcceptFailed = "accept_failed",
        ConnectionLimit = "connection_limit",
        NoHealthyHost = "no_healthy_host",
        HostUnreachable = "host_unreachable",
        Reset = "reset",
        Shutdown = "shutdown",
    }
}

pub struct Metrics {
    pub accepted: Counter,
    pub drops: Counters<DropReason>,
    pub bytes: Counters<Direction>,
    pub open: Gauge,
    pub hosts: Gauge,
    pub healthy: Family<[(&'static str, String); 1], Gauge>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("tombolo_balancer");
        let metrics = Self {
            accepted: Counter::default(),
            drops: Counters::register(registry, "drops", "Connections turned away or cut"),
            bytes: Counters::register(registry, "relayed_bytes", "Bytes relayed"),
            open: Gauge::default(),
            hosts: Gauge::default(),
            healthy: Family::default(),
        };
        registry.register("connections", "Connections accepted", metrics.accepted.clone());
        registry.register("open_connections", "Connections open now", metrics.open.clone());
        registry.register("hosts", "Hosts in the configuration", metrics.hosts.clone());
        registry.register("healthy_hosts", "Hosts that pass their check on a port", metrics.healthy.clone());
        metrics
    }
}

pub fn of_port(port: u16) -> [(&'static str, String); 1] {
    [("port", port.to_string())]
}
