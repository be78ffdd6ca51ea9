//! Applies the add-ons, prunes, and sees how their workloads fare.

use k8s_openapi::{
    api::apps::v1::{DaemonSet, Deployment},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, api::PostParams};
use serde::Deserialize;
use serde_json::Value;
use tombolo_api::{
    condition::Problem,
    kinds::{self, ResourceKind},
    meta::Meta,
    value::ObjectKey,
};
use tombolo_runtime::reconcile::{
    children::{ApplyError, explain, is_refusal},
    owner::Owner,
    pods::Rollout,
};

use super::observe::Addons;
use crate::network_addons::{render::Part, status::Progress};

impl Addons {
    /// One add-on's failure holds up no other.
    pub(super) async fn deploy(&self, owner: &Owner, parts: &[Part], progress: &mut Progress) -> kube::Result<()> {
        for part in parts {
            self.deploy_one(owner, part, progress).await?;
        }
        let is_wanted = |kind: ResourceKind, key: &ObjectKey| {
            parts.iter().flat_map(|part| &part.children).any(|child| child.kind == kind && child.key == *key)
        };
        match self.children.prune(owner, is_wanted).await {
            Err(error) if is_refusal(&error) => progress.problems.push(Problem::new("ApplyFailed", explain(&error))),
            outcome => outcome?,
        }
        Ok(())
    }

    async fn deploy_one(&self, owner: &Owner, part: &Part, progress: &mut Progress) -> kube::Result<()> {
        let component = part.component;
        progress.notes.extend(part.provider.as_ref().map(|provider| format!("{component} is left to {provider}")));
        let mut fail =
            |reason, message: &str| progress.problems.push(Problem::new(reason, format!("{component}: {message}")));
        let applied = match self.apply(owner, part).await {
            Ok(applied) => applied,
            Err(error) => {
                let reason = if matches!(error, ApplyError::NameTaken { .. }) { "NameTaken" } else { "ApplyFailed" };
                return error.into_refusal().map(|message| fail(reason, &message));
            }
        };
        for (child, live) in part.children.iter().zip(&applied) {
            let rollout = match child.kind {
                kinds::DAEMON_SET => Rollout::from(&DaemonSet::deserialize(live).unwrap_or_default()),
                kinds::DEPLOYMENT => Rollout::from(&Deployment::deserialize(live).unwrap_or_default()),
                _ => continue,
            };
            let name = format!("{} {}", child.kind.name, child.key.name);
            match rollout {
                Rollout::Done { pods: 0 } => {
                    fail("Unschedulable", &format!("no node suits {name}; see spec.placementConfiguration.workloads"));
                }
                Rollout::Done { .. } => {}
                Rollout::Unseen => progress.waiting.push(format!("{component}: {name} is starting")),
                Rollout::Underway { ready, wanted } => match self.diagnose(child, live).await? {
                    Some(problem) => fail(problem.reason, &problem.message),
                    None => progress.waiting.push(format!("{component}: {name} has {ready} of {wanted} pods ready")),
                },
            }
        }
        Ok(())
    }

    /// Returns each child as it then is.
    async fn apply(&self, owner: &Owner, part: &Part) -> Result<Vec<Value>, ApplyError> {
        for crd in &part.crds {
            let key = crd.metadata.key();
            if self.crds.iter().all(|cache| cache.get(&key).is_none()) {
                let failed = |error| ApplyError::Api { kind: kinds::CRD, key, source: Box::new(error) };
                self.create_crd(crd).await.map_err(failed)?;
            }
        }
        let mut applied = Vec::new();
        for child in &part.children {
            applied.push(self.children.apply(owner, child).await?);
        }
        Ok(applied)
    }

    /// Leaves one that exists as it is.
    async fn create_crd(&self, crd: &CustomResourceDefinition) -> kube::Result<()> {
        self.scope.context.metrics.writing(kinds::CRD, "create");
        match Api::all(self.scope.context.client.clone()).create(&PostParams::default(), crd).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            result => result.map(drop),
        }
    }
}
