//! The status, and how it follows from what a pass found.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::reconcile::conditions::Conditions;

use crate::sip::{
    plan::{Duty, Role},
    roster::{Member, Roster},
    schedule::Misfit,
    spec::any_block,
};

const MAX_SKIPPED: usize = 50;

/// What the controller last saw.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Ready: the cluster holds the hosts that it needs and no others, and every service runs.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// The cluster's hosts.
    pub hosts: Option<Vec<HostStatus>>,
    /// Up to 50 free hosts that match a selector and cannot be used.
    pub skipped_hosts: Option<Vec<SkippedHost>>,
    /// The public key by which the jump hosts are known, for known_hosts.
    pub ssh_host_key: Option<String>,
    /// The spec in force. It is served on while the stored one is invalid.
    #[serde(default)]
    #[schemars(schema_with = "any_block")]
    pub applied: Option<Value>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostStatus {
    /// The BareMetalHost's name.
    pub name: String,
    /// Its namespace.
    pub namespace: String,
    /// ControlPlane or Worker.
    pub role: Role,
    /// Active or Standby.
    pub duty: Duty,
    /// Its address on each network that a service uses, by nodeInterfaceId.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, IpAddr>,
    /// What its Secrets lack, or why it would not be chosen today.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SkippedHost {
    /// The BareMetalHost's name.
    pub name: String,
    /// Its namespace.
    pub namespace: String,
    /// What it lacks.
    pub reason: String,
}

/// The reasons of `Ready`. Of several, the first is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    RefNotPermitted,
    InvalidSpec,
    UnableToDecommission,
    UnableToApplyLabels,
    Unschedulable,
    InfraServiceFailure,
    Progressing,
    ReconciliationSucceeded,
}

/// What keeps a cluster from being ready.
#[derive(Default)]
pub struct Obstacles(Vec<(Reason, String)>);

impl Obstacles {
    pub fn add(&mut self, reason: Reason, message: impl Into<String>) {
        self.0.push((reason, message.into()));
    }

    /// For the message alone.
    pub fn advise(&mut self, message: &str) {
        self.add(Reason::ReconciliationSucceeded, message);
    }

    pub fn reason(&self) -> Reason {
        self.0.iter().map(|(reason, _)| *reason).min().unwrap_or(Reason::ReconciliationSucceeded)
    }

    /// Whether one of them could pass with no change that is watched, as a refusal can.
    pub fn need_another_look(&self) -> bool {
        let is_watched = |reason| {
            matches!(
                reason,
                Reason::RefNotPermitted | Reason::InvalidSpec | Reason::Unschedulable | Reason::ReconciliationSucceeded
            )
        };
        self.0.iter().any(|(reason, _)| !is_watched(*reason))
    }

    fn message(mut self) -> String {
        self.0.sort_by_key(|(reason, _)| *reason);
        self.0.into_iter().map(|(_, message)| message).collect::<Vec<_>>().join("; ")
    }
}

impl Status {
    pub fn host(&self, key: &ObjectKey) -> Option<&HostStatus> {
        self.hosts.iter().flatten().find(|host| host.name == key.name && host.namespace == key.namespace)
    }

    pub fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().flatten().find(|condition| condition.type_ == "Ready")
    }

    pub fn set_hosts(&mut self, roster: &Roster<'_>) {
        let mut hosts: Vec<_> = roster.kept.iter().map(HostStatus::of).collect();
        hosts.sort_by_key(|host| (host.role, host.namespace.clone(), host.name.clone()));
        let skipped = roster.skipped.iter().take(MAX_SKIPPED).map(|(host, reason)| SkippedHost {
            name: host.key.name.clone(),
            namespace: host.key.namespace.clone(),
            reason: reason.clone(),
        });
        self.hosts = Some(hosts).filter(|hosts| !hosts.is_empty());
        self.skipped_hosts = Some(skipped.collect()).filter(|hosts: &Vec<_>| !hosts.is_empty());
    }

    pub fn set_ready(&mut self, mut obstacles: Obstacles, generation: Option<i64>, now: Timestamp) {
        let reason = obstacles.reason();
        let is_ready = reason == Reason::ReconciliationSucceeded;
        if is_ready {
            obstacles.0.insert(0, (reason, "every host is labelled, and every service runs".to_owned()));
        }
        let message = obstacles.message();
        let mut conditions = Conditions::after(&self.conditions, generation, now);
        conditions.add("Ready", is_ready, &format!("{reason:?}"), &message);
        (self.conditions, self.observed_generation) = (Some(conditions.list), generation);
    }
}

impl HostStatus {
    fn of(Member { seat, addresses, fault, .. }: &Member<'_>) -> Self {
        let misfit = seat.misfit.map(|misfit| match misfit {
            Misfit::Selector => "it no longer matches the labelSelector, and is kept",
            Misfit::Topology => "it shares its value of the topologyKey with another host, and is kept",
        });
        let ObjectKey { namespace, name } = seat.host.key.clone();
        let note = fault.clone().or(misfit.map(str::to_owned));
        Self { name, namespace, role: seat.role, duty: seat.duty, addresses: addresses.clone(), note }
    }
}
