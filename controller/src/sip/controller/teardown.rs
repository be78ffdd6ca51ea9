//! A cluster that is being deleted. Its spec plays no part, so an invalid one cannot hold this up.

use tombolo_runtime::reconcile::children::{explain, is_refusal};

use super::{FINALIZER, Pass};
use crate::sip::{
    host::{Claim, Host},
    kinds,
    status::{Reason, Status},
};

/// The digest of no set of hosts.
const NOTHING: &str = "none";

impl Pass<'_> {
    /// Returns whether it is done.
    pub(super) async fn tear_down(&mut self, status: &mut Status) -> kube::Result<bool> {
        if !self.cluster.revision.has_finalizer(FINALIZER) {
            return Ok(true);
        }
        if status.hosts.take().is_some() {
            self.obstacles.add(Reason::Progressing, "releasing hosts");
            return Ok(false);
        }
        let is_done = async {
            let is_done = self.remove_all().await?;
            self.shell
                .writer
                .set_finalizer(&self.cluster.owner, &mut self.cluster.revision, FINALIZER, !is_done)
                .await?;
            Ok(is_done)
        };
        match is_done.await {
            Err(error) if is_refusal(&error) => {
                self.obstacles.add(Reason::UnableToDecommission, explain(&error));
                Ok(false)
            }
            outcome => outcome,
        }
    }

    async fn remove_all(&mut self) -> kube::Result<bool> {
        // The garbage collector would wait for the finalizer. That suits the policies, which must outlast their pods.
        self.sip.children.prune(&self.cluster.owner, |kind, _| kind == kinds::NETWORK_POLICY).await?;
        // Wherever it may, since the chart may no longer list a namespace that hosts were taken from.
        let (scope, mut all) = (super::host_scope(self.shell, &self.sip.settings), Vec::new());
        for namespace in scope.iter().map(String::as_str).chain(scope.is_empty().then_some("")) {
            all.extend(self.list(kinds::BARE_METAL_HOST, namespace, "").await?);
        }
        let all = all.into_iter().map(|(key, object)| Host::read(key, &object));
        let ours: Vec<_> = all.filter(|host| host.claim(&self.cluster.owner.key) == Claim::Ours).collect();
        self.release(&Vec::from_iter(&ours), NOTHING, Reason::UnableToDecommission).await
    }
}
