//! Checks a placement as the API server checks a pod's, so that a mistake is refused now and not at the rollout,
//! and compares it with the one before.

use k8s_openapi::api::core::v1::{NodeAffinity, NodeSelectorTerm, PodAffinity, PodAntiAffinity, Toleration};

use crate::{
    field::{FieldPath, Findings, given},
    network_addons::types::Placement,
    value::{parse_label_key, parse_label_value},
};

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

/// The API server drops a toleration's empty strings, and their absence would read as drift.
pub fn as_stored(mut placement: Placement) -> Placement {
    for Toleration { key, operator, value, effect, .. } in placement.tolerations.iter_mut().flatten() {
        for text in [key, operator, value, effect] {
            text.take_if(|text| text.is_empty());
        }
    }
    placement
}

/// Whether there could be a node that suits `old` and not `new`. In doubt, there could.
pub fn may_lose_nodes(old: &Placement, new: &Placement) -> bool {
    let had = |(key, value): (&String, &String)| old.node_selector.as_ref().and_then(|old| old.get(key)) == Some(value);
    let keeps_terms = match (required_terms(old), required_terms(new)) {
        (_, None) => true,
        (None, Some(_)) => false,
        (Some(old), Some(new)) => old.iter().all(|term| new.contains(term)),
    };
    let is_kept = |old: &Toleration| new.tolerations.iter().flatten().any(|new| covers(new, old));
    let keeps_pod_rules = pod_rules(new) == (None, None) || pod_rules(new) == pod_rules(old);
    !(new.node_selector.iter().flatten().all(had)
        && keeps_terms
        && keeps_pod_rules
        && old.tolerations.iter().flatten().all(is_kept))
}

/// A node must match one of them.
fn required_terms(placement: &Placement) -> Option<&[NodeSelectorTerm]> {
    let nodes = placement.affinity.as_ref()?.node_affinity.as_ref()?;
    Some(&nodes.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms)
}

fn pod_rules(placement: &Placement) -> (Option<&PodAffinity>, Option<&PodAntiAffinity>) {
    placement.affinity.as_ref().map_or((None, None), |it| (it.pod_affinity.as_ref(), it.pod_anti_affinity.as_ref()))
}

fn covers(new: &Toleration, old: &Toleration) -> bool {
    let is_wider = given(&new.operator) == Some("Exists")
        && new.toleration_seconds.is_none()
        && (new.key.is_none() || new.key == old.key)
        && (new.effect.is_none() || new.effect == old.effect);
    is_wider || new == old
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
