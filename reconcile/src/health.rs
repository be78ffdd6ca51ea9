//! Whether a DaemonSet or a Deployment has rolled out, and if not, whether it is stuck.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// How long a pod may take to become ready, or to end.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

/// Reasons for which a container waits that do not pass by themselves.
const STUCK: [&str; 2] = ["CreateContainerConfigError", "CreateContainerError"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollout {
    /// The workload's controller has not yet seen this spec.
    Unseen,
    Underway {
        ready: i64,
        wanted: i64,
    },
    Done {
        pods: i64,
    },
}

impl Rollout {
    pub fn of(workload: &Value) -> Self {
        let status = &workload["status"];
        if status["observedGeneration"].is_null() || status["observedGeneration"] != workload["metadata"]["generation"]
        {
            return Self::Unseen;
        }
        let count = |name: &str| status[name].as_i64().unwrap_or_default();
        let (wanted, [updated, available, all]) = match workload["spec"]["replicas"].as_i64() {
            Some(replicas) => (replicas, ["updatedReplicas", "availableReplicas", "replicas"].map(count)),
            None => (
                count("desiredNumberScheduled"),
                ["updatedNumberScheduled", "numberAvailable", "currentNumberScheduled"].map(count),
            ),
        };
        // Old pods count as available too.
        let ready = (available - (all - updated)).clamp(0, wanted.max(0));
        if ready == wanted { Self::Done { pods: wanted } } else { Self::Underway { ready, wanted } }
    }
}

/// What keeps a pod from becoming ready, if waiting will not mend it.
pub fn fault_of(pod: &Value) -> Option<Fault> {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return None;
    }
    let (status, name) = (&pod["status"], text(&pod["metadata"]["name"]));
    if let Some(unplaced) = items(&status["conditions"]).find(|condition| condition["reason"] == "Unschedulable") {
        return Some(Fault { reason: "Unschedulable", message: format!("pod {name}: {}", text(&unplaced["message"])) });
    }
    let place = format!("pod {name} on node {}", text(&pod["spec"]["nodeName"]));
    let containers = items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    containers.filter(|container| container["ready"] != true).find_map(|container| {
        let waiting = &container["state"]["waiting"];
        if lacks_image(container) {
            let message = format!("{place} cannot get the image {}", text(&container["image"]));
            return Some(Fault { reason: "ImageUnavailable", message });
        }
        if STUCK.contains(&text(&waiting["reason"])) {
            let message = format!("{place} cannot start: {}", text(&waiting["message"]));
            return Some(Fault { reason: "PodFailing", message });
        }
        let ends = [&container["state"]["terminated"], &container["lastState"]["terminated"]];
        let end = ends.into_iter().find(|end| end["exitCode"].as_i64().is_some_and(|code| code != 0))?;
        let last_words = text(&end["message"]).lines().rfind(|line| !line.trim().is_empty()).unwrap_or("no message");
        let message =
            format!("{place}: container {} exits with {}: {last_words}", text(&container["name"]), end["exitCode"]);
        Some(Fault { reason: "PodFailing", message })
    })
}

/// Of a container's status. The kubelet alternates between the cause and `ImagePullBackOff`, each with a message of its
/// own, so a status that quoted either would be written again and again.
pub fn lacks_image(container: &Value) -> bool {
    let reason = text(&container["state"]["waiting"]["reason"]);
    reason.contains("Image") || ["RegistryUnavailable", "SignatureValidationFailed"].contains(&reason)
}

