//! Which pods of a backend are already isolated. A policy isolates the pods that it selects, so ours may select only
//! those: otherwise admitting the proxy would lock everyone else out.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{api::networking::v1::NetworkPolicy, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::core::{Selector, SelectorExt};
use tombolo_api::{kinds::INFRA, value::ObjectKey};
use tombolo_runtime::{cluster::Projection, reconcile::owner::Owner};

type Labels = BTreeMap<String, String>;

/// The pods that someone else's ingress policy selects.
#[derive(Debug, PartialEq)]
pub struct Policy(pub LabelSelector);

impl Projection for Policy {
    type Source = NetworkPolicy;

    fn project(_: &ObjectKey, policy: &NetworkPolicy) -> Option<Self> {
        let spec = policy.spec.as_ref().filter(|_| Owner::of(INFRA, &policy.metadata).is_none())?;
        let is_ingress = spec.policy_types.iter().flatten().any(|kind| kind == "Ingress");
        is_ingress.then(|| Self(spec.pod_selector.clone().unwrap_or_default()))
    }

    fn index_keys(&self, key: &ObjectKey) -> Vec<String> {
        vec![key.namespace.clone()]
    }
}

#[derive(Debug, PartialEq)]
pub enum Isolated {
    /// Every pod of the Service, whatever other labels it has.
    All,
    /// The pods that these select, if there are any. Each is the Service's selector narrowed by a policy's.
    Only(Vec<LabelSelector>),
}

pub fn isolated(service: &Labels, policies: &[Arc<Policy>]) -> Isolated {
    let mut narrowed = Vec::new();
    for Policy(policy) in policies.iter().map(Arc::as_ref) {
        let labels = policy.match_labels.clone().unwrap_or_default();
        let expressions = policy.match_expressions.clone().unwrap_or_default();
        // The Service's selector decides the terms on its own keys, and says nothing of the others.
        let (decided_labels, open_labels): (Labels, Labels) =
            labels.into_iter().partition(|(key, _)| service.contains_key(key));
        let (decided, open): (Vec<_>, Vec<_>) =
            expressions.into_iter().partition(|term| service.contains_key(&term.key));
        let decided = LabelSelector { match_labels: Some(decided_labels), match_expressions: Some(decided) };
        if !Selector::try_from(decided).is_ok_and(|selector| selector.matches(service)) {
            continue;
        }
        if open_labels.is_empty() && open.is_empty() {
            return Isolated::All;
        }
        let match_labels = Some(service.clone().into_iter().chain(open_labels).collect());
        narrowed.push(LabelSelector { match_labels, match_expressions: (!open.is_empty()).then_some(open) });
    }
    narrowed.dedup();
    Isolated::Only(narrowed)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;

    fn evaluate(selectors: &[Value]) -> Isolated {
        let policies: Vec<_> =
            selectors.iter().map(|selector| Arc::new(Policy(Deserialize::deserialize(selector).unwrap()))).collect();
        isolated(&[("app".to_owned(), "api".to_owned())].into(), &policies)
    }

    #[test]
    fn a_policy_on_the_whole_namespace_or_on_the_services_labels_isolates_all() {
        assert_eq!(evaluate(&[json!({})]), Isolated::All);
        assert_eq!(evaluate(&[json!({"matchLabels": {"app": "api"}})]), Isolated::All);
        assert_eq!(evaluate(&[json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]})]), Isolated::All);
    }

    #[test]
    fn a_policy_on_other_pods_isolates_none() {
        assert_eq!(evaluate(&[]), Isolated::Only(vec![]));
        assert_eq!(evaluate(&[json!({"matchLabels": {"app": "etcd"}})]), Isolated::Only(vec![]));
    }

    #[test]
    fn a_policy_on_a_label_that_the_service_does_not_fix_narrows_the_selector() {
        let not_public = json!([{"key": "tier", "operator": "NotIn", "values": ["public"]}]);
        let narrowed = json!({"matchLabels": {"app": "api"}, "matchExpressions": not_public});
        let wanted = Isolated::Only(vec![Deserialize::deserialize(narrowed).unwrap()]);
        assert_eq!(evaluate(&[json!({"matchExpressions": not_public})]), wanted);
    }
}
