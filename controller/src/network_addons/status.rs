//! The status, and how it follows from what a reconcile found.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use tombolo_runtime::reconcile::{
    children::Rendered,
    conditions::Conditions,
    legacy_health::{Problem, items, text},
};

use crate::network_addons::spec::Spec;

/// What the controller last saw.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Available: every add-on runs as the current spec says. Progressing: pods are being started or replaced.
    /// Degraded: something is stuck, and the message names the add-on and the cause.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// The version of the controller that wrote this.
    pub operator_version: Option<String>,
    /// The version whose add-ons are being rolled out, or have been.
    pub target_version: Option<String>,
    /// The last version whose add-ons were all available.
    pub observed_version: Option<String>,
    /// The add-ons' containers, as last applied.
    pub containers: Option<Vec<Container>>,
    /// One of the pods that need the Multus which tombolo runs. While there is one, taking Multus off a node is
    /// unsafe.
    pub pod_using_multus: Option<String>,
    /// The spec in force, with every default. A change is judged against it.
    pub applied: Option<Spec>,
    /// The generation of the spec in force.
    pub applied_generation: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    /// DaemonSet or Deployment.
    pub parent_kind: String,
    /// The name of that.
    pub parent_name: String,
    /// The container's name.
    pub name: String,
    /// Its image.
    pub image: String,
}

/// What a reconcile found. Each line starts with its add-on's key.
#[derive(Default)]
pub struct Progress {
    /// `None` if the spec was refused, and so all was left as it is.
    pub applied: Option<(Spec, Vec<Container>)>,
    pub faults: Vec<Problem>,
    pub waiting: Vec<String>,
    /// Worth knowing, though nothing is wrong.
    pub notes: Vec<String>,
    pub pod_using_multus: Option<String>,
}

impl Container {
    pub fn all_of(parent: &Rendered) -> impl Iterator<Item = Self> {
        let pod = &parent.object["spec"]["template"]["spec"];
        items(&pod["initContainers"]).chain(items(&pod["containers"])).map(|container| Self {
            parent_kind: parent.kind.name.to_owned(),
            parent_name: parent.key.name.clone(),
            name: text(&container["name"]).to_owned(),
            image: text(&container["image"]).to_owned(),
        })
    }
}

impl Status {
    pub fn next(&self, progress: Progress, generation: Option<i64>, version: &str, now: Timestamp) -> Self {
        let Progress { applied, faults, waiting, notes, pod_using_multus } = progress;
        let mut conditions = Conditions::after(&self.conditions, generation, now);
        let stuck = faults.iter().map(|fault| fault.message.as_str()).collect::<Vec<_>>().join("; ");
        let is_available = faults.is_empty() && waiting.is_empty();
        let (reason, message) = match faults.first() {
            Some(fault) => (fault.reason, stuck.clone()),
            None if is_available => ("Deployed", [vec!["every add-on is ready".to_owned()], notes].concat().join("; ")),
            None => ("Deploying", waiting.join("; ")),
        };
        conditions.add("Available", is_available, reason, &message);
        conditions.add(
            "Progressing",
            !waiting.is_empty(),
            if waiting.is_empty() { reason } else { "Deploying" },
            &waiting.join("; "),
        );
        conditions.add("Degraded", !faults.is_empty(), if faults.is_empty() { "AsExpected" } else { reason }, &stuck);

        let version = Some(version.to_owned());
        let (spec, containers) = applied.unzip();
        Self {
            conditions: Some(conditions.list),
            observed_generation: generation,
            target_version: if spec.is_some() { version.clone() } else { self.target_version.clone() },
            observed_version: if is_available { version.clone() } else { self.observed_version.clone() },
            operator_version: version,
            containers: containers.or_else(|| self.containers.clone()),
            pod_using_multus,
            applied_generation: if spec.is_some() { generation } else { self.applied_generation },
            applied: spec.or_else(|| self.applied.clone()),
        }
    }
}
