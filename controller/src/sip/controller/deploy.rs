//! Render, apply, prune, and see how the services' pods fare.

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Secret, Service, ServicePort, ServiceSpec},
};
use kube::{api::PostParams, runtime::events::EventType};
use serde::Deserialize;
use tombolo_api::{
    dataplane::short_hash,
    kinds::{self, ResourceKind},
    meta::Meta,
    sip::plan::Plan,
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{Apis, Object, get},
    reconcile::{
        children::{ApplyError, Drift, Rendered},
        pods::{Rollout, replica_failure},
    },
};

use super::context::Reconciliation;
use crate::sip::{
    host_key::HostKey,
    render::{self, Part, RenderInputs},
    secrets::Secrets,
    selection::Member,
    status::Reason,
};

impl Reconciliation<'_> {
    /// One service's failure holds up no other. Returns the jump hosts' public key.
    pub async fn deploy(
        &mut self,
        plan: &Plan,
        members: &[Member<'_>],
        secrets: &Secrets,
    ) -> kube::Result<Option<String>> {
        let host_key = if plan.has_jump_host() { Some(self.host_key().await?) } else { None };
        let inputs = RenderInputs { members, secrets, host_key: host_key.as_ref() };
        let (owner, children) = (self.owner.clone(), &self.sip.children);
        let parts = render::render(&owner, plan, &inputs, &self.sip.settings);
        let all = || parts.iter().flat_map(|part| &part.children);
        let is_wanted =
            |kind: ResourceKind, key: &ObjectKey| all().any(|child| child.kind == kind && child.key == *key);

        // A Service that holds another's port or address goes first, or two that swap would wait for each other.
        let services: Vec<Service> = all().filter_map(Rendered::decode).collect();
        let is_in_the_way = |key: &ObjectKey| {
            let mut others = services.iter().filter(|other| other.metadata.key() != *key);
            children.get(key).is_some_and(|live| others.any(|other| collide(&live, other)))
        };
        children.prune(&owner, |kind, key| kind != kinds::SERVICE || !is_in_the_way(key)).await?;
        for part in &parts {
            let refusal = self.apply(part).await.err().map(ApplyError::into_refusal).transpose()?;
            for error in refusal.iter().chain(&part.problems) {
                self.problems.add(Reason::InfraServiceFailure, format!("{}: {error}", part.name));
            }
            part.advice.iter().for_each(|advice| self.problems.advise(advice));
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
        let live = get::<Secret>(self.client, &render::host_key_secret(&self.owner.key)).await?;
        let kept = live.filter(|live| self.owner.made(&live.metadata)).and_then(|live| HostKey::of(&live.into()));
        kept.or_else(HostKey::generate).ok_or_else(|| kube::Error::Service("the system gave no random numbers".into()))
    }

    async fn apply(&mut self, part: &Part) -> Result<(), ApplyError> {
        for child in &part.children {
            let failed = |error| ApplyError::Api { kind: child.kind, key: child.key.clone(), source: Box::new(error) };
            if let Some(service) = child.decode() {
                self.free_address(&service).await.map_err(failed)?;
            }
            let (live, drift) = self.sip.children.repair(&self.owner, child).await?;
            if drift == Some(Drift::Edited) {
                let message = format!(
                    "{} {} was edited, and the edit is undone; change the SIPCluster instead",
                    child.kind.name, child.key.name
                );
                self.publish(EventType::Warning, "DriftRepaired", &message).await;
            }
            if let Some(config) = child.decode() {
                self.refresh_volumes(&config).await.map_err(failed)?;
                self.await_reload(&config).await;
            } else if child.kind == kinds::DEPLOYMENT {
                self.observe(&child.key, &Deployment::deserialize(live).unwrap_or_default());
            }
        }
        Ok(())
    }

    /// A Service's cluster IP cannot change, so it is made anew; but only if the API server would take the new one.
    async fn free_address(&self, wanted: &Service) -> kube::Result<()> {
        let (key, children) = (wanted.metadata.key(), &self.sip.children);
        let live = children.get::<Service>(&key).filter(|live| self.owner.made(&live.metadata));
        let differs = |live: &Service| cluster_ip(wanted).is_some_and(|address| cluster_ip(live) != Some(address));
        let Some(live) = live.filter(differs) else { return Ok(()) };
        // A dry run would not see that the address is in use. The name is fixed, since a refusal quotes it.
        let trial = ObjectKey::new(&key.namespace, format!("trial-{}", short_hash(key.name.as_bytes())));
        let ports = Some(vec![ServicePort { port: 1, ..ServicePort::default() }]);
        let spec = Some(ServiceSpec { cluster_ip: cluster_ip(wanted).cloned(), ports, ..ServiceSpec::default() });
        let service = Rendered::new(&Service { metadata: self.owner.metadata(&trial), spec, status: None });
        let service = Object::deserialize(service.object).map_err(kube::Error::SerdeError)?;
        self.sip.scope.context.metrics.writing(kinds::SERVICE, "create");
        let made = kinds::SERVICE.within(self.client, &key.namespace).create(&PostParams::default(), &service).await?;
        children.delete(kinds::SERVICE, &trial, made.metadata.uid()).await?;
        children.delete(kinds::SERVICE, &key, live.metadata.uid()).await
    }

    fn observe(&mut self, key: &ObjectKey, live: &Deployment) {
        if matches!(Rollout::from(live), Rollout::Done { .. }) {
            return;
        }
        let pods = self.sip.pods.by_index(&key.to_string());
        let stuck =
            pods.iter().filter_map(|(_, pod)| pod.stuck.clone()).filter(|(from, _)| *from <= Timestamp::now()).min();
        match stuck.map(|(_, why)| why).or(replica_failure(live).map(|why| format!("no pod can be made: {why}"))) {
            Some(why) => self.problems.add(Reason::InfraServiceFailure, format!("{}: {why}", key.name)),
            None => self.problems.add(Reason::Progressing, format!("{} is starting", key.name)),
        }
    }
}

fn cluster_ip(service: &Service) -> Option<&String> {
    service.spec.as_ref()?.cluster_ip.as_ref()
}

fn node_ports(service: &Service) -> impl Iterator<Item = i32> {
    service.spec.iter().flat_map(|spec| &spec.ports).flatten().filter_map(|port| port.node_port)
}

/// Whether they share what no two Services can have.
fn collide(one: &Service, other: &Service) -> bool {
    cluster_ip(one).is_some_and(|address| cluster_ip(other) == Some(address))
        || node_ports(one).any(|port| node_ports(other).any(|taken| taken == port))
}
