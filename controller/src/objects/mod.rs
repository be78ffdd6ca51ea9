//! Small builders of Kubernetes objects, which every kind's renderer shares.
//!
//! `Some` of an empty list is not the same as `None`: a field that is rendered is one whose drift is repaired.

pub mod network;
pub mod pod;
pub mod rbac;

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{ConfigMap, Secret},
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};
use serde::Serialize;
use tombolo_api::dataplane::short_hash;
use tombolo_runtime::reconcile::children::Rendered;

pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

pub type StringMap = BTreeMap<String, String>;
pub type SecretData = BTreeMap<String, ByteString>;

/// For `..default()`, with which nearly every literal of a Kubernetes type ends.
pub fn default<T: Default>() -> T {
    T::default()
}

pub fn strings(items: impl IntoIterator<Item = impl ToString>) -> Option<Vec<String>> {
    Some(items.into_iter().map(|item| item.to_string()).collect())
}

pub fn string_map<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> StringMap {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// It depends on the order of fields, and a new value in a pod's template replaces the pod.
pub fn json_hash(value: &impl Serialize) -> String {
    short_hash(to_json(value).as_bytes())
}

pub fn selector(labels: StringMap) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

pub fn config_map<'a>(metadata: ObjectMeta, data: impl IntoIterator<Item = (&'a str, &'a str)>) -> Rendered {
    Rendered::new(&ConfigMap { metadata, data: Some(string_map(data)), ..default() })
}

pub fn secret_data(entries: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<u8>>)>) -> SecretData {
    entries.into_iter().map(|(key, value)| (key.into(), ByteString(value.into()))).collect()
}

pub fn secret(metadata: ObjectMeta, data: SecretData) -> Rendered {
    Rendered::new(&Secret { metadata, data: Some(data), ..default() })
}

pub fn deployment(metadata: ObjectMeta, spec: DeploymentSpec) -> Rendered {
    Rendered::new(&Deployment { metadata, spec: Some(spec), status: None })
}

/// The old pods end before a new one starts.
pub fn recreate() -> DeploymentStrategy {
    DeploymentStrategy { type_: Some("Recreate".into()), rolling_update: None }
}

/// An old pod ends only once a new one is ready.
pub fn surge() -> DeploymentStrategy {
    let [max_surge, max_unavailable] = [1, 0].map(|pods| Some(IntOrString::Int(pods)));
    let rolling_update = Some(RollingUpdateDeployment { max_surge, max_unavailable });
    DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update }
}
