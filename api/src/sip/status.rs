//! The status. The doc comments of its fields are what `kubectl explain` prints.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::plan::{Duty, Role};
use crate::value::ObjectKey;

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

impl Status {
    pub fn host(&self, key: &ObjectKey) -> Option<&HostStatus> {
        self.hosts.iter().flatten().find(|host| host.name == key.name && host.namespace == key.namespace)
    }

    pub fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().flatten().find(|condition| condition.type_ == "Ready")
    }
}

pub fn any_block(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
