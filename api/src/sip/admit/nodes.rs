//! `spec.nodes`: selectors in both forms, topology keys and counts.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde_json::{Map, Value, json};

use crate::{
    field::{FieldPath, Findings, given},
    shape,
    sip::{
        plan::{Demand, Role},
        spec::{NodeSet, Nodes, SPEC},
    },
    value::{parse_label_key, parse_label_value},
};

/// A jump pod's Secret must hold them all.
const MAX_HOSTS: i64 = 500;
const MAX_EXPRESSIONS: usize = 100;
const TOPOLOGY_KEY: &str = "topologyKey";

static SELECTOR: LazyLock<Value> = LazyLock::new(|| {
    let text = json!({"type": "string"});
    let fields = json!({"key": text, "operator": text, "values": {"type": "array", "items": text}});
    let expression = json!({"type": "object", "required": ["key", "operator"], "properties": fields});
    json!({"type": "object", "properties": {
        "matchLabels": {"type": "object", "additionalProperties": text},
        "matchExpressions": {"type": "array", "items": expression},
    }})
});

pub fn check(nodes: &Nodes, found: &mut Findings) -> Vec<Demand> {
    let path = SPEC.child("nodes");
    let roles = [(Role::ControlPlane, &nodes.control_plane), (Role::Worker, &nodes.worker)];
    if roles.iter().all(|(_, set)| set.is_none()) {
        found.required(&path, "ControlPlane, Worker or both");
    }
    let demand = |(role, set): (Role, &Option<NodeSet>)| {
        Some(demand(role, set.as_ref()?, &path.child(&role.to_string()), found))
    };
    roles.into_iter().filter_map(demand).collect()
}

fn demand(role: Role, set: &NodeSet, path: &FieldPath, found: &mut Findings) -> Demand {
    let at = path.child("labelSelector");
    let mut fields = set.label_selector.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
    let mut topology_key = found.parse_optional(&path.child(TOPOLOGY_KEY), &set.topology_key, parse_label_key);
    if let Some(Value::String(indented)) = fields.get(TOPOLOGY_KEY).cloned() {
        fields.shift_remove(TOPOLOGY_KEY);
        let at = at.child(TOPOLOGY_KEY);
        match given(&set.topology_key) {
            Some(own) if own != indented => {
                found.invalid(&at, &indented, format!("the role's own is {own:?}; keep one"))
            }
            _ => found.warn(&at, "is taken as the role's topologyKey; move it out of labelSelector"),
        }
        topology_key = found.parse(&at, &indented, parse_label_key);
    }
    let (active, standby) = count(set, &path.child("count"), found);
    Demand { role, selector: selector(fields, &at, found), topology_key, active, standby }
}

fn count(set: &NodeSet, path: &FieldPath, found: &mut Findings) -> (usize, usize) {
    let Some(count) = set.count.as_ref().filter(|count| count.active.is_some() || count.standby.is_some()) else {
        found.required(path, "how many hosts, such as {active: 3}");
        return (0, 0);
    };
    let [active, standby] = [("active", count.active), ("standby", count.standby)].map(|(name, number)| {
        let number = number.unwrap_or(0);
        if (0..=MAX_HOSTS).contains(&number) {
            return number;
        }
        found.invalid(&path.child(name), number, format!("must be from 0 to {MAX_HOSTS}"));
        0
    });
    if active + standby > MAX_HOSTS {
        found.invalid(path, active + standby, format!("a role has at most {MAX_HOSTS} hosts"));
    }
    (active as usize, standby as usize)
}

/// A field with a plain value is a label of the early, flat form.
fn selector(fields: Map<String, Value>, path: &FieldPath, found: &mut Findings) -> Selector {
    let is_flat = |(name, value): &(String, Value)| {
        SELECTOR["properties"][name].is_null() && !value.is_object() && !value.is_array()
    };
    let (flat, usual): (Map<_, _>, Map<_, _>) = fields.into_iter().partition(is_flat);
    let mut errors = Vec::new();
    let usual: LabelSelector = shape::decode(&usual.into(), &SELECTOR, path, &mut errors);
    let flat: BTreeMap<String, String> =
        shape::decode(&flat.into(), &SELECTOR["properties"]["matchLabels"], path, &mut errors);

    let mut own = Findings::default();
    own.labels(path, &flat);
    own.labels(&path.child("matchLabels"), usual.match_labels.iter().flatten());
    for (path, rule) in own.items(&path.child("matchExpressions"), &usual.match_expressions, MAX_EXPRESSIONS) {
        own.parse(&path.child("key"), &rule.key, parse_label_key);
        own.one_of(&path.child("operator"), Some(&rule.operator), &["In", "NotIn", "Exists", "DoesNotExist"]);
        own.parse_each(&path.child("values"), &rule.values, usize::MAX, parse_label_value);
        let values = rule.values.as_deref().unwrap_or_default();
        match (rule.operator.as_str(), values) {
            ("In" | "NotIn", []) => own.required(&path.child("values"), "this operator takes at least one"),
            ("Exists" | "DoesNotExist", [_, ..]) => {
                own.invalid(&path.child("values"), values, "this operator takes none")
            }
            _ => {}
        }
    }
    own.errors.retain(|error| errors.iter().all(|cause| !error.path.is_within(&cause.path)));
    let is_valid = errors.is_empty() && own.errors.is_empty();
    found.errors.extend(errors.into_iter().chain(own.errors));

    if !flat.is_empty() {
        found.warn(path, "a flat map of labels is taken as matchLabels; move them under matchLabels");
    }
    let mut selector = Selector::try_from(usual).unwrap_or_else(|error| {
        if is_valid {
            found.invalid(path, "...", error.to_string());
        }
        Selector::default()
    });
    selector.extend(Selector::from_iter(flat));
    if is_valid && selector.selects_all() {
        found.warn(path, "selects every free host");
    }
    selector
}
