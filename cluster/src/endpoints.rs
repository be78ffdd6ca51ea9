use k8s_openapi::api::discovery::v1::EndpointPort;
use serde::Deserialize;
use serde_json::Value;
use tombolo_api::value::ObjectKey;

use crate::Digest;

/// The port numbers of an EndpointSlice. They tell what a Service's named target port is on its pods.
#[derive(Debug, PartialEq)]
pub struct EndpointPorts {
    pub service: Box<str>,
    /// Each under the name of the Service's port, which is empty for a lone one.
    ports: Box<[(Box<str>, u16)]>,
}

impl Digest for EndpointPorts {
    fn read(_: &ObjectKey, object: &Value) -> Option<Self> {
        let service = object["metadata"]["labels"]["kubernetes.io/service-name"].as_str()?.into();
        let port = |port: EndpointPort| Some((port.name.unwrap_or_default().into(), port.port?.try_into().ok()?));
        Some(Self { service, ports: Vec::deserialize(&object["ports"]).ok()?.into_iter().filter_map(port).collect() })
    }

    fn groups(&self, key: &ObjectKey) -> Vec<String> {
        vec![ObjectKey::new(&key.namespace, &*self.service).to_string()]
    }
}

impl EndpointPorts {
    pub fn number(&self, name: &str) -> Option<u16> {
        self.ports.iter().find(|(known, _)| **known == *name).map(|(_, number)| *number)
    }
}
