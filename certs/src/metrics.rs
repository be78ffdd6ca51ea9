use jiff::Timestamp;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

#[derive(Clone, Default)]
pub struct Metrics {
    expiry: Family<[(&'static str, &'static str); 1], Gauge>,
    issued: Family<[(&'static str, &'static str); 1], Gauge>,
    pub loads: Counter,
    pub errors: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let registry = registry.sub_registry_with_prefix("tombolo_certificate");
        registry.register(
            "expiry_timestamp_seconds",
            "When the serving certificate (leaf), or the CA that signed it (ca), expires",
            metrics.expiry.clone(),
        );
        registry.register(
            "issued_timestamp_seconds",
            "When the life of that certificate began",
            metrics.issued.clone(),
        );
        registry.register("loads", "Serving certificates put into use", metrics.loads.clone());
        registry.register(
            "errors",
            "Failed attempts to load or issue a certificate, or to update the Secret or a caBundle",
            metrics.errors.clone(),
        );
        metrics
    }

    /// `certificate` is `leaf` or `ca`. With both ends of its life, one alert suits every lifetime.
    pub fn in_use(&self, certificate: &'static str, issued: Timestamp, expires: Timestamp) {
        self.issued.get_or_create(&[("certificate", certificate)]).set(issued.as_second());
        self.expiry.get_or_create(&[("certificate", certificate)]).set(expires.as_second());
    }
}
