//! Makes the cluster match the rendering. The kind asks no rights of its author, so there are none to check.

mod deploy;
mod observe;
mod projections;

pub use observe::Addons;
use serde_json::Value;
use tombolo_api::{
    condition::Problem,
    dataplane::short_hash,
    field::ErrorKind,
    kinds::{self, ResourceKind},
    network_addons::{Admission, AdmissionContext, Status, admit},
    value::ObjectKey,
};
use tombolo_runtime::reconcile::driver::{Context, Controller, RECHECK, Report, Stored};

use crate::network_addons::{
    render::render,
    status::{Progress, containers},
};

impl Controller for Addons {
    const KIND: ResourceKind = kinds::NETWORK_ADDONS_CONFIG;

    type Object = Value;
    type Status = Status;

    fn decode(_: &ObjectKey, object: &Value) -> Value {
        object.clone()
    }

    fn context(&self) -> &Context {
        &self.scope.context
    }

    fn is_synced(&self) -> bool {
        self.has_listed_all()
    }

    async fn reconcile(&self, config: &mut Stored<Self>) -> kube::Result<Report<Self>> {
        let mut progress = Progress { pod_using_multus: self.pod_using_multus(&config.status), ..Progress::default() };
        let admission = self.admit(config, progress.pod_using_multus.clone());
        if let Some(plan) = admission.plan() {
            let parts = render(&config.owner, plan, &self.render_inputs(), &self.settings);
            self.deploy(&config.owner, &parts, &mut progress).await?;
            let containers = parts.iter().flat_map(|part| &part.children).flat_map(containers).collect();
            progress.applied = Some((admission.spec, containers));
        } else {
            let reason = if admission.findings.has(ErrorKind::Unsafe) { "UnsafeChange" } else { "InvalidSpec" };
            progress.problems.push(Problem::new(reason, admission.findings.summary(10)));
        }
        // A refusal, an Event and a pod's being overdue can come with no change that we watch.
        let action = (!progress.waiting.is_empty() || !progress.problems.is_empty()).then_some(RECHECK);
        let status = progress.into_status(&config.status, config.generation, &self.settings.operator_version);
        Ok(Report { status, action })
    }

    async fn blocked(&self, config: &Stored<Self>, why: Problem) -> kube::Result<Status> {
        let pod_using_multus = self.pod_using_multus(&config.status);
        let progress = Progress { problems: vec![why], pod_using_multus, ..Progress::default() };
        Ok(progress.into_status(&config.status, config.generation, &self.settings.operator_version))
    }

    /// Gives a config that was stored without the webhook its range. A backup that omits the status must still have it.
    async fn reported(&self, config: &mut Stored<Self>) -> kube::Result<()> {
        let admission = self.admit(config, config.status.pod_using_multus.clone());
        let pool = serde_json::to_value(&admission.spec.kube_mac_pool).map_err(kube::Error::SerdeError)?;
        if admission.plan().is_none() || config.object["spec"]["kubeMacPool"] == pool {
            return Ok(());
        }
        self.context().writer.set_default(&config.owner, &mut config.revision, "/spec/kubeMacPool", pool).await
    }
}

impl Addons {
    fn admit(&self, config: &Stored<Self>, pod_using_multus: Option<String>) -> Admission {
        // The same for each try, until the range has been written.
        let seed = u64::from_str_radix(&short_hash(config.owner.uid.as_bytes()), 16).unwrap_or_default();
        let stored = AdmissionContext::of(&config.object);
        admit(&config.object, &AdmissionContext { pod_using_multus, platform: self.platform(), seed, ..stored })
    }
}
