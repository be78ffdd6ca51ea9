//! `/metrics`, in the format that the scraper prefers.

use std::sync::Arc;

use axum::{
    Router,
    http::{
        HeaderMap, StatusCode,
        header::{ACCEPT, CONTENT_TYPE, VARY},
    },
    routing::get,
};
use prometheus_client::{
    encoding::{prometheus_text, text},
    registry::Registry,
};
use tokio::task::spawn_blocking;

use crate::process::usage::Usage;

/// Serves `registry`, and with it the version of this process and what it uses of the machine.
pub fn metrics(mut registry: Registry) -> Router {
    registry.register_collector(Box::new(Usage::start()));
    let registry = Arc::new(registry);
    let scrape = async move |headers: HeaderMap| {
        let accepted = headers.get(ACCEPT).and_then(|value| value.to_str().ok());
        let format = Format::preferred_by(accepted.unwrap_or_default());
        // Counting a busy proxy's descriptors takes milliseconds, which its connections should not wait for.
        match spawn_blocking(move || format.encode(&registry)).await {
            Ok(Some(body)) => Ok(([(CONTENT_TYPE, format.content_type()), (VARY, "Accept")], body)),
            _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
        }
    };
    Router::new().route("/metrics", get(scrape))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    /// Prometheus's own, which every tool reads.
    Text,
    OpenMetrics,
}

impl Format {
    /// By the weights of an `Accept` header (RFC 9110 section 12.5.1). OpenMetrics has to be asked for by name.
    fn preferred_by(accept: &str) -> Self {
        let weight_of = |media_type: &str| {
            let weights = accept.split(',').filter_map(|range| {
                let mut parts = range.split(';').map(str::trim);
                parts.next().filter(|name| name.eq_ignore_ascii_case(media_type))?;
                parts.find_map(|parameter| parameter.strip_prefix("q=")).map_or(Some(1.0), |weight| weight.parse().ok())
            });
            weights.fold(0.0, f32::max)
        };
        if weight_of("application/openmetrics-text") > weight_of("text/plain") { Self::OpenMetrics } else { Self::Text }
    }

    fn content_type(self) -> &'static str {
        match self {
            Self::Text => prometheus_text::CONTENT_TYPE,
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        }
    }

    fn encode(self, registry: &Registry) -> Option<String> {
        let mut body = String::new();
        let written = match self {
            Self::Text => prometheus_text::encode(&mut body, registry),
            Self::OpenMetrics => text::encode(&mut body, registry),
        };
        written.ok().map(|()| body)
    }
}

#[cfg(test)]
mod tests {
    use super::Format::{self, OpenMetrics, Text};

    #[test]
    fn answers_in_openmetrics_only_when_that_is_preferred() {
        for (accept, expected) in [
            ("", Text),
            ("*/*", Text),
            ("application/openmetrics-text; version=0.0.1,text/plain;version=0.0.4;q=0.5,*/*;q=0.1", OpenMetrics),
            ("text/plain;version=0.0.4;q=0.4, Application/OpenMetrics-Text;version=1.0.0; q=0.5", OpenMetrics),
            ("application/openmetrics-text;version=1.0.0;q=0.2,text/plain;version=0.0.4;q=0.3", Text),
            ("application/openmetrics-text;q=0", Text),
            ("application/openmetrics-text;q=NaN,;;,q=", Text),
        ] {
            assert_eq!(Format::preferred_by(accept), expected, "{accept}");
        }
    }
}
