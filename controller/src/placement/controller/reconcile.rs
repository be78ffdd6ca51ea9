//! default, validate, check the change, gather, sync the schema, roll out, register, prune, status.

use std::time::Duration;

use jiff::Timestamp;
use kube::runtime::events::EventType;
use serde::Deserialize;
use serde_json::json;
use tombolo_api::field::ErrorKind;
use tombolo_runtime::reconcile::{
    children::{explain, is_refusal},
    legacy::{Shell, Stored},
    legacy_health::text,
    queue::Action,
    writer::Revision,
};

use super::{Placements, gather::Gathered, pass::Pass, register::Serving, withdraw::Withdrawal};
use crate::placement::{
    admit::{admit, change},
    keystone::{CLUSTER_ANNOTATION, Cluster},
    kinds,
    plan::Mode,
    render::{Config, Renderer, operators},
    schema,
    status::{DatabaseInUse, PROGRESSING, Progress, Status, Step, fault},
};

/// Held while Keystone may have endpoints that we put there ourselves.
const FINALIZER: &str = "hostedcluster.densityops.com/keystone-endpoints";
/// A quota, a policy or a missing kind can be mended with no change that we watch.
const RECHECK: Duration = Duration::from_secs(10);

pub async fn reconcile(stored: Stored, all: &Placements, shell: &Shell) -> kube::Result<Action> {
    let Stored { owner, mut revision, generation, is_terminating, object, .. } = stored;
    let cluster = Cluster::new(all.cluster_id(shell).await?, &object);
    let pass = Pass { owner: &owner, object: &object, cluster, all, shell };
    let before = Status::deserialize(&object["status"]).unwrap_or_default();
    let mut progress = Progress::after(&before);
    pass.observe(&mut progress.status);

    let admission = admit(&owner.key, &object, Some(&object));
    let plan = admission.plan().filter(|_| !is_terminating);
    let is_gone = async {
        pass.keep_keystone_service().await?;
        if let Some(plan) = plan {
            pass.serve(Renderer { owner: &owner, plan, settings: &all.settings }, &mut revision, &mut progress).await?;
        } else if is_terminating {
            let Some(waiting) = pass.leave(&before, &mut revision).await? else { return Ok(true) };
            progress.refusal = Some(fault("Deleting", waiting));
        } else {
            let reason = if admission.findings.has(ErrorKind::Unsafe) { "UnsafeChange" } else { "InvalidSpec" };
            progress.refusal = Some(fault(reason, admission.findings.summary(10)));
        }
        Ok(false)
    };
    match is_gone.await {
        Ok(true) => return Ok(None),
        Ok(false) => {}
        Err(error) if is_refusal(&error) => progress.refusal = Some(fault("ApplyFailed", explain(&error))),
        Err(error) => return Err(error),
    }

    let is_listed =
        [Step::KeystoneService, Step::KeystoneEndpoints].iter().all(|it| progress.steps.get(it) == Some(&Ok(())));
    let status = progress.finish(generation, Timestamp::now());
    if status != before && shell.writer.set_status(&owner, &mut revision, json!(status)).await? {
        pass.announce(&before, &status).await;
    }
    // Written down, so that an upgrade of the operator migrates nobody's database.
    if plan.is_some_and(|plan| plan.image.is_none()) {
        let image = json!(all.settings.placement_image);
        shell.writer.set_default(&owner, &mut revision, "/spec/containerImage", image).await?;
    }
    // Another cluster's name stays until all that it made in Keystone has been taken over.
    if plan.is_some() && (is_listed || pass.cluster.restored_from.is_none()) {
        pass.record_cluster(&mut revision).await?;
    }
    Ok(status.ready().is_none_or(|ready| ready.status != "True").then_some(RECHECK))
}

