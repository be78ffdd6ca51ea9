//! Whether a DaemonSet or a Deployment has rolled out, and if not, whether it is stuck.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// How long a pod may take to become ready, or to end.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

/// Reasons for which a container waits that do not pass by themselves.
const STUCK: [&str; 2] = ["CreateContainerConfigError", "CreateContainerError"];

pub use tombolo_api::condition::Problem;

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
pub fn fault_of(pod: &Value) -> Option<Problem> {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return None;
    }
    let (status, name) = (&pod["status"], text(&pod["metadata"]["name"]));
    if let Some(unplaced) = items(&status["conditions"]).find(|condition| condition["reason"] == "Unschedulable") {
        return Some(Problem {
            reason: "Unschedulable",
            message: format!("pod {name}: {}", text(&unplaced["message"])),
        });
    }
    let place = format!("pod {name} on node {}", text(&pod["spec"]["nodeName"]));
    let containers = items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    containers.filter(|container| container["ready"] != true).find_map(|container| {
        let waiting = &container["state"]["waiting"];
        if lacks_image(container) {
            let message = format!("{place} cannot get the image {}", text(&container["image"]));
            return Some(Problem { reason: "ImageUnavailable", message });
        }
        if STUCK.contains(&text(&waiting["reason"])) {
            let message = format!("{place} cannot start: {}", text(&waiting["message"]));
            return Some(Problem { reason: "PodFailing", message });
        }
        let ends = [&container["state"]["terminated"], &container["lastState"]["terminated"]];
        let end = ends.into_iter().find(|end| end["exitCode"].as_i64().is_some_and(|code| code != 0))?;
        let last_words = text(&end["message"]).lines().rfind(|line| !line.trim().is_empty()).unwrap_or("no message");
        let message =
            format!("{place}: container {} exits with {}: {last_words}", text(&container["name"]), end["exitCode"]);
        Some(Problem { reason: "PodFailing", message })
    })
}

/// Of a container's status. The kubelet alternates between the cause and `ImagePullBackOff`, each with a message of its
/// own, so a status that quoted either would be written again and again.
pub fn lacks_image(container: &Value) -> bool {
    let reason = text(&container["state"]["waiting"]["reason"]);
    reason.contains("Image") || ["RegistryUnavailable", "SignatureValidationFailed"].contains(&reason)
}

/// For a pod that is unready or ending and names no cause: when waiting for it becomes a fault, and which.
pub fn overdue(pod: &Value) -> Option<(Timestamp, Problem)> {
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
    Some((due, Problem { reason: "PodNotReady", message }))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
