//! Who acts in Keystone, which entities are theirs, and how to remove those.

use tombolo_api::condition::Problem;
use tombolo_runtime::reconcile::owner::Owner;

use super::{
    entity::{Entity, Mark},
    session::Session,
};
use crate::placement::inputs::Admin;

/// On a PlacementAPI: the cluster from which it last registered. A backup carries it into the next.
pub const CLUSTER_ANNOTATION: &str = "hostedcluster.densityops.com/keystone-cluster";

/// The Kubernetes cluster that a PlacementAPI is in.
#[derive(Clone)]
pub struct Cluster {
    pub id: String,
    /// Another, whose PlacementAPI of the same name this one succeeds.
    pub restored_from: Option<String>,
}

/// Who acts, for which PlacementAPI.
#[derive(Clone)]
pub struct Access {
    pub owner: Owner,
    pub cluster: Cluster,
    pub admin: Admin,
    pub ca_bundle: Option<String>,
}

impl Access {
    pub(super) async fn log_in(&self) -> Result<Session, Problem> {
        Session::open(&self.admin, self.ca_bundle.as_deref()).await
    }

    /// Removes our endpoints. The service and the user stay, since other regions may share them. The user no longer
    /// names this cluster, so that the PlacementAPI can be applied in another.
    pub async fn deregister(&self, user: &str) -> Result<(), Problem> {
        let session = self.log_in().await?;
        for endpoint in self.own_endpoints(&session).await? {
            session.delete("endpoint", &endpoint).await?;
        }
        for user in session.find("user", &Entity::in_default_domain(user)).await?.iter().filter(|user| self.holds(user))
        {
            let mark = user.mark.clone().map(|mark| Mark { cluster: None, ..mark });
            session.update("user", user, Entity { mark, ..Entity::default() }).await?;
        }
        Ok(())
    }

    /// Removes our endpoints, but for those that `next` has too: two URLs may lead to one Keystone.
    pub async fn move_out(&self, next: &Self) -> Result<(), Problem> {
        let in_use = next.own_endpoints(&next.log_in().await?).await?;
        let session = self.log_in().await?;
        for endpoint in self.own_endpoints(&session).await? {
            if in_use.iter().all(|it| it.id != endpoint.id) {
                session.delete("endpoint", &endpoint).await?;
            }
        }
        Ok(())
    }

    async fn own_endpoints(&self, session: &Session) -> Result<Vec<Entity>, Problem> {
        let all = session.endpoints_of(&session.placement_services().await?).await?;
        Ok(all.into_iter().filter(|endpoint| self.holds(endpoint)).collect())
    }

    pub(super) fn mark(&self) -> Option<Mark> {
        Some(Mark {
            owner: Some(self.owner.key.to_string()),
            region: Some(self.admin.region.clone()),
            uid: Some(self.owner.uid.clone()),
            cluster: Some(self.cluster.id.clone()),
        })
    }

    /// Whether it has the mark of this PlacementAPI, or of an earlier one in its place.
    fn holds(&self, entity: &Entity) -> bool {
        entity.mark.as_ref().is_some_and(|mark| mark.uid.as_ref() == Some(&self.owner.uid))
            || self.mark_of_same_name(entity).is_some_and(|mark| mark.cluster.as_ref() == Some(&self.cluster.id))
    }

    /// Whether we may put our mark on it.
    pub(super) fn made(&self, entity: &Entity) -> bool {
        let is_handed_on = |mark: &Mark| mark.cluster.is_none() || mark.cluster == self.cluster.restored_from;
        self.holds(entity) || self.mark_of_same_name(entity).is_some_and(is_handed_on)
    }

    /// The end of a message about an entity that is not ours, if its PlacementAPI has our name.
    pub(super) fn takeover_advice(&self, entity: &Entity) -> String {
        // Nothing else that the server sent may get into a message.
        let is_id = |id: &&str| id.len() == self.cluster.id.len() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let cluster = self.mark_of_same_name(entity).and_then(|mark| mark.cluster.as_deref()).filter(is_id);
        cluster.map_or_else(String::new, |id| {
            format!(
                "; it belongs to a PlacementAPI of this name in another cluster, and if that is gone for good, \
                 annotate this one with --overwrite {CLUSTER_ANNOTATION}={id}"
            )
        })
    }

    /// Its mark, if that has our namespace, name and region.
    fn mark_of_same_name<'a>(&self, entity: &'a Entity) -> Option<&'a Mark> {
        let (owner, region) = (Some(self.owner.key.to_string()), Some(&self.admin.region));
        entity.mark.as_ref().filter(|mark| mark.owner == owner && mark.region.as_ref() == region)
    }
}
