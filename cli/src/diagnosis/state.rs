//! The observed state of an Infra, and of all that it depends on.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Pod, Service},
        discovery::v1::EndpointSlice,
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use serde::Deserialize;
use serde_json::Value;
use tombolo_api::{
    attachment::Attachment,
    dataplane::{CONFIG_KEY, Config, ObjectNames, Report, config_hash},
    infra::{InfraStatus, Offline, Plan, SubmittedInfra, readmit},
    meta::{self, Meta},
    value::ObjectKey,
};

use super::{
    finding::{Finding, State},
    hosted::RejectedCluster,
};
use crate::reader::ReadResult;

pub struct Observed {
    pub infra: ObservedInfra,
    pub controllers: ReadResult<Vec<Deployment>>,
    pub attachment: ReadResult<Option<Attachment>>,
    pub pods: ReadResult<Vec<Pod>>,
    pub data_plane: ReadResult<DataPlane>,
    /// By namespace.
    pub backends: BTreeMap<String, Backends>,
    /// Of the HostedClusters that ask for it.
    pub rejections: Vec<RejectedCluster>,
}

/// The Infras of a namespace, or of all.
pub struct ObservedList {
    pub controllers: ReadResult<Vec<Deployment>>,
    pub infras: Vec<ObservedInfra>,
    pub rejections: Vec<RejectedCluster>,
}

pub struct ObservedInfra {
    pub key: ObjectKey,
    pub status: InfraStatus,
    pub generation: Option<i64>,
    pub is_terminating: bool,
    /// What this program finds wrong with the spec.
    pub errors: Option<String>,
    /// As much of the spec as can be read.
    pub plan: Option<Plan>,
    /// The same for the spec in force.
    pub applied: Option<Plan>,
}

/// What the controller and the pods tell each other.
#[derive(Default)]
pub struct DataPlane {
    /// With its hash.
    pub config: Option<(Config, String)>,
    pub reports: Vec<Report>,
}

pub struct Backends {
    pub services: ReadResult<Vec<Service>>,
    pub endpoint_slices: ReadResult<Vec<EndpointSlice>>,
}

impl ObservedInfra {
    pub fn read(object: &Value) -> Self {
        let (submitted, metadata) = (SubmittedInfra::from_cluster(object, ""), meta::of(object));
        let admission = readmit(&submitted, &Offline);
        let in_force =
            submitted.applied.clone().map(|spec| SubmittedInfra { spec, faults: Vec::new(), ..submitted.clone() });
        Self {
            key: submitted.key,
            status: InfraStatus::deserialize(&object["status"]).unwrap_or_default(),
            generation: metadata.generation,
            is_terminating: metadata.is_terminating(),
            errors: (!admission.findings.errors.is_empty()).then(|| admission.findings.summary(10)),
            plan: admission.draft,
            applied: in_force.and_then(|submitted| readmit(&submitted, &Offline).draft),
        }
    }

    /// What VMs get: the spec in force, or else the first one.
    pub fn served(&self) -> Option<&Plan> {
        self.applied.as_ref().or(self.plan.as_ref())
    }

    /// Whether the status is about this very spec.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation.is_some() && self.status.observed_generation == self.generation
    }

    /// A condition that is false for this very spec.
    pub fn failing(&self, name: &str) -> Option<&Condition> {
        self.status.condition(name).filter(|condition| self.is_observed() && condition.status == "False")
    }

    /// `Ready`, if it is false for one of `reasons`.
    pub fn not_ready_for(&self, reasons: &[&str]) -> Option<Finding> {
        let ready = self.failing("Ready").filter(|ready| reasons.contains(&ready.reason.as_str()));
        ready.map(|ready| Finding::of(State::Broken, ready))
    }

    /// Whether a condition is true for this very spec.
    pub fn is_true(&self, name: &str) -> bool {
        self.is_observed() && self.status.condition(name).is_some_and(|condition| condition.status == "True")
    }

    /// One of the objects that the controller makes for it.
    pub fn child(&self, name: impl FnOnce(&ObjectNames) -> String) -> ObjectKey {
        ObjectKey::new(&self.key.namespace, name(&ObjectNames::of(&self.key.name)))
    }
}

impl DataPlane {
    /// From the configuration and status ConfigMaps.
    pub fn read(config: Option<ConfigMap>, status: Option<ConfigMap>) -> Self {
        let [config, reports] = [config, status].map(|map| map.and_then(|map| map.data).unwrap_or_default());
        Self {
            config: config.get(CONFIG_KEY).and_then(|text| Some((serde_json::from_str(text).ok()?, config_hash(text)))),
            reports: reports.values().filter_map(|report| serde_json::from_str(report).ok()).collect(),
        }
    }
}
