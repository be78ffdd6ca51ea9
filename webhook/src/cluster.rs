//! What the webhook sees of the cluster.

use std::sync::Arc;

use ipnet::Ipv4Net;
use kube::Client;
use serde_json::{Value, json};
use tombolo_api::{
    attachment::{Attachment, NetworkId},
    infra::{Candidate, FALLBACK_NAMESPACE, Inventory, Neighbour, PortState, Surroundings},
    value::{ObjectKey, parse_label, parse_object_name},
};
use tombolo_cluster::{Annotated, Cache, Digest, Instance, ManualSlice, Networks, OwnRanges, Service, Watch, kinds};

use crate::{ClusterOptions, records::Recorder};

pub struct Cluster {
    pub client: Client,
    pub trusted_user: Option<String>,
    pub shared_attachment_namespaces: Vec<String>,
    pub ranges: OwnRanges,
    pub networks: Networks,
    pub namespaces: Cache<Namespace>,
    pub services: Cache<Service>,
    pub manual_slices: Cache<ManualSlice>,
    pub hosted: Cache<Annotated>,
    pub instances: Cache<Instance>,
    pub recorder: Recorder,
}

#[derive(PartialEq)]
pub struct Namespace {
    pub is_privileged: bool,
    is_terminating: bool,
}

impl Digest for Namespace {
    fn read(_: &ObjectKey, object: &Value) -> Option<Self> {
        Some(Self {
            is_privileged: object["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "privileged",
            is_terminating: !object["metadata"]["deletionTimestamp"].is_null(),
        })
    }
}

impl Cluster {
    pub fn watch(options: ClusterOptions) -> Self {
        let watch = |kind| Watch::new(&options.client, kind);
        Self {
            networks: Networks {
                attachments: watch(kinds::ATTACHMENT).start(),
                infras: watch(kinds::INFRA).start(),
                nic_policies: watch(kinds::NIC_POLICY).start(),
            },
            namespaces: watch(kinds::NAMESPACE).metadata_only().start(),
            services: watch(kinds::SERVICE).start(),
            manual_slices: ManualSlice::watch(&options.client).start(),
            recorder: Recorder::new(&options.client, &options.namespace),
            ranges: OwnRanges::watch(&options.client, options.ranges, || {}),
            hosted: watch(kinds::HOSTED_CLUSTER).start(),
            instances: watch(kinds::VM_INSTANCE).start(),
            shared_attachment_namespaces: options.shared_attachment_namespaces,
            trusted_user: options.trusted_user,
            client: options.client,
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        let caches = [
            ("Infras", self.networks.infras.is_synced()),
            ("attachments", self.networks.attachments.is_synced()),
            ("SR-IOV policies", self.networks.nic_policies.is_synced()),
            ("namespaces", self.namespaces.is_synced()),
            ("Services", self.services.is_synced()),
            ("EndpointSlices", self.manual_slices.is_synced()),
            ("address ranges", self.ranges.is_synced()),
            ("HostedClusters", self.hosted.is_synced()),
            ("VMs", self.instances.is_synced()),
        ];
        match caches.into_iter().find(|(_, is_synced)| !is_synced) {
            Some((what, _)) => Err(format!("the webhook has not yet read the cluster's {what}")),
            None => Ok(()),
        }
    }

    pub fn namespace(&self, name: &str) -> Option<Arc<Namespace>> {
        self.namespaces.get(&ObjectKey::new("", name))
    }

    pub fn is_terminating(&self, namespace: &str) -> bool {
        self.namespace(namespace).is_some_and(|namespace| namespace.is_terminating)
    }

    /// An attachment is often applied a moment before its Infra, in the same file. Missing it would pin the wrong
    /// namespace, so a miss in the cache is put to the API server.
    pub async fn view_for(&self, candidate: &Candidate) -> Result<View<'_>, kube::Error> {
        let (stated, name) = candidate.spec.network_config.attachment();
        let places =
            stated.map_or_else(|| vec![candidate.key.namespace.as_str(), FALLBACK_NAMESPACE], |stated| vec![stated]);
        let mut fresh = None;
        for key in places.into_iter().map(|namespace| ObjectKey::new(namespace, name)) {
            // The names go into a URL.
            let is_name = parse_label(&key.namespace).is_ok() && parse_object_name(name).is_ok();
            if !is_name || self.networks.attachment(&key).is_some() {
                break;
            }
            match kinds::ATTACHMENT.within(&self.client, &key.namespace).get(name).await {
                Ok(object) => {
                    fresh = Some(Arc::new(Attachment::read(key, &json!(object))));
                    break;
                }
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                Err(error) => return Err(error),
            }
        }
        Ok(View { cluster: self, fresh })
    }
}

/// The cluster as one request sees it.
pub struct View<'a> {
    pub cluster: &'a Cluster,
    fresh: Option<Arc<Attachment>>,
}

impl Surroundings for View<'_> {
    fn attachment(&self, key: &ObjectKey) -> Option<Arc<Attachment>> {
        self.fresh.clone().filter(|fresh| fresh.key == *key).or_else(|| self.cluster.networks.attachment(key))
    }

    fn is_vfio(&self, resource: &str) -> bool {
        self.cluster.networks.is_vfio(resource)
    }

    fn cluster_range_in(&self, subnet: Ipv4Net) -> Option<String> {
        self.cluster.ranges.overlap(subnet, &self.cluster.services)
    }

    fn neighbours(&self, network: &NetworkId) -> Vec<Neighbour> {
        self.cluster.networks.neighbours(network)
    }
}

impl Inventory for View<'_> {
    const IS_COMPLETE: bool = true;

    fn is_privileged(&self, namespace: &str) -> Option<bool> {
        self.cluster.namespace(namespace).map(|namespace| namespace.is_privileged)
    }

    fn service_port(&self, service: &ObjectKey, port: u16) -> PortState {
        Service::port_state(self.cluster.services.get(service).as_deref(), port)
    }
}
