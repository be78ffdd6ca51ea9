use k8s_openapi::api::discovery::v1::{EndpointPort, EndpointSlice};
use kube::Client;
use tombolo_api::{kinds, meta::Meta, value::ObjectKey};

use crate::cluster::{Cache, Metadata, Projection, Service, Watch};

/// On an EndpointSlice.
pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

/// The port numbers of an EndpointSlice. They tell what a Service's named target port is on its pods.
#[derive(Debug, PartialEq)]
pub struct EndpointPorts {
    pub service: Box<str>,
    /// Each under the name of the Service's port, which is empty for a lone one.
    ports: Box<[(Box<str>, u16)]>,
}

impl Projection for EndpointPorts {
    type Source = EndpointSlice;

    fn project(_: &ObjectKey, slice: &EndpointSlice) -> Option<Self> {
        let port = |it: &EndpointPort| Some((it.name.as_deref().unwrap_or_default().into(), it.port?.try_into().ok()?));
        let ports = slice.ports.as_ref()?.iter().filter_map(port).collect();
        Some(Self { service: slice.metadata.label(SERVICE_NAME_LABEL)?.into(), ports })
    }

    fn index_keys(&self, key: &ObjectKey) -> Vec<String> {
        vec![ObjectKey::new(&key.namespace, &*self.service).to_string()]
    }
}

impl EndpointPorts {
    pub fn number(&self, name: &str) -> Option<u16> {
        self.ports.iter().find(|(known, _)| **known == *name).map(|(_, number)| *number)
    }
}

/// An EndpointSlice that Kubernetes did not fill from a selector, with its Service. kube-proxy follows it all the same.
#[derive(PartialEq)]
pub struct ManualSlice(pub ObjectKey);

impl Projection for ManualSlice {
    type Source = Metadata;

    fn project(key: &ObjectKey, slice: &Metadata) -> Option<Self> {
        Some(Self(ObjectKey::new(&key.namespace, slice.metadata.label(SERVICE_NAME_LABEL)?)))
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.0.to_string()]
    }
}

impl ManualSlice {
    /// The label cannot be forged to any end: Kubernetes then rewrites or deletes the slice.
    pub fn watch(client: &Client) -> Watch {
        let foreign = "endpointslice.kubernetes.io/managed-by!=endpointslice-controller.k8s.io";
        Watch::new(client, kinds::ENDPOINT_SLICE).labelled(foreign).metadata_only()
    }
}

impl Service {
    /// Whether its cluster IP can lead to addresses that no selector chose.
    pub fn has_manual_endpoints(&self, key: &ObjectKey, slices: &Cache<ManualSlice>) -> bool {
        !self.cluster_ips.is_empty() && (self.selector.is_empty() || !slices.by_index(&key.to_string()).is_empty())
    }
}
