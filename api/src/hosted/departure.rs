//! Taking an Infra from those who use it: deleting it, or a cluster's leaving it. Each is an unsafe change.

use super::annotations;
use crate::{
    disruption,
    field::{FieldError, FieldPath},
    value::ObjectKey,
};

/// The error for deleting the Infra with this UID while `user` depends on it, unless `permit` is its token.
pub fn check_deletion(uid: &str, user: &str, permit: Option<&str>) -> Option<FieldError> {
    let token = disruption::token(["delete", uid]);
    let breaks = format!("{user} uses it, and would lose DHCP, DNS and its control plane");
    (permit != Some(&token))
        .then(|| disruption::refusal(&FieldPath::new("metadata.name"), "deleting it", &breaks, &token))
}

/// The error for a cluster that leaves the Infra with this UID, unless `permit`, on the cluster, is its token.
pub fn check_departure(infra: &ObjectKey, uid: &str, permit: Option<&str>) -> Option<FieldError> {
    let token = disruption::token(["leave", uid]);
    let change = format!("leaving Infra {infra}, by dropping or changing the annotations that name it,");
    let breaks = "the cluster's VMs lose its names, and an Infra that was made for it is deleted";
    (permit != Some(&token))
        .then(|| disruption::refusal(&annotations::path(annotations::INFRA), &change, breaks, &token))
}
