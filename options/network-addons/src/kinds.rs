//! The kinds that this controller reads or writes.

pub use tombolo_cluster::kinds::{CONFIG_MAP, DEPLOYMENT, EVENT, POD, ROLE, ROLE_BINDING, SERVICE, SERVICE_ACCOUNT};
use tombolo_cluster::kinds::{Kind, kind, optional};

pub const CONFIG: Kind =
    kind("networkaddonsoperator.network.kubevirt.io/v1", "NetworkAddonsConfig", "networkaddonsconfigs");

pub const CLUSTER_ROLE: Kind = kind("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles");
pub const CLUSTER_ROLE_BINDING: Kind =
    kind("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings");
pub const CRD: Kind = kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const DAEMON_SET: Kind = kind("apps/v1", "DaemonSet", "daemonsets");
pub const MUTATING_WEBHOOKS: Kind =
    kind("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");

/// Only OpenShift has it, and there it is named `cluster`.
pub const NETWORK_OPERATOR: Kind = optional("operator.openshift.io/v1", "Network", "networks");
