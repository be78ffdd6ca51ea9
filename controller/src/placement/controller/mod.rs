//! The thin shell that makes the cluster and Keystone match the rendering.

mod deploy;
mod digests;
mod gather;
mod logins;
mod mariadb;
mod pass;
mod reconcile;
mod register;
mod registrar;
mod withdraw;

use digests::Pod;
use registrar::Registrar;
use tokio::sync::OnceCell;
use tombolo_api::{dataplane::short_hash, value::ObjectKey};
use tombolo_runtime::{
    cluster::{Apis, Cache, Watch, kinds::ResourceKind},
    reconcile::{
        children::Children,
        legacy::{Controller, Shell, Stored, Version},
        owner::uid_label,
        queue::Action,
    },
};

use crate::placement::{Settings, kinds, schema::Job};

pub struct Placements {
    settings: Settings,
    children: Children,
    jobs: Cache<Job>,
    pods: Cache<Pod>,
    /// Only to hear of changes. A reconcile reads the few objects that it needs, so no one's Secret is kept in memory.
    others: Vec<Cache<Version>>,
    registrar: Registrar,
    /// For a Keystone that is no longer used, which must not hold up the one that is.
    mover: Registrar,
    cluster_id: OnceCell<String>,
}

impl Placements {
    pub fn watch(shell: &Shell, settings: Settings) -> Self {
        let watch = |kind| shell.watch(kind);
        let ours = |kind| watch(kind).labelled(&uid_label(kinds::PLACEMENT_API));
        let mut job_watch = ours(kinds::JOB);
        // It fills before the children's cache of the same watch, which then wakes the owner.
        let jobs = job_watch.also_fill(|_, _| {});
        let kinds =
            [kinds::KEYSTONE_ENDPOINT, kinds::KEYSTONE_SERVICE, kinds::DEPLOYMENT, kinds::SERVICE, kinds::SECRET];
        let children = [job_watch].into_iter().chain(kinds.map(ours)).collect();

        let others =
            [kinds::SECRET, kinds::ATTACHMENT, kinds::MARIADB_DATABASE, kinds::MARIADB_ACCOUNT, kinds::KEYSTONE_API]
                .map(watch);
        let others = others.into_iter().chain([watch(kinds::SERVICE).labelled(mariadb::SERVICES)]);
        let triggers = shell.triggers.clone();
        Self {
            children: Children::watch(kinds::PLACEMENT_API, children, &shell.client, &shell.metrics, &shell.triggers),
            jobs,
            pods: ours(kinds::POD).start_with(move |_, pod: &Pod| triggers.wake(&pod.owner.key)),
            others: others.map(|watch| follow(watch, shell)).collect(),
            registrar: Registrar::new(shell, settings.keystone_recheck),
            mover: Registrar::new(shell, settings.keystone_recheck),
            cluster_id: OnceCell::new(),
            settings,
        }
    }

    /// A cluster has no ID of its own, but this namespace lives just as long.
    async fn cluster_id(&self, shell: &Shell) -> kube::Result<&String> {
        let read = || async {
            let namespace = kinds::NAMESPACE.metadata_within(&shell.client, "").get("kube-system").await?;
            Ok(short_hash(namespace.metadata.uid.unwrap_or_default().as_bytes()))
        };
        self.cluster_id.get_or_try_init(read).await
    }
}

/// Wakes those who read the object, and those who listed its namespace.
fn follow(watch: Watch, shell: &Shell) -> Cache<Version> {
    let (kind, triggers) = (watch.kind(), shell.triggers.clone());
    watch.metadata_only().start_comparing(move |key, _| {
        triggers.changed(&(kind, key.clone()));
        triggers.changed(&(kind, ObjectKey::new(&key.namespace, "")));
    })
}

impl Controller for Placements {
    const KIND: ResourceKind = kinds::PLACEMENT_API;

    fn is_synced(&self) -> bool {
        self.children.is_synced() && self.pods.is_synced() && self.others.iter().all(Cache::is_synced)
    }

    async fn reconcile(&self, stored: Stored, shell: &Shell) -> kube::Result<Action> {
        reconcile::reconcile(stored, self, shell).await
    }
}
