//! validate, gather, extract, label, deploy, release, status.
//!
//! A host is labelled before any service learns of it, and released after all have forgotten it. So a pass may end at
//! any write: the hosts' labels alone say where the next one starts.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tombolo_runtime::{
    cluster::Apis,
    reconcile::{
        children::{explain, is_refusal},
        queue::{Action, ERROR_RETRY},
    },
};

use super::{FINALIZER, Pass};
use crate::sip::{
    admit::admit,
    host::Claim,
    kinds,
    plan::{Duty, Plan},
    render::hosts_digest,
    roster::{Roster, Scene},
    schedule::Seat,
    status::{Reason, Status},
};

/// A refusal may be lifted, and a pod become overdue, with no change that we watch.
const RECHECK: Duration = Duration::from_secs(10);
const RELOAD_RECHECK: Duration = Duration::from_secs(1);

impl Pass<'_> {
    pub(super) async fn reconcile(mut self) -> kube::Result<Action> {
        if !self.is_current().await? {
            return Ok(Some(ERROR_RETRY));
        }
        let before = Status::deserialize(&self.cluster.object["status"]).unwrap_or_default();
        let mut status = before.clone();
        if self.cluster.is_terminating {
            if self.tear_down(&mut status).await? {
                return Ok(None);
            }
        } else if let Some((plan, spec)) = self.plan(&before) {
            let served = async {
                self.shell
                    .writer
                    .set_finalizer(&self.cluster.owner, &mut self.cluster.revision, FINALIZER, true)
                    .await?;
                status.applied = Some(spec);
                self.serve(&plan, &before, &mut status).await
            };
            match served.await {
                Err(error) if is_refusal(&error) => self.obstacles.add(Reason::InfraServiceFailure, explain(&error)),
                outcome => outcome?,
            }
        }
        let again =
            self.obstacles.need_another_look().then_some(if self.is_reloading { RELOAD_RECHECK } else { RECHECK });
        self.report(&before, status).await.map(|()| again)
    }

    async fn serve(&mut self, plan: &Plan, before: &Status, status: &mut Status) -> kube::Result<()> {
        let (sip, cluster) = (self.sip, self.cluster.owner.key.clone());
        let namespaces = sip.settings.namespaces(&cluster.namespace);
        let mut hosts = self.hosts(&namespaces).await?;
        hosts.extend(self.members_beyond(&namespaces, before).await?);
        let scene = Scene { cluster: &cluster, plan, hosts: &hosts, namespaces: &namespaces };
        let secrets = sip.secrets.read(scene.secrets(), &cluster, self.shell).await?;
        let mut roster = scene.roster(&secrets, before);

        self.label(&mut roster).await?;
        status.set_hosts(&roster);
        status.ssh_host_key = self.deploy(plan, &roster.kept, &secrets).await?;
        self.shrink(&roster, before).await?;
        self.explain(&roster);
        Ok(())
    }

    /// Moves each chosen host that it gets to those that are kept.
    async fn label(&mut self, roster: &mut Roster<'_>) -> kube::Result<()> {
        for member in roster.kept.iter().filter(|member| member.seat.duty == Duty::Active) {
            self.take(member.seat).await?;
        }
        for member in std::mem::take(&mut roster.chosen) {
            if !self.take(member.seat).await? {
                break;
            }
            roster.kept.push(member);
        }
        Ok(())
    }

    async fn shrink(&mut self, roster: &Roster<'_>, before: &Status) -> kube::Result<()> {
        // So that no two statuses ever list one host. Writing this one causes the next pass.
        if roster.surplus.iter().any(|host| before.host(&host.key).is_some()) {
            self.obstacles.add(Reason::Progressing, "releasing hosts");
            return Ok(());
        }
        // The next cluster to take a host must not get this one's clients.
        if self.is_reloading && !roster.surplus.is_empty() {
            return Ok(());
        }
        // Until the surplus is gone, a host that was active must not be mistaken for one of the standbys.
        if self.release(&roster.surplus, &hosts_digest(&roster.kept), Reason::UnableToApplyLabels).await? {
            let cluster = self.cluster.owner.key.clone();
            let is_old = |seat: &Seat<'_>| seat.host.claim(&cluster) == Claim::Ours;
            for seat in roster.kept.iter().map(|it| it.seat).filter(|seat| seat.duty == Duty::Standby && is_old(seat)) {
                self.take(seat).await?;
            }
        }
        Ok(())
    }

    fn explain(&mut self, roster: &Roster<'_>) {
        for shortfall in &roster.shortfalls {
            self.obstacles.add(Reason::Unschedulable, shortfall);
        }
        if !roster.shortfalls.is_empty() && self.sip.hosts.is_absent() {
            self.obstacles.add(Reason::Unschedulable, "this cluster has no kind BareMetalHost; install Metal3");
        }
        for (host, fault) in roster.kept.iter().filter_map(|member| Some((member.seat.host, member.fault.as_ref()?))) {
            self.obstacles.add(Reason::InfraServiceFailure, format!("host {}: {fault}", host.key));
        }
    }

    /// An invalid spec changes nothing. The last valid one is served on, so that a lost host's password is still withdrawn.
    fn plan(&mut self, before: &Status) -> Option<(Plan, Value)> {
        let (key, spec) = (&self.cluster.owner.key, &self.cluster.object["spec"]);
        let admission = admit(key, spec);
        match (&self.cluster.refusal, admission.plan) {
            (Some(refusal), _) => self.obstacles.add(Reason::RefNotPermitted, refusal.clone()),
            (None, Some(plan)) => return Some((plan, spec.clone())),
            (None, None) => self.obstacles.add(Reason::InvalidSpec, admission.findings.summary(10)),
        }
        let applied = before.applied.as_ref()?;
        Some((admit(key, applied).plan?, applied.clone()))
    }

    /// It may have changed while it waited its turn, and an old count could release a host.
    async fn is_current(&self) -> kube::Result<bool> {
        let key = &self.cluster.owner.key;
        let live = kinds::SIP_CLUSTER.metadata_within(&self.shell.client, &key.namespace).get_opt(&key.name).await?;
        let version = self.cluster.object["metadata"]["resourceVersion"].as_str();
        Ok(live.is_some_and(|live| live.metadata.resource_version.as_deref() == version))
    }
}
