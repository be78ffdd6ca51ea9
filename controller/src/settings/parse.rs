//! Each setting is checked as it is parsed, since a change rolls every data plane at once.

use std::{collections::BTreeMap, str::FromStr};

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, to_value};
use tombolo_api::value::{millis, parse_label_key, parse_label_value};

use super::{NodeSelector, PodAffinity, PodAnnotations, PodLabels, Resources, Tolerations};
use crate::objects::StringMap;

/// Labels and annotations of a pod that tombolo, the StatefulSet or Multus relies on. One that ends in `/` is a prefix.
const RESERVED: [&str; 8] = [
    "app.kubernetes.io/name",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "controller-revision-hash",
    "apps.kubernetes.io/",
    "statefulset.kubernetes.io/",
    "hostedcluster.densityops.com/",
    "k8s.v1.cni.cncf.io/",
];

/// The API server takes `256m`, a quarter of a byte, and then no pod starts.
const MIN_MEMORY_LIMIT: &str = "4Mi";

impl FromStr for Resources {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct Written {
            requests: BTreeMap<String, Value>,
            limits: BTreeMap<String, Value>,
        }
        let written: Written = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let amounts = |part: &str, amounts: BTreeMap<String, Value>| -> Result<StringMap, String> {
            let check = |(name, amount): (String, Value)| {
                let is_known = matches!(name.as_str(), "cpu" | "memory" | "ephemeral-storage");
                if !is_known && !name.contains('/') && !name.starts_with("hugepages-") {
                    return Err(format!("{part}.{name}: no such resource; use cpu, memory or ephemeral-storage"));
                }
                let text = amount.as_str().map_or_else(|| amount.to_string(), str::to_owned);
                millis(&text).ok_or(format!("{part}.{name}: {amount} is not a quantity such as 100m or 64Mi"))?;
                Ok((name, text))
            };
            amounts.into_iter().map(check).collect()
        };
        let (requests, limits) = (amounts("requests", written.requests)?, amounts("limits", written.limits)?);
        if let Some(limit) = limits.get("memory").filter(|limit| millis(limit) < millis(MIN_MEMORY_LIMIT)) {
            return Err(format!("limits.memory: {limit} is less than {MIN_MEMORY_LIMIT}; write it as in 256Mi"));
        }
        for (name, request) in &requests {
            if let Some(limit) = limits.get(name).filter(|limit| millis(limit) < millis(request)) {
                return Err(format!("requests.{name}: {request} is more than its limit, {limit}"));
            }
        }
        Ok(Self { requests, limits })
    }
}

impl FromStr for NodeSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        labels(text).map(Self)
    }
}

impl FromStr for PodLabels {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        labels(text).and_then(unreserved).map(Self)
    }
}

impl FromStr for PodAnnotations {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let annotations: StringMap = strict(text)?;
        annotations.keys().try_for_each(|key| check_key(key))?;
        unreserved(annotations).map(Self)
    }
}

impl FromStr for PodAffinity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let affinity: Affinity = strict(text)?;
        check_terms(&to_value(&affinity).unwrap_or_default()).map(|()| Self(affinity))
    }
}

/// The rules of an affinity that its types do not hold. Each field's name means the same at any depth.
fn check_terms(value: &Value) -> Result<(), String> {
    let Value::Object(fields) = value else { return value.as_array().into_iter().flatten().try_for_each(check_terms) };
    let values = value["values"].as_array().map_or(0, Vec::len);
    let problem = match (value["operator"].as_str(), value["weight"].as_i64()) {
        (Some("In" | "NotIn"), _) => (values == 0).then_some("this operator needs values"),
        (Some("Exists" | "DoesNotExist"), _) => (values > 0).then_some("this operator takes no values"),
        (Some("Gt" | "Lt"), _) => (values != 1).then_some("this operator takes one value"),
        (Some(_), _) => Some("the operator must be In, NotIn, Exists, DoesNotExist, Gt or Lt"),
        (_, Some(weight)) => (!(1..=100).contains(&weight)).then_some("the weight must be 1 to 100"),
        _ => value["nodeSelectorTerms"].as_array().is_some_and(Vec::is_empty).then_some("a term is required"),
    };
    if let Some(problem) = problem {
        return Err(format!("{value}: {problem}"));
    }
    fields.iter().try_for_each(|(name, inner)| match name.as_str() {
        "key" | "topologyKey" => check_key(inner.as_str().unwrap_or_default()).map_err(|why| format!("{name}: {why}")),
        "matchLabels" => labels(&inner.to_string()).map(drop),
        _ => check_terms(inner),
    })
}

impl FromStr for Tolerations {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut tolerations: Vec<Toleration> = strict(text)?;
        for (index, toleration) in tolerations.iter_mut().enumerate() {
            // The API server drops an empty field, and its absence would read as drift.
            let Toleration { key, operator, value, effect, .. } = toleration;
            for field in [key, operator, value, effect] {
                field.take_if(|text| text.is_empty());
            }
            check_toleration(toleration).map_err(|why| format!("[{index}]: {why}"))?;
        }
        Ok(Self(tolerations))
    }
}

