//! KubeVirt VMs.

use std::net::IpAddr;

use kube::api::ObjectMeta;
use serde::Deserialize;
use tombolo_api::{
    dataplane::short_hash,
    hosted::{CAPI_CLUSTER_LABEL, INFRA_ID_LABEL},
    meta::Meta,
    value::{Mac, ObjectKey},
};

use crate::cluster::Projection;

/// HyperShift puts a whole attachment's name into a card's, at any length.
const MAX_CARD_NAME: usize = 63;
/// Of one card. A guest can report any number.
const MAX_ADDRESSES: usize = 16;

/// A VirtualMachineInstance with a Multus network.
#[derive(Debug, PartialEq)]
pub struct Instance {
    pub infra_id: Option<String>,
    pub capi_cluster: Option<String>,
    pub created: String,
    pub nics: Vec<Nic>,
}

#[derive(Debug, PartialEq)]
pub struct Nic {
    pub name: String,
    pub attachment: ObjectKey,
    /// Only from the status, which KubeVirt writes once the card really is on that network.
    pub mac: Option<Mac>,
    pub addresses: Vec<IpAddr>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VirtualMachineInstance {
    pub metadata: ObjectMeta,
    spec: InstanceSpec,
    status: InstanceStatus,
}

#[derive(Default, Deserialize)]
struct InstanceSpec {
    networks: Option<Vec<Network>>,
}

#[derive(Deserialize)]
struct Network {
    name: Option<String>,
    multus: Option<Multus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Multus {
    network_name: Option<String>,
}

#[derive(Default, Deserialize)]
struct InstanceStatus {
    phase: Option<String>,
    interfaces: Option<Vec<Interface>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    /// The guest agent adds entries with none.
    name: Option<String>,
    mac: Option<String>,
    ip_address: Option<String>,
    ip_addresses: Option<Vec<String>>,
}

impl VirtualMachineInstance {
    /// Each with its attachment. `namespace` is the VM's.
    pub fn multus_networks<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a str, ObjectKey)> {
        self.spec.networks.iter().flatten().filter_map(move |network| {
            let attachment = network.multus.as_ref()?.network_name.as_deref()?;
            let (namespace, attachment) = attachment.split_once('/').unwrap_or((namespace, attachment));
            Some((network.name.as_deref()?, ObjectKey::new(namespace, attachment)))
        })
    }

    /// None once the VM has ended.
    pub fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        let has_ended = matches!(self.status.phase.as_deref(), Some("Succeeded" | "Failed"));
        self.status.interfaces.iter().flatten().filter(move |_| !has_ended)
    }

    pub fn interface(&self, network: &str) -> Option<&Interface> {
        self.interfaces().find(|interface| interface.name.as_deref() == Some(network))
    }
}

impl Interface {
    pub fn mac(&self) -> Option<Mac> {
        self.mac.as_ref()?.parse().ok()
    }

    /// The primary one first. Link-local ones are left out.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let others = self.ip_addresses.iter().flatten().filter(|it| self.ip_address.as_ref() != Some(it));
        let all = self.ip_address.iter().chain(others).filter_map(|address| address.parse().ok());
        all.filter(|address| !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()))
    }
}

impl Projection for Instance {
    type Source = VirtualMachineInstance;

    fn project(key: &ObjectKey, instance: &VirtualMachineInstance) -> Option<Self> {
        let nic = |(name, attachment): (&str, ObjectKey)| Nic {
            name: if name.len() <= MAX_CARD_NAME { name.to_owned() } else { short_hash(name.as_bytes()) },
            attachment,
            mac: instance.interface(name).and_then(Interface::mac),
            addresses: instance
                .interface(name)
                .into_iter()
                .flat_map(Interface::addresses)
                .take(MAX_ADDRESSES)
                .collect(),
        };
        let (metadata, mut nics) =
            (&instance.metadata, Vec::from_iter(instance.multus_networks(&key.namespace).map(nic)));
        nics.shrink_to_fit();
        let created = metadata.creation_timestamp.as_ref()?.0.to_string();
        (!nics.is_empty()).then(|| Self {
            infra_id: metadata.label(INFRA_ID_LABEL).map(Into::into),
            capi_cluster: metadata.label(CAPI_CLUSTER_LABEL).map(Into::into),
            created,
            nics,
        })
    }

    /// Its attachments, and its namespace, which unlike them has no slash.
    fn index_keys(&self, key: &ObjectKey) -> Vec<String> {
        self.nics.iter().map(|nic| nic.attachment.to_string()).chain([key.namespace.clone()]).collect()
    }
}

impl Instance {
    pub fn runs_on(&self, attachment: &ObjectKey) -> bool {
        self.nics.iter().any(|nic| nic.attachment == *attachment && nic.mac.is_some())
    }
}
