//! The kinds that this controller reads or writes.

pub use tombolo_cluster::kinds::{CONFIG_MAP, DEPLOYMENT, NETWORK_POLICY, POD, SECRET, SERVICE};
use tombolo_cluster::kinds::{Kind, kind, optional};

pub const CLUSTER: Kind = kind("airship.airshipit.org/v1", "SIPCluster", "sipclusters");
pub const DISRUPTION_BUDGET: Kind = kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
pub const HOST: Kind = optional("metal3.io/v1alpha1", "BareMetalHost", "baremetalhosts");
