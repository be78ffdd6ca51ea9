//! A line for each Infra, from its conditions alone.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::setup;
use crate::diagnosis::{
    evidence::Subject,
    gather::FleetEvidence,
    hosted::Refusal,
    verdict::{Finding, Fleet, State, Summary},
};

pub fn judge_fleet(evidence: &FleetEvidence) -> Fleet {
    let controller = setup::deployment(&evidence.controllers);
    let is_stale = setup::is_down(&evidence.controllers) == Some(true);
    let mut items: Vec<_> = evidence.infras.iter().map(|infra| summary(infra, is_stale)).collect();
    evidence.refusals.iter().for_each(|refusal| add_refusal(&mut items, refusal));
    let state = items.iter().map(|item| item.finding.state).fold(controller.state, State::max);
    Fleet { state, controller, items }
}

/// To the line of the cluster's Infra, unless that has worse to tell. With no such line, the cluster gets its own.
fn add_refusal(items: &mut Vec<Summary>, Refusal { cluster, infra, finding }: &Refusal) {
    let key = infra.as_ref().unwrap_or(cluster);
    match items.iter_mut().find(|item| item.namespace == key.namespace && item.name == key.name) {
        Some(item) if item.finding.state >= finding.state => {}
        Some(item) => item.finding = finding.clone(),
        None => {
            let (namespace, name) = (cluster.namespace.clone(), cluster.name.clone());
            items.push(Summary { namespace, name, cidr: None, pool: None, finding: finding.clone() });
        }
    }
}

fn summary(infra: &Subject, is_stale: bool) -> Summary {
    let conditions = infra.status.conditions.iter().flatten();
    let amiss = conditions.filter(|it| it.status == "False" || it.reason == "NearlyFull").map(graded);
    let amiss = amiss.filter(|it| it.state > State::Ok);
    let finding = match (amiss.min_by_key(|it| std::cmp::Reverse(it.state)), infra.status.condition("Ready")) {
        _ if !infra.is_observed() => {
            Finding::amiss(State::Broken, "NotObserved", "the controller has not seen this spec")
        }
        (Some(broken), _) if broken.state == State::Broken => broken,
        (None, Some(ready)) if !is_stale => Finding::of(State::Ok, ready),
        (Some(warning), _) if !is_stale => warning,
        _ => Finding::amiss(State::Unknown, "Stale", "no controller keeps its status up to date"),
    };
    Summary {
        namespace: infra.key.namespace.clone(),
        name: infra.key.name.clone(),
        cidr: infra.served().map(|plan| plan.subnet),
        pool: infra.status.pool.clone(),
        finding,
    }
}

/// Whether a condition that is amiss keeps VMs from being served.
pub fn graded(condition: &Condition) -> Finding {
    // That is so on a VLAN that has no VM yet.
    if condition.reason == "NoOneHeard" {
        return Finding::of(State::Ok, condition);
    }
    let is_mild = matches!(condition.type_.as_str(), "Isolated" | "Redundant")
        || matches!(condition.reason.as_str(), "NearlyFull" | "UpstreamDown" | "SharedWithOtherServer");
    Finding::of(if is_mild { State::Warning } else { State::Broken }, condition)
}
