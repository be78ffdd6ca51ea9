use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tombolo_net::{Counters, Side, label};

label! {
    /// How a query was dealt with.
    pub enum Outcome as "outcome" {
        Local = "local",
        Cached = "cached",
        Forwarded = "forwarded",
        Coalesced = "coalesced",
    }
}

label! {
    /// Why a query or a connection got an error, or nothing.
    pub enum Dropped as "reason" {
        TooShort = "too_short",
        NotAQuery = "not_a_query",
        Malformed = "malformed",
        Unsupported = "unsupported",
        Broadcast = "broadcast",
        NoUpstream = "no_upstream",
        ServicePending = "service_pending",
        HostUnchecked = "host_unchecked",
        Loop = "loop",
        UpstreamsFailed = "upstreams_failed",
        SourceForwardLimit = "source_forward_limit",
        ForwardLimit = "forward_limit",
        SourceConnectionLimit = "source_connection_limit",
        ConnectionLimit = "connection_limit",
        TcpIdle = "tcp_idle",
        TcpOversized = "tcp_oversized",
        TcpCutShort = "tcp_cut_short",
        AcceptFailed = "accept_failed",
        ReceiveFailed = "receive_failed",
        ReceiveOverflow = "receive_overflow",
        SendFailed = "send_failed",
        Unresolved = "client_unresolved",
    }
}

label! {
    /// What came of asking an upstream.
    pub enum Exchange as "result" {
        Answered = "answered",
        Truncated = "truncated",
        NoEdns = "no_edns",
        Unrelated = "unrelated",
        Malformed = "malformed",
        Refused = "refused",
        Failed = "failed",
        TimedOut = "timed_out",
        Unreachable = "unreachable",
        NoSocket = "no_socket",
    }
}

#[derive(Debug)]
pub struct Metrics {
    pub queries: Counters<Side>,
    pub outcomes: Counters<Outcome>,
    pub drops: Counters<Dropped>,
    pub exchanges: Counters<Exchange>,
    pub upstream_up: Family<[(&'static str, String); 1], Gauge>,
    pub cache_bytes: Gauge,
    pub hosts: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("tombolo_dns");
        let metrics = Self {
            queries: Counters::register(registry, "queries", "Messages received from clients"),
            outcomes: Counters::register(registry, "lookups", "Lookups, by where the answer was sought"),
            drops: Counters::register(registry, "drops", "Queries and connections that got an error or nothing"),
            exchanges: Counters::register(registry, "upstream_results", "What came of asking upstreams"),
            upstream_up: Family::default(),
            cache_bytes: Gauge::default(),
            hosts: Gauge::default(),
        };
        registry.register("upstream_up", "Whether an upstream answered when last asked", metrics.upstream_up.clone());
        registry.register("cache_bytes", "Memory that the cache holds", metrics.cache_bytes.clone());
        registry.register("hosts", "Host names that leases hold", metrics.hosts.clone());
        metrics
    }
}
