//! The labels, annotations and namespace that tie other objects to a HostedCluster.

use crate::value::ObjectKey;

/// HyperShift sets this on a HostedControlPlane, to `namespace/name` of its HostedCluster.
pub const OWNER_ANNOTATION: &str = "hypershift.openshift.io/cluster";
/// HyperShift sets this on a cluster's VMs, and on the copies of its Services, to its `spec.infraID`.
pub const INFRA_ID_LABEL: &str = "hypershift.openshift.io/infra-id";
/// On an Infra that exists for the HostedCluster of the same name.
pub const PROVISIONED_LABEL: &str = "hostedcluster.densityops.com/provisioned";

pub fn control_plane_namespace(cluster: &ObjectKey) -> String {
    format!("{}-{}", cluster.namespace, cluster.name).replace('.', "-")
}
