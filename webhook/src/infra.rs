//! The review of an Infra.

use serde::Deserialize;
use serde_json::Value;
use tombolo_api::{
    field::Findings,
    grant::Grants,
    infra::{
        Admission, Authorship, Candidate, Claim, Offline, admit, empty_blocks, last_applied, paths, warn_of_references,
    },
};
use tombolo_cluster::kinds::INFRA;

use crate::{
    cluster::{Cluster, View},
    records::Outcome,
    review::{Phase, Request, Verdict},
    rights::{Before, Checked, Requester},
};

pub async fn review(
    phase: Phase,
    request: &Request,
    object: &Value,
    cluster: Option<&Cluster>,
) -> Result<Verdict, kube::Error> {
    let namespace = request.namespace.as_deref().unwrap_or("default");
    let mut new = Candidate::from_cluster(object, namespace);
    // Client-side apply drops an empty block, and only its copy of the file shows it. A restored object has such a copy
    // too, beside a spec with defaults.
    let is_being_applied = |file: &Value| match &request.old_object {
        Some(old) => last_applied(old).as_ref() != Some(file),
        None => {
            let mut sent = Value::Null;
            json_patch::merge(&mut sent, &file["spec"]);
            sent == object["spec"]
        }
    };
    let file = last_applied(object).filter(is_being_applied);
    for fault in file.iter().flat_map(|file| empty_blocks(&file["spec"])) {
        new.faults.extend((!new.faults.contains(&fault)).then_some(fault));
    }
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
    if request.new_spec().is_none() {
        // Like any annotation, an approval can be set on an invalid object.
        (admission.findings, admission.conflicts) = (Findings::default(), Vec::new());
    }
    if let Some(view) = &view {
        let Checked { grants, has_new, .. } = check_in_cluster(&mut admission, &new, request, view).await?;
        if admission.findings.errors.is_empty() {
            view.cluster.recorder.record(INFRA, request, Outcome { object: new.key.clone(), grants, has_new }).await?;
        }
    }
    Ok(Verdict::Judged { name: new.key.name, findings: admission.findings })
}

async fn check_in_cluster(
    admission: &mut Admission,
    new: &Candidate,
    request: &Request,
    view: &View<'_>,
) -> Result<Checked, kube::Error> {
    let Some(plan) = &admission.draft else { return Ok(Checked::default()) };
    let (home, requester) = (&new.key.namespace, Requester::new(view.cluster, &request.user_info));
    let grants = &grants_of(request.old_object.as_ref());
    let before = Before { plan: admission.old_draft.as_ref(), grants, is_approval: request.is_approval() };
    let mut checked = requester.check(plan, &before, home).await?;
    let refused = std::mem::take(&mut checked.errors);
    // What exists, and who else is on a network, is not for someone who may not refer to it.
    if refused.is_empty() {
        warn_of_references(plan, home, view, &mut admission.findings);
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
    // The controller's Infra follows its cluster, whose annotations were checked against it.
    let (claim, old_claim) = (Claim::of(plan), admission.old_draft.as_ref().and_then(Claim::of));
    for (_, guest) in view.cluster.hosted.group(&new.key.to_string()).iter().filter(|_| !requester.is_trusted()) {
        let was_clear = old_claim.as_ref().is_none_or(|old| guest.0.apps_address_error(old).is_none());
        admission.findings.errors.extend(claim.as_ref().filter(|_| was_clear).and_then(|it| guest.0.infra_error(it)));
    }
    admission.findings.errors.extend(refused);
    Ok(checked)
}

pub fn grants_of(stored: Option<&Value>) -> Grants {
    stored.and_then(|infra| Grants::deserialize(&infra["status"]["grants"]).ok()).unwrap_or_default()
}
