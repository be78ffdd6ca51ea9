//! Keeps the Secret and the bundles right, and tells the rest of the replica what they hold.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    authority::{Authority, Leaf, View},
    issue::{self, IssueError},
    objects::{Configuration, Objects, RequestError},
    record::{self, Unreadable},
    schedule::Schedule,
};
use crate::{certificate::Certificate, metrics::Metrics, serving::Serving};

/// Between passes. It bounds the traffic if something else keeps rewriting a bundle.
const PAUSE: Duration = Duration::from_millis(100);
/// How often to ask, without any request, whether time alone calls for a change.
const TICK: Duration = Duration::from_secs(1);
/// A pass runs this often even if no watch reports a thing.
const RESYNC: Duration = Duration::from_secs(60);
const PASS_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
enum PassError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Issue(#[from] IssueError),
    #[error("cannot encode the CAs: {0}")]
    Encode(#[from] serde_json::Error),
    #[error("Secret {name} is in format {version}, from a newer release; delete it to stay on this release")]
    Newer { name: String, version: u64 },
    #[error("the API server did not answer within {PASS_TIMEOUT:?}")]
    Timeout,
}

pub struct Synchronizer {
    pub objects: Objects,
    pub schedule: Schedule,
    pub view: watch::Sender<View>,
    pub leaf: watch::Receiver<Option<Leaf>>,
    pub serving: Arc<Serving>,
    pub metrics: Metrics,
}

impl Synchronizer {
    pub async fn run(self) {
        let changed = Notify::new();
        let mut changes = self.objects.changes();
        let watches = async {
            while changes.next().await.is_some() {
                changed.notify_one();
            }
        };
        tokio::join!(watches, self.repeat(&changed));
    }

    async fn repeat(&self, changed: &Notify) {
        let mut retry = PAUSE;
        loop {
            match timeout(PASS_TIMEOUT, self.pass()).await.unwrap_or(Err(PassError::Timeout)) {
                Ok(wrote) => {
                    retry = PAUSE;
                    self.serving.explain("waiting for the API server to take up the caBundle");
                    if !wrote {
                        self.until_needed(changed).await;
                        continue;
                    }
                }
                Err(PassError::Request(error)) if error.is_conflict() => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot keep the CA up to date; will retry");
                    self.metrics.errors.inc();
                    self.serving.explain(error.to_string());
                    let _ = timeout(retry, changed.notified()).await;
                    retry = (retry * 2).min(MAX_BACKOFF);
                }
            }
            sleep(PAUSE).await;
        }
    }

    async fn until_needed(&self, changed: &Notify) {
        let start = Instant::now();
        while timeout(TICK, changed.notified()).await.is_err() && start.elapsed() < RESYNC && !self.is_outdated() {}
    }

    fn is_outdated(&self) -> bool {
        let (view, leaf) = (self.view.borrow().clone(), self.leaf.borrow().clone());
        view.revise(leaf.as_ref(), &self.schedule, Timestamp::now(), || Err(())) != Ok(view.authorities)
    }

    /// Says whether it wrote anything.
    ///
    /// The order matters. The bundles are read before the Secret, and written only if they are still as read. So no
    /// bundle is ever replaced by one that comes from an older Secret.
    async fn pass(&self) -> Result<bool, PassError> {
        let configurations = self.objects.read_configurations().await?;
        let secret = self.objects.read_secret().await?;
        let bundles = configurations.iter().flat_map(Configuration::bundles);
        let view = View {
            authorities: self.listed_in(secret.as_ref())?,
            bundles: bundles.map(|pem| Certificate::bundle_from_pem(&pem)).collect(),
        };
        self.view.send_replace(view.clone());

        let (leaf, now) = (self.leaf.borrow().clone(), Timestamp::now());
        let revised = view.revise(leaf.as_ref(), &self.schedule, now, || issue::authority(&self.schedule, now))?;
        let mut wrote = revised != view.authorities;
        if wrote {
            let owner = configurations.last().and_then(Configuration::as_owner);
            self.objects.write_secret(secret, record::encode(&revised)?, owner).await?;
            tracing::info!(secret = self.objects.0.secret, authorities = revised.len(), "stored the CAs");
        }

        let bundle: String = revised.iter().map(|ca| ca.certificate.to_pem()).collect();
        for configuration in &configurations {
            if configuration.bundles().any(|found| found != bundle.as_bytes()) {
                self.objects.write_bundle(configuration, &bundle).await?;
                wrote = true;
            }
        }
        Ok(wrote)
    }

    fn listed_in(&self, secret: Option<&Secret>) -> Result<Vec<Authority>, PassError> {
        let name = &self.objects.0.secret;
        let Some(bytes) = secret.and_then(|secret| secret.data.as_ref()?.get(record::KEY)) else {
            return Ok(Vec::new());
        };
        match record::decode(&bytes.0) {
            Ok(listed) => Ok(listed),
            Err(Unreadable::Newer(version)) => Err(PassError::Newer { name: name.clone(), version }),
            Err(Unreadable::Damaged(reason)) => {
                tracing::warn!(secret = name, reason, "the CA's Secret is damaged; making a new CA");
                Ok(Vec::new())
            }
        }
    }
}
