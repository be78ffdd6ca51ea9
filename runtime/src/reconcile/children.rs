//! The objects that a controller makes: watching them, applying them, and pruning them.

use std::sync::Arc;

use kube::{
    Client,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::Value;
use tombolo_api::{
    dataplane::short_hash,
    kinds::{ResourceKind, Typed},
    meta,
    value::ObjectKey,
};

pub use super::child::Child;
use crate::{
    cluster::{Apis, Cache, Watch},
    reconcile::{
        drift::has_field,
        metrics::Metrics,
        owner::{MANAGER, Owner},
        triggers::{Dependency, Triggers},
    },
};

/// A comparison with the live object cannot see a field that is no longer rendered. This can.
pub const HASH_ANNOTATION: &str = "hostedcluster.densityops.com/rendered";

/// No object has this `resourceVersion`, and the API server checks it only against an object that exists. So an apply
/// that states it can create but never overwrite. A plain create would not do: later applies could not remove its fields.
pub(super) const CREATE_ONLY: &str = "1";

/// An object as it should be.
#[derive(Clone, Debug, PartialEq)]
pub struct Rendered {
    pub kind: ResourceKind,
    pub key: ObjectKey,
    pub object: Value,
}

impl Rendered {
    /// A child takes its metadata from [`Owner::metadata`].
    pub fn new<K: Typed>(typed: &K) -> Self {
        let mut object = serde_json::to_value(typed).unwrap_or_default();
        (object["apiVersion"], object["kind"]) = (K::KIND.api_version.into(), K::KIND.name.into());
        object.sort_all_objects();
        object["metadata"]["annotations"][HASH_ANNOTATION] = short_hash(object.to_string().as_bytes()).into();
        Self { kind: K::KIND, key: ObjectKey::of(&object, ""), object }
    }

    /// `None` if it is of another kind.
    pub fn decode<K: Typed>(&self) -> Option<K> {
        (self.kind == K::KIND).then(|| K::deserialize(&self.object).ok())?
    }

    pub fn is_met_by(&self, live: &Value) -> bool {
        // Items of a list do not state their type.
        let mut fields = self.object.as_object().into_iter().flatten();
        fields.all(|(name, wanted)| matches!(name.as_str(), "apiVersion" | "kind") || has_field(live, name, wanted))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    Missing,
    Edited,
}

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error("{} {key} exists and was not made for this {owner}; delete or rename one of them", kind.name)]
    NameTaken { owner: &'static str, kind: ResourceKind, key: ObjectKey },
    #[error("the API server did not take {} {key}: {}", kind.name, explain(source))]
    Api { kind: ResourceKind, key: ObjectKey, source: Box<kube::Error> },
}

impl ApplyError {
    /// What an admin has to hear of, in words; or else the transient error, which is worth a retry.
    pub fn into_refusal(self) -> kube::Result<String> {
        match self {
            Self::Api { source, .. } if !is_refusal(&source) => Err(*source),
            refusal => Ok(refusal.to_string()),
        }
    }

    /// Whether its namespace is being deleted, so that trying again is of no use.
    pub fn is_final(&self) -> bool {
        let Self::Api { source, .. } = self else { return false };
        let kube::Error::Api(status) = source.as_ref() else { return false };
        status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "NamespaceTerminating")
    }
}

/// How the API server words any admission webhook's "no".
const DENIAL: &str = "denied the request";
/// Words of the 500s that an API server gives while it starts, is overloaded or has lost its storage.
const TRANSIENT: [&str; 9] = [
    "etcdserver:",
    "rpc error:",
    "context deadline",
    "context canceled",
    "timed out",
    "i/o timeout",
    "allocator not ready",
    "connection refused",
    "connection reset",
];

/// A quota, a policy, a missing right or someone's broken webhook, which an admin has to hear of; not a transient error.
pub fn is_refusal(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    let says = |words: &[&str]| words.iter().any(|word| status.message.contains(word));
    match status.code {
        400 | 403 | 404 | 413 | 422 => true,
        // A webhook chooses its own code.
        _ if says(&["failed calling webhook", DENIAL]) => true,
        // Some last for ever: no cluster IP is left, or the object cannot be merged.
        500 => status.reason != "ServerTimeout" && !says(&TRANSIENT),
        _ => false,
    }
}

