//! Events on a reconciled object.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder};
use tombolo_api::{dataplane::short_hash, kinds::EVENT};

use crate::reconcile::{metrics::Metrics, owner::Owner};

/// The API server's limit.
pub const MAX_NOTE: usize = 1024;

/// `action` is what the controller was doing.
pub fn event(type_: EventType, action: &str, reason: &str, message: &str) -> Event {
    Event {
        type_,
        reason: reason.to_owned(),
        note: message.get(..message.floor_char_boundary(MAX_NOTE)).map(str::to_owned),
        // The recorder folds Events of one action into the first, note and all.
        action: format!("{action}-{}", short_hash(message.as_bytes())),
        secondary: None,
    }
}

/// An Event that is lost is not worth another reconcile.
pub async fn publish(owner: &Owner, events: impl IntoIterator<Item = Event>, recorder: &Recorder, metrics: &Metrics) {
    for event in events {
        let about = ObjectReference {
            api_version: Some(owner.kind.api_version.to_owned()),
            kind: Some(owner.kind.name.to_owned()),
            namespace: Some(owner.key.namespace.clone()),
            name: Some(owner.key.name.clone()),
            uid: Some(owner.uid.clone()),
            ..Default::default()
        };
        metrics.writing(EVENT, "create");
        if let Err(error) = recorder.publish(&event, &about).await {
            tracing::warn!(%error, reason = event.reason, "cannot record an Event");
        }
    }
}
