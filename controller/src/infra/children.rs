//! Which kinds a data plane is made of.

use kube::Client;
use tombolo_api::dataplane::UID_LABEL;
use tombolo_runtime::cluster::{
    PART_LABEL, Watch,
    kinds::{self, ResourceKind},
};

use super::ledgers::Ledgers;

const KINDS: [ResourceKind; 7] = [
    kinds::STATEFUL_SET,
    kinds::SERVICE,
    kinds::SERVICE_ACCOUNT,
    kinds::ROLE,
    kinds::ROLE_BINDING,
    kinds::NETWORK_POLICY,
    kinds::ATTACHMENT,
];

pub fn watches(client: &Client) -> (Vec<Watch>, Ledgers) {
    let watch = |kind, labels: &str| Watch::new(client, kind).labelled(&format!("{UID_LABEL}{labels}"));
    let mut watches = Vec::from(KINDS.map(|kind| watch(kind, "")));
    watches.push(watch(kinds::CONFIG_MAP, &format!(",{PART_LABEL}!=ledger")));
    let mut ledger_watch = watch(kinds::CONFIG_MAP, &format!(",{PART_LABEL}=ledger"));
    let ledgers = Ledgers::follow(&mut ledger_watch);
    watches.push(ledger_watch);
    (watches, ledgers)
}
