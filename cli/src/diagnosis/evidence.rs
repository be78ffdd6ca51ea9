//! What was seen of one Infra.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tombolo_api::{
    attachment::Attachment,
    dataplane::{CONFIG_KEY, Config, ObjectNames, Report, config_hash},
    infra::{Candidate, InfraStatus, Offline, Plan, readmit},
    value::ObjectKey,
};

use crate::diagnosis::{hosted::Refusal, read::Seen};

pub struct Evidence {
    pub infra: Subject,
    /// The controller's Deployments.
    pub controllers: Seen<Vec<Value>>,
    pub attachment: Seen<Option<Attachment>>,
    pub pods: Seen<Vec<Value>>,
    pub exchange: Seen<Exchange>,
    /// By namespace.
    pub backends: BTreeMap<String, Backends>,
    /// Of the HostedClusters that ask for it.
    pub refusals: Vec<Refusal>,
}

/// The Infra itself.
pub struct Subject {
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
pub struct Exchange {
    /// With its hash.
    pub config: Option<(Config, String)>,
    pub reports: Vec<Report>,
}

pub struct Backends {
    pub services: Seen<Vec<Value>>,
    pub endpoint_slices: Seen<Vec<Value>>,
}

impl Subject {
    pub fn read(object: &Value) -> Self {
        let candidate = Candidate::from_cluster(object, "");
        let admission = readmit(&candidate, &Offline);
        let in_force =
            candidate.applied.clone().map(|spec| Candidate { spec, faults: Vec::new(), ..candidate.clone() });
        Self {
            key: candidate.key,
            status: InfraStatus::deserialize(&object["status"]).unwrap_or_default(),
            generation: object["metadata"]["generation"].as_i64(),
            is_terminating: !object["metadata"]["deletionTimestamp"].is_null(),
            errors: (!admission.findings.errors.is_empty()).then(|| admission.findings.summary(10)),
            plan: admission.draft,
            applied: in_force.and_then(|candidate| readmit(&candidate, &Offline).draft),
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

    /// Whether a condition is true for this very spec.
    pub fn holds(&self, name: &str) -> bool {
        self.is_observed() && self.status.condition(name).is_some_and(|condition| condition.status == "True")
    }

    /// One of the objects that the controller makes for it.
    pub fn child(&self, name: impl FnOnce(&ObjectNames) -> String) -> ObjectKey {
        ObjectKey::new(&self.key.namespace, name(&ObjectNames::of(&self.key.name)))
    }
}

impl Exchange {
    /// From the configuration and status ConfigMaps.
    pub fn read(config: Option<&Value>, status: Option<&Value>) -> Self {
        let text = config.and_then(|map| map["data"][CONFIG_KEY].as_str());
        let reports = status.and_then(|map| map["data"].as_object()).into_iter().flat_map(|data| data.values());
        Self {
            config: text.and_then(|text| Some((parse(text)?, config_hash(text)))),
            reports: reports.filter_map(|report| parse(report.as_str()?)).collect(),
        }
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_str(text).ok()
}
