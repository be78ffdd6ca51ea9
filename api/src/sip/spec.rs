//! The spec as users write it. The doc comments are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "several printer columns have the same type")]

use std::{collections::BTreeMap, sync::LazyLock};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::status::{Status, any_block};
use crate::{
    crd,
    field::{FieldError, FieldPath},
    shape,
};

/// Which hosts a tenant cluster gets, and which services support it.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "airship.airshipit.org",
    version = "v1",
    kind = "SIPCluster",
    namespaced,
    status = "Status",
    doc = "A SIPCluster picks Metal3 hosts for a tenant cluster, and gives it load balancers, a jump host and sign-in.",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct Spec {
    /// The hosts, by role. At least one role is required.
    pub nodes: Option<Nodes>,
    /// What runs in this namespace for the tenant cluster. Each is reached through a NodePort.
    pub services: Option<Services>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Nodes {
    /// The hosts of the control plane.
    pub control_plane: Option<NodeSet>,
    /// The workers.
    pub worker: Option<NodeSet>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSet {
    /// Which BareMetalHosts may be chosen: matchLabels and matchExpressions. A flat map of labels is taken too, with a
    /// warning. A host that was chosen stays, even if it no longer matches.
    #[serde(default)]
    #[schemars(schema_with = "any_block")]
    pub label_selector: Option<Value>,
    /// A label of hosts. At most one host of this role is chosen for each of its values. Hosts without it are skipped.
    pub topology_key: Option<String>,
    /// How many hosts. The role needs the sum, of at most 500. Required.
    pub count: Option<Count>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Count {
    /// Hosts in use. The default is 0.
    pub active: Option<i64>,
    /// Spare hosts, as for an upgrade. They are released first. The default is 0.
    pub standby: Option<i64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Services {
    /// Load balancers over port 6443 of the control-plane hosts that answer GET /readyz with 200.
    pub load_balancer_control_plane: Option<Vec<ControlPlaneBalancer>>,
    /// Load balancers of each port over the same port of the workers that accept connections on it.
    pub load_balancer_worker: Option<Vec<WorkerBalancer>>,
    /// SSH servers that know the hosts by name, and can switch their power.
    pub jump_host: Option<Vec<JumpHost>>,
    /// OpenID Connect providers (Dex) for the tenant's API server.
    pub auth: Option<Vec<Auth>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Common {
    /// Required for a jump host. For auth, another Dex than the release's. A load balancer ignores it.
    pub image: Option<String>,
    /// The id of the entry, among the networks of each host's network data, whose ip_address is used. Required, but for
    /// auth, which reaches no host.
    pub node_interface_id: Option<String>,
    /// Labels that a node must have to run the pods.
    pub node_labels: Option<BTreeMap<String, String>>,
    /// The Service's cluster IP, from the management cluster's Service range. By default any free one.
    #[serde(rename = "clusterIP")]
    pub cluster_ip: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneBalancer {
    /// The port on every node. Required.
    pub node_port: Option<i64>,
    #[serde(flatten)]
    pub common: Common,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerBalancer {
    /// Up to 1,000 ports on every node. Give this or nodePort.
    pub node_port_range: Option<PortRange>,
    /// One port on every node.
    pub node_port: Option<i64>,
    #[serde(flatten)]
    pub common: Common,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PortRange {
    /// The first port.
    pub start: Option<i64>,
    /// The last port.
    pub end: Option<i64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JumpHost {
    /// The port on every node. Required.
    pub node_port: Option<i64>,
    /// Who may log in, as the user ubuntu. Each is one line of an authorized_keys file.
    pub ssh_authorized_keys: Option<Vec<String>>,
    /// A Secret in this namespace, each of whose values is a private key to the hosts.
    #[serde(rename = "nodeSSHPrivateKeys")]
    pub node_ssh_private_keys: Option<String>,
    /// How the hosts' BMCs are reached.
    pub bmc: Option<BmcOptions>,
    #[serde(flatten)]
    pub common: Common,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BmcOptions {
    /// Go through the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY name in the pod. By default they are ignored.
    pub proxy: Option<bool>,
}

// Airship named `services.auth`, but never built it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Auth {
    /// The port on every node. Required.
    pub node_port: Option<i64>,
    /// The https URL by which browsers and the tenant's API server reach this provider. Required.
    pub issuer: Option<String>,
    /// A Secret in this namespace with tls.crt and tls.key, for the issuer's host. Required.
    pub tls_secret_name: Option<String>,
    /// Where users are looked up. At least one is required.
    pub connectors: Option<Vec<Connector>>,
    /// Who may ask for tokens. By default one public client, kubernetes, for tools on the user's own machine.
    pub clients: Option<Vec<Client>>,
    #[serde(flatten)]
    pub common: Common,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connector {
    /// Unique among the connectors. It is part of each user's subject, so do not change it. Required.
    pub id: Option<String>,
    /// One of Dex's connectors, such as ldap, oidc or github. Required.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// What the sign-in page calls it. The default is the id.
    pub name: Option<String>,
    /// As Dex's manual describes it for this type, without passwords. A $ is plain text. redirectURI defaults to the
    /// issuer's /callback.
    #[serde(default)]
    #[schemars(schema_with = "any_block")]
    pub config: Option<Value>,
    /// More fields of config, such as clientSecret or bindPW, each with the Secret that holds its value.
    pub config_from: Option<BTreeMap<String, SecretKey>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Client {
    /// The OAuth client ID, which is the audience of its tokens. Required.
    pub id: Option<String>,
    /// What the sign-in page calls it. The default is the id.
    pub name: Option<String>,
    /// Where browsers may be sent back to. With none, a public client may use any port of localhost.
    #[serde(rename = "redirectURIs")]
    pub redirect_uris: Option<Vec<String>>,
    /// Its secret. With none it is a public client.
    pub secret_from: Option<SecretKey>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// A Secret in this namespace. Required.
    pub name: Option<String>,
    /// One of its keys. Required.
    pub key: Option<String>,
}

pub const SPEC: FieldPath = FieldPath::new("spec");

static STRICT: LazyLock<Value> = LazyLock::new(crd::generate::<SIPCluster>);

pub static CRD: LazyLock<Value> = LazyLock::new(|| {
    let mut crd = STRICT.clone();
    // A mistyped role or count that was dropped would have its hosts released.
    crd::keep_unknown_fields_throughout(&mut crd);
    crd
});

impl Spec {
    /// What does not decode is left out, and added to `errors`.
    pub fn decode(spec: &Value, errors: &mut Vec<FieldError>) -> Self {
        shape::decode(spec, crd::spec_schema(&STRICT), &SPEC, errors)
    }
}