fn check_toleration(toleration: &Toleration) -> Result<(), String> {
    let Toleration { key, operator, value, effect, toleration_seconds } = toleration;
    key.as_deref().map_or(Ok(()), check_key)?;
    match (operator.as_deref().unwrap_or("Equal"), key, value) {
        ("Exists", _, None) | ("Equal", Some(_), _) => {}
        ("Exists", ..) => return Err("the operator Exists takes no value".to_owned()),
        ("Equal", ..) => return Err("with no key, the operator must be Exists".to_owned()),
        (other, ..) => return Err(format!("{other:?} is no operator: use Equal or Exists")),
    }
    match (effect.as_deref(), toleration_seconds) {
        (Some("NoExecute"), _) | (None | Some("NoSchedule" | "PreferNoSchedule"), None) => Ok(()),
        (_, Some(_)) => Err("tolerationSeconds needs the effect NoExecute".to_owned()),
        (Some(other), None) => Err(format!("{other:?} is no effect: use NoSchedule, PreferNoSchedule or NoExecute")),
    }
}

/// Kubernetes' types skip a field that they do not know, so a misspelt one shows only by not coming back.
fn strict<T: Serialize + DeserializeOwned>(text: &str) -> Result<T, String> {
    let written: Value = serde_json::from_str(text).map_err(|error| format!("not JSON: {error}"))?;
    let parsed = T::deserialize(&written).map_err(|error| error.to_string())?;
    match unknown_field(&written, &to_value(&parsed).unwrap_or_default()) {
        Some(path) => Err(format!("{}: unknown field", path.trim_start_matches('.'))),
        None => Ok(parsed),
    }
}

fn unknown_field(written: &Value, kept: &Value) -> Option<String> {
    match written {
        Value::Null => None,
        _ if kept.is_null() => Some(String::new()),
        Value::Object(fields) => {
            fields.iter().find_map(|(name, it)| Some(format!(".{name}{}", unknown_field(it, &kept[name])?)))
        }
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(at, it)| Some(format!("[{at}]{}", unknown_field(it, &kept[at])?)))
        }
        _ => None,
    }
}

fn labels(text: &str) -> Result<StringMap, String> {
    let labels: StringMap = strict(text)?;
    for (key, value) in &labels {
        check_key(key)?;
        if parse_label_value(value).is_err() {
            return Err(format!("{key}: {value:?} is not a label's value: use up to 63 letters, digits and inner -_."));
        }
    }
    Ok(labels)
}

fn check_key(key: &str) -> Result<(), String> {
    parse_label_key(key).map(drop).map_err(|_| format!("{key:?} is not a key such as zone or example.com/zone"))
}

fn unreserved(entries: StringMap) -> Result<StringMap, String> {
    let is_reserved = |key: &&String| RESERVED.iter().any(|it| key == it || (it.ends_with('/') && key.starts_with(it)));
    match entries.keys().find(is_reserved) {
        Some(key) => Err(format!("{key} is reserved: tombolo, Kubernetes or Multus sets it on the pod")),
        None => Ok(entries),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal<T: FromStr<Err = String>>(text: &str) -> String {
        text.parse::<T>().err().unwrap_or_default()
    }

    #[test]
    fn a_bad_value_is_refused_with_its_place_and_cause() {
        let terms = r#"{"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"match": []}]}}}"#;
        let lower_case = r#""matchExpressions": [{"key": "a", "operator": "in"}]"#;
        for (error, expected) in [
            (refusal::<Resources>(r#"{"request": {}}"#), "unknown field `request`"),
            (refusal::<Resources>(r#"{"limits": {"mem": "1Gi"}}"#), "limits.mem: no such resource"),
            (refusal::<Resources>(r#"{"limits": {"memory": "64MB"}}"#), r#"limits.memory: "64MB" is not a quantity"#),
            (
                refusal::<Resources>(r#"{"requests": {"cpu": 1}, "limits": {"cpu": "900m"}}"#),
                "more than its limit, 900m",
            ),
            (refusal::<Resources>(r#"{"limits": {"memory": "256m"}}"#), "limits.memory: 256m is less than 4Mi"),
            (refusal::<NodeSelector>("zone=a"), "not JSON"),
            (refusal::<NodeSelector>(r#"{"zone": "a b"}"#), r#"zone: "a b" is not a label's value"#),
            (refusal::<Tolerations>(r#"[{"key": "a"}, {"keys": "b"}]"#), "[1].keys: unknown field"),
            (refusal::<Tolerations>(r#"[{"key": "", "value": "b"}]"#), "[0]: with no key"),
            (refusal::<Tolerations>(r#"[{"key": "a", "effect": "noschedule"}]"#), r#""noschedule" is no effect"#),
            (refusal::<Tolerations>(r#"[{"key": "a", "tolerationSeconds": 5}]"#), "needs the effect NoExecute"),
            (refusal::<PodAffinity>(terms), "nodeSelectorTerms[0].match: unknown field"),
            (refusal::<PodAffinity>(&terms.replace(r#""match": []"#, lower_case)), "the operator must be In"),
            (refusal::<PodLabels>(r#"{"app.kubernetes.io/name": "x"}"#), "app.kubernetes.io/name is reserved"),
            (refusal::<PodAnnotations>(r#"{"k8s.v1.cni.cncf.io/networks": "x"}"#), "is reserved"),
            (refusal::<PodAnnotations>(r#"{"a/b/c": "x"}"#), r#""a/b/c" is not a key"#),
        ] {
            assert!(error.contains(expected), "{error:?} lacks {expected:?}");
        }
    }
}
