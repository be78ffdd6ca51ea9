//! The fields of `services.auth`, which Airship named but never built.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Common, any_block};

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
