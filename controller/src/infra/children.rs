//! Which kinds a data plane is made of.

use kube::Client;
use tombolo_api::dataplane::UID_LABEL;
use tombolo_cluster::{
    Watch,
    kinds::{self, Kind},
};

/// Marks the ConfigMaps that are watched apart from the others: `ledger` and `claim`.
pub const PART_LABEL: &str = "hostedcluster.densityops.com/part";

const KINDS: [Kind; 7] = [
    kinds::STATEFUL_SET,
    kinds::SERVICE,
    kinds::SERVICE_ACCOUNT,
    kinds::ROLE,
    kinds::ROLE_BINDING,
    kinds::NETWORK_POLICY,
    kinds::ATTACHMENT,
];

pub fn watches(client: &Client) -> Vec<Watch> {
    let watch = |kind, labels: &str| Watch::new(client, kind).labelled(&format!("{UID_LABEL}{labels}"));
    let mut watches = Vec::from(KINDS.map(|kind| watch(kind, "")));
    watches.push(watch(kinds::CONFIG_MAP, &format!(",{PART_LABEL}!=ledger")));
    // A ledger's data is the data plane's. Its digest leaves that out, so a write to it wakes nobody.
    watches.push(watch(kinds::CONFIG_MAP, &format!(",{PART_LABEL}=ledger")).metadata_only());
    watches
}
