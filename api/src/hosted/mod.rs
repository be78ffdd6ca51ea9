//! HyperShift's HostedCluster, as far as tombolo reads it: our annotations, and the names that its nodes dial.

pub mod annotations;
mod cluster;
mod departure;
mod endpoints;
mod ingress;
mod join;
mod names;
mod resource;
mod review;
mod router_ports;
mod warnings;

pub use annotations::InfraRequest;
pub use cluster::HostedCluster;
pub use departure::{check_deletion, check_departure};
pub use endpoints::{Endpoint, Published, Role};
pub use ingress::{Ingress, PortSource};
pub use join::{IngressRoute, JoinProblem, Joined, join};
pub use names::{INFRA_ID_LABEL, OWNER_ANNOTATION, PROVISIONED_LABEL, control_plane_namespace};
pub use review::ProvisionedInfra;
pub use router_ports::RouterPorts;
