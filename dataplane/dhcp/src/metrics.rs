use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::{Registry, Unit},
};
use tombolo_net::Label;

use crate::{
    dropped::Dropped,
    wire::{ReplyKind, RequestKind},
};

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Clone, Debug, Default)]
pub struct Metrics {
    requests: Labelled,
    replies: Labelled,
    drops: Labelled,
    writes: Labelled,
    pub(crate) granted: Counter,
    pub(crate) omitted_options: Counter,
    pub(crate) written_bytes: Counter,
    pub(crate) pool_size: Gauge,
    pub(crate) pool_used: Gauge,
    pub(crate) conflicts: Gauge,
    pub(crate) waiting: Gauge,
    pub(crate) store_up: Gauge,
}

impl Metrics {
    /// Registers `tombolo_dhcp_*` in a registry that has no prefix.
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        start(&metrics.drops, "reason", Dropped::ALL.iter().map(|reason| reason.label()));
        let replies = [ReplyKind::Offer, ReplyKind::Ack, ReplyKind::Nak];
        start(&metrics.requests, "type", RequestKind::ALL.map(RequestKind::label));
        start(&metrics.replies, "type", replies.map(ReplyKind::label));
        start(&metrics.writes, "result", [true, false].map(result));
        let all = metrics.clone();
        let registry = registry.sub_registry_with_prefix("tombolo_dhcp");
        registry.register("requests", "Well-formed messages from clients", all.requests);
        registry.register("replies", "Messages sent to clients", all.replies);
        registry.register("drops", "Packets that were neither answered nor acted on", all.drops);
        registry.register("leases_granted", "Leases that were written before their ACK", all.granted);
        registry.register("omitted_options", "Options that did not fit in a reply", all.omitted_options);
        registry.register("store_writes", "Writes to the journal or the ledger", all.writes);
        registry.register_with_unit("store_written", "Size of those writes", Unit::Bytes, all.written_bytes);
        registry.register("store_up", "Whether new leases can be written", all.store_up);
        registry.register("pool_size", "Addresses that can be leased at once", all.pool_size);
        registry.register("pool_used", "Addresses that are leased or in quarantine", all.pool_used);
        registry.register("address_conflicts", "Addresses of the pool that answer with no lease", all.conflicts);
        registry.register("waiting_requests", "Requests that wait for the store or for a check", all.waiting);
        metrics
    }

    pub(crate) fn received(&self, kind: RequestKind) {
        self.requests.get_or_create(&[("type", kind.label())]).inc();
    }

    pub(crate) fn sent(&self, kind: ReplyKind) {
        self.replies.get_or_create(&[("type", kind.label())]).inc();
    }

    pub(crate) fn dropped(&self, reason: Dropped, count: u64) {
        self.drops.get_or_create(&[("reason", reason.label())]).inc_by(count);
    }

    pub(crate) fn wrote(&self, bytes: usize, succeeded: bool) {
        self.writes.get_or_create(&[("result", result(succeeded))]).inc();
        self.written_bytes.inc_by(bytes as u64);
    }

    #[cfg(test)]
    pub(crate) fn drops(&self, reason: Dropped) -> u64 {
        self.drops.get_or_create(&[("reason", reason.label())]).get()
    }
}

/// A series that starts at zero shows its first event in `rate()`.
fn start(family: &Labelled, label: &'static str, values: impl IntoIterator<Item = &'static str>) {
    values.into_iter().for_each(|value| drop(family.get_or_create(&[(label, value)])));
}

fn result(succeeded: bool) -> &'static str {
    if succeeded { "success" } else { "error" }
}
