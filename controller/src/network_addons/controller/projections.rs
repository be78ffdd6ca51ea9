//! What is kept of others' objects.

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Pod};
use serde_json::Value;
use tombolo_api::{
    condition::Problem,
    meta::Meta,
    network_addons::{Component, Platform},
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{Metadata, Projection},
    reconcile::pods,
};

use crate::network_addons::render::COMPONENT_LABEL;

#[derive(PartialEq)]
pub struct Present;

impl Projection for Present {
    type Source = Metadata;

    fn project(_: &ObjectKey, _: &Metadata) -> Option<Self> {
        Some(Self)
    }
}

#[derive(PartialEq)]
pub struct NetworkOperator(pub Platform);

impl Projection for NetworkOperator {
    type Source = Value;

    fn project(_: &ObjectKey, operator: &Value) -> Option<Self> {
        Some(Self(Platform::openshift(operator)))
    }
}

/// Someone else's DaemonSet that runs an add-on of which a node can have only one.
#[derive(PartialEq)]
pub struct Foreign(pub Component);

impl Projection for Foreign {
    type Source = DaemonSet;

    fn project(_: &ObjectKey, set: &DaemonSet) -> Option<Self> {
        let pod = set.spec.as_ref()?.template.spec.as_ref()?;
        // Any tenant can make a DaemonSet, but not one whose pods are let into a node's folders.
        let enters_nodes = pod.volumes.iter().flatten().any(|volume| volume.host_path.is_some())
            && set.status.as_ref()?.current_number_scheduled > 0;
        if !enters_nodes || set.metadata.label(COMPONENT_LABEL).is_some() {
            return None;
        }
        pod.containers.iter().find_map(|container| {
            let name = container.image.as_ref()?.rsplit('/').next()?.split([':', '@']).next()?;
            if name.contains("multus-cni") || name.contains("multus-thick") || name.ends_with("multus") {
                return Some(Self(Component::Multus));
            }
            name.contains("nmstate-handler").then_some(Self(Component::Nmstate))
        })
    }
}

/// One of our pods that is stuck, or will count as stuck if nothing changes. It is indexed by the name of its workload.
#[derive(PartialEq)]
pub struct StuckPod {
    workload: String,
    due: Timestamp,
    problem: Problem,
}

impl StuckPod {
    /// One that names its cause goes before one that is only late.
    pub fn first_due<'a>(pods: impl Iterator<Item = &'a Self>, now: Timestamp) -> Option<Problem> {
        pods.filter(|pod| pod.due <= now).min_by_key(|pod| pod.due).map(|pod| pod.problem.clone())
    }
}

impl Projection for StuckPod {
    type Source = Pod;

    fn project(_: &ObjectKey, pod: &Pod) -> Option<Self> {
        let workload = pod.metadata.label("app.kubernetes.io/name").unwrap_or_default().to_owned();
        pods::stuck_from(pod).map(|(due, problem)| Self { workload, due, problem })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.workload.clone()]
    }
}

/// A pod that asks Multus for a network.
#[derive(PartialEq)]
pub struct MultusUser;

impl Projection for MultusUser {
    type Source = Metadata;

    fn project(_: &ObjectKey, pod: &Metadata) -> Option<Self> {
        let asks = |name| !matches!(pod.metadata.annotation(name).unwrap_or_default().trim(), "" | "[]");
        (asks("k8s.v1.cni.cncf.io/networks") || asks("v1.multus-cni.io/default-network")).then_some(Self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_names_a_cause_is_stuck_at_once_and_a_silent_one_when_it_is_overdue() {
        let pods = ["ContainerCreating", "ErrImagePull"].map(|reason| {
            let status = json!({"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]});
            let pod = json!({"metadata": {"creationTimestamp": "1970-01-01T00:00:00Z"}, "status": status});
            StuckPod::read(&ObjectKey::new("a", "b"), &pod).unwrap()
        });
        let reason = |count, second| {
            StuckPod::first_due(pods.iter().take(count), Timestamp::from_second(second).unwrap()).map(|it| it.reason)
        };
        assert_eq!([reason(1, 299), reason(1, 300)], [None, Some("PodNotReady")]);
        assert_eq!([reason(2, 0), reason(2, 300)], [Some("ImageUnavailable"); 2]);
    }

    #[test]
    fn only_a_daemon_set_that_runs_on_nodes_counts_as_someone_elses_add_on() {
        let read = |image: &str, pods: i64| {
            let pod = json!({"containers": [{"image": image}], "volumes": [{"hostPath": {"path": "/etc/cni"}}]});
            let set = json!({"spec": {"template": {"spec": pod}}, "status": {"currentNumberScheduled": pods}});
            Foreign::read(&ObjectKey::new("a", "b"), &set).map(|foreign| foreign.0)
        };
        assert_eq!(read("example.com:5000/team/multus-cni:v4-thick", 1), Some(Component::Multus));
        assert_eq!(read("example.com/kubernetes-nmstate-handler@sha256:0", 1), Some(Component::Nmstate));
        assert_eq!(read("example.com/multus-cni:v4", 0), None);
        assert_eq!(read("example.com/multus-cni/multus-dynamic-networks-controller:v1", 1), None);
    }
}
