//! The thin shell that makes the cluster match the rendering.

mod digests;
mod observe;
mod reconcile;

use digests::{Foreign, MultusUser, PodFault, Present};
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::{Cache, Projection, Watch, kinds::ResourceKind},
    reconcile::{
        children::Children,
        legacy::{Controller, Shell, Stored},
        owner::uid_label,
        queue::Action,
    },
};

use crate::network_addons::{
    Settings, admit, kinds,
    platform::Platform,
    render::{COMPONENT_LABEL, CRD_NAMES},
};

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
        let anywhere = |kind| watch(kind).labelled(&uid_label(kinds::NETWORK_ADDONS_CONFIG));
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
            children: Children::watch(
                kinds::NETWORK_ADDONS_CONFIG,
                children,
                &shell.client,
                &shell.metrics,
                &shell.triggers,
            ),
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
fn follow<T: Projection>(watch: Watch, shell: &Shell) -> Cache<T> {
    let triggers = shell.triggers.clone();
    watch.start_with(move |_: &ObjectKey, _| triggers.wake(&admit::key()))
}

impl Controller for Addons {
    const KIND: ResourceKind = kinds::NETWORK_ADDONS_CONFIG;

    fn is_synced(&self) -> bool {
        let caches = [
            self.platform.is_synced(),
            self.foreign.is_synced(),
            self.faults.is_synced(),
            self.multus_users.is_synced(),
        ];
        self.children.is_synced() && self.crds.iter().all(Cache::is_synced) && !caches.contains(&false)
    }

    async fn reconcile(&self, config: Stored, shell: &Shell) -> kube::Result<Action> {
        reconcile::reconcile(config, self, shell).await
    }
}
