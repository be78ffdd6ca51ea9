//! The webhook's record of one write, and which records count.
//!
//! The webhook cannot tell the API server from any pod that sends it a review in an admin's name. So a record is of a
//! write that has yet to be stored, and counts only once the object shows that it was. To store it, a forger must pass
//! the real review, which refuses what they have no right to, or leaves a record of the same write with fewer grants.
//! Only what all records of a write agree on counts.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{kinds::ResourceKind, value::ObjectKey};

/// A new value has the webhook check the references that have no grant, against the rights of whoever sets it.
pub const APPROVE_ANNOTATION: &str = "hostedcluster.densityops.com/approve";

pub type Grants = BTreeSet<String>;

/// What a stored object shows of the writes that made it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proofs {
    /// Differs after each write that the webhook reviews.
    pub state: String,
    pub approval: Option<String>,
}

impl Proofs {
    /// Of one of our kinds.
    pub fn of(kind: ResourceKind, object: &Value) -> Self {
        Self::new(kind, object, json!([object["metadata"]["generation"], object["spec"]]))
    }

    /// `reviewed` is the part of `object` that the webhook reviews. The kind counts, or a stored object could be passed
    /// off as a new one of another kind.
    pub(crate) fn new(kind: ResourceKind, object: &Value, mut reviewed: Value) -> Self {
        let metadata = &object["metadata"];
        let digest = |what: &Value| {
            let identity = json!([kind.group(), kind.name, metadata["uid"], metadata["namespace"], metadata["name"]]);
            let text = json!([identity, what]).to_string();
            Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
        };
        reviewed.sort_all_objects();
        Self { state: digest(&reviewed), approval: metadata["annotations"].get(APPROVE_ANNOTATION).map(digest) }
    }

    /// What these of the object's records grant, and the proofs that did.
    pub fn resolve<'a>(&'a self, records: &[&'a GrantRecord]) -> (Grants, BTreeSet<&'a str>) {
        let lasting = records.iter().filter(|record| record.proof.is_none());
        let (mut grants, mut used) = (Grants::from_iter(lasting.flat_map(|it| it.grants.clone())), BTreeSet::new());
        let mut open = Vec::from_iter([self.state.as_str()].into_iter().chain(self.approval.as_deref()));
        while let Some(proof) = open.pop() {
            let of_write: Vec<_> = records.iter().filter(|record| record.proof.as_deref() == Some(proof)).collect();
            let agreed = of_write.iter().map(|record| record.grants.clone()).reduce(|all, one| &all & &one);
            if let Some(agreed) = agreed.filter(|_| used.insert(proof)) {
                grants.extend(agreed);
                open.extend(of_write.iter().filter_map(|record| record.follows.as_deref()));
            }
        }
        (grants, used)
    }
}

/// It never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrantRecord {
    /// Of the object that was written.
    pub uid: String,
    /// The object whose controller needs the grants.
    pub object: ObjectKey,
    /// One of the [`Proofs`] that the write leaves. The controller's own records have none, and always count.
    pub proof: Option<String>,
    /// The state that the write replaces, whose records the controller may not have seen yet.
    pub follows: Option<String>,
    pub grants: Grants,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(proof: &str, follows: Option<&str>, grants: &str) -> GrantRecord {
        let (proof, follows) = (Some(proof.to_owned()), follows.map(str::to_owned));
        let grants = grants.chars().map(String::from).collect();
        GrantRecord { uid: String::new(), object: ObjectKey::new("", ""), proof, follows, grants }
    }

    #[test]
    fn a_review_of_one_kind_proves_nothing_of_another() {
        let object = json!({"metadata": {"uid": "1", "name": "a", "annotations": {APPROVE_ANNOTATION: "now"}}});
        let hosted = crate::hosted::providers::kinds().map(|kind| Proofs::of_hosted_cluster(kind, &object));
        let ours = [crate::kinds::INFRA, crate::kinds::CLUSTER_ATTACHMENT].map(|kind| Proofs::of(kind, &object));
        let all = Vec::from_iter(hosted.chain(ours).flat_map(|it| [it.state, it.approval.unwrap()]));
        assert_eq!(BTreeSet::from_iter(&all).len(), all.len());
    }

    #[test]
    fn only_what_all_records_of_a_stored_write_agree_on_counts() {
        let records = [
            record("1", None, "a"),
            record("2", Some("1"), "bF"),
            record("2", Some("1"), "b"),
            record("3", Some("2"), ""),
            record("never stored", Some("3"), "G"),
            record("approval", None, "c"),
            record("1", Some("3"), "a"),
        ];
        let granted = |state: &str, approval: Option<&str>| {
            let proofs = Proofs { state: state.to_owned(), approval: approval.map(str::to_owned) };
            String::from_iter(proofs.resolve(&Vec::from_iter(&records)).0)
        };
        assert_eq!(
            [granted("3", None), granted("3", Some("approval")), granted("unreviewed", None)],
            ["ab", "abc", ""]
        );
    }
}
