//! Keeps an edit from ending a pod whose successor the namespace would refuse.

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::{Api, api::PostParams};

use super::Change;
use crate::infra::{
    controller::{Infra, Scope},
    observe::Member,
    problem::{self, Stop},
    render::{self, Link, Purpose},
};

/// A new address or availability replaces the pods with no trial, so the API server is asked first.
pub async fn check(infra: &Infra, change: &Change<'_>, scope: &Scope<'_>) -> Result<(), Stop> {
    let (Scope { controller, observed, .. }, owner) = (scope, &infra.owner);
    let Some(running) = observed.applied_template().filter(|_| observed.pods.iter().any(Member::serves)) else {
        return Ok(());
    };
    let had = Vec::from_iter(capabilities(&running.spec));
    if render::capabilities(change.plan).iter().all(|wanted| had.contains(wanted)) {
        return Ok(());
    }
    let link = Link::unaddressed(owner, Purpose::Trial, &change.attachment, change.link.tuning);
    let pod = render::trial(owner, change.plan, &link, &controller.settings).pod;
    let pods: Api<Pod> = Api::namespaced(controller.context.client.clone(), &owner.key.namespace);
    match pods.create(&PostParams { dry_run: true, ..PostParams::default() }, &pod).await {
        // Any other refusal, such as a quota's, may be only of the one pod more.
        Err(kube::Error::Api(status)) if status.code < 500 => {
            problem::unprivileged(&status.message).map_or(Ok(()), |problem| Err(problem.into()))
        }
        outcome => outcome.map(drop).map_err(Stop::Api),
    }
}

fn capabilities(pod: &Option<PodSpec>) -> impl Iterator<Item = &str> {
    let containers = pod.iter().flat_map(|pod| &pod.containers);
    let added = containers.filter_map(|it| it.security_context.as_ref()?.capabilities.as_ref()?.add.as_ref());
    added.flatten().map(String::as_str)
}
