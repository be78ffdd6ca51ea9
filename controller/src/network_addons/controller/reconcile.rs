//! default, validate, check the change, render, apply, prune, status.

use std::time::Duration;

use jiff::Timestamp;
use kube::api::PostParams;
use serde::Deserialize;
use serde_json::{Value, json};
use tombolo_api::{dataplane::short_hash, field::ErrorKind, value::ObjectKey};
use tombolo_runtime::{
    cluster::{Apis, Object, kinds::ResourceKind},
    reconcile::{
        children::{ApplyError, Rendered, explain, is_refusal},
        legacy::{Shell, Stored},
        legacy_health::{Problem, Rollout},
        owner::Owner,
        queue::Action,
    },
};

use super::Addons;
use crate::network_addons::{
    admit::{Admission, AdmissionContext, admit},
    kinds,
    render::{self, Part},
    status::{Container, Progress, Status},
};

/// A refusal, an Event and a pod's being overdue can come with no change that we watch.
const RECHECK: Duration = Duration::from_secs(10);

pub async fn reconcile(mut config: Stored, addons: &Addons, shell: &Shell) -> kube::Result<Action> {
    // The garbage collector removes the children.
    if config.is_terminating {
        return Ok(None);
    }
    let before = Status::deserialize(&config.object["status"]).unwrap_or_default();
    let pod_using_multus = addons.pod_using_multus(&before);
    let circumstances = AdmissionContext {
        pod_using_multus: pod_using_multus.clone(),
        platform: addons.platform(),
        // The same for each try, until the range has been written.
        seed: u64::from_str_radix(&short_hash(config.owner.uid.as_bytes()), 16).unwrap_or_default(),
        ..AdmissionContext::of(&config.object)
    };
    let admission = admit(&config.object, &circumstances);
    let mut progress = Progress { pod_using_multus, ..Progress::default() };
    if let Some(plan) = admission.plan() {
        let parts = render::render(&config.owner, plan, &addons.facts(), &addons.settings);
        for part in &parts {
            addons.deploy(&config.owner, part, &mut progress, shell).await?;
        }
        let children = || parts.iter().flat_map(|part| &part.children);
        let is_wanted =
            |kind: ResourceKind, key: &ObjectKey| children().any(|child| child.kind == kind && child.key == *key);
        match addons.children.prune(&config.owner, is_wanted).await {
            Err(error) if is_refusal(&error) => {
                progress.faults.push(Problem { reason: "ApplyFailed", message: explain(&error) })
            }
            outcome => outcome?,
        }
        progress.applied = Some((admission.spec.clone(), children().flat_map(Container::all_of).collect()));
    } else {
        let reason = if admission.findings.has(ErrorKind::Unsafe) { "UnsafeChange" } else { "InvalidSpec" };
        progress.faults.push(Problem { reason, message: admission.findings.summary(10) });
    }
    let again = (!progress.waiting.is_empty() || !progress.faults.is_empty()).then_some(RECHECK);
    let status = before.next(progress, config.generation, &addons.settings.operator_version, Timestamp::now());
    if status != before {
        shell.writer.set_status(&config.owner, &mut config.revision, json!(status)).await?;
    }
    write_range(&mut config, &admission, shell).await.map(|()| again)
}

/// For a config that was stored without the webhook. A backup that omits the status must still have the range.
async fn write_range(config: &mut Stored, admission: &Admission, shell: &Shell) -> kube::Result<()> {
    let pool = json!(admission.spec.kube_mac_pool);
    if admission.plan().is_none() || config.object["spec"]["kubeMacPool"] == pool {
        return Ok(());
    }
    shell.writer.set_default(&config.owner, &mut config.revision, "/spec/kubeMacPool", pool).await
}

impl Addons {
    /// One add-on's failure holds up no other.
    async fn deploy(&self, owner: &Owner, part: &Part, progress: &mut Progress, shell: &Shell) -> kube::Result<()> {
        let component = part.component;
        progress.notes.extend(part.provider.as_ref().map(|provider| format!("{component} is left to {provider}")));
        let mut fail = |reason, message: &str| {
            progress.faults.push(Problem { reason, message: format!("{component}: {message}") })
        };
        let workloads = match self.apply(owner, part, shell).await {
            Ok(workloads) => workloads,
            Err(error) => {
                let reason = if matches!(error, ApplyError::NameTaken { .. }) { "NameTaken" } else { "ApplyFailed" };
                return error.into_refusal().map(|message| fail(reason, &message));
            }
        };
        for (workload, live) in workloads {
            let name = format!("{} {}", workload.kind.name, workload.key.name);
            match Rollout::of(&live) {
                Rollout::Done { pods: 0 } => {
                    fail("Unschedulable", &format!("no node suits {name}; see spec.placementConfiguration.workloads"));
                }
                Rollout::Done { .. } => {}
                Rollout::Unseen => progress.waiting.push(format!("{component}: {name} is starting")),
                Rollout::Underway { ready, wanted } => match self.fault_of(workload, &live, shell).await? {
                    Some(fault) => fail(fault.reason, &fault.message),
                    None => progress.waiting.push(format!("{component}: {name} has {ready} of {wanted} pods ready")),
                },
            }
        }
        Ok(())
    }

    /// Returns each workload, and what it then is.
    async fn apply<'a>(
        &self,
        owner: &Owner,
        part: &'a Part,
        shell: &Shell,
    ) -> Result<Vec<(&'a Rendered, Value)>, ApplyError> {
        for crd in &part.crds {
            let key = ObjectKey::of(crd, "");
            if self.crds.iter().all(|cache| cache.get(&key).is_none()) {
                create(crd, shell).await.map_err(|error| ApplyError::Api {
                    kind: kinds::CRD,
                    key,
                    source: error.into(),
                })?;
            }
        }
        let mut workloads = Vec::new();
        for child in &part.children {
            let live = self.children.apply(owner, child).await?;
            workloads.extend([kinds::DAEMON_SET, kinds::DEPLOYMENT].contains(&child.kind).then_some((child, live)));
        }
        Ok(workloads)
    }
}

/// Leaves a CRD that exists as it is.
async fn create(crd: &Value, shell: &Shell) -> kube::Result<()> {
    shell.metrics.writing(kinds::CRD, "create");
    let crd = Object::deserialize(crd).map_err(kube::Error::SerdeError)?;
    match kinds::CRD.everywhere(&shell.client).create(&PostParams::default(), &crd).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        result => result.map(drop),
    }
}
