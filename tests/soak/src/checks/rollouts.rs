//! Each Infra that serves is up to date, its pods really have the current settings, and no trial or witness is left.

use serde_json::Value;
use tombolo_lab::api::{condition, text};

use super::convergence::{Infras, is_settled};
use crate::node::Role;
use crate::record::{Check, Finding};

/// `made` is all that the controller made, and `memory_mib` the request in the chart.
pub fn evaluate(made: &[Value], infras: &Infras, memory_mib: u32) -> Result<(), Finding> {
    for (slot, infra) in infras.iter().filter(|(_, infra)| is_settled(infra)) {
        let fails = |fault: String| Err(Check::RolledOut.fails(format!("{slot} {fault}")));
        let up_to_date = condition(infra, "UpToDate").unwrap_or(&Value::Null);
        if text(up_to_date, "/status") != "True" {
            return fails(format!("is not up to date: {up_to_date}"));
        }
        for object in made {
            let name = text(object, "/metadata/name");
            if ["trial", "witness"].iter().any(|purpose| name.starts_with(&format!("{slot}-dataplane-{purpose}"))) {
                return fails(format!("still has the {} {name}", text(object, "/kind")));
            }
            if text(object, "/kind") != "Pod" || Role::of(name) != Role::DataPlane(*slot) {
                continue;
            }
            for (resource, in_chart) in [("memory", Some(format!("{memory_mib}Mi"))), ("cpu", None)] {
                let own = infra.pointer(&format!("/spec/pod/resources/requests/{resource}")).and_then(Value::as_str);
                let found = text(object, &format!("/spec/containers/0/resources/requests/{resource}"));
                if let Some(wanted) = own.or(in_chart.as_deref()).filter(|wanted| *wanted != found) {
                    return fails(format!("is up to date, but {name} requests {found} of {resource}, not {wanted}"));
                }
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::topology::SOLO;

    fn passes(up_to_date: &str, own: Value, pod: &str) -> bool {
        let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "UpToDate", "status": up_to_date}]);
        let infra = json!({"spec": {"pod": {"resources": {"requests": own}}}, "status": {"conditions": conditions}});
        let container = json!({"resources": {"requests": {"memory": "34Mi", "cpu": "40m"}}});
        let pod = json!({"kind": "Pod", "metadata": {"name": pod}, "spec": {"containers": [container]}});
        let infras = [(SOLO, infra)].into();
        [33, 34].map(|in_chart| evaluate(std::slice::from_ref(&pod), &infras, in_chart).is_ok()) == [false, true]
    }

    #[test]
    fn a_stuck_rollout_an_old_pod_and_a_leftover_trial_are_found() {
        assert!(passes("True", json!({"cpu": "40m"}), "solo-dataplane-0"));
        assert!(!passes("False", json!({}), "solo-dataplane-0"));
        assert!(!passes("True", json!({"cpu": "41m"}), "solo-dataplane-0"));
        assert!(!passes("True", json!({}), "solo-dataplane-trial-1f"));
    }
}
