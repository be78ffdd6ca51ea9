//! Whether a live object still is what was rendered.

use serde_json::Value;
use tombolo_api::value::millis;

/// Fields to which the API server adds nothing, and in which an addition changes who is selected or admitted.
const EXACT: [&str; 5] = ["selector", "podSelector", "ingress", "egress", "rules"];

/// What the API server or others added elsewhere, such as defaults, is no drift.
pub fn has_field(live: &Value, name: &str, wanted: &Value) -> bool {
    if matches!(name, "requests" | "limits") {
        let amount = |value: &Value| value.as_str().and_then(millis);
        return wanted.as_object().into_iter().flatten().all(|(of, wanted)| amount(&live[name][of]) == amount(wanted));
    }
    satisfies(&live[name], wanted) && (!EXACT.contains(&name) || satisfies(wanted, &live[name]))
}

fn satisfies(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        // The API server drops empty lists and maps.
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::Array(live), Value::Null) => live.is_empty(),
        (Value::Null | Value::Object(_), Value::Object(wanted)) => {
            wanted.iter().all(|(name, wanted)| has_field(live, name, wanted))
        }
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| satisfies(live, wanted))
        }
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::satisfies;

    #[test]
    fn defaults_that_the_api_server_adds_are_no_drift() {
        let wanted = json!({"spec": {"ports": [{"port": 53}], "ingress": [], "emptyDir": {}}});
        assert!(satisfies(
            &json!({"spec": {"ports": [{"port": 53, "protocol": "TCP"}], "type": "ClusterIP"}}),
            &wanted
        ));
    }

    #[test]
    fn a_changed_missing_or_extra_item_is_drift() {
        let wanted = json!({"ports": [{"port": 53}]});
        for live in [json!({"ports": [{"port": 54}]}), json!({}), json!({"ports": [{"port": 53}, {"port": 80}]})] {
            assert!(!satisfies(&live, &wanted), "{live}");
        }
    }

    #[test]
    fn a_respelt_quantity_is_no_drift() {
        let limit = |cpu| json!({"limits": {"cpu": cpu}});
        assert!(satisfies(&limit("500m"), &limit("0.5")) && !satisfies(&limit("5"), &limit("0.5")));
    }

    #[test]
    fn an_addition_to_a_selector_or_rule_is_drift() {
        assert!(!satisfies(&json!({"selector": {"a": "1", "b": "2"}}), &json!({"selector": {"a": "1"}})));
        assert!(!satisfies(&json!({"ingress": [{}]}), &json!({"ingress": []})));
        let to = |port| json!({"egress": [{"ports": [port]}]});
        assert!(!satisfies(&to(json!({"port": 1, "endPort": 9})), &to(json!({"port": 1}))));
    }
}