impl Pass<'_> {
    /// Until the schema suits the image, the running pods and their password stay as they are.
    async fn serve(&self, render: Renderer<'_>, revision: &mut Revision, progress: &mut Progress) -> kube::Result<()> {
        progress.record(Step::Services, self.expose(render).await)?;
        let Some(gathered) = self.gather(render, progress).await? else { return Ok(()) };
        let database = &gathered.inputs.database;
        let in_use =
            DatabaseInUse { instance: render.plan.mode.instance().map(str::to_owned), address: database.address() };
        let before = progress.status.database.as_ref();
        if let Some(error) = before.and_then(|before| change::check_address(before, &in_use, self.object)) {
            progress.note::<()>(Step::Database, Err(fault("UnsafeChange", error.to_string())));
            return Ok(());
        }

        let (config, schema) =
            (Config::new(render.plan, &gathered.inputs), schema::hash(render.image(), &in_use.address));
        let synced = progress.status.hashes().dbsync.clone();
        if progress.record(Step::Schema, self.sync(render, &config, &schema, synced.as_deref()).await)?.is_none() {
            return Ok(());
        }
        self.prune(render, synced.as_ref() == Some(&schema)).await?;
        let status = &mut progress.status;
        (status.database, status.database_hostname) = (Some(in_use), Some(database.host.clone()));
        status.hashes().dbsync = Some(schema);

        let rollout = self.roll_out(render, &config, status).await;
        let is_rolled_out = progress.record(Step::Deployment, rollout)?.is_some();
        if is_rolled_out {
            progress.note(Step::Attachments, self.check_addresses(&render.plan.attachments));
        }
        let serving = Serving {
            has_begun: is_rolled_out || progress.status.ready_count > Some(0),
            is_left_to_old_pods: !is_rolled_out && self.has_only_old_pods(&config),
        };
        self.list_in_keystone(render, &gathered, serving, revision, progress).await
    }

    async fn list_in_keystone(
        &self,
        render: Renderer<'_>,
        Gathered { inputs, access }: &Gathered,
        serving: Serving,
        revision: &mut Revision,
        progress: &mut Progress,
    ) -> kube::Result<()> {
        if let (Mode::Direct { keystone_secret, .. }, Some(access)) = (&render.plan.mode, access) {
            // As it goes, the Keystone operator deletes the endpoints, whoever made them.
            if self
                .owner
                .legacy_made(&self.all.children.legacy_get(kinds::KEYSTONE_ENDPOINT, &render.beside(operators::NAME)))
            {
                let message = "waiting for the Keystone operator to remove its KeystoneEndpoint";
                progress.note::<()>(Step::KeystoneService, Err(fault("WaitingForKeystone", message)));
                return Ok(());
            }
            self.shell.writer.set_finalizer(self.owner, revision, FINALIZER, true).await?;
            progress.status.keystone_secret = Some(keystone_secret.clone());
            return self.register(render, inputs, access, serving, progress).await;
        }
        // It has come from direct mode.
        if revision.has_finalizer(FINALIZER) {
            match self.withdraw(&progress.status).await? {
                Withdrawal::Underway => {
                    progress.note::<()>(Step::KeystoneService, Err(fault(PROGRESSING, "removing the old endpoints")));
                    return Ok(());
                }
                Withdrawal::Failing(fault) | Withdrawal::Impossible(fault) => self.give_up(&fault.message).await,
                Withdrawal::Done => {}
            }
            for login in self.logins().await? {
                self.delete_login(render, &login).await?;
            }
            self.release(revision).await?;
        }
        progress.status.keystone_secret = None;
        self.ask_operator(render, inputs, serving, progress).await
    }

    async fn record_cluster(&self, revision: &mut Revision) -> kube::Result<()> {
        let mut annotations = self.object["metadata"]["annotations"].clone();
        if annotations[CLUSTER_ANNOTATION] == self.cluster.id {
            return Ok(());
        }
        json_patch::merge(&mut annotations, &json!({CLUSTER_ANNOTATION: self.cluster.id}));
        self.shell.writer.set_default(self.owner, revision, "/metadata/annotations", annotations).await
    }

    /// Says what the deletion waits for, if anything. The garbage collector removes the children.
    async fn leave(&self, status: &Status, revision: &mut Revision) -> kube::Result<Option<String>> {
        if revision.has_finalizer(FINALIZER) {
            let since = text(&self.object["metadata"]["deletionTimestamp"]).parse::<Timestamp>().ok();
            let deadline = since.and_then(|since| since.checked_add(self.all.settings.keystone_deletion_timeout).ok());
            let open_until = deadline.filter(|deadline| Timestamp::now() < *deadline);
            match (self.withdraw(status).await?, open_until) {
                // Even past the deadline, which may have gone by while the controller was down. A talk takes a minute at most.
                (Withdrawal::Underway, _) => return Ok(Some("removing the endpoints from Keystone".to_owned())),
                (Withdrawal::Failing(fault), Some(deadline)) => {
                    return Ok(Some(format!("trying until {deadline} to remove the endpoints: {}", fault.message)));
                }
                (Withdrawal::Failing(fault) | Withdrawal::Impossible(fault), _) => self.give_up(&fault.message).await,
                (Withdrawal::Done, _) => {}
            }
        }
        self.release(revision).await.map(|()| None)
    }

    async fn release(&self, revision: &mut Revision) -> kube::Result<()> {
        self.shell.writer.set_finalizer(self.owner, revision, FINALIZER, false).await?;
        self.all.registrar.forget(self.owner);
        self.all.mover.forget(self.owner);
        Ok(())
    }

    /// An Event for each new reason of `Ready`, but for those that pass by themselves.
    async fn announce(&self, before: &Status, now: &Status) {
        let Some(ready) = now.ready().filter(|now| before.ready().is_none_or(|old| old.reason != now.reason)) else {
            return;
        };
        match ready.reason.as_str() {
            PROGRESSING | "Deleting" => {}
            "Ready" | "WaitingForDatabase" | "WaitingForKeystone" | "WaitingForLoadBalancer" => {
                self.tell(EventType::Normal, &ready.reason, &ready.message).await
            }
            reason => self.tell(EventType::Warning, reason, &ready.message).await,
        }
    }
}
