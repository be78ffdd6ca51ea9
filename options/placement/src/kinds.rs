//! The kinds that this option reads or writes.

pub use tombolo_cluster::kinds::{ATTACHMENT, DEPLOYMENT, NAMESPACE, POD, SECRET, SERVICE};
use tombolo_cluster::kinds::{Kind, kind, optional};

pub const PLACEMENT: Kind = kind("placement.openstack.org/v1beta1", "PlacementAPI", "placementapis");
pub const JOB: Kind = kind("batch/v1", "Job", "jobs");

pub const DATABASE: Kind = optional("mariadb.openstack.org/v1beta1", "MariaDBDatabase", "mariadbdatabases");
pub const ACCOUNT: Kind = optional("mariadb.openstack.org/v1beta1", "MariaDBAccount", "mariadbaccounts");
pub const KEYSTONE_API: Kind = optional("keystone.openstack.org/v1beta1", "KeystoneAPI", "keystoneapis");
pub const KEYSTONE_SERVICE: Kind = optional("keystone.openstack.org/v1beta1", "KeystoneService", "keystoneservices");
pub const KEYSTONE_ENDPOINT: Kind = optional("keystone.openstack.org/v1beta1", "KeystoneEndpoint", "keystoneendpoints");
