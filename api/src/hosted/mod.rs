//! HyperShift's HostedCluster, as far as tombolo reads it: our annotations, and the names that its nodes dial.

pub mod annotations;
mod departure;
mod endpoints;
mod ingress;
mod join;
mod review;
mod warnings;

pub use annotations::InfraRequest;
pub use departure::{check_deletion, check_departure};
pub use endpoints::{Endpoint, Published, Role};
pub use ingress::{Ingress, PortSource, RouterPorts};
pub use join::{IngressRoute, Joined, Obstacle, join};
pub use review::ProvisionedInfra;
use serde_json::Value;

use crate::{
    field::FieldError,
    grant::Proofs,
    value::{DnsName, ObjectKey},
};

/// HyperShift sets this on a HostedControlPlane, to `namespace/name` of its HostedCluster.
pub const OWNER_ANNOTATION: &str = "hypershift.openshift.io/cluster";
/// HyperShift sets this on a cluster's VMs, and on the copies of its Services, to its `spec.infraID`.
pub const INFRA_ID_LABEL: &str = "hypershift.openshift.io/infra-id";
/// On an Infra that exists for the HostedCluster of the same name.
pub const PROVISIONED_LABEL: &str = "hostedcluster.densityops.com/provisioned";

#[derive(Clone, Debug, PartialEq)]
pub struct HostedCluster {
    pub key: ObjectKey,
    pub uid: String,
    pub proofs: Proofs,
    /// RFC 3339 in UTC, so it sorts. Of two clusters with one name, the older keeps it.
    pub created: String,
    pub infra_id: Option<String>,
    /// Where its VMs are, if not beside its control plane.
    external_namespace: Option<String>,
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
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let spec = &object["spec"];
        let domain = domain(&key, &spec["dns"]);
        let annotations::Read { request, apps_address, apps_ports, faults } =
            annotations::read(&key, &object["metadata"]["annotations"], &spec["dns"], domain.as_ref())?;
        let stated = |value| text(value).filter(|text: &String| !text.is_empty());
        Some(Self {
            uid: text(&object["metadata"]["uid"]).unwrap_or_default(),
            proofs: Proofs::of_hosted_cluster(object),
            created: text(&object["metadata"]["creationTimestamp"]).unwrap_or_default(),
            infra_id: stated(&spec["infraID"]),
            external_namespace: stated(&spec["platform"]["kubevirt"]["credentials"]["infraNamespace"]),
            ingress: Ingress::read(object, domain.as_ref(), apps_address, apps_ports),
            endpoints: endpoints::read(object),
            api_alias: stated(&spec["kubeAPIServerDNSName"]).and_then(|name| name.parse().ok()),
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

    /// Whether a VM with this [`INFRA_ID_LABEL`] is one of its workers. Clusters can share an external namespace.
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
}

pub fn control_plane_namespace(cluster: &ObjectKey) -> String {
    format!("{}-{}", cluster.namespace, cluster.name).replace('.', "-")
}

/// An absent prefix means the cluster's name, and an empty one means none.
fn domain(cluster: &ObjectKey, dns: &Value) -> Option<DnsName> {
    let base: DnsName = dns["baseDomain"].as_str()?.parse().ok()?;
    match dns["baseDomainPrefix"].as_str().unwrap_or(&cluster.name) {
        "" => Some(base),
        prefix => base.prefixed(prefix).ok(),
    }
}
