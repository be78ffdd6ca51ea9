//! The data plane as it is: its StatefulSet, pods, reports and Events.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ConfigMap, Event, PodTemplateSpec},
};
use kube::{Api, Client, api::ListParams};
use serde::de::DeserializeOwned;
use tombolo_api::{
    dataplane::{CONFIG_KEY, ComponentErrorReason, Config, ObjectNames, Report, config_hash},
    infra::{HolderStatus, Lookup, Plan},
    kinds,
    meta::Meta,
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::Apis,
    reconcile::{
        children::{Children, is_refusal},
        owner::Owner,
    },
};

use super::{caches::Caches, pod::Pod, tuning_failure::TuningFailure};
use crate::infra::problem::{Problem, Reason};
use crate::infra::render::{self, Part, Purpose, Shards, TUNING_ANNOTATION, Tuning};

/// A pod that takes longer than this to start may have an Event that says why.
const USUAL_START: Duration = Duration::from_secs(2);

pub const REJECTION_RETRY: Duration = Duration::from_secs(10);

pub struct ObservedState {
    workload: Option<StatefulSet>,
    applied_template: Option<PodTemplateSpec>,
    /// Why the StatefulSet cannot create a pod.
    pub rejection: Option<String>,
    pub pods: Vec<Member>,
    /// Those that run beside the data plane, for a [`Purpose`].
    pub side_pods: Vec<Member>,
    /// What the configuration ConfigMap holds.
    pub config: Option<Config>,
    pub config_hash: String,
    /// Each ledger's ConfigMaps, up to the last that exists or is in use.
    pub ledger: Shards,
    /// Whether the pods' frames go out past their own node's interface on the VLAN.
    pub hides_own_node: bool,
}

pub struct Member {
    pub key: ObjectKey,
    pub pod: Arc<Pod>,
    pub report: Option<Report>,
    /// Why its networks could not be set up.
    pub sandbox_error: Option<String>,
    /// That its node is not ready, and what is being done about that.
    pub lost: Option<Problem>,
}

impl Member {
    /// Whether it has the addresses.
    pub fn serves(&self) -> bool {
        self.pod.is_ready && !self.pod.is_terminating && self.report.as_ref().is_some_and(|report| report.active)
    }

    /// What keeps it from starting.
    pub fn obstacle(&self) -> Option<Problem> {
        self.pod.problem.clone().or_else(|| {
            let error = self.sandbox_error.as_ref()?;
            // The start is kubelet's, and names a new sandbox at each try.
            let cause = error
                .split_once("\": ")
                .filter(|(start, _)| start.contains("sandbox \""))
                .map_or(error.as_str(), |(_, cause)| cause);
            let name = &self.key.name;
            let message =
                format!("pod {name} cannot get its address on the VLAN; check the attachment and the node: {cause}");
            Some(Problem::new(Reason::NetworkSetupFailed, message))
        })
    }

    /// The first fault that it reports.
    pub fn fault(&self) -> Option<Problem> {
        let fault = self.report.as_ref()?.faults.first()?;
        Some(Problem::new(Reason::Reported(fault.reason), format!("pod {}: {}", self.key.name, fault.message)))
    }

    pub fn has_fault(&self, reason: ComponentErrorReason) -> bool {
        self.report.iter().flat_map(|report| &report.faults).any(|fault| fault.reason == reason)
    }

    fn tuning_failure(&self) -> Option<TuningFailure> {
        TuningFailure::of(self.sandbox_error.as_deref()?)
    }

    /// A plugin is not on the node, or a list of allowed sysctls there refuses ours.
    ///
    /// One that OpenShift's own list has only just allowed is refused until that list reaches the node.
    fn failed_at_tuning(&self, is_listed: bool) -> bool {
        let failure = self.tuning_failure();
        failure == Some(TuningFailure::NoPlugin)
            || (!is_listed && failure == Some(TuningFailure::Refused(Part::Everything)))
    }
}

impl ObservedState {
    /// The name of the pod to send connections to. One that died leaves its report behind, so of two that seem to
    /// serve, it is not the `last` holder.
    pub fn newest_holder(&self, last: Option<&HolderStatus>) -> Option<String> {
        let serving = self.pods.iter().filter(|member| member.serves());
        let newest = serving.max_by_key(|member| last.is_none_or(|last| last.uid != member.pod.uid));
        newest.map(|member| &member.key.name).or(last.map(|last| &last.name)).cloned()
    }

