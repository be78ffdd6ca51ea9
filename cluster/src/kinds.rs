//! The kinds that tombolo reads or writes.

use kube::{Api, Client, api::ApiResource};

use crate::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    /// Whether a cluster may lack it, or gain it later.
    pub optional: bool,
}

pub const fn kind(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural, optional: false }
}

pub const fn optional(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural, optional: true }
}

pub const INFRA: Kind = kind(tombolo_api::infra::API_VERSION, tombolo_api::infra::KIND, "infras");

pub const CONFIG_MAP: Kind = kind("v1", "ConfigMap", "configmaps");
pub const DEPLOYMENT: Kind = kind("apps/v1", "Deployment", "deployments");
pub const ENDPOINT_SLICE: Kind = kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
pub const EVENT: Kind = kind("v1", "Event", "events");
pub const NAMESPACE: Kind = kind("v1", "Namespace", "namespaces");
pub const NETWORK_POLICY: Kind = kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
pub const NODE: Kind = kind("v1", "Node", "nodes");
pub const POD: Kind = kind("v1", "Pod", "pods");
pub const ROLE: Kind = kind("rbac.authorization.k8s.io/v1", "Role", "roles");
pub const ROLE_BINDING: Kind = kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings");
pub const SECRET: Kind = kind("v1", "Secret", "secrets");
pub const SERVICE: Kind = kind("v1", "Service", "services");
pub const SERVICE_ACCOUNT: Kind = kind("v1", "ServiceAccount", "serviceaccounts");
pub const STATEFUL_SET: Kind = kind("apps/v1", "StatefulSet", "statefulsets");

pub const ATTACHMENT: Kind =
    optional("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "network-attachment-definitions");
pub const HOSTED_CLUSTER: Kind = optional("hypershift.openshift.io/v1beta1", "HostedCluster", "hostedclusters");
pub const ROUTE: Kind = optional("route.openshift.io/v1", "Route", "routes");
pub const VM: Kind = optional("kubevirt.io/v1", "VirtualMachine", "virtualmachines");
pub const VM_INSTANCE: Kind = optional("kubevirt.io/v1", "VirtualMachineInstance", "virtualmachineinstances");
pub const HOSTED_CONTROL_PLANE: Kind =
    optional("hypershift.openshift.io/v1beta1", "HostedControlPlane", "hostedcontrolplanes");
pub const OPENSHIFT_NETWORK: Kind = optional("config.openshift.io/v1", "Network", "networks");
pub const NETWORK_OPERATOR: Kind = optional("operator.openshift.io/v1", "Network", "networks");
pub const NIC_POLICY: Kind =
    optional("sriovnetwork.openshift.io/v1", "SriovNetworkNodePolicy", "sriovnetworknodepolicies");
/// From Kubernetes 1.33.
pub const SERVICE_CIDR: Kind = optional("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs");

impl Kind {
    pub fn group(self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn resource(self) -> ApiResource {
        ApiResource {
            group: self.group().to_owned(),
            version: self.api_version.rsplit('/').next().unwrap_or_default().to_owned(),
            api_version: self.api_version.to_owned(),
            kind: self.name.to_owned(),
            plural: self.plural.to_owned(),
        }
    }

    pub fn everywhere(self, client: &Client) -> Api<Object> {
        Api::all_with(client.clone(), &self.resource())
    }

    pub fn metadata_within(self, client: &Client, namespace: &str) -> Api<Object<true>> {
        self.api(client, namespace)
    }

    /// The namespace of a cluster-scoped object is empty.
    pub fn within(self, client: &Client, namespace: &str) -> Api<Object> {
        self.api(client, namespace)
    }

    fn api<const METADATA_ONLY: bool>(self, client: &Client, namespace: &str) -> Api<Object<METADATA_ONLY>> {
        match namespace {
            "" => Api::all_with(client.clone(), &self.resource()),
            _ => Api::namespaced_with(client.clone(), namespace, &self.resource()),
        }
    }
}
