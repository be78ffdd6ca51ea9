//! Holds back an object of an optional kind whose author is not known to have had the rights to it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::runtime::events::EventType;
use serde::Deserialize;
use serde_json::{Value, json};
use tombolo_api::{
    grant::{self, Proofs},
    kind::Kind,
};

use crate::{
    cluster::GrantStore,
    reconcile::{
        conditions::Conditions,
        events::event,
        legacy::{Shell, Stored},
    },
};

const REASON: &str = "RefNotPermitted";

/// Returns whether the controller may go on: with the spec, or after a [`Stored::refusal`] with `status.applied`. If not,
/// its status says why, and whatever is running is left as it is.
pub async fn check(kind: &dyn Kind, stored: &mut Stored, shell: &Shell) -> kube::Result<bool> {
    let (key, status) = (&stored.owner.key, &stored.object["status"]);
    let before: Option<Vec<Condition>> = Deserialize::deserialize(&status["conditions"]).unwrap_or_default();
    let was_refused = before.iter().flatten().any(|it| it.type_ == "Ready" && it.reason == REASON);
    // A controller observes no generation that has not passed here.
    if stored.is_terminating || (status["observedGeneration"].as_i64() == stored.generation && !was_refused) {
        return Ok(true);
    }
    let mut granted = status.get("applied").map(|applied| kind.grants(key, applied)).unwrap_or_default();
    let mut rights = kind.rights(key, &stored.object["spec"]);
    if rights.iter().any(|right| !granted.contains(&right.grant())) {
        let store = GrantStore::new(&shell.client, shell.client.default_namespace());
        granted.extend(store.granted(&stored.owner.uid, &Proofs::of(&stored.object)).await?);
    }
    rights.retain(|right| !granted.contains(&right.grant()));
    if rights.is_empty() {
        return Ok(true);
    }

    let missing: Vec<_> =
        rights.iter().map(|it| format!("{} {} for {}", it.verb, it.on.kind.plural, it.path)).collect();
    let message = grant::refusal(&missing, &kind.resource().name.to_lowercase(), key);
    if status.get("applied").is_some() {
        stored.refusal = Some(message);
        return Ok(true);
    }
    let mut conditions = Conditions::after(&before, stored.generation, Timestamp::now());
    conditions.add("Ready", false, REASON, &message);
    conditions.list.extend(before.iter().flatten().filter(|it| it.type_ != "Ready").cloned());
    let mut next = status.as_object().cloned().unwrap_or_default();
    next.extend([
        ("conditions".into(), json!(conditions.list)),
        ("observedGeneration".into(), json!(stored.generation)),
    ]);
    let next = Value::Object(next);
    if next != *status && shell.writer.set_status(&stored.owner, &mut stored.revision, next).await? {
        shell.publish(&stored.owner, event(EventType::Warning, "Reconcile", REASON, &message)).await;
    }
    Ok(false)
}
