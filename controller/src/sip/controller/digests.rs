//! What is kept of hosts and pods.

use std::net::SocketAddr;

use jiff::Timestamp;
use serde_json::{Value, json};
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::Projection,
    reconcile::{
        legacy_health::{self, items, text},
        owner::Owner,
    },
};

use crate::sip::{
    host::{DETACHED_ANNOTATION, DUTY_ANNOTATION},
    kinds,
    render::{HOSTS_LABEL, INSTANCE_LABEL},
};

/// On a load balancer's pod: the configuration that its kubelet was last told of.
pub const CONFIG_ANNOTATION: &str = "hostedcluster.densityops.com/sip-config";

/// A host without most of its status, which Metal3 writes often.
#[derive(PartialEq)]
pub struct HostSketch(Value);

impl HostSketch {
    /// The spec and state of the host with this metadata, unless the sketch is of another.
    pub fn body_for(&self, metadata: &Value) -> Option<&Value> {
        ["uid", "generation"].iter().all(|field| self.0[field] == metadata[field]).then(|| &self.0["body"])
    }
}

impl Projection for HostSketch {
    type Source = Value;

    fn project(_: &ObjectKey, host: &Value) -> Option<Self> {
        let metadata = &host["metadata"];
        let fields = ["bmc", "networkData", "consumerRef", "externallyProvisioned", "image", "customDeploy"];
        let spec: Value = fields.into_iter().map(|field| (field, host["spec"][field].clone())).collect();
        Some(Self(json!({
            "uid": metadata["uid"],
            "generation": metadata["generation"],
            "marks": [metadata["labels"], metadata["annotations"][DUTY_ANNOTATION], metadata["annotations"][DETACHED_ANNOTATION], metadata["deletionTimestamp"]],
            "body": {"spec": spec, "status": {"provisioning": {"state": host["status"]["provisioning"]["state"]}}},
        })))
    }
}

/// A service's pod. Its group is the key of its Deployment, and a jump pod is in [`jump_pods_of`] its cluster too.
#[derive(PartialEq)]
pub struct PodState {
    pub owner: ObjectKey,
    deployment: String,
    pub is_terminating: bool,
    pub config: String,
    /// Where it serves metrics, while it is ready.
    pub metrics: Option<SocketAddr>,
    /// The digest of the hosts whose passwords it has.
    pub hosts: Option<String>,
    /// From when it counts as stuck, and why.
    pub fault: Option<(Timestamp, String)>,
}

impl Projection for PodState {
    type Source = Value;

    fn project(_: &ObjectKey, pod: &Value) -> Option<Self> {
        let metadata = &pod["metadata"];
        let fault =
            legacy_health::fault_of(pod).map(|fault| (Timestamp::MIN, fault)).or_else(|| legacy_health::overdue(pod));
        Some(Self {
            owner: Owner::legacy_of(kinds::SIP_CLUSTER, pod)?.key,
            deployment: text(&metadata["labels"][INSTANCE_LABEL]).to_owned(),
            is_terminating: !metadata["deletionTimestamp"].is_null(),
            config: text(&metadata["annotations"][CONFIG_ANNOTATION]).to_owned(),
            metrics: metrics_address(pod),
            hosts: metadata["labels"][HOSTS_LABEL].as_str().map(str::to_owned),
            fault: fault.map(|(due, fault)| (due, fault.message)),
        })
    }

    fn index_keys(&self, key: &ObjectKey) -> Vec<String> {
        let jump = self.hosts.as_ref().map(|_| jump_pods_of(&self.owner));
        jump.into_iter().chain([ObjectKey::new(&key.namespace, &self.deployment).to_string()]).collect()
    }
}

fn metrics_address(pod: &Value) -> Option<SocketAddr> {
    items(&pod["status"]["conditions"]).find(|it| it["type"] == "Ready" && it["status"] == "True")?;
    // An injected sidecar may have a port of the same name.
    let balancer = items(&pod["spec"]["containers"]).find(|container| container["args"][0] == "balancer")?;
    let mut ports = items(&balancer["ports"]);
    let port = ports.find(|port| port["name"] == "metrics")?["containerPort"].as_u64()?;
    Some(SocketAddr::new(text(&pod["status"]["podIP"]).parse().ok()?, port.try_into().ok()?))
}

pub fn jump_pods_of(cluster: &ObjectKey) -> String {
    format!("jump pods of {cluster}")
}
