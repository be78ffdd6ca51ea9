//! The data plane as it is: its StatefulSet, pods, reports and Events.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::api::{DeleteParams, ListParams};
use serde_json::Value;
use tombolo_api::{
    dataplane::{CONFIG_KEY, Config, FaultReason, ObjectNames, PROBE_INTERFACE, Report},
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{
        Apis,
        kinds::{self, ResourceKind},
    },
    reconcile::{children::is_refusal, owner::Owner},
};

use super::{
    Context,
    pod::Pod,
    render::{self, MAX_SHARDS, TUNING_ANNOTATION, Tuning},
};

/// A pod that takes longer than this to start may have an Event that says why.
const USUAL_START: Duration = Duration::from_secs(2);

pub const REJECTION_RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Running {
    /// The StatefulSet, or null.
    pub workload: Value,
    /// Why the StatefulSet cannot create a pod.
    pub rejection: Option<String>,
    pub pods: Vec<Member>,
    /// What the configuration ConfigMap holds.
    pub config: Option<Config>,
    /// The ledger ConfigMaps, up to the last that exists or is in use.
    pub ledger: Vec<ObjectKey>,
}

pub struct Member {
    pub key: ObjectKey,
    pub pod: Arc<Pod>,
    pub report: Option<Report>,
    /// Why its networks could not be set up.
    pub sandbox_error: Option<String>,
}

impl Member {
    pub fn has_fault(&self, reason: FaultReason) -> bool {
        self.report.iter().flat_map(|report| &report.faults).any(|fault| fault.reason == reason)
    }

