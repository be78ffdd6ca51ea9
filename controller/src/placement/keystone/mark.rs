//! Whose an object in Keystone is.

use serde_json::{Value, json};

use super::Access;

/// Keystone stores an attribute that it does not know.
pub const MARK: &str = "tombolo";
/// On a PlacementAPI: the cluster from which it last registered. A backup carries it into the next.
pub const CLUSTER_ANNOTATION: &str = "hostedcluster.densityops.com/keystone-cluster";

/// The Kubernetes cluster that a PlacementAPI is in.
#[derive(Clone)]
pub struct Cluster {
    pub id: String,
    /// Another, whose namesake this PlacementAPI succeeds.
    pub restored_from: Option<String>,
}

impl Cluster {
    pub fn new(id: &str, placement: &Value) -> Self {
        let named = placement["metadata"]["annotations"][CLUSTER_ANNOTATION].as_str();
        Self { id: id.to_owned(), restored_from: named.filter(|named| *named != id).map(str::to_owned) }
    }
}

impl Access {
    pub(super) fn mark(&self) -> Value {
        let owner = self.owner.key.to_string();
        json!({"owner": owner, "region": self.admin.region, "uid": self.owner.uid, "cluster": self.cluster.id})
    }

    /// Whether it has the mark of this PlacementAPI, or of an earlier one in its place.
    pub(super) fn holds(&self, object: &Value) -> bool {
        object[MARK]["uid"] == self.owner.uid
            || (self.is_namesakes(object) && object[MARK]["cluster"] == self.cluster.id)
    }

    /// Whether we may put our mark on it. A mark names no cluster if its holder was deleted, or is of an earlier release.
    pub(super) fn made(&self, object: &Value) -> bool {
        let cluster = object[MARK]["cluster"].as_str();
        let is_handed_on = cluster.is_none() || cluster == self.cluster.restored_from.as_deref();
        self.holds(object) || (self.is_namesakes(object) && is_handed_on)
    }

    /// The end of a message about an object that is not ours, if it is a namesake's.
    pub(super) fn takeover_advice(&self, object: &Value) -> String {
        // Nothing else that the server sent may get into a message.
        let is_id = |id: &&str| id.len() == self.cluster.id.len() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let cluster = object[MARK]["cluster"].as_str().filter(is_id).filter(|_| self.is_namesakes(object));
        cluster.map_or_else(String::new, |id| {
            format!(
                "; it belongs to a PlacementAPI of this name in another cluster, and if that is gone for good, \
                 annotate this one with --overwrite {CLUSTER_ANNOTATION}={id}"
            )
        })
    }

    fn is_namesakes(&self, object: &Value) -> bool {
        object[MARK]["owner"] == self.owner.key.to_string() && object[MARK]["region"] == self.admin.region
    }
}
