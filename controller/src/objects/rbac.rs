//! ServiceAccounts and their rights.

use k8s_openapi::{
    api::{
        core::v1::ServiceAccount,
        rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use tombolo_api::{
    kinds::{self, ResourceKind},
    meta::Meta,
    value::ObjectKey,
};
use tombolo_runtime::reconcile::children::Rendered;

use super::{default, strings};

pub const READ: &[&str] = &["get", "list", "watch"];

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    let verbs = strings(verbs).unwrap_or_default();
    PolicyRule { api_groups: strings([group]), resources: strings(resources), verbs, ..default() }
}

pub fn named_rule(group: &str, resource: &str, names: &[impl std::fmt::Display], verbs: &[&str]) -> PolicyRule {
    PolicyRule { resource_names: strings(names), ..rule(group, &[resource], verbs) }
}

pub fn service_account(metadata: ObjectMeta) -> Rendered {
    Rendered::new(&ServiceAccount { metadata, ..default() })
}

/// A Role and its binding to a ServiceAccount, or the cluster-wide pair if `metadata` has no namespace.
pub fn grant(metadata: ObjectMeta, rules: Vec<PolicyRule>, account: &ObjectKey) -> [Rendered; 2] {
    let (name, namespace) = (account.name.clone(), Some(account.namespace.clone()));
    let subjects = Some(vec![Subject { kind: kinds::SERVICE_ACCOUNT.name.into(), name, namespace, api_group: None }]);
    let (name, rules) = (metadata.key().name, Some(rules));
    let reference = |kind: ResourceKind| RoleRef { api_group: kind.group().into(), kind: kind.name.into(), name };
    if metadata.namespace.is_some() {
        let role = Rendered::new(&Role { metadata: metadata.clone(), rules });
        [role, Rendered::new(&RoleBinding { metadata, role_ref: reference(kinds::ROLE), subjects })]
    } else {
        let role = Rendered::new(&ClusterRole { metadata: metadata.clone(), rules, aggregation_rule: None });
        [role, Rendered::new(&ClusterRoleBinding { metadata, role_ref: reference(kinds::CLUSTER_ROLE), subjects })]
    }
}
