//! Reading, taking and releasing hosts. Whose a host is, is always asked of the API server: a cache could still show
//! one that another cluster has since won.

use jiff::{SignedDuration, Timestamp};
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::{Value, json};
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::{Apis, kinds::ResourceKind},
    reconcile::{
        children::{explain, is_refusal},
        legacy_health::text,
        owner::{MANAGER, uid_label},
    },
};

use super::{Pass, digests::jump_pods_of, hosts_in};
use crate::sip::{
    host::{Claim, Host},
    kinds,
    render::HOSTS_LABEL,
    schedule::Seat,
    status::{Reason, Status},
};

/// How long after its grace period a jump pod may take to go.
const PATIENCE: SignedDuration = SignedDuration::from_mins(1);

impl Pass<'_> {
    /// By namespace in this order, then by name.
    pub(super) async fn hosts(&self, namespaces: &[&str]) -> kube::Result<Vec<Host>> {
        let mut hosts = Vec::new();
        for namespace in namespaces {
            self.shell.triggers.depend_on(&self.cluster.owner.key, hosts_in(namespace));
            for (key, mut object) in self.list(kinds::BARE_METAL_HOST, namespace, "").await? {
                match self.sip.hosts.get(&key).as_ref().and_then(|sketch| sketch.body_for(&object["metadata"])) {
                    Some(body) => json_patch::merge(&mut object, body),
                    None => {
                        match kinds::BARE_METAL_HOST.within(&self.shell.client, namespace).get_opt(&key.name).await? {
                            Some(whole) => object = whole.into(),
                            None => continue,
                        }
                    }
                }
                hosts.push(Host::read(key, &object));
            }
        }
        Ok(hosts)
    }

    /// A namespace that the chart stops listing must not take running hosts out of their load balancers. Only the status
    /// counts here, or anyone could push a host on a cluster by labelling it.
    pub(super) async fn members_beyond(&self, namespaces: &[&str], before: &Status) -> kube::Result<Vec<Host>> {
        let (cluster, mut hosts) = (&self.cluster.owner.key, Vec::new());
        let scope = super::host_scope(self.shell, &self.sip.settings);
        for member in before.hosts.iter().flatten().filter(|member| !namespaces.contains(&member.namespace.as_str())) {
            if !scope.is_empty() && !scope.contains(&member.namespace) {
                // It has no right to the host any more, so the status is all that it knows.
                hosts.push(Host::remembered(
                    ObjectKey::new(&member.namespace, &member.name),
                    cluster,
                    member.role,
                    member.duty,
                ));
                continue;
            }
            self.shell.triggers.depend_on(cluster, hosts_in(&member.namespace));
            let object =
                kinds::BARE_METAL_HOST.within(&self.shell.client, &member.namespace).get_opt(&member.name).await?;
            let host = object.map(|object| Host::read(ObjectKey::new(&member.namespace, &member.name), &object.into()));
            hosts.extend(host.filter(|host| host.claim(cluster) == Claim::Ours));
        }
        Ok(hosts)
    }

    /// Only the metadata, in order. An empty namespace stands for all, and a kind that the cluster lacks has no objects.
    pub(super) async fn list(
        &self,
        kind: ResourceKind,
        namespace: &str,
        labels: &str,
    ) -> kube::Result<Vec<(ObjectKey, Value)>> {
        let params = ListParams::default().labels(labels);
        let listed = match kind.metadata_within(&self.shell.client, namespace).list(&params).await {
            Err(kube::Error::Api(status)) if status.code == 404 && kind.optional => return Ok(Vec::new()),
            result => result?,
        };
        let mut all: Vec<_> =
            listed.into_iter().map(Value::from).map(|it| (ObjectKey::of(&it, namespace), it)).collect();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(all)
    }

    /// Returns whether the host now has its labels. Someone else's change to it since it was read is a conflict.
    pub(super) async fn take(&mut self, Seat { host, role, duty, .. }: Seat<'_>) -> kube::Result<bool> {
        let Some(patch) = host.taking(&self.cluster.owner.key, role, duty) else { return Ok(true) };
        let is_taken = self.patch(host, &patch, Reason::UnableToApplyLabels).await?;
        if is_taken {
            self.announce("HostLabelled", &format!("host {} is {role}, {duty:?}", host.key)).await;
        }
        Ok(is_taken)
    }

    /// Frees `hosts` once no Secret or pod has their passwords. `keeping` is the digest of the hosts that stay.
    /// Returns whether all are free. `failure` is the reason to give if that is stuck.
    pub(super) async fn release(&mut self, hosts: &[&Host], keeping: &str, failure: Reason) -> kube::Result<bool> {
        // A host may also be lost with no release, when someone else changes its labels.
        let pods = self.sip.pods.by_index(&jump_pods_of(&self.cluster.owner.key));
        let has_outdated = pods.iter().any(|(_, pod)| pod.hosts.as_deref() != Some(keeping));
        if (has_outdated || !hosts.is_empty()) && !self.withdraw_passwords(keeping, failure).await? {
            return Ok(false);
        }
        let mut are_free = true;
        for host in hosts {
            match self.patch(host, &host.releasing(&self.cluster.owner.key), failure).await? {
                true => self.announce("HostReleased", &format!("host {} is released", host.key)).await,
                false => are_free = false,
            }
        }
        Ok(are_free)
    }

    /// Secrets first: no pod can start without its own. Those of an earlier cluster of this name count too.
    async fn withdraw_passwords(&mut self, keeping: &str, failure: Reason) -> kube::Result<bool> {
        let owner = self.cluster.owner.clone();
        let outdated = format!("{},{HOSTS_LABEL},{HOSTS_LABEL}!={keeping}", uid_label(kinds::SIP_CLUSTER));
        for kind in [kinds::SECRET, kinds::DEPLOYMENT] {
            for (key, object) in self.list(kind, &owner.key.namespace, &outdated).await? {
                if owner.legacy_made(&object) && object["metadata"]["deletionTimestamp"].is_null() {
                    self.sip.children.delete(kind, &key, text(&object["metadata"]["uid"])).await?;
                }
            }
        }
        let pods = self.list(kinds::POD, &owner.key.namespace, &outdated).await?;
        let Some((key, pod)) = pods.into_iter().find(|(_, pod)| owner.legacy_made(pod)) else { return Ok(true) };
        let is_long_past = |field: &str| {
            text(&pod["metadata"][field]).parse().is_ok_and(|then| Timestamp::now().duration_since(then) > PATIENCE)
        };
        // Nothing else would end one that was evicted or orphaned. A young one may be replaced as fast as it is deleted.
        if pod["metadata"]["deletionTimestamp"].is_null() && is_long_past("creationTimestamp") {
            self.sip.children.delete(kinds::POD, &key, text(&pod["metadata"]["uid"])).await?;
        }
        let waiting =
            format!("waiting for pod {} to end, since it has the BMC passwords of an earlier set of hosts", key.name);
        match is_long_past("deletionTimestamp") {
            true => self.obstacles.add(failure, format!("{waiting}; if its node is off for good, delete it by force")),
            false => self.obstacles.add(Reason::Progressing, waiting),
        }
        Ok(false)
    }

    async fn patch(&mut self, host: &Host, patch: &Value, failure: Reason) -> kube::Result<bool> {
        self.shell.metrics.writing(kinds::BARE_METAL_HOST, "label");
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        let api = kinds::BARE_METAL_HOST.metadata_within(&self.shell.client, &host.key.namespace);
        match api.patch(&host.key.name, &params, &Patch::Merge(patch)).await {
            Ok(_) => {
                tracing::info!(host = %host.key, labels = %json!(patch["metadata"]["labels"]), "labelled");
                Ok(true)
            }
            Err(kube::Error::Api(status)) if status.code == 404 => {
                self.obstacles.add(Reason::Progressing, format!("host {} has just gone", host.key));
                Ok(false)
            }
            Err(error) if is_refusal(&error) => {
                self.obstacles
                    .add(failure, format!("cannot change the labels of host {}: {}", host.key, explain(&error)));
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}
