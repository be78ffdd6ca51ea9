//! What is kept of others' objects.

use jiff::Timestamp;
use serde_json::Value;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::Projection,
    reconcile::legacy_health::{self, Problem, items, text},
};

use crate::network_addons::{component::Component, render::COMPONENT_LABEL};

#[derive(PartialEq)]
pub struct Present;

impl Projection for Present {
    type Source = Value;

    fn project(_: &ObjectKey, _: &Value) -> Option<Self> {
        Some(Self)
    }
}

/// Someone else's DaemonSet that runs an add-on of which a node can have only one.
#[derive(PartialEq)]
pub struct Foreign(pub Component);

impl Projection for Foreign {
    type Source = Value;

    fn project(_: &ObjectKey, set: &Value) -> Option<Self> {
        let pod = &set["spec"]["template"]["spec"];
        // Any tenant can make a DaemonSet, but not one whose pods are let into a node's folders.
        let enters_nodes = items(&pod["volumes"]).any(|volume| volume["hostPath"].is_object())
            && set["status"]["currentNumberScheduled"].as_i64() > Some(0);
        if !enters_nodes || !set["metadata"]["labels"][COMPONENT_LABEL].is_null() {
            return None;
        }
        items(&pod["containers"]).find_map(|container| {
            let name = text(&container["image"]).rsplit('/').next()?.split([':', '@']).next()?;
            match name {
                _ if name.contains("multus-cni") || name.contains("multus-thick") || name.ends_with("multus") => {
                    Some(Self(Component::Multus))
                }
                _ if name.contains("nmstate-handler") => Some(Self(Component::Nmstate)),
                _ => None,
            }
        })
    }
}

/// One of our pods that is stuck, or will count as stuck if nothing changes. Its group is the name of its workload.
#[derive(PartialEq)]
pub struct PodFault {
    workload: String,
    due: Timestamp,
    fault: Problem,
}

impl PodFault {
    /// One that names its cause goes before one that is only late.
    pub fn first_due<'a>(pods: impl Iterator<Item = &'a Self>, now: Timestamp) -> Option<Problem> {
        pods.filter(|pod| pod.due <= now).min_by_key(|pod| pod.due).map(|pod| pod.fault.clone())
    }
}

impl Projection for PodFault {
    type Source = Value;

    fn project(_: &ObjectKey, pod: &Value) -> Option<Self> {
        let workload = text(&pod["metadata"]["labels"]["app.kubernetes.io/name"]).to_owned();
        let (due, fault) = legacy_health::fault_of(pod)
            .map(|fault| (Timestamp::MIN, fault))
            .or_else(|| legacy_health::overdue(pod))?;
        Some(Self { workload, due, fault })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.workload.clone()]
    }
}

/// A pod that asks Multus for a network.
#[derive(PartialEq)]
pub struct MultusUser;

impl Projection for MultusUser {
    type Source = Value;

    fn project(_: &ObjectKey, pod: &Value) -> Option<Self> {
        let asks = |name: &str| !matches!(text(&pod["metadata"]["annotations"][name]).trim(), "" | "[]");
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
            PodFault::read(&ObjectKey::new("a", "b"), &pod).unwrap()
        });
        let reason = |count, second| {
            PodFault::first_due(pods.iter().take(count), Timestamp::from_second(second).unwrap()).map(|it| it.reason)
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