/// Whether the object that a delete named is not there: no object has its name, or one with another UID does.
fn is_gone(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409) && !status.message.contains(DENIAL))
}

/// The API server's own words, where there are any.
pub fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

pub struct Children {
    owner_kind: ResourceKind,
    client: Client,
    metrics: Metrics,
    caches: Vec<(ResourceKind, Cache<Child>)>,
}

impl Children {
    /// Each of `watches` selects children of `owner_kind` by its [`uid_label`](super::owner::uid_label). They are pruned in this order.
    pub fn watch<T: Dependency>(
        owner_kind: ResourceKind,
        watches: Vec<Watch>,
        client: &Client,
        metrics: &Metrics,
        triggers: &Triggers<T>,
    ) -> Self {
        let start = |watch: Watch| {
            let triggers = triggers.clone();
            (watch.kind(), watch.start_after_list(move |child: &Child| triggers.wake(child.owner())))
        };
        Self {
            owner_kind,
            client: client.clone(),
            metrics: metrics.clone(),
            caches: watches.into_iter().map(start).collect(),
        }
    }

    pub fn is_synced(&self) -> bool {
        self.caches.iter().all(|(_, cache)| cache.is_synced())
    }

    /// A child as last seen.
    pub fn get<K: Typed>(&self, key: &ObjectKey) -> Option<K> {
        serde_json::from_value(self.find(K::KIND, key)?.object(key)).ok()
    }

    pub fn find(&self, kind: ResourceKind, key: &ObjectKey) -> Option<Arc<Child>> {
        self.caches.iter().filter(|(cached, _)| *cached == kind).find_map(|(_, cache)| cache.get(key))
    }

    /// The owners of all children of a kind, with repeats.
    pub fn owners(&self, kind: ResourceKind) -> impl Iterator<Item = Owner> {
        let caches = self.caches.iter().filter(move |(cached, _)| *cached == kind);
        caches
            .flat_map(|(_, cache)| cache.items())
            .map(|child| Owner::new(self.owner_kind, child.owner().clone(), child.owner_uid()))
    }

    /// Returns the object as it then is. Writes nothing if it is as it should be, and never takes over someone else's.
    pub async fn apply(&self, owner: &Owner, wanted: &Rendered) -> Result<Value, ApplyError> {
        Ok(self.repair(owner, wanted).await?.0)
    }