    pub async fn read(owner: &Owner, children: &Children, caches: &Caches) -> kube::Result<Self> {
        let names = render::names(&owner.key);
        let key = |name: String| ObjectKey::new(&owner.key.namespace, name);
        let config_map = |name| children.get::<ConfigMap>(&key(name)).filter(|it| owner.made(&it.metadata));
        let reports = config_map(names.status());
        let config_text = config_map(names.config()).and_then(|map| map.data?.remove(CONFIG_KEY)).unwrap_or_default();
        let config: Option<Config> = serde_json::from_str(&config_text).ok();
        // An apply that was cut short, or a deletion, may have left a gap.
        let ledger = Shards::up_to(&owner.key, |family, shard, key| {
            config.as_ref().is_some_and(|config| shard < config.shards(family))
                || children.find(kinds::CONFIG_MAP, key).is_some_and(|child| *child.owner() == owner.key)
        });
        let link = caches.networks.attachment(&key(names.base.clone()));
        let mut observed = Self {
            hides_own_node: link.is_some_and(|link| matches!(link.plugin(), Some("macvlan" | "ipvlan"))),
            workload: None,
            applied_template: None,
            rejection: None,
            pods: Vec::new(),
            side_pods: Vec::new(),
            config,
            config_hash: config_hash(&config_text),
            ledger,
        };
        for (key, pod) in caches.pods.by_index(&owner.key.to_string()) {
            let list = match Purpose::of(&key, &owner.key) {
                Some(_) => &mut observed.side_pods,
                None if is_member(&key, &names) => &mut observed.pods,
                None => continue,
            };
            let is_slow = !pod.has_started
                && !pod.is_terminating
                && pod.problem.is_none()
                && age(pod.created, Timestamp::now()) >= USUAL_START;
            let sandbox_error = match is_slow {
                true => last_event(&key.namespace, &pod.uid, "FailedCreatePodSandBox", &caches.client).await?,
                false => None,
            };
            let report = parse(&reports, &key.name).filter(|report: &Report| report.pod_uid == pod.uid);
            list.push(Member { key, pod, report, sandbox_error, lost: None });
        }
        let mut workload = children.get::<StatefulSet>(&key(names.base.clone())).filter(|it| owner.made(&it.metadata));
        // One that has lost its labels is in no cache, and would replace each pod that is ended as an orphan.
        if workload.is_none() && !observed.pods.is_empty() {
            let live = Api::<StatefulSet>::namespaced(caches.client.clone(), &owner.key.namespace)
                .get_opt(&names.base)
                .await?;
            workload = live.filter(|it| owner.made(&it.metadata));
        }
        if let Some(workload) = workload {
            observed.set_workload(workload);
        }
        if let Some(set) = observed.workload.as_ref().filter(|_| observed.lacks_pods()) {
            let uid = set.metadata.uid();
            observed.rejection = last_event(&owner.key.namespace, uid, "FailedCreate", &caches.client).await?;
        }
        Ok(observed)
    }

    pub fn workload(&self) -> Option<&StatefulSet> {
        self.workload.as_ref()
    }

    pub fn set_workload(&mut self, workload: StatefulSet) {
        self.applied_template = render::applied_template(&workload);
        self.workload = Some(workload);
    }

    /// Until Kubernetes has seen the StatefulSet, no Event can be about it, and its first status wakes the Infra.
    fn lacks_pods(&self) -> bool {
        let Some(StatefulSet { spec: Some(spec), status: Some(status), .. }) = &self.workload else { return false };
        status.observed_generation.is_some() && (self.pods.len() as i32) < spec.replicas.unwrap_or_default()
    }

    /// The revision that the pods should have, once Kubernetes has seen the StatefulSet's spec.
    pub fn update_revision(&self) -> Option<&str> {
        let StatefulSet { metadata, status, .. } = self.workload.as_ref()?;
        status.as_ref().filter(|it| it.observed_generation == metadata.generation)?.update_revision.as_deref()
    }

