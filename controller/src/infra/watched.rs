//! The namespaces whose Infras and HostedClusters are served. The watches stay cluster-wide: an Infra refers to other
//! namespaces, and one that is no longer served still holds its addresses.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    Context,
    problem::{Problem, Reason},
    running::Running,
    status::{self, Progress},
    stored::Stored,
};

/// Empty means every namespace.
#[derive(Clone, Debug, Default)]
pub struct WatchedNamespaces(BTreeSet<String>);

impl WatchedNamespaces {
    pub fn contains(&self, namespace: &str) -> bool {
        self.0.is_empty() || self.0.contains(namespace)
    }
}

impl FromIterator<String> for WatchedNamespaces {
    fn from_iter<T: IntoIterator<Item = String>>(namespaces: T) -> Self {
        Self(namespaces.into_iter().collect())
    }
}

/// Says so on an Infra that was served before, whose status would otherwise stay `Ready` whatever became of it. Any
/// other may be another operator's.
pub(super) async fn leave_alone(infra: &mut Stored, running: &Running, context: &Context) -> Result<(), kube::Error> {
    if infra.has_finalizer() {
        let namespace = &infra.owner.key.namespace;
        let message = format!(
            "the controller no longer serves namespace {namespace}, so the data plane is left as it is, and edits and \
             deletion wait; add the namespace to the chart's watchNamespaces"
        );
        let progress = Progress::Blocked(Problem::new(Reason::NotWatched, message));
        let status = status::next(infra, &infra.candidate.spec, &progress, running, Timestamp::now());
        infra.set_status(&status, context).await?;
    }
    Ok(())
}
