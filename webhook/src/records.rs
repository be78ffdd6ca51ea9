//! Tells the controllers what the author of an allowed write had the right to. [`tombolo_api::grant`] has the rules.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use kube::{Client, core::Status};
use serde_json::Value;
use tombolo_api::{
    grant::{GrantRecord, Grants, Proofs},
    hosted::providers,
    kinds::ResourceKind,
    value::{ObjectKey, parse_label, parse_object_name},
};
use tombolo_runtime::cluster::{Apis, GrantStore};

use crate::review::Request;

/// What one address may have written to etcd: enough for 5,000 Infras at once, and then for two a second.
const BURST_BYTES: u32 = 16 << 20;
const TIME_PER_BYTE: Duration = Duration::from_micros(150);
/// What a ConfigMap takes besides its record.
const OVERHEAD: usize = 1024;

pub struct Recorder {
    client: Client,
    store: GrantStore,
    /// When each caller's budget will be full again.
    refilled_at: Mutex<HashMap<IpAddr, Instant>>,
}

/// What a review found.
pub struct Outcome {
    /// The object whose controller needs the grants.
    pub object: ObjectKey,
    pub grants: Grants,
    /// Whether the write refers to anything new, so that a forged record of it could hold a grant.
    pub has_new: bool,
}

impl Recorder {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self { client: client.clone(), store: GrantStore::new(client, namespace), refilled_at: Mutex::default() }
    }

    pub async fn record(&self, kind: ResourceKind, request: &Request, outcome: Outcome) -> kube::Result<()> {
        let Some(new) = request.object.as_ref().filter(|_| !request.dry_run) else { return Ok(()) };
        let prove = if providers::has(kind) { Proofs::of_hosted_cluster } else { Proofs::of };
        let (old, Proofs { state, approval }) = (request.old_object.as_ref(), prove(kind, new));
        let Outcome { object, mut grants, has_new } = outcome;
        let uid = new["metadata"]["uid"].as_str().unwrap_or_default();
        let record = |proof, follows, grants| GrantRecord {
            uid: uid.to_owned(),
            object: object.clone(),
            proof,
            follows,
            grants,
        };

        let mut records = Vec::new();
        let is_needed = match old {
            // Nobody can know a new object's UID beforehand.
            None => !grants.is_empty(),
            Some(old) => has_new || old["status"]["observedGeneration"] != old["metadata"]["generation"],
        };
        if request.is_approval() {
            records.push(record(approval, None, std::mem::take(&mut grants)));
        }
        let follows = old.map(|old| prove(kind, old).state);
        if is_needed && follows.as_ref() != Some(&state) {
            records.push(record(Some(state), follows, grants));
        }
        if records.is_empty() || parse_label(uid).is_err() || !self.is_pending(kind, new, old).await? {
            return Ok(());
        }
        for record in &records {
            self.rate_limit(request.peer, serde_json::to_vec(record).map_or(0, |text| text.len()) + OVERHEAD)?;
            self.store.write(record).await?;
        }
        Ok(())
    }

    /// Whether the API server has `old`, and not yet `new`. If not, it will review a real write again.
    async fn is_pending(&self, kind: ResourceKind, new: &Value, old: Option<&Value>) -> kube::Result<bool> {
        let key = ObjectKey::of(new, "");
        // The names go into a URL.
        if parse_label(&key.namespace).is_err() || parse_object_name(&key.name).is_err() {
            return Ok(false);
        }
        let live = kind.within(&self.client, &key.namespace).get_opt(&key.name).await?.map(Value::from);
        let live = live.filter(|live| live["metadata"]["uid"] == new["metadata"]["uid"]);
        let read = ["/metadata/resourceVersion", "/metadata/generation", "/metadata/annotations", "/spec", "/status"];
        Ok(match (live, old) {
            (Some(live), Some(old)) => read.iter().all(|part| live.pointer(part) == old.pointer(part)),
            (live, old) => live.is_none() && old.is_none(),
        })
    }

    fn rate_limit(&self, peer: IpAddr, bytes: usize) -> kube::Result<()> {
        let (mut refilled_at, now) = (self.refilled_at.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        refilled_at.retain(|_, until| *until > now);
        let until = refilled_at.entry(peer).or_insert(now);
        if *until - now > TIME_PER_BYTE * BURST_BYTES {
            let status = Status::failure("too many grants have been recorded of late", "TooManyRequests");
            return Err(kube::Error::Api(status.with_code(429).into()));
        }
        *until += TIME_PER_BYTE * bytes.try_into().unwrap_or(BURST_BYTES);
        Ok(())
    }
}
