//! The thin shell that makes the cluster match the rendering.

mod digests;
mod observe;
mod reconcile;

use tombolo_api::value::ObjectKey;
use tombolo_cluster::{Cache, Digest, Watch, kinds::Kind};
use tombolo_reconcile::{
    children::Children,
    optional::{Controller, Shell, Stored},
    owner::uid_label,
    queue::Again,
};

use crate::{
    Settings, admit, kinds,
    platform::Platform,
    render::{COMPONENT_LABEL, CRD_NAMES},
};
use digests::{Foreign, MultusUser, PodFault, Present};

pub struct Addons {
    settings: Settings,
    children: Children,
    crds: Vec<Cache<Present>>,
    platform: Cache<Platform>,
    foreign: Cache<Foreign>,
    faults: Cache<PodFault>,
    multus_users: Cache<MultusUser>,
}

impl Addons {
    pub fn watch(shell: &Shell, settings: Settings) -> Self {
        let watch = |kind| Watch::new(&shell.client, kind);
        let anywhere = |kind| watch(kind).labelled(&uid_label(kinds::CONFIG));
        let at_home = |kind| anywhere(kind).within(&settings.addons_namespace);
        // A webhook goes before its pods, and pods before their rights.
        let children = vec![
            anywhere(kinds::MUTATING_WEBHOOKS),
            at_home(kinds::DAEMON_SET),
            at_home(kinds::DEPLOYMENT),
            at_home(kinds::SERVICE),
            at_home(kinds::CONFIG_MAP),
            at_home(kinds::ROLE_BINDING),
            at_home(kinds::ROLE),
            anywhere(kinds::CLUSTER_ROLE_BINDING),
            anywhere(kinds::CLUSTER_ROLE),
            at_home(kinds::SERVICE_ACCOUNT),
        ];
        let running = watch(kinds::POD).selecting("status.phase!=Succeeded,status.phase!=Failed");
        Self {
            children: Children::watch(kinds::CONFIG, children, &shell.client, &shell.metrics, &shell.wakeups),
            crds: CRD_NAMES.map(|name| follow(watch(kinds::CRD).named(name).metadata_only(), shell)).into(),
            platform: follow(watch(kinds::NETWORK_OPERATOR).named("cluster"), shell),
            foreign: follow(watch(kinds::DAEMON_SET), shell),
            faults: follow(watch(kinds::POD).within(&settings.addons_namespace).labelled(COMPONENT_LABEL), shell),
            multus_users: follow(running.metadata_only(), shell),
            settings,
        }
    }
}

/// There is one config, so every change concerns it.
fn follow<T: Digest>(watch: Watch, shell: &Shell) -> Cache<T> {
    let wakeups = shell.wakeups.clone();
    watch.start_with(move |_: &ObjectKey, _| wakeups.wake(&admit::key()))
}

impl Controller for Addons {
    const KIND: Kind = kinds::CONFIG;

    fn is_synced(&self) -> bool {
        let caches = [
            self.platform.is_synced(),
            self.foreign.is_synced(),
            self.faults.is_synced(),
            self.multus_users.is_synced(),
        ];
        self.children.is_synced() && self.crds.iter().all(Cache::is_synced) && !caches.contains(&false)
    }

    async fn reconcile(&self, config: Stored, shell: &Shell) -> kube::Result<Again> {
        reconcile::reconcile(config, self, shell).await
    }
}
