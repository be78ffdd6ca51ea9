//! What the cluster says about the add-ons.

use jiff::Timestamp;
use kube::api::ListParams;
use serde_json::Value;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::Apis,
    reconcile::{
        children::Rendered,
        legacy::Shell,
        legacy_health::{Problem, Rollout, items, text},
    },
};

use super::{Addons, digests::PodFault};
use crate::network_addons::{
    component::Component,
    kinds,
    platform::Platform,
    render::{self, RenderInputs},
    status::Status,
};

impl Addons {
    pub(super) fn platform(&self) -> Platform {
        self.platform.all().first().map(|(_, platform)| **platform).unwrap_or_default()
    }

    pub(super) fn facts(&self) -> RenderInputs {
        // Whoever came first stays: giving way would take an add-on from the pods that use it.
        let mut foreign = self.foreign.all();
        foreign.retain(|(_, other)| !self.runs(other.0));
        foreign.sort_by(|a, b| b.0.cmp(&a.0));
        let webhooks = self.children.legacy_get(kinds::MUTATING_WEBHOOKS, &ObjectKey::new("", render::WEBHOOKS));
        let allocator = self.children.legacy_get(kinds::DEPLOYMENT, &self.at_home(render::ALLOCATOR));
        RenderInputs {
            platform: self.platform(),
            foreign: foreign.into_iter().map(|(key, other)| (other.0, key)).collect(),
            allocator_is_new: render::allocator_is_new(&webhooks, &allocator),
        }
    }

    /// It names the same pod for as long as it can, so that others' coming and going causes no write.
    pub(super) fn pod_using_multus(&self, before: &Status) -> Option<String> {
        // A Multus that is on no node serves no pod, so mending its placement is safe.
        let set = self.children.legacy_get(kinds::DAEMON_SET, &self.at_home(render::MULTUS));
        if !self.runs(Component::Multus) || Rollout::of(&set) == (Rollout::Done { pods: 0 }) {
            return None;
        }
        let pods = self.multus_users.all().into_iter().map(|(key, _)| key.to_string());
        pods.min_by_key(|pod| (Some(pod) != before.pod_using_multus.as_ref(), pod.clone()))
    }

    /// Why a workload that has not rolled out is stuck, if it is.
    pub(super) async fn fault_of(
        &self,
        workload: &Rendered,
        live: &Value,
        shell: &Shell,
    ) -> kube::Result<Option<Problem>> {
        let pods = self.faults.by_index(&workload.key.name);
        if let Some(fault) = PodFault::first_due(pods.iter().map(|(_, pod)| &**pod), Timestamp::now()) {
            return Ok(Some(fault));
        }
        let refused = |why: &Value| Problem {
            reason: "PodRefused",
            message: format!("{} {} cannot make a pod: {}", workload.kind.name, workload.key.name, text(why)),
        };
        let status = &live["status"];
        if let Some(failure) = items(&status["conditions"]).find(|it| it["type"] == "ReplicaFailure") {
            return Ok(Some(refused(&failure["message"])));
        }
        if status["currentNumberScheduled"].as_i64() >= status["desiredNumberScheduled"].as_i64() {
            return Ok(None);
        }
        // A DaemonSet says so only in an Event. One from before its last new pod is over.
        let about_it = ListParams::default().fields(&format!("involvedObject.uid={}", text(&live["metadata"]["uid"])));
        let events = kinds::EVENT.within(&shell.client, &workload.key.namespace).list(&about_it).await?;
        let last = events.into_iter().max_by_key(|event| text(&event.data["lastTimestamp"]).to_owned());
        Ok(last.filter(|event| event.data["reason"] == "FailedCreate").map(|event| refused(&event.data["message"])))
    }

    fn runs(&self, component: Component) -> bool {
        let name = if component == Component::Multus { render::MULTUS } else { render::NMSTATE_HANDLER };
        self.children.find(kinds::DAEMON_SET, &self.at_home(name)).is_some()
    }

    fn at_home(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.settings.addons_namespace, name)
    }
}
