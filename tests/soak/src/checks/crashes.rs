//! No process of the product ends unless it is told to, and none panics.

use serde_json::Value;
use tombolo_lab::api::text;

use crate::node::Role;
use crate::record::{Check, Finding};

/// SIGKILL comes only from outside: from the plan, or from the kubelet. The kernel's has an event of its own.
const KILLED: u64 = 137;
/// A trial or a witness says no. The plan's faults give them cause, and the controller starts another.
const REFUSED: u64 = 1;

/// `events` is what `ctr events` printed. Returns how many of the product's containers ended, and which should not have.
pub fn evaluate_exits(events: &str, pod_of: impl Fn(&str) -> Option<String>) -> (u64, Vec<Finding>) {
    let (mut ended, mut findings) = (0, Vec::new());
    for line in events.lines() {
        let Some((head, body)) = line.find('{').and_then(|start| line.split_at_checked(start)) else { continue };
        let event: Value = serde_json::from_str(body).unwrap_or_default();
        let pod = pod_of(text(&event, "/container_id"));
        let code = event.get("exit_status").and_then(Value::as_u64).unwrap_or_default();
        ended += u64::from(head.contains("/tasks/exit") && pod.is_some());
        let is_verdict = code == REFUSED && matches!(pod.as_deref().map(Role::of), Some(Role::Trial | Role::Witness));
        if head.contains("/tasks/oom") || !([0, KILLED].contains(&code) || is_verdict) {
            let pod = pod.as_deref().unwrap_or("a container that was gone before it was seen");
            findings.push(Check::NoCrash.fails(format!("{pod} ended of itself: {line}")));
        }
    }
    (ended, findings)
}

/// `event` is a pod's Event of the reason `Killing`.
pub fn evaluate_killing(event: &Value) -> Result<(), Finding> {
    let (pod, message) = (text(event, "/involvedObject/name"), text(event, "/message"));
    if message.contains("liveness") { Err(Check::NoCrash.fails(format!("{pod} hung: {message}"))) } else { Ok(()) }
}

/// A panic in one task leaves the controller or the webhook running.
pub fn evaluate_log(pod: &str, log: &str) -> Result<(), Finding> {
    let panic: Vec<_> = log.lines().skip_while(|line| !line.contains("panicked at")).take(3).collect();
    if panic.is_empty() { Ok(()) } else { Err(Check::NoCrash.fails(format!("{pod} panicked:\n{}", panic.join("\n")))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(topic: &str, fields: &str) -> (u64, usize) {
        let line = format!("2026-01-01 09:00:00.1 +0000 UTC k8s.io /tasks/{topic} {{{fields}}}");
        let (ended, findings) = evaluate_exits(&line, |container| match container {
            "ours" => Some("solo-dataplane-0".to_owned()),
            "trial" => Some("solo-dataplane-trial-1f".to_owned()),
            _ => None,
        });
        (ended, findings.len())
    }

    #[test]
    fn only_a_clean_exit_or_a_kill_passes() {
        assert_eq!(outcome("exit", r#""container_id":"ours""#), (1, 0));
        assert_eq!(outcome("exit", r#""container_id":"ours","exit_status":137"#), (1, 0));
        assert_eq!(outcome("exit", r#""container_id":"ours","exit_status":101"#), (1, 1));
        assert_eq!(outcome("oom", r#""container_id":"ours""#), (0, 1));
        assert_eq!(outcome("exit", r#""container_id":"brief","exit_status":1"#), (0, 1));
    }

    #[test]
    fn only_a_trial_or_a_witness_may_fail_and_not_by_a_panic() {
        assert_eq!(outcome("exit", r#""container_id":"trial","exit_status":1"#), (1, 0));
        assert_eq!(outcome("exit", r#""container_id":"trial","exit_status":101"#), (1, 1));
        assert_eq!(outcome("exit", r#""container_id":"ours","exit_status":1"#), (1, 1));
    }

    #[test]
    fn the_kubelet_may_stop_a_container_but_not_for_its_probe() {
        let outcome = |message| evaluate_killing(&serde_json::json!({"message": message})).is_ok();
        assert!(outcome("Stopping container dataplane"));
        assert!(!outcome("Container dataplane failed liveness probe, will be restarted"));
    }

    #[test]
    fn a_panic_in_a_log_is_quoted() {
        assert_eq!(evaluate_log("pod", "all is well"), Ok(()));
        let finding = evaluate_log("pod", "well\nthread 'main' panicked at a.rs:1:\nthe cause").unwrap_err();
        assert!(finding.evidence.ends_with("the cause"));
    }
}
