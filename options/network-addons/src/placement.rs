//! Checks a placement as the API server checks a pod's, so that a mistake is refused now and not at the rollout.

use k8s_openapi::api::core::v1::{NodeAffinity, NodeSelectorTerm, Toleration};
use tombolo_api::{
    field::{FieldPath, Findings, given},
    value::{parse_label_key, parse_label_value},
};

use crate::spec::Placement;

const MAX_ITEMS: usize = 100;

pub fn check(placement: &Placement, path: &FieldPath, found: &mut Findings) {
    found.labels(&path.child("nodeSelector"), placement.node_selector.iter().flatten());
    for (path, toleration) in found.items(&path.child("tolerations"), &placement.tolerations, MAX_ITEMS) {
        check_toleration(toleration, &path, found);
    }
    if let Some(affinity) = placement.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()) {
        check_node_affinity(affinity, &path.child("affinity").child("nodeAffinity"), found);
    }
}

fn check_toleration(toleration: &Toleration, path: &FieldPath, found: &mut Findings) {
    let Toleration { key, operator, value, effect, toleration_seconds } = toleration;
    found.parse_optional(&path.child("key"), key, parse_label_key);
    found.parse_optional(&path.child("value"), value, parse_label_value);
    found.one_of(&path.child("operator"), given(operator), &["Equal", "Exists"]);
    found.one_of(&path.child("effect"), given(effect), &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
    match (given(operator), given(key), given(value)) {
        (Some("Exists"), _, Some(value)) => {
            found.invalid(&path.child("value"), value, "the operator Exists takes none")
        }
        (None | Some("Equal"), None, _) => found.required(&path.child("key"), "only the operator Exists needs no key"),
        _ => {}
    }
    if let Some(seconds) = toleration_seconds.filter(|_| given(effect) != Some("NoExecute")) {
        found.invalid(&path.child("tolerationSeconds"), seconds, "needs the effect NoExecute");
    }
}

fn check_node_affinity(affinity: &NodeAffinity, path: &FieldPath, found: &mut Findings) {
    if let Some(required) = &affinity.required_during_scheduling_ignored_during_execution {
        let path = path.child("requiredDuringSchedulingIgnoredDuringExecution").child("nodeSelectorTerms");
        if required.node_selector_terms.is_empty() {
            found.required(&path, "at least one term");
        }
        for (index, term) in required.node_selector_terms.iter().enumerate() {
            check_term(term, &path.index(index), found);
        }
    }
    let path = path.child("preferredDuringSchedulingIgnoredDuringExecution");
    for (path, preferred) in
        found.items(&path, &affinity.preferred_during_scheduling_ignored_during_execution, MAX_ITEMS)
    {
        if !(1..=100).contains(&preferred.weight) {
            found.invalid(&path.child("weight"), preferred.weight, "must be from 1 to 100");
        }
        check_term(&preferred.preference, &path.child("preference"), found);
    }
}

fn check_term(term: &NodeSelectorTerm, path: &FieldPath, found: &mut Findings) {
    for (path, rule) in found.items(&path.child("matchExpressions"), &term.match_expressions, MAX_ITEMS) {
        found.parse(&path.child("key"), &rule.key, parse_label_key);
        let operators = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];
        found.one_of(&path.child("operator"), Some(&rule.operator), &operators);
        let values = rule.values.as_deref().unwrap_or_default();
        let wanted = match (rule.operator.as_str(), values.len()) {
            ("In" | "NotIn", 0) => "at least one value",
            ("Exists" | "DoesNotExist", 1..) => "no value",
            ("Gt" | "Lt", 0 | 2..) => "exactly one value",
            _ => continue,
        };
        found.invalid(&path.child("values"), values, format!("the operator {} takes {wanted}", rule.operator));
    }
}
