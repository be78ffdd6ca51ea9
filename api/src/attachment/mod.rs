//! What a NetworkAttachmentDefinition says about its network.

mod cni;
mod suitability;

pub use cni::{CniConfig, NetworkId};
use cni::{OVN, non_empty};
use serde_json::Value;

use crate::{dataplane::UID_LABEL, value::ObjectKey};

/// Names the device-plugin resource that a pod on this attachment needs.
pub const RESOURCE_ANNOTATION: &str = "k8s.v1.cni.cncf.io/resourceName";

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub key: ObjectKey,
    pub resource: Option<String>,
    /// Whether the controller made it, for a data plane.
    pub is_derived: bool,
    /// `spec.config`. Every attachment of the cluster is cached, and decoded it takes ten times as much.
    text: Box<str>,
    plugin: Option<String>,
    ipam: Option<String>,
    mtu: Option<i64>,
    network: NetworkId,
    fault: Option<Box<str>>,
}

impl Attachment {
    /// Reads a NetworkAttachmentDefinition.
    pub fn read(key: ObjectKey, object: &Value) -> Self {
        let resource = object["metadata"]["annotations"][RESOURCE_ANNOTATION].as_str().map(str::to_owned);
        let text = object["spec"]["config"].as_str().unwrap_or_default().trim();
        let config = CniConfig::read(text);
        Self {
            is_derived: !object["metadata"]["labels"][UID_LABEL].is_null(),
            fault: suitability::fault(&key, &config).map(Into::into),
            text: text.into(),
            plugin: config.text("type").map(str::to_owned),
            ipam: config.setting("ipam").and_then(|ipam| non_empty(&ipam["type"])).map(str::to_owned),
            mtu: config.setting("mtu").and_then(Value::as_i64),
            network: config.link(resource.as_deref()).unwrap_or_else(|| NetworkId::Attachment(key.clone())),
            resource,
            key,
        }
    }

    pub fn config(&self) -> CniConfig {
        CniConfig::read(&self.text)
    }

    pub fn plugin(&self) -> Option<&str> {
        self.plugin.as_deref()
    }

    pub fn is_ovn(&self) -> bool {
        self.plugin() == Some(OVN)
    }

    /// Why it cannot put the data plane's pod on its network, with the remedy. `is_vfio` takes an SR-IOV resource.
    pub fn unsuitable(&self, is_vfio: impl FnOnce(&str) -> bool) -> Option<&str> {
        let resource = self.resource.as_deref().filter(|_| self.plugin() == Some("sriov"));
        let is_vfio = resource.and_then(|resource| resource.rsplit('/').next()).is_some_and(is_vfio);
        self.fault.as_deref().or(is_vfio.then_some(suitability::VFIO))
    }

    pub fn mtu(&self) -> Option<i64> {
        self.mtu
    }

    pub fn ipam(&self) -> Option<&str> {
        self.ipam.as_deref()
    }

    pub fn network(&self) -> NetworkId {
        self.network.clone()
    }
}