/// For a pod that is unready or ending and names no cause: when waiting for it becomes a fault, and which.
pub fn overdue(pod: &Value) -> Option<(Timestamp, Fault)> {
    let (metadata, status) = (&pod["metadata"], &pod["status"]);
    let ready = items(&status["conditions"]).find(|condition| condition["type"] == "Ready").unwrap_or(&Value::Null);
    let (since, state) = if !metadata["deletionTimestamp"].is_null() {
        (&metadata["deletionTimestamp"], "has been ending")
    } else if ready["status"] == "True" {
        return None;
    } else {
        (ready.get("lastTransitionTime").unwrap_or(&metadata["creationTimestamp"]), "has not been ready")
    };
    let due = text(since).parse::<Timestamp>().ok()?.checked_add(PATIENCE).ok()?;
    let [name, namespace, node] = [&metadata["name"], &metadata["namespace"], &pod["spec"]["nodeName"]].map(text);
    let message = format!(
        "pod {name} on node {node} {state} for over {} minutes; see kubectl describe pod {name} --namespace {namespace}",
        PATIENCE.as_mins()
    );
    Some((due, Fault { reason: "PodNotReady", message }))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rollout_is_done_only_when_every_pod_is_new_and_available() {
        let set = |seen, updated, available| {
            let status = json!({"observedGeneration": seen, "desiredNumberScheduled": 3, "currentNumberScheduled": 3, "updatedNumberScheduled": updated, "numberAvailable": available});
            Rollout::of(&json!({"metadata": {"generation": 2}, "status": status}))
        };
        assert_eq!(set(1, 3, 3), Rollout::Unseen);
        assert_eq!(set(2, 1, 3), Rollout::Underway { ready: 1, wanted: 3 });
        assert_eq!(set(2, 3, 2), Rollout::Underway { ready: 2, wanted: 3 });
        assert_eq!(set(2, 3, 3), Rollout::Done { pods: 3 });
        let old_pod_only = json!({"observedGeneration": 1, "replicas": 1, "availableReplicas": 1});
        let deployment = json!({"metadata": {"generation": 1}, "spec": {"replicas": 1}, "status": old_pod_only});
        assert_eq!(Rollout::of(&deployment), Rollout::Underway { ready: 0, wanted: 1 });
    }

    #[test]
    fn a_pod_is_overdue_five_minutes_after_it_was_made_turned_unready_or_should_have_ended() {
        let at = |minute: u8| format!("2026-01-01T00:{minute:02}:00Z");
        let due = |ready: Option<&str>, deleted: Option<String>| {
            let conditions =
                ready.map(|status| [json!({"type": "Ready", "status": status, "lastTransitionTime": at(10)})]);
            let metadata = json!({"creationTimestamp": at(0), "deletionTimestamp": deleted});
            overdue(&json!({"metadata": metadata, "status": {"conditions": conditions}})).map(|it| it.0.to_string())
        };
        assert_eq!(due(None, None), Some(at(5)));
        assert_eq!(due(Some("False"), None), Some(at(15)));
        assert_eq!(due(Some("True"), None), None);
        assert_eq!(due(Some("True"), Some(at(20))), Some(at(25)));
    }

    #[test]
    fn every_wording_of_a_failed_pull_is_one_fault() {
        for reason in [
            "ErrImagePull",
            "ImagePullBackOff",
            "RegistryUnavailable",
            "SignatureValidationFailed",
            "ImageInspectError",
        ] {
            let container = json!({"image": "a:1", "state": {"waiting": {"reason": reason, "message": reason}}});
            let pod = json!({"metadata": {"name": "p"}, "spec": {"nodeName": "n"}, "status": {"containerStatuses": [container]}});
            let message = "pod p on node n cannot get the image a:1".to_owned();
            assert_eq!(fault_of(&pod), Some(Fault { reason: "ImageUnavailable", message }));
        }
    }

    #[test]
    fn a_crash_is_a_fault_only_until_the_container_is_ready_again() {
        let pod = |ready| {
            let last = json!({"terminated": {"exitCode": 2, "message": "starting\nno socket\n"}});
            let status = json!({"containerStatuses": [{"name": "marker", "ready": ready, "lastState": last}]});
            fault_of(&json!({"metadata": {"name": "p"}, "spec": {"nodeName": "n"}, "status": status}))
        };
        assert_eq!(pod(false).unwrap().message, "pod p on node n: container marker exits with 2: no socket");
        assert_eq!(pod(true), None);
    }
}
