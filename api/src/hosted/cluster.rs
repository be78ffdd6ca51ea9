//! A HostedCluster that has our annotations, and the grants that it needs.

use serde_json::Value;

use super::{
    annotations::{self, InfraRequest},
    endpoints::{self, Published, Role},
    ingress::Ingress,
    names::control_plane_namespace,
    resource::{Dns, Resource},
};
use crate::{
    field::FieldError,
    grant::{Proofs, membership, provisioning},
    infra::SubmittedInfra,
    value::{DnsName, ObjectKey},
};

#[derive(Clone, Debug, PartialEq)]
pub struct HostedCluster {
    pub key: ObjectKey,
    pub uid: String,
    pub proofs: Proofs,
    /// RFC 3339 in UTC, so it sorts. Of two clusters with one name, the older keeps it.
    pub created: String,
    pub infra_id: Option<String>,
    /// Where its VMs are, if not beside its control plane.
    pub(super) external_namespace: Option<String>,
    pub request: InfraRequest,
    pub ingress: Ingress,
    /// What is wrong with the annotations, short of the Infra's own rules.
    pub faults: Vec<FieldError>,
    pub endpoints: [(Role, Published); 4],
    /// A second name for its API server, on the same port.
    pub api_alias: Option<DnsName>,
}

impl HostedCluster {
    /// `None` for a cluster with none of our annotations.
    pub fn read(key: ObjectKey, object: &Value) -> Option<Self> {
        let cluster = Resource::read(object);
        let (Resource { metadata, spec, .. }, domain) = (&cluster, domain(&key, &cluster.spec.dns));
        let annotations::Read { request, apps_address, apps_ports, faults } =
            annotations::read(&key, &metadata.annotations, &spec.dns, domain.as_ref())?;
        let stated = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        Some(Self {
            uid: metadata.uid.clone(),
            proofs: Proofs::of_hosted_cluster(object),
            created: metadata.creation_timestamp.clone(),
            infra_id: stated(&spec.infra_id),
            external_namespace: stated(&spec.platform.kubevirt.credentials.infra_namespace),
            ingress: Ingress::read(&cluster, domain.as_ref(), apps_address, apps_ports),
            endpoints: endpoints::read(&cluster),
            api_alias: stated(&spec.api_dns_name).and_then(|name| name.parse().ok()),
            key,
            request,
            faults,
        })
    }

    pub fn control_plane_namespace(&self) -> String {
        control_plane_namespace(&self.key)
    }

    pub fn vm_namespace(&self) -> String {
        self.external_namespace.clone().unwrap_or_else(|| self.control_plane_namespace())
    }

    /// Whether a VM with this [`super::INFRA_ID_LABEL`] is one of its workers. Clusters can share an external namespace.
    pub fn has_vm(&self, namespace: &str, infra_id: Option<&str>) -> bool {
        let has_id = match &self.infra_id {
            Some(own) => Some(own.as_str()) == infra_id,
            None => self.external_namespace.is_none(),
        };
        has_id && self.vm_namespace() == namespace
    }

    /// The Infra that should serve it.
    pub fn infra(&self) -> Option<&ObjectKey> {
        match &self.request {
            InfraRequest::Provision(_) => Some(&self.key),
            InfraRequest::Attach(infra) => Some(infra),
            InfraRequest::Unclear => None,
        }
    }

    /// The grant without which its annotations are not followed.
    pub fn request_grant(&self) -> Option<String> {
        match &self.request {
            InfraRequest::Provision(manifest) => {
                Some(provisioning(&self.key, &SubmittedInfra::read(manifest, "").spec))
            }
            InfraRequest::Attach(infra) => Some(membership(&self.key, infra)),
            InfraRequest::Unclear => None,
        }
    }

    /// The grant for its control-plane namespace, which it needs while no HostedControlPlane there points back.
    pub fn namespace_grant(&self) -> String {
        format!("the Services of HostedCluster {}", self.key)
    }

    pub fn endpoints_grant(&self) -> String {
        format!("manual endpoints of HostedCluster {}", self.key)
    }
}

impl Proofs {
    pub fn of_hosted_cluster(object: &Value) -> Self {
        Self::new(object, annotations::ours(&object["metadata"]["annotations"]).into())
    }
}

/// An absent prefix means the cluster's name, and an empty one means none.
fn domain(cluster: &ObjectKey, dns: &Dns) -> Option<DnsName> {
    let base: DnsName = dns.base_domain.parse().ok()?;
    match dns.base_domain_prefix.as_deref().unwrap_or(&cluster.name) {
        "" => Some(base),
        prefix => base.prefixed(prefix).ok(),
    }
}
