//! What must be so before there is a pod.

use serde_json::Value;
use tombolo_api::{
    attachment::{CniConfig, NetworkId},
    infra::FALLBACK_NAMESPACE,
};

use super::blamed;
use crate::diagnosis::{
    evidence::Evidence,
    read::{Seen, is_denied, key_of},
    verdict::{Finding, State},
};

/// The reasons of `Ready` that belong to each link here.
pub const CONTROLLER: [&str; 2] = ["NotWatched", "AwaitingMigration"];
pub const SPEC: [&str; 5] = ["InvalidSpec", "UnsafeChange", "RefNotPermitted", "Deleting", "DeleteFailed"];
pub const ATTACHMENT: [&str; 2] = ["AttachmentNotFound", "AttachmentUnusable"];
pub const CLAIM: [&str; 1] = ["Conflict"];

fn is_up(deployment: &&Value) -> bool {
    deployment["status"]["readyReplicas"].as_i64() > Some(0) && deployment["spec"]["replicas"] != 0
}

pub fn is_down(controllers: &Seen<Vec<Value>>) -> Option<bool> {
    controllers.as_ref().ok().map(|all| !all.iter().any(|it| is_up(&it)))
}

/// Data planes go on without it, so on its own an outage is only a warning.
pub fn deployment(controllers: &Seen<Vec<Value>>) -> Finding {
    let all = match controllers {
        Ok(all) => all,
        // Few tenants may read the operator's namespace. An edit that it has not seen still shows.
        Err(why) if is_denied(why) => return Finding::ok(format!("going by the status, since {why}")),
        Err(why) => return Finding::unreadable(&format!("{why}, so a stale status would go unnoticed")),
    };
    let down = |fact: String| {
        Finding::amiss(State::Warning, "ControllerDown", format!("{fact}, so the status is stale and edits wait"))
    };
    match (all.iter().find(is_up), all.first()) {
        (Some(up), _) => Finding::ok(format!("Deployment {} is ready", key_of(up))),
        (None, Some(first)) => {
            let key = key_of(first);
            let target = format!("-n {} deployment/{}", key.namespace, key.name);
            if first["spec"]["replicas"] == 0 {
                down(format!("Deployment {key} is scaled to 0")).fix(format!("kubectl scale --replicas 1 {target}"))
            } else {
                down(format!("Deployment {key} has no ready pod")).fix(format!("see why: kubectl logs {target}"))
            }
        }
        (None, None) => {
            down("no controller is deployed".to_owned()).fix("install the chart, unless one runs elsewhere")
        }
    }
}

pub fn controller(evidence: &Evidence) -> Vec<Finding> {
    let (infra, deployment) = (&evidence.infra, deployment(&evidence.controllers));
    let lag = match deployment.state {
        _ if infra.is_observed() => return blamed(evidence, &CONTROLLER).into_iter().chain([deployment]).collect(),
        State::Warning => return vec![Finding { state: State::Broken, ..deployment }],
        _ if infra.status.observed_generation.is_none() => "the controller has not seen this Infra",
        _ => "the controller has not seen the last edit, so the status is stale",
    };
    let remedy =
        "try again in a moment; if it stays so, read the controller's log and check the chart's watchNamespaces";
    vec![Finding::amiss(State::Broken, "NotObserved", lag).fix(remedy), deployment]
}

pub fn spec(evidence: &Evidence) -> Vec<Finding> {
    let infra = &evidence.infra;
    // The controller may be of another release than this program, and its word counts.
    let own = infra.errors.as_ref().filter(|_| !infra.is_observed());
    let finding = match (blamed(evidence, &SPEC), own) {
        (Some(finding), _) if infra.is_terminating => finding,
        _ if infra.is_terminating => Finding::amiss(State::Broken, "Deleting", "the Infra is being deleted"),
        (Some(finding), _) => finding.fix(format!("kubectl edit -n {} infra/{}", infra.key.namespace, infra.key.name)),
        (None, Some(errors)) => Finding::amiss(State::Broken, "InvalidSpec", errors),
        (None, None) => Finding::ok(format!("generation {} is valid", infra.generation.unwrap_or_default())),
    };
    [finding].into_iter().chain(evidence.refusals.iter().map(|refusal| refusal.finding.clone())).collect()
}

pub fn attachment(evidence: &Evidence) -> Vec<Finding> {
    let Some(plan) = &evidence.infra.plan else { return vec![Finding::unreached("the spec cannot be read")] };
    let unusable = blamed(evidence, &["AttachmentUnusable"]);
    vec![match &evidence.attachment {
        Err(why) if is_denied(why) && evidence.infra.holds("Ready") => {
            Finding::ok(format!("{}, going by the status, since {why}", plan.attachment.name))
        }
        Err(why) => blamed(evidence, &ATTACHMENT).unwrap_or_else(|| Finding::unreadable(why)),
        Ok(None) => {
            let key = plan.attachment.key(&evidence.infra.key.namespace);
            let has_fallback = plan.attachment.namespace.is_none() && key.namespace != FALLBACK_NAMESPACE;
            let or = if has_fallback { format!(" or {FALLBACK_NAMESPACE}") } else { String::new() };
            let message = format!("no NetworkAttachmentDefinition {} in namespace {}{or}", key.name, key.namespace);
            Finding::amiss(State::Broken, "AttachmentNotFound", message)
                .fix("create it (that kind comes with Multus), or correct networkConfig.networkAttachmentDefinition")
        }
        Ok(Some(found)) => unusable.unwrap_or_else(|| match (found.config(), found.network()) {
            (CniConfig::Unreadable(why), _) => {
                Finding::amiss(State::Broken, "AttachmentUnusable", format!("{} cannot be used: {why}", found.key))
            }
            (_, NetworkId::Attachment(key)) => Finding::ok(key.to_string()),
            (_, link) => Finding::ok(format!("{}: {} on {link}", found.key, found.plugin().unwrap_or_default())),
        }),
    }]
}

/// The claims are in the operator's namespace, which few may read, so this goes by the status. A claim outlasts an
/// outage of the controller.
pub fn claim(evidence: &Evidence) -> Vec<Finding> {
    let is_stopped_short = blamed(evidence, &[&CONTROLLER[..], &SPEC, &ATTACHMENT].concat()).is_some();
    vec![match blamed(evidence, &CLAIM) {
        Some(conflict) => conflict.fix("disable the component in one of the two, or give one of them other addresses"),
        None if is_stopped_short || !evidence.infra.is_observed() => Finding::unreached("not checked for this spec"),
        None => Finding::ok("no other Infra has its addresses or its DHCP role"),
    }]
}
