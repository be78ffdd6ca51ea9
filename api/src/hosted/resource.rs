//! The fields of HyperShift's HostedCluster that tombolo reads. One that is missing or has a wrong type reads as empty.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

/// A manifest has passed no schema, and a wrong type in one field must not hide the others.
fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).unwrap_or_default())
}

macro_rules! lenient_structs {
    ($($name:ident { $($field:ident $(as $key:literal)?: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(super) struct $name {
            $(#[serde(deserialize_with = "or_default" $(, rename = $key)?)] pub $field: $type,)*
        }
    )*};
}

lenient_structs! {
    Resource { metadata: Metadata, spec: Spec, status: Status }
    Metadata { uid: String, creation_timestamp: String, annotations: Value }
    Spec {
        infra_id as "infraID": String,
        api_dns_name as "kubeAPIServerDNSName": String,
        dns: Dns,
        services: Vec<Service>,
        platform: Platform,
        networking: Networking,
        capabilities: Capabilities,
        configuration: Configuration,
        operator_configuration: OperatorConfiguration,
    }
    Dns { base_domain: String, base_domain_prefix: Option<String> }

    Service { service: String, service_publishing_strategy: Publishing }
    Publishing { kind as "type": String, route: Hostname, load_balancer: Hostname, node_port: NodePort }
    Hostname { hostname: String }
    NodePort { address: String, port: Option<u64> }

    Platform { kind as "type": String, kubevirt: Kubevirt }
    Kubevirt { generate_id as "generateID": Option<String>, base_domain_passthrough: bool, credentials: Credentials }
    Credentials { infra_namespace: String }

    Networking { api_server: ApiServer, service_network: Vec<Network>, cluster_network: Vec<Network> }
    ApiServer { advertise_address: Option<String> }
    Network { cidr: Option<String> }
    Capabilities { disabled: Vec<String> }

    Configuration { authentication: Authentication, ingress: IngressDomains, proxy: Proxy }
    Authentication { kind as "type": String }
    IngressDomains { apps_domain: String, domain: String }
    Proxy { https_proxy: String, no_proxy: String }

    OperatorConfiguration { ingress_operator: IngressOperator }
    IngressOperator { endpoint_publishing_strategy: RouterPublishing }
    RouterPublishing { kind as "type": Option<String>, host_network: HostPorts }
    HostPorts { https_port: u16, http_port: u16 }

    Status {
        control_plane_endpoint: ApiEndpoint,
        ignition_endpoint: String,
        oauth_callback as "oauthCallbackURLTemplate": String,
    }
    ApiEndpoint { host: String, port: Option<u64> }
}

impl Resource {
    pub fn read(object: &Value) -> Self {
        Self::deserialize(object).unwrap_or_default()
    }
}

impl Spec {
    /// Empty if the cluster does not list the service.
    pub fn publishing(&self, service: &str) -> Publishing {
        let listed = self.services.iter().find(|listed| listed.service == service);
        listed.map(|listed| listed.service_publishing_strategy.clone()).unwrap_or_default()
    }
}
