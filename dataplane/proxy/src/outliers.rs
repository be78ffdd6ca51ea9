//! Outlier detection: only a backend that has failed a client is checked, since a TLS server logs each bare connection.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tombolo_api::dataplane::Backend;

use crate::{
    metrics::Dropped,
    ports::Next,
    routes::{Routes, Target},
};

/// Each backend that is given by address or name, under its `host:port`, and whether it is an outlier.
#[derive(Default)]
pub struct OutlierDetector(Mutex<BTreeMap<String, (Target, bool)>>);

impl OutlierDetector {
    pub fn reload(&self, backends: Vec<(Backend, Target)>) {
        let mut known = self.0.lock();
        let entry = |(backend, target): (Backend, Target)| {
            let label = backend.label()?;
            let is_outlier = known.get(&label).is_some_and(|(_, is_outlier)| *is_outlier);
            Some((label, (target, is_outlier)))
        };
        *known = backends.into_iter().filter_map(entry).collect();
    }

    pub fn note(&self, failed: &Target) {
        for (target, is_outlier) in self.0.lock().values_mut() {
            *is_outlier |= target == failed;
        }
    }

    /// Connects to each outlier, and clears those that accept.
    pub async fn check(&self, routes: Arc<Routes>, time_limit: Duration) -> BTreeMap<String, Option<&'static str>> {
        let (mut found, mut checks) = (BTreeMap::new(), JoinSet::new());
        for (label, (target, is_outlier)) in self.0.lock().iter() {
            found.insert(label.clone(), None);
            if *is_outlier {
                let (label, target, routes) = (label.clone(), target.clone(), routes.clone());
                checks.spawn(async move { (label, target.connect(&routes, time_limit, Next::Wait).await.err()) });
            }
        }
        for (label, failure) in checks.join_all().await {
            if let Some((_, is_outlier)) = self.0.lock().get_mut(&label) {
                *is_outlier = failure.is_some();
            }
            found.insert(label, failure.and_then(symptom));
        }
        found
    }
}

/// `None` if the fault is not the backend's.
fn symptom(failure: Dropped) -> Option<&'static str> {
    match failure {
        Dropped::BackendRefused => Some("refuses connections"),
        Dropped::BackendTimeout => Some("does not answer"),
        Dropped::BackendUnreachable => Some("cannot be reached"),
        Dropped::BackendUnresolved => Some("has no address in DNS"),
        Dropped::Loop => Some("leads back to the proxy"),
        _ => None,
    }
}