    /// A plugin is not on the node, or a list of allowed sysctls there refuses ours.
    ///
    /// One that OpenShift's own list has only just allowed is refused until that list reaches the node.
    fn failed_at_tuning(&self, is_listed: bool) -> bool {
        let error = self.sandbox_error.as_deref().unwrap_or_default().replace('\\', "");
        ["tuning", "loopback"].iter().any(|plugin| error.contains(&format!(r#"failed to find plugin "{plugin}""#)))
            || (!is_listed
                && error.contains(r#""tuning""#)
                && error.contains("is not allowed")
                && !self.failed_at_probe())
    }

    /// The node refuses a sysctl of the probe interface, which the error names as a key or as a path.
    fn failed_at_probe(&self) -> bool {
        let error = self.sandbox_error.as_deref().unwrap_or_default().replace('/', ".");
        ["conf", "neigh"].iter().any(|table| error.contains(&format!("ipv4.{table}.{PROBE_INTERFACE}.")))
    }
}

impl Running {
    pub async fn observe(owner: &Owner, context: &Context) -> Result<Self, kube::Error> {
        let names = render::names(&owner.key);
        let key = |name: String| ObjectKey::new(&owner.key.namespace, name);
        let child = |kind, name| {
            Some(context.children.legacy_get(kind, &key(name)))
                .filter(|child| owner.legacy_made(child))
                .unwrap_or_default()
        };
        let reports = child(kinds::CONFIG_MAP, names.status());
        let config: Option<Config> = parse(&child(kinds::CONFIG_MAP, names.config())["data"][CONFIG_KEY]);
        // An apply that was cut short, or a deletion, may have left a gap.
        let highest = (0..MAX_SHARDS).rfind(|&shard| {
            let found = context.children.find(kinds::CONFIG_MAP, &key(names.ledger(shard)));
            found.is_some_and(|child| child.owner == owner.key)
        });
        let in_use = config.as_ref().map_or(0, |config| config.ledger_shards.min(MAX_SHARDS));
        let mut running = Self {
            workload: child(kinds::STATEFUL_SET, names.base.clone()),
            ledger: (0..in_use.max(highest.map_or(0, |shard| shard + 1)))
                .map(|shard| key(names.ledger(shard)))
                .collect(),
            config,
            ..Self::default()
        };
        for (key, pod) in context.pods.by_index(&owner.key.to_string()) {
            if !is_member(&key, &names) {
                continue;
            }
            let is_slow = !pod.has_started
                && !pod.is_terminating
                && pod.problem.is_none()
                && age(pod.created, Timestamp::now()) >= USUAL_START;
            let sandbox_error = if is_slow {
                last_event(&key.namespace, &pod.uid, "FailedCreatePodSandBox", context).await?
            } else {
                None
            };
            let report = parse(&reports["data"][&key.name]).filter(|report: &Report| report.pod_uid == pod.uid);
            running.pods.push(Member { key, pod, report, sandbox_error });
        }
        if let Some(uid) = running.workload["metadata"]["uid"].as_str().filter(|_| running.lacks_pods()) {
            running.rejection = last_event(&owner.key.namespace, uid, "FailedCreate", context).await?;
        }
        Ok(running)
    }

    /// Until Kubernetes has seen the StatefulSet, no Event can be about it, and its first status wakes the Infra.
    fn lacks_pods(&self) -> bool {
        let wanted = self.workload["spec"]["replicas"].as_u64().unwrap_or_default();
        !self.workload["status"]["observedGeneration"].is_null() && (self.pods.len() as u64) < wanted
    }

    pub fn is_ledger(&self, kind: ResourceKind, key: &ObjectKey) -> bool {
        kind == kinds::CONFIG_MAP && self.ledger.contains(key)
    }

    pub fn may_hold_addresses(&self) -> bool {
        self.pods.iter().any(|member| member.pod.has_started || member.sandbox_error.is_none())
    }

    pub fn forwards(&self) -> bool {
        self.pods.iter().any(|member| member.report.as_ref().is_some_and(|report| report.forwarding))
    }

    pub fn fails_at_tuning(&self) -> bool {
        self.pods.iter().any(|member| member.failed_at_tuning(false))
    }

    /// For an Infra that may do without. Tuning is tried first, and the StatefulSet remembers a failure.
    pub fn gave_up_tuning(&self, is_listed: bool) -> bool {
        // One node that lacks the plugin must not take down a pod that serves on another.
        let works = |link: &String| self.pods.iter().any(|member| member.pod.has_started && member.pod.link == *link);
        self.is_untuned()
            || self.pods.iter().any(|member| member.failed_at_tuning(is_listed) && !works(&member.pod.link))
    }

    /// A check must not keep the data plane from starting. The StatefulSet remembers the failure.
    pub fn gave_up_probe(&self) -> bool {
        self.workload["metadata"]["annotations"][TUNING_ANNOTATION].as_str() == Tuning::ForwardingOnly.annotation()
            || self.pods.iter().any(Member::failed_at_probe)
    }

    pub fn serves_untuned(&self) -> bool {
        self.is_untuned() && self.pods.iter().any(|member| member.pod.has_started && !member.pod.is_terminating)
    }

    fn is_untuned(&self) -> bool {
        self.workload["metadata"]["annotations"][TUNING_ANNOTATION] == Tuning::UNAVAILABLE
    }

    /// Events are not watched, so a pod that is missing or slow to start is looked at again, less often as it ages.
    pub fn next_look(&self, now: Timestamp) -> Option<Duration> {
        let is_waiting = |member: &&Member| !member.pod.has_started || member.has_fault(FaultReason::AddressMissing);
        let pod = self.pods.iter().filter(is_waiting).map(|member| age(member.pod.created, now) / 4).min();
        let missing =
            self.lacks_pods().then(|| if self.rejection.is_some() { REJECTION_RETRY } else { Duration::ZERO });
        pod.into_iter().chain(missing).min().map(|pause| pause.clamp(Duration::from_secs(1), Duration::from_secs(30)))
    }

    /// Deletes the StatefulSet, or the pods that outlived one deleted with `--cascade=orphan`.
    pub async fn stop(&self, owner: &Owner, context: &Context) -> Result<(), kube::Error> {
        if let Some(uid) = self.workload["metadata"]["uid"].as_str() {
            let key = render::base_key(&owner.key);
            return context.children.delete(kinds::STATEFUL_SET, &key, uid).await;
        }
        self.end_pods(context).await
    }

    /// Deletes the StatefulSet and leaves its pods, so that they serve on and none is replaced. The next one adopts them.
    pub async fn orphan_pods(&self, owner: &Owner, context: &Context) -> Result<(), kube::Error> {
        if self.workload.is_null() || !self.workload["metadata"]["deletionTimestamp"].is_null() {
            return Ok(());
        }
        let key = render::base_key(&owner.key);
        context.metrics.writing(kinds::STATEFUL_SET, "delete");
        kinds::STATEFUL_SET
            .within(&context.client, &key.namespace)
            .delete(&key.name, &DeleteParams::orphan())
            .await
            .map(drop)
    }

    pub async fn end_pods(&self, context: &Context) -> Result<(), kube::Error> {
        for member in self.pods.iter().filter(|member| !member.pod.is_terminating) {
            context.children.delete(kinds::POD, &member.key, &member.pod.uid).await?;
        }
        Ok(())
    }
}

/// Anyone in the namespace can copy our labels to a pod, as `kubectl debug --copy-to` may.
fn is_member(pod: &ObjectKey, names: &ObjectNames) -> bool {
    matches!(pod.name.strip_prefix(&names.base), Some("-0" | "-1"))
}

fn parse<T: serde::de::DeserializeOwned>(text: &Value) -> Option<T> {
    serde_json::from_str(text.as_str()?).ok()
}

fn age(created: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(created).try_into().unwrap_or_default()
}

async fn last_event(
    namespace: &str,
    uid: &str,
    reason: &str,
    context: &Context,
) -> Result<Option<String>, kube::Error> {
    let about = ListParams::default().fields(&format!("involvedObject.uid={uid},reason={reason}"));
    let events = match kinds::EVENT.within(&context.client, namespace).list(&about).await {
        // An Event only adds a cause, so the status is written without it.
        Err(error) if is_refusal(&error) => return Ok(None),
        listed => listed?,
    };
    let last = events.iter().max_by_key(|event| event.data["lastTimestamp"].as_str());
    Ok(last.and_then(|event| event.data["message"].as_str()).map(str::to_owned))
}