    /// The same, and says what was amiss, unless a new rendering explains the write.
    pub async fn repair(&self, owner: &Owner, wanted: &Rendered) -> Result<(Value, Option<Drift>), ApplyError> {
        let Rendered { kind, key, object } = wanted;
        let failed = |error| ApplyError::Api { kind: *kind, key: key.clone(), source: Box::new(error) };
        let mut live = self.find(*kind, key).map(|it| it.object(key)).unwrap_or_default();
        if live.is_null() {
            let mut new = object.clone();
            new["metadata"]["resourceVersion"] = CREATE_ONLY.into();
            match self.write(*kind, key, &new).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                result => return Ok((result.map_err(failed)?, Some(Drift::Missing))),
            }
            live = kind.within(&self.client, &key.namespace).get_opt(&key.name).await.map_err(failed)?.into();
        }
        if !live.is_null() && !owner.made(&meta::of(&live)) {
            return Err(ApplyError::NameTaken { owner: owner.kind.name, kind: *kind, key: key.clone() });
        }
        if wanted.is_met_by(&live) {
            return Ok((live, None));
        }
        let hash = |object: &Value| object["metadata"]["annotations"][HASH_ANNOTATION].clone();
        let drift = (hash(&live) == hash(object)).then_some(Drift::Edited);
        let applied = self.write(*kind, key, object).await.map_err(failed)?;
        let live = if wanted.is_met_by(&applied) { applied } else { self.overwrite(wanted).await.map_err(failed)? };
        Ok((live, drift))
    }

    /// Applying leaves an item that someone else put in a list, such as a port. A merge patch replaces whole lists.
    async fn overwrite(&self, Rendered { kind, key, object }: &Rendered) -> Result<Value, kube::Error> {
        self.metrics.writing(*kind, "apply");
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        Ok(kind.within(&self.client, &key.namespace).patch(&key.name, &params, &Patch::Merge(object)).await?.into())
    }

    async fn write(&self, kind: ResourceKind, key: &ObjectKey, object: &Value) -> Result<Value, kube::Error> {
        self.metrics.writing(kind, "apply");
        // An apply refuses unknown fields in any case. Strictness would parse it again, for repeated keys that it cannot have.
        let params = PatchParams::apply(MANAGER).force().validation_ignore();
        let live = kind.within(&self.client, &key.namespace).patch(&key.name, &params, &Patch::Apply(object)).await?;
        tracing::info!(kind = kind.name, object = %key, "applied");
        Ok(live.into())
    }

    /// Deletes each child of `owner` that is not `wanted`.
    pub async fn prune(
        &self,
        owner: &Owner,
        wanted: impl Fn(ResourceKind, &ObjectKey) -> bool,
    ) -> Result<(), kube::Error> {
        for (kind, cache) in &self.caches {
            for (key, child) in cache.by_index(&owner.uid) {
                if !child.is_terminating && !wanted(*kind, &key) {
                    self.delete(*kind, &key, &meta::of(&child.object(&key)).uid.unwrap_or_default()).await?;
                }
            }
        }
        Ok(())
    }

    /// Deletes the object with this UID, if it is still there.
    pub async fn delete(&self, kind: ResourceKind, key: &ObjectKey, uid: &str) -> Result<(), kube::Error> {
        tracing::info!(kind = kind.name, object = %key, "deleting");
        self.metrics.writing(kind, "delete");
        let params = DeleteParams::background()
            .preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        match kind.within(&self.client, &key.namespace).delete(&key.name, &params).await {
            Err(error) if is_gone(&error) => Ok(()),
            result => result.map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(code: u16, reason: &str, message: &str) -> kube::Error {
        let status = serde_json::json!({"status": "Failure", "code": code, "reason": reason, "message": message});
        kube::Error::Api(serde_json::from_value(status).unwrap())
    }

    #[test]
    fn an_error_that_no_retry_fixes_is_a_refusal_whatever_its_code() {
        for (code, reason, message, lasts) in [
            (403, "Forbidden", "exceeded quota: services", true),
            (500, "InternalError", "Internal error occurred: failed to allocate a serviceIP: range is full", true),
            (500, "", "failed to create typed patch object: duplicate entries for key", true),
            (500, "InternalError", "failed calling webhook \"a.example.com\": context deadline exceeded", true),
            (409, "", "admission webhook \"a.example.com\" denied the request: frozen", true),
            (500, "", "etcdserver: leader changed", false),
            (500, "", "rpc error: code = Unavailable desc = error reading from server: EOF", false),
            (500, "InternalError", "Internal error occurred: resource quota evaluation timed out", false),
            (500, "InternalError", "failed to allocate a serviceIP: allocator not ready", false),
            (500, "", "dial tcp 127.0.0.1:2379: connect: connection refused", false),
            (500, "InternalError", "failed calling webhook \"a.example.com\": connection refused", true),
            (500, "ServerTimeout", "The create operation could not be completed at this time", false),
            (409, "Conflict", "the object has been modified", false),
            (429, "TooManyRequests", "Too many requests, please try again later.", false),
            (503, "ServiceUnavailable", "the server is currently unable to handle the request", false),
        ] {
            assert_eq!(is_refusal(&failure(code, reason, message)), lasts, "{message}");
        }
    }

    #[test]
    fn a_delete_that_a_webhook_denies_is_not_done_whatever_its_code() {
        assert!(is_gone(&failure(404, "NotFound", "services \"a\" not found")));
        assert!(is_gone(&failure(409, "Conflict", "Precondition failed: UID in precondition")));
        for code in [403, 404, 409] {
            assert!(!is_gone(&failure(code, "", "admission webhook \"a.example.com\" denied the request: frozen")));
        }
    }
}
