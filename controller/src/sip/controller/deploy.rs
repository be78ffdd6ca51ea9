//! Render, apply, prune, and see how the services' pods fare.

use jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use serde::Deserialize;
use serde_json::{Value, json};
use tombolo_api::{dataplane::short_hash, value::ObjectKey};
use tombolo_runtime::{
    cluster::{Apis, Object, kinds::ResourceKind},
    reconcile::{
        children::{ApplyError, Drift, HASH_ANNOTATION, Rendered},
        legacy_health::{Rollout, items, text},
        owner::MANAGER,
    },
};

use super::{Pass, digests::CONFIG_ANNOTATION};
use crate::sip::{
    extract::{Secret, Secrets},
    host_key::HostKey,
    kinds,
    plan::Plan,
    render::{self, Part, RenderInputs},
    roster::Member,
    status::Reason,
};

impl Pass<'_> {
    /// One service's failure holds up no other. Returns the jump hosts' public key.
    pub(super) async fn deploy(
        &mut self,
        plan: &Plan,
        members: &[Member<'_>],
        secrets: &Secrets,
    ) -> kube::Result<Option<String>> {
        let host_key = if plan.has_jump_host() { Some(self.host_key().await?) } else { None };
        let facts = RenderInputs { members, secrets, host_key: host_key.as_ref() };
        let (owner, children) = (self.cluster.owner.clone(), &self.sip.children);
        let parts = render::render(&owner, plan, &facts, &self.sip.settings);
        let all = || parts.iter().flat_map(|part| &part.children);
        let is_wanted =
            |kind: ResourceKind, key: &ObjectKey| all().any(|child| child.kind == kind && child.key == *key);

        // A Service that holds another's port or address goes first, or two that swap would wait for each other.
        let services: Vec<_> = all().filter(|child| child.kind == kinds::SERVICE).collect();
        let is_in_the_way = |key: &ObjectKey| {
            let held = holdings(&children.legacy_get(kinds::SERVICE, key));
            let mut others = services.iter().filter(|other| other.key != *key);
            others.any(|other| holdings(&other.object).iter().any(|wanted| held.contains(wanted)))
        };
        children.prune(&owner, |kind, key| kind != kinds::SERVICE || !is_in_the_way(key)).await?;
        for part in &parts {
            let refusal = self.apply(part).await.err().map(ApplyError::into_refusal).transpose()?;
            for fault in refusal.iter().chain(&part.faults) {
                self.obstacles.add(Reason::InfraServiceFailure, format!("{}: {fault}", part.name));
            }
            part.advice.iter().for_each(|advice| self.obstacles.advise(advice));
        }
        // A jump pod's policy goes last, or its users would be let out as it ends.
        let has_pods = |key: &ObjectKey| {
            children.find(kinds::DEPLOYMENT, key).is_some() || !self.sip.pods.by_index(&key.to_string()).is_empty()
        };
        children
            .prune(&owner, |kind, key| is_wanted(kind, key) || (kind == kinds::NETWORK_POLICY && has_pods(key)))
            .await?;
        Ok(host_key.map(|key| key.public))
    }

    /// Read live: a cache that is behind would have the key replaced.
    async fn host_key(&self) -> kube::Result<HostKey> {
        let ObjectKey { namespace, name } = render::host_key_secret(&self.cluster.owner.key);
        let live = kinds::SECRET.within(&self.shell.client, &namespace).get_opt(&name).await?.map(Value::from);
        match live
            .filter(|live| self.cluster.owner.legacy_made(live))
            .and_then(|live| HostKey::of(&Secret::read(&live)))
        {
            Some(key) => Ok(key),
            None => HostKey::generate().map_err(|_| kube::Error::Service("the system gave no random numbers".into())),
        }
    }

    async fn apply(&mut self, part: &Part) -> Result<(), ApplyError> {
        for child in &part.children {
            let failed = |error| ApplyError::Api { kind: child.kind, key: child.key.clone(), source: Box::new(error) };
            if child.kind == kinds::SERVICE {
                self.free_address(child).await.map_err(failed)?;
            }
            let (live, drift) = self.sip.children.repair(&self.cluster.owner, child).await?;
            if drift == Some(Drift::Edited) {
                let message = format!(
                    "{} {} was edited, and the edit is undone; change the SIPCluster instead",
                    child.kind.name, child.key.name
                );
                self.warn("DriftRepaired", &message).await;
            }
            match child.kind {
                kinds::CONFIG_MAP => {
                    self.hasten(child).await.map_err(failed)?;
                    self.await_reload(child).await;
                }
                kinds::DEPLOYMENT => self.observe(&child.key, &live),
                _ => {}
            }
        }
        Ok(())
    }

    /// A Service's cluster IP cannot change, so it is made anew; but only if the API server would take the new one.
    async fn free_address(&self, wanted: &Rendered) -> kube::Result<()> {
        let (live, address) =
            (self.sip.children.legacy_get(wanted.kind, &wanted.key), &wanted.object["spec"]["clusterIP"]);
        if address.is_null() || !self.cluster.owner.legacy_made(&live) || live["spec"]["clusterIP"] == *address {
            return Ok(());
        }
        // A dry run would not see that the address is in use. The name is fixed, since a refusal quotes it.
        let key = ObjectKey::new(&wanted.key.namespace, format!("trial-{}", short_hash(wanted.key.name.as_bytes())));
        let spec = json!({"spec": {"clusterIP": address, "ports": [{"port": 1}]}});
        let trial = Rendered::legacy(wanted.kind, key.clone(), &self.cluster.owner, &spec).object;
        let trial = Object::deserialize(trial).map_err(kube::Error::SerdeError)?;
        self.shell.metrics.writing(wanted.kind, "create");
        let made =
            wanted.kind.within(&self.shell.client, &key.namespace).create(&PostParams::default(), &trial).await?;
        self.sip.children.delete(wanted.kind, &key, &made.metadata.uid.unwrap_or_default()).await?;
        self.sip.children.delete(wanted.kind, &wanted.key, text(&live["metadata"]["uid"])).await
    }

    /// A kubelet refreshes a pod's volumes about once a minute, and whenever the pod changes.
    async fn hasten(&self, config: &Rendered) -> kube::Result<()> {
        let hash = text(&config.object["metadata"]["annotations"][HASH_ANNOTATION]);
        let patch = Patch::Merge(json!({"metadata": {"annotations": {CONFIG_ANNOTATION: hash}}}));
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        for (key, pod) in self.sip.pods.by_index(&config.key.to_string()) {
            if !pod.is_terminating && pod.config != hash && pod.owner == self.cluster.owner.key {
                self.shell.metrics.writing(kinds::POD, "annotate");
                match kinds::POD
                    .metadata_within(&self.shell.client, &key.namespace)
                    .patch(&key.name, &params, &patch)
                    .await
                {
                    Err(kube::Error::Api(status)) if status.code == 404 => {}
                    result => drop(result?),
                }
            }
        }
        Ok(())
    }

    fn observe(&mut self, key: &ObjectKey, live: &Value) {
        if matches!(Rollout::of(live), Rollout::Done { .. }) {
            return;
        }
        let pods = self.sip.pods.by_index(&key.to_string());
        let stuck =
            pods.iter().filter_map(|(_, pod)| pod.fault.clone()).filter(|(due, _)| *due <= Timestamp::now()).min();
        let refused = items(&live["status"]["conditions"]).find(|condition| condition["type"] == "ReplicaFailure");
        match stuck.map(|(_, why)| why).or(refused.map(|it| format!("no pod can be made: {}", text(&it["message"])))) {
            Some(why) => self.obstacles.add(Reason::InfraServiceFailure, format!("{}: {why}", key.name)),
            None => self.obstacles.add(Reason::Progressing, format!("{} is starting", key.name)),
        }
    }
}

/// What no two Services can have.
fn holdings(service: &Value) -> Vec<Value> {
    let ports = items(&service["spec"]["ports"]).map(|port| &port["nodePort"]);
    ports.chain([&service["spec"]["clusterIP"]]).filter(|it| !it.is_null()).cloned().collect()
}
