//! What is kept of a data plane's pod.

use jiff::Timestamp;
use serde_json::Value;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::{Projection, kinds::INFRA},
    reconcile::{
        legacy_health::{items, lacks_image, text},
        owner::Owner,
    },
};

use super::{
    problem::{Problem, Reason},
    render::{CONTAINER, LINK_ANNOTATION},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub owner: ObjectKey,
    pub owner_uid: String,
    pub uid: String,
    pub created: Timestamp,
    pub is_terminating: bool,
    pub is_ready: bool,
    /// Whether its container has ever run.
    pub has_started: bool,
    /// Identifies its attachment and addresses.
    pub link: String,
    pub revision: String,
    /// What its own status says is wrong.
    pub problem: Option<Problem>,
}

impl Projection for Pod {
    type Source = Value;

    fn project(key: &ObjectKey, object: &Value) -> Option<Self> {
        let owner = Owner::legacy_of(INFRA, object).filter(|owner| owner.key.namespace == key.namespace)?;
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let condition =
            |name: &str| status["conditions"].as_array()?.iter().find(|condition| condition["type"] == name);
        // A webhook may have injected others, and the kubelet sorts them by name.
        let containers = || items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
        let container = containers().find(|it| it["name"] == CONTAINER).unwrap_or(&Value::Null);
        let unschedulable = condition("PodScheduled").filter(|condition| condition["status"] == "False");
        let problem = match unschedulable {
            Some(why) => Some(Problem::new(
                Reason::Unschedulable,
                format!("no node can take pod {}: {}", key.name, text(&why["message"])),
            )),
            None => [container].into_iter().chain(containers()).find_map(|it| container_problem(key, it)),
        };
        Some(Self {
            owner: owner.key,
            owner_uid: owner.uid,
            uid: text(&metadata["uid"]).to_owned(),
            created: metadata["creationTimestamp"].as_str()?.parse().ok()?,
            is_terminating: !metadata["deletionTimestamp"].is_null(),
            is_ready: condition("Ready").is_some_and(|condition| condition["status"] == "True"),
            has_started: container["containerID"].is_string(),
            link: text(&metadata["annotations"][LINK_ANNOTATION]).to_owned(),
            revision: text(&metadata["labels"]["controller-revision-hash"]).to_owned(),
            problem,
        })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.owner.to_string()]
    }
}

fn container_problem(pod: &ObjectKey, container: &Value) -> Option<Problem> {
    let (waiting, name) = (&container["state"]["waiting"], text(&container["name"]));
    let who =
        if name == CONTAINER { format!("pod {}", pod.name) } else { format!("container {name} of pod {}", pod.name) };
    if lacks_image(container) {
        let remedy = match name {
            CONTAINER => {
                "push it where the nodes can pull it, or correct the chart's image values and \
                 dataplane.imagePullSecrets, which must be in this namespace"
            }
            _ => "correct whatever injects that container",
        };
        let cause = format!("kubectl describe -n {} pod/{} has the registry's answer", pod.namespace, pod.name);
        let message = format!("{who} cannot get the image {}; {remedy}; {cause}", text(&container["image"]));
        return Some(Problem::new(Reason::ImageUnavailable, message));
    }
    let reason = waiting["reason"].as_str().filter(|it| !["ContainerCreating", "PodInitializing"].contains(it))?;
    let last_words = container["lastState"]["terminated"]["message"].as_str().and_then(|log| log.lines().last());
    let detail = last_words.unwrap_or(text(&waiting["message"]));
    Some(Problem::new(Reason::PodFailing, format!("{who} is in {reason}; see its logs: {detail}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(containers: &[Value]) -> Pod {
        let key = ObjectKey::new("home", "a-dataplane-0");
        let mut metadata = Owner::new(INFRA, ObjectKey::new("home", "a"), "1").legacy_marks();
        metadata["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
        Pod::read(&key, &json!({"metadata": metadata, "status": {"containerStatuses": containers}})).unwrap()
    }

    fn waiting(name: &str, reason: &str) -> Value {
        json!({"name": name, "image": format!("{name}:1"), "state": {"waiting": {"reason": reason, "message": reason}}})
    }

    fn running(name: &str) -> Value {
        json!({"name": name, "containerID": "containerd://1", "state": {"running": {}}})
    }

    #[test]
    fn the_kubelets_two_wordings_of_a_failed_pull_are_one_problem() {
        let [failed, waits] = ["ErrImagePull", "ImagePullBackOff"].map(|reason| read(&[waiting(CONTAINER, reason)]));
        assert_eq!(failed, waits);
        assert_eq!(failed.problem.unwrap().reason, Reason::ImageUnavailable);
    }

    #[test]
    fn a_sidecar_is_not_taken_for_the_data_plane() {
        let pod = read(&[running("agent"), waiting(CONTAINER, "ErrImagePull")]);
        assert!(!pod.has_started);
        assert!(pod.problem.unwrap().message.starts_with("pod a-dataplane-0 cannot get the image dataplane:1;"));

        let pod = read(&[waiting("agent", "CrashLoopBackOff"), running(CONTAINER)]);
        assert!(pod.has_started);
        assert!(
            pod.problem.unwrap().message.starts_with("container agent of pod a-dataplane-0 is in CrashLoopBackOff")
        );
    }
}
