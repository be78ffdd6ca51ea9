//! A CA of the webhook's own. The replicas have no leader: each runs the same two loops.
//!
//! One ([`sync`]) makes the Secret list the right CAs ([`authority`]) and copies that list into the bundles. The other
//! renews the replica's leaf ([`renewal`]) from what the first last saw, and so never waits for the API server.

mod authority;
mod issue;
mod objects;
mod record;
mod renewal;
mod schedule;
#[cfg(test)]
mod simulation;
mod sync;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rustls::pki_types::DnsName;
use tokio::{sync::watch, time::timeout};

use self::{
    authority::{Leaf, View},
    objects::Objects,
    renewal::Renewal,
    schedule::{BACKDATE, Schedule, after},
    sync::Synchronizer,
};
use crate::{Error, metrics::Metrics, serving::Serving};

/// Looking at the wall clock often, rather than sleeping until a deadline, also copes with a clock that jumps.
const TICK: Duration = Duration::from_millis(500);

/// Where the CA is kept and whom it serves.
pub struct OwnCa {
    pub client: kube::Client,
    /// Of the Service and the Secret.
    pub namespace: String,
    pub service: String,
    pub secret: String,
    /// The name of both the mutating and the validating configuration.
    pub webhook_configuration: String,
    /// At least 30 s.
    pub ca_lifetime: Duration,
    /// At least 10 s, and at most `ca_lifetime`.
    pub leaf_lifetime: Duration,
}

pub fn start(own_ca: OwnCa, serving: Arc<Serving>, metrics: Metrics) -> Result<(), Error> {
    let schedule = Schedule::new(own_ca.ca_lifetime, own_ca.leaf_lifetime)?;
    // The name that the API server verifies, whatever the cluster's domain.
    let host = format!("{}.{}.svc", own_ca.service, own_ca.namespace);
    if DnsName::try_from(host.as_str()).is_err() {
        return Err(Error::ServiceName(host));
    }
    let (view, seen) = watch::channel(View::default());
    let (served, leaf) = watch::channel(None);
    tokio::spawn(renew(host, schedule, seen, served, serving.clone(), metrics.clone()));
    tokio::spawn(Synchronizer { objects: Objects(own_ca), schedule, view, leaf, serving, metrics }.run());
    Ok(())
}

async fn renew(
    host: String,
    schedule: Schedule,
    mut view: watch::Receiver<View>,
    served: watch::Sender<Option<Leaf>>,
    serving: Arc<Serving>,
    metrics: Metrics,
) {
    let mut renewal = Renewal::default();
    while !matches!(timeout(TICK, view.changed()).await, Ok(Err(_))) {
        let Some(leaf) = renewal.due(&view.borrow(), &schedule, Timestamp::now()) else { continue };
        match issue::leaf(&leaf, &host) {
            Ok(pair) => {
                serving.replace(pair, leaf.issued, leaf.not_after);
                let ca = &leaf.issuer.certificate;
                metrics.in_use("ca", after(ca.not_before, BACKDATE), ca.not_after);
                served.send_replace(Some(leaf.clone()));
                renewal.leaf = Some(leaf);
            }
            Err(error) => {
                tracing::warn!(%error, "cannot issue a serving certificate; will retry");
                metrics.errors.inc();
                serving.explain(error.to_string());
            }
        }
    }
}
