//! The hosted control planes of every provider, and which of them ask for which Infra.

use std::sync::Arc;

use kube::Client;
use serde_json::Value;
use tombolo_api::{
    cluster_attachment::ClusterAttachment,
    hosted::{ClusterRef, ControlPlane, HostedCluster, providers},
    infra::ClusterStatus,
    kinds::{CLUSTER_ATTACHMENT, HOSTED_CLUSTER, ResourceKind},
    value::ObjectKey,
};

use crate::cluster::{Cache, Projection, Watch};

/// A provider's object.
#[derive(PartialEq)]
struct Described {
    /// As its provider has it.
    control_plane: ControlPlane,
    /// If it has our annotations.
    cluster: Option<Box<HostedCluster>>,
}

impl Projection for Described {
    type Source = Value;

    fn project(key: &ObjectKey, object: &Value) -> Option<Self> {
        let control_plane = providers::of(object)?.read(key, object);
        Some(Self { control_plane, cluster: HostedCluster::read(key.clone(), object).map(Box::new) })
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        self.cluster.iter().filter_map(|cluster| cluster.infra()).map(ToString::to_string).collect()
    }
}

impl Projection for ClusterAttachment {
    type Source = Value;

    fn project(key: &ObjectKey, object: &Value) -> Option<Self> {
        Self::in_force(key, object)
    }

    /// Its Infra, and its subject, which unlike that begins with a kind.
    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.plan.infra.to_string(), self.subject().to_string()]
    }
}

#[derive(Clone)]
pub struct HostedClusters {
    attachments: Cache<ClusterAttachment>,
    providers: Vec<(ResourceKind, Cache<Described>)>,
}

impl HostedClusters {
    /// Calls `changed` with a cluster as it was and as it is. That of an attachment lacks what its subject says.
    pub fn watch(client: &Client, changed: impl Fn(&HostedCluster) + Send + Sync + 'static) -> Self {
        let changed = Arc::new(changed);
        let tell = changed.clone();
        let attachments = Watch::new(client, CLUSTER_ATTACHMENT)
            .start_with(move |_, it: &ClusterAttachment| tell(&Arc::new(it.clone()).cluster(None)));
        let watch = |kind| {
            let (changed, attachments) = (changed.clone(), attachments.clone());
            let on_change = move |key: &ObjectKey, it: &Described| {
                it.cluster.iter().for_each(|cluster| changed(cluster));
                let referring = attachments.by_index(&ClusterRef { kind, key: key.clone() }.to_string());
                referring.iter().for_each(|(_, attachment)| changed(&attachment.cluster(None)));
            };
            (kind, Watch::new(client, kind).may_fail().start_with(on_change))
        };
        Self { providers: providers::kinds().map(watch).collect(), attachments }
    }

    pub fn is_synced(&self) -> bool {
        self.attachments.is_synced() && self.providers.iter().all(|(_, cache)| cache.is_synced())
    }

    /// The providers of which nothing is known, since their objects cannot be listed.
    pub fn unreadable(&self) -> impl Iterator<Item = ResourceKind> {
        self.providers.iter().filter(|(_, cache)| cache.is_unreadable()).map(|(kind, _)| *kind)
    }

    /// The unreadable provider that a cluster in this Infra's status may have.
    pub fn unreadable_in(&self, infra: &ObjectKey, lines: &[ClusterStatus]) -> Option<ResourceKind> {
        let may_have = |line: &ClusterStatus, kind: ResourceKind| {
            let asker = line.kind.clone().unwrap_or_else(|| HOSTED_CLUSTER.title());
            match self.of_infra(infra).iter().find(|cluster| cluster.is_in(line)) {
                Some(cluster) => cluster.subject.kind == kind,
                // An object that is no provider's can refer to any.
                None => asker == kind.title() || providers::kinds().all(|other| other.title() != asker),
            }
        };
        self.unreadable().find(|kind| lines.iter().any(|line| may_have(line, *kind)))
    }

    /// Those that ask for this Infra.
    pub fn of_infra(&self, infra: &ObjectKey) -> Vec<HostedCluster> {
        let infra = infra.to_string();
        let annotated = asking(self.providers.iter().flat_map(|(_, cache)| cache.by_index(&infra)));
        self.and_attached(annotated, self.attachments.by_index(&infra))
    }

    /// Each that asks for an Infra. Copies of them all would take as much memory as their caches.
    pub fn for_each(&self, mut visit: impl FnMut(&HostedCluster)) {
        for described in self.providers.iter().flat_map(|(_, cache)| cache.items()) {
            described.cluster.iter().for_each(|cluster| visit(cluster));
        }
        self.attachments.items().iter().for_each(|attachment| visit(&self.attached(attachment)));
    }

    /// All that ask for this control plane to be served.
    pub fn of_subject(&self, subject: &ClusterRef) -> Vec<HostedCluster> {
        self.and_attached(Vec::from_iter(self.annotated(subject)), self.attachments.by_index(&subject.to_string()))
    }

    pub fn attached(&self, attachment: &Arc<ClusterAttachment>) -> HostedCluster {
        attachment.cluster(self.described(&attachment.subject()).as_ref().map(|it| &it.control_plane))
    }

    fn and_attached(
        &self,
        mut all: Vec<HostedCluster>,
        attachments: Vec<(ObjectKey, Arc<ClusterAttachment>)>,
    ) -> Vec<HostedCluster> {
        all.extend(attachments.iter().map(|(_, attachment)| self.attached(attachment)));
        all
    }

    /// What the annotations of this object ask for.
    pub fn annotated(&self, object: &ClusterRef) -> Option<HostedCluster> {
        self.described(object)?.cluster.as_deref().cloned()
    }

    pub fn has_object(&self, object: &ClusterRef) -> bool {
        self.described(object).is_some()
    }

    fn described(&self, object: &ClusterRef) -> Option<Arc<Described>> {
        self.providers.iter().find(|(kind, _)| *kind == object.kind)?.1.get(&object.key)
    }
}

fn asking(objects: impl Iterator<Item = (ObjectKey, Arc<Described>)>) -> Vec<HostedCluster> {
    objects.filter_map(|(_, it)| it.cluster.as_deref().cloned()).collect()
}
