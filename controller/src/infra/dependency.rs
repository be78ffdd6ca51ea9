use tombolo_api::{attachment::NetworkId, value::ObjectKey};

pub type Triggers = tombolo_runtime::reconcile::triggers::Triggers<Dependency>;

/// Something that a reconcile reads and does not own. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dependency {
    Attachment(ObjectKey),
    Service(ObjectKey),
    /// The EndpointSlices of a Service.
    Endpoints(ObjectKey),
    /// The SriovNetworkNodePolicies of a resource.
    NicPolicies(String),
    /// OpenShift's allow-list and network configuration.
    OpenShift,
    /// The cluster's own ranges, and its nodes' addresses.
    Ranges,
    /// The NetworkPolicies of a namespace.
    Policies(String),
    /// The attachments of a network.
    Network(NetworkId),
    /// The VirtualMachineInstances on an attachment.
    Instances(ObjectKey),
    /// The VirtualMachineInstances of a namespace.
    InstancesIn(String),
    VirtualMachine(ObjectKey),
    /// The HostedControlPlanes, Routes and copies of routers' Services of a namespace.
    ControlPlane(String),
    /// By the name of its ConfigMap.
    Claim(String),
}