    pub fn template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.workload.as_ref()?.spec.as_ref()?.template)
    }

    /// The same, without what others have edited.
    pub fn applied_template(&self) -> Option<&PodTemplateSpec> {
        self.applied_template.as_ref()
    }

    /// The same, with the fields that others have added.
    pub fn repaired_template(&self) -> Option<PodTemplateSpec> {
        render::repaired_template(self.workload.as_ref()?)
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

    /// What is left of `allowed`. Each part is tried first, and the StatefulSet remembers a failure. A pod that
    /// is then not isolated says so.
    pub fn tuning(&self, allowed: Tuning, plan: &Plan) -> Tuning {
        let is_listed = allowed.is_listed;
        // What one node lacks must not take down a pod that serves on another.
        let works = |link: &String| self.pods.iter().any(|member| member.pod.has_started && member.pod.link == *link);
        let has_failed = |part, member: &Member| {
            let failure = member.tuning_failure();
            let is_refused = !is_listed && failure == Some(TuningFailure::Refused(part));
            match part {
                Part::Checks => is_refused,
                _ if works(&member.pod.link) => false,
                Part::Everything => member.failed_at_tuning(is_listed),
                Part::Routers | Part::Ipv6Forwarding => {
                    is_refused
                        || (failure == Some(TuningFailure::NoIpv6) && plan.subnets.ipv6.is_none())
                        || (failure == Some(TuningFailure::NoPlugin) && !allowed.is_chained())
                }
            }
        };
        let is_optional = |part: &Part| *part != Part::Everything || (plan.allow_unisolated && allowed.is_chained());
        let has_met_ipv6 = self.template().and_then(|it| it.metadata.as_ref()).is_some_and(render::serves_ipv6);
        let is_lost = |part: &Part| {
            // A trial pod is the first to meet a new sysctl. It is no reason to give up the plugin itself, or what
            // isolates the pod that serves.
            let is_new = *part == Part::Checks || (*part != Part::Everything && !has_met_ipv6);
            let side_pods = self.side_pods.iter().filter(|_| is_new);
            self.remembers(*part) || self.pods.iter().chain(side_pods).any(|member| has_failed(*part, member))
        };
        Part::ALL.into_iter().filter(is_optional).filter(is_lost).fold(allowed, Tuning::without)
    }

    pub fn serves_untuned(&self) -> bool {
        self.remembers(Part::Everything)
            && self.pods.iter().any(|member| member.pod.has_started && !member.pod.is_terminating)
    }

    fn remembers(&self, part: Part) -> bool {
        let words = self.workload.as_ref().and_then(|set| set.metadata.annotation(TUNING_ANNOTATION));
        words.is_some_and(|words| words.split(',').any(|word| word == part.word()))
    }

    /// Events are not watched, so a pod that is missing or slow to start is looked at again, less often as it ages.
    pub fn next_poll(&self, now: Timestamp) -> Option<Duration> {
        let is_waiting =
            |member: &&Member| !member.pod.has_started || member.has_fault(ComponentErrorReason::AddressMissing);
        let pod = self.pods.iter().filter(is_waiting).map(|member| age(member.pod.created, now) / 4).min();
        let missing =
            self.lacks_pods().then(|| if self.rejection.is_some() { REJECTION_RETRY } else { Duration::ZERO });
        pod.into_iter().chain(missing).min().map(|pause| pause.clamp(Duration::from_secs(1), Duration::from_secs(30)))
    }
}

/// Anyone in the namespace can copy our labels to a pod, as `kubectl debug --copy-to` may.
fn is_member(pod: &ObjectKey, names: &ObjectNames) -> bool {
    matches!(pod.name.strip_prefix(&names.base), Some("-0" | "-1"))
}

fn parse<T: DeserializeOwned>(map: &Option<ConfigMap>, key: &str) -> Option<T> {
    serde_json::from_str(map.as_ref()?.data.as_ref()?.get(key)?).ok()
}

pub fn age(created: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(created).try_into().unwrap_or_default()
}

async fn last_event(namespace: &str, uid: &str, reason: &str, client: &Client) -> kube::Result<Option<String>> {
    let about = ListParams::default().fields(&format!("involvedObject.uid={uid},reason={reason}"));
    let events = match kinds::EVENT.within(client, namespace).list(&about).await {
        // An Event only adds a cause, so the status is written without it.
        Err(error) if is_refusal(&error) => return Ok(None),
        listed => listed?,
    };
    let events = events.into_iter().filter_map(|event| event.decode::<Event>().ok());
    Ok(events.max_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0)).and_then(|event| event.message))
}
