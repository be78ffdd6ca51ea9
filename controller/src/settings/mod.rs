//! What the operator's admin chooses for every data plane.

mod parse;

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{Affinity, Toleration},
    scheduling::v1::PriorityClass,
};
use kube::{Api, Client};
use serde_json::{Value, json};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub image: String,
    pub pull_policy: String,
    /// Namespaces whose pods may scrape the data planes.
    pub metrics_namespaces: Vec<String>,
    pub pod: PodSettings,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSettings {
    pub resources: Resources,
    pub node_selector: NodeSelector,
    pub tolerations: Tolerations,
    pub affinity: PodAffinity,
    pub priority_class: Option<String>,
    pub labels: PodLabels,
    pub annotations: PodAnnotations,
    /// Secrets in each Infra's own namespace. None is copied there: that would hand the credentials to its tenants.
    pub pull_secrets: Vec<String>,
}

impl PodSettings {
    /// Each StatefulSet would delete its pod, and only then learn that the API server refuses the next.
    pub(crate) async fn check_priority_class(&self, client: &Client) -> anyhow::Result<()> {
        let Some(name) = &self.priority_class else { return Ok(()) };
        match Api::<PriorityClass>::all(client.clone()).get_opt(name).await {
            Ok(None) => anyhow::bail!("--dataplane-priority-class: there is no PriorityClass {name}"),
            Ok(Some(_)) => {}
            Err(error) => tracing::warn!(%error, "cannot tell whether PriorityClass {name} exists"),
        }
        Ok(())
    }

    /// A merge patch for a pod's spec, in which null stands for each field that was left alone.
    pub(crate) fn spec(&self) -> Value {
        let secrets: Vec<_> = self.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        json!({
            "nodeSelector": self.node_selector.0,
            "tolerations": (!self.tolerations.0.is_empty()).then_some(&self.tolerations.0),
            "affinity": (self.affinity.0 != Affinity::default()).then_some(&self.affinity.0),
            "priorityClassName": self.priority_class,
            "imagePullSecrets": (!secrets.is_empty()).then_some(secrets),
        })
    }
}

type Strings = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resources {
    pub(crate) requests: Strings,
    pub(crate) limits: Strings,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSelector(pub(crate) Strings);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tolerations(pub(crate) Vec<Toleration>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodAffinity(pub(crate) Affinity);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodLabels(pub(crate) Strings);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodAnnotations(pub(crate) Strings);
