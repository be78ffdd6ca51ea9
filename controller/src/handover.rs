//! A local controller in place of the deployed one.
//!
//! The local one holds a Lease. The deployed one stops, says so on the Lease, and starts again once the Lease is gone or
//! no longer renewed. So nothing is scaled or edited, and a crash leaves nothing to put back.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{
    Api, Client,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions},
};
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};
use tombolo_api::{
    kinds::{ResourceKind, kind},
    meta::Meta,
    value::ObjectKey,
};
use tombolo_runtime::cluster::{Cache, Projection, Watch};

const LEASE: ResourceKind = kind("coordination.k8s.io/v1", "Lease", "leases");
const NAME: &str = "tombolo-take-over";
/// Set by the deployed controller once it writes no more.
const YIELDED_ANNOTATION: &str = "hostedcluster.densityops.com/yielded";
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// Shorter than [`DURATION`], so that a local controller that is cut off stops before the deployed one starts.
const RENEW_WITHIN: Duration = Duration::from_secs(7);
const DURATION: Duration = Duration::from_secs(10);
const YIELD_WITHIN: Duration = Duration::from_secs(45);

#[derive(PartialEq)]
struct LeaseState {
    holder: String,
    version: String,
    has_yielded: bool,
}

impl Projection for LeaseState {
    type Source = Lease;

    fn project(_: &ObjectKey, lease: &Lease) -> Option<Self> {
        let version = lease.metadata.resource_version.clone()?;
        Some(Self { holder: holder_of(lease).unwrap_or_default(), version, has_yielded: has_yielded(lease) })
    }
}

fn holder_of(lease: &Lease) -> Option<String> {
    lease.spec.as_ref()?.holder_identity.clone()
}

fn has_yielded(lease: &Lease) -> bool {
    lease.metadata.annotation(YIELDED_ANNOTATION).is_some()
}

/// The deployed controller's side.
#[derive(Clone)]
pub(crate) struct Turn {
    api: Api<Lease>,
    key: ObjectKey,
    cache: Cache<LeaseState>,
    changed: Arc<Notify>,
}

impl Turn {
    pub fn watch(client: &Client, namespace: &str) -> Self {
        let changed = Arc::new(Notify::new());
        let on_change = changed.clone();
        let cache =
            Watch::new(client, LEASE).within(namespace).named(NAME).start_with(move |_, _| on_change.notify_one());
        Self { api: Api::namespaced(client.clone(), namespace), key: ObjectKey::new(namespace, NAME), cache, changed }
    }

    /// Without the right to read the Lease, the controller never starts, and must not pass for ready.
    pub fn readiness(&self) -> Result<(), String> {
        self.cache.is_synced().then_some(()).ok_or_else(|| format!("still looking for Lease {}", self.key))
    }

    /// Returns once no local controller runs. Expiry goes by this process's clock alone, since a laptop's may differ.
    pub async fn begins(&self) {
        while !self.cache.is_synced() {
            sleep(Duration::from_millis(20)).await;
        }
        while let Some(lease) = self.cache.get(&self.key) {
            let result = if !lease.has_yielded {
                tracing::warn!(holder = lease.holder, "standing by while a local controller runs");
                let yielded = json!({"metadata": {"annotations": {YIELDED_ANNOTATION: "true"}}});
                self.api.patch(NAME, &PatchParams::default(), &Patch::Merge(yielded)).await.map(drop)
            } else if timeout(DURATION, self.changed.notified()).await.is_err() {
                tracing::warn!(holder = lease.holder, "the local controller has gone silent; taking back");
                let unchanged = Preconditions { resource_version: Some(lease.version.clone()), uid: None };
                self.api.delete(NAME, &DeleteParams::default().preconditions(unchanged)).await.map(drop)
            } else {
                continue;
            };
            if let Err(error) = result {
                tracing::warn!(%error, "cannot write Lease {}; retrying", self.key);
            }
            let _ = timeout(RENEW_EVERY, self.changed.notified()).await;
        }
    }

    /// Returns once a local controller asks to run.
    pub async fn ends(&self) {
        while self.cache.get(&self.key).is_none() {
            self.changed.notified().await;
        }
    }
}

/// The local controller's side.
pub struct TakeOver {
    api: Api<Lease>,
    uid: Option<String>,
}

impl TakeOver {
    pub async fn ask(client: &Client, namespace: &str, holder: &str) -> anyhow::Result<Self> {
        let api = Api::namespaced(client.clone(), namespace);
        let spec = LeaseSpec {
            holder_identity: Some(holder.to_owned()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            ..LeaseSpec::default()
        };
        let lease =
            Lease { metadata: ObjectMeta { name: Some(NAME.to_owned()), ..Default::default() }, spec: Some(spec) };
        match api.create(&Default::default(), &lease).await {
            Ok(created) => Ok(Self { api, uid: created.metadata.uid }),
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                let other = api.get(NAME).await.ok().as_ref().and_then(holder_of);
                bail!(
                    "{:?} has taken over already. If it has died, the deployed controller ends that within {DURATION:?}; \
                     so does: kubectl delete lease --namespace {namespace} {NAME}",
                    other.as_deref().unwrap_or("another controller")
                )
            }
            Err(error) => Err(error).with_context(|| format!("cannot create Lease {namespace}/{NAME}")),
        }
    }

    /// Returns once the deployed controller has stopped.
    pub async fn granted(&self) -> anyhow::Result<()> {
        let yielded = async {
            while !self.renew().await.is_ok_and(|lease| has_yielded(&lease)) {
                sleep(RENEW_EVERY / 4).await;
            }
        };
        timeout(YIELD_WITHIN, yielded).await.ok().context("the deployed controller does not stand by; see its log")
    }

    /// Renews the Lease until that fails, and says why.
    pub async fn lost(&self) -> anyhow::Error {
        let mut deadline = Instant::now() + RENEW_WITHIN;
        loop {
            let asked = Instant::now();
            match timeout_at(deadline, self.renew()).await {
                Ok(Ok(_)) => deadline = asked + RENEW_WITHIN,
                Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409 | 422) => {
                    return anyhow::anyhow!("Lease {NAME} was deleted, so the deployed controller is back");
                }
                Ok(Err(error)) if asked < deadline => tracing::warn!(%error, "cannot renew Lease {NAME}; retrying"),
                _ => return anyhow::anyhow!("Lease {NAME} went unrenewed, so the deployed controller comes back"),
            }
            sleep(RENEW_EVERY).await;
        }
    }

    /// The UID keeps this from renewing a successor's Lease.
    async fn renew(&self) -> kube::Result<Lease> {
        let renewal = json!({"metadata": {"uid": self.uid}, "spec": {"renewTime": format!("{:.6}", Timestamp::now())}});
        self.api.patch(NAME, &PatchParams::default(), &Patch::Merge(renewal)).await
    }

    pub async fn hand_back(self) {
        let ours = DeleteParams::default().preconditions(Preconditions { uid: self.uid, resource_version: None });
        match timeout(RENEW_WITHIN, self.api.delete(NAME, &ours)).await {
            Ok(Ok(_)) => tracing::info!("handed back to the deployed controller"),
            _ => tracing::warn!("could not delete Lease {NAME}; if it is still there, it ends within {DURATION:?}"),
        }
    }
}
