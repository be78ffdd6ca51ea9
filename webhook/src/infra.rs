//! The review of an Infra.

use serde_json::Value;
use tombolo_api::infra::{Admission, Authorship, Candidate, Offline, admit, paths};

use crate::{
    cluster::{Cluster, View},
    references,
    review::{Phase, Request, Verdict},
    rights::Requester,
};

pub async fn review(
    phase: Phase,
    request: &Request,
    object: &Value,
    cluster: Option<&Cluster>,
) -> Result<Verdict, kube::Error> {
    let namespace = request.namespace.as_deref().unwrap_or("default");
    let new = Candidate::from_cluster(object, namespace);
    let old = request.old_object.as_ref().map(|old| Candidate::from_cluster(old, namespace));
    // What reaches /validate is stored as it is, so none of it may be set aside as an earlier default.
    let authorship = if phase == Phase::Mutate { Authorship::of(object) } else { Authorship::All };
    let view = match cluster {
        Some(cluster) => Some(cluster.view_for(&new).await?),
        None => None,
    };
    let mut admission = match &view {
        Some(view) => admit(&new, old.as_ref(), &authorship, view),
        None => admit(&new, old.as_ref(), &authorship, &Offline),
    };
    // The schema is checked between the two webhooks, and would refuse a fault without our other findings.
    if phase == Phase::Mutate && new.faults.is_empty() {
        return Ok(Verdict::Patch(admission.patch(&new)));
    }
    if let Some(view) = &view {
        check_in_cluster(&mut admission, &new, &Requester::new(view.cluster, &request.user_info), view).await?;
    }
    Ok(Verdict::Judged { name: new.key.name, findings: admission.findings })
}

async fn check_in_cluster(
    admission: &mut Admission,
    new: &Candidate,
    requester: &Requester<'_>,
    view: &View<'_>,
) -> Result<(), kube::Error> {
    let Some(plan) = &admission.draft else { return Ok(()) };
    let home = &new.key.namespace;
    let refused = requester.check(plan, admission.old_draft.as_ref(), home).await?;
    // What exists, and who else is on a network, is not for someone who may not refer to it.
    if refused.is_empty() {
        references::warn(plan, home, view, &mut admission.findings);
    }
    if refused.iter().all(|error| error.path != paths::ATTACHMENT) {
        for (neighbour, collision) in &admission.conflicts {
            let may_see = requester.may_read(neighbour).await?;
            let other = if may_see { format!("Infra {neighbour}") } else { "another Infra".to_owned() };
            admission.findings.errors.push(collision.error(&other));
        }
    } else {
        admission.findings.errors.retain(|error| error.path != paths::ATTACHMENT);
    }
    admission.findings.errors.extend(refused);
    Ok(())
}
