//! The pods, and whether one holds the addresses.

use serde_json::Value;
use tombolo_api::{
    dataplane::{Config, Fault, FaultReason, Report},
    infra::Availability,
};

use super::{blamed, setup};
use crate::diagnosis::{
    evidence::Evidence,
    read::key_of,
    verdict::{Finding, State},
};

const ADDRESSES: [&str; 2] = ["NetworkSetupFailed", "AddressMissing"];
/// Faults of one component, which its own link tells.
const COMPONENTS: [&str; 2] = ["ListenFailed", "LedgerUnavailable"];

/// The pod that serves.
pub struct Holder<'a> {
    pub name: String,
    pub report: &'a Report,
    pub config: &'a Config,
    pub is_current: bool,
}

fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// Each pod that has a report of its own, and not an earlier namesake's.
fn reporting(evidence: &Evidence) -> Result<Vec<(&Value, &Report)>, Finding> {
    let pods = evidence.pods.as_ref().map_err(|why| Finding::unreadable(why))?;
    let reports = &evidence.exchange.as_ref().map_err(|why| Finding::unreadable(why))?.reports;
    let report = |pod: &Value| reports.iter().find(|report| pod["metadata"]["uid"] == report.pod_uid);
    Ok(pods.iter().filter_map(|pod| Some((pod, report(pod)?))).collect())
}

/// The error is the finding for a link that needs one.
pub fn holder(evidence: &Evidence) -> Result<Holder<'_>, Finding> {
    let active = reporting(evidence)?.into_iter().find(|(pod, report)| is_ready(pod) && report.active);
    let config = evidence.exchange.as_ref().ok().and_then(|exchange| exchange.config.as_ref());
    let ((pod, report), (config, hash)) = active.zip(config).ok_or_else(|| Finding::unreached("no pod serves"))?;
    Ok(Holder { name: key_of(pod).name, report, config, is_current: report.config_hash == *hash })
}

pub fn reported(fault: &Fault) -> Finding {
    Finding::amiss(State::Broken, &format!("{:?}", fault.reason), &fault.message)
}

/// What the pods say of their addresses, or else the controller.
fn address_faults(evidence: &Evidence) -> Vec<Finding> {
    let faults = reporting(evidence).unwrap_or_default().into_iter().flat_map(|(_, report)| &report.faults);
    let own: Vec<_> = faults.filter(|fault| fault.reason == FaultReason::AddressMissing).map(reported).collect();
    if own.is_empty() { blamed(evidence, &ADDRESSES).into_iter().collect() } else { own }
}

pub fn pod(evidence: &Evidence) -> Vec<Finding> {
    let infra = &evidence.infra;
    let elsewhere = [&setup::CONTROLLER[..], &setup::SPEC, &setup::ATTACHMENT, &setup::CLAIM, &ADDRESSES, &COMPONENTS];
    let holder = holder(evidence).ok();
    // A reason that a later release adds ends up here too.
    let ready = infra.failing("Ready").filter(|ready| !elsewhere.concat().contains(&ready.reason.as_str()));
    let is_passing = holder.is_some() && ready.is_some_and(|ready| ready.reason == "Progressing");
    let state = if is_passing { State::Warning } else { State::Broken };
    let mut parts: Vec<_> = ready.map(|ready| Finding::of(state, ready)).into_iter().collect();
    let pods = match &evidence.pods {
        Ok(pods) => pods,
        Err(why) => return parts.into_iter().chain([Finding::unreadable(why)]).collect(),
    };
    let lacks_addresses = !address_faults(evidence).is_empty();
    let is_any_ready = pods.iter().any(is_ready);
    for pod in pods {
        let key = key_of(pod);
        let node = pod["spec"]["nodeName"].as_str().map(|node| format!(" on node {node}")).unwrap_or_default();
        parts.push(if is_ready(pod) {
            Finding::ok(format!("{} runs{node}", key.name))
        } else if lacks_addresses {
            Finding::amiss(State::Warning, "PodNotReady", format!("{}{node} waits for its addresses", key.name))
        } else {
            let state = if is_any_ready { State::Warning } else { State::Broken };
            Finding::amiss(state, "PodNotReady", format!("{}{node} is not ready", key.name))
                .fix(format!("see why: kubectl describe -n {} pod/{}", key.namespace, key.name))
        });
    }
    if pods.is_empty() && parts.is_empty() {
        let workload = infra.child(|names| names.base.clone());
        parts.push(match blamed(evidence, &elsewhere.concat()).is_some() || !infra.is_observed() {
            true => Finding::unreached("none is made until the links above are well"),
            false => Finding::amiss(State::Broken, "PodMissing", "there is no pod")
                .fix(format!("see why: kubectl describe -n {} statefulset/{}", workload.namespace, workload.name)),
        });
    }
    if let Some(holder) = holder {
        let general = holder.report.faults.iter().filter(|it| it.component.is_none());
        parts.extend(general.filter(|it| it.reason != FaultReason::AddressMissing).map(reported));
        let outdated = format!("{} has not loaded the current configuration", holder.name);
        parts.extend((!holder.is_current).then(|| Finding::amiss(State::Warning, "ConfigOutdated", outdated)));
        let is_alone =
            infra.served().is_some_and(|it| it.availability == Availability::ActiveStandby) && pods.len() < 2;
        let alone = is_alone.then(|| Finding::amiss(State::Warning, "NoStandby", "there is no standby"));
        parts.extend(infra.failing("Redundant").map(|it| Finding::of(State::Warning, it)).or(alone));
    }
    parts
}

pub fn addresses(evidence: &Evidence) -> Vec<Finding> {
    let faults = address_faults(evidence);
    let holder = match holder(evidence) {
        Ok(holder) => holder,
        Err(_) if !faults.is_empty() => return faults,
        Err(_) if reporting(evidence).is_ok() && evidence.pods.iter().flatten().any(is_ready) => {
            let key = evidence.infra.child(|names| names.base.clone());
            let logs = format!("see why: kubectl logs -n {} statefulset/{}", key.namespace, key.name);
            return vec![Finding::amiss(State::Broken, "NoHolder", "no pod reports that it holds them").fix(logs)];
        }
        Err(finding) => return vec![finding],
    };
    let addresses: Vec<_> = holder.config.addresses().iter().map(ToString::to_string).collect();
    let held = Finding::ok(format!("{} holds {}", holder.name, addresses.join(", ")));
    let isolation = evidence.infra.failing("Isolated").map(|it| Finding::of(State::Warning, it));
    // These are a standby's, or else there would be no holder.
    let faults = faults.into_iter().map(|fault| Finding { state: State::Warning, ..fault });
    [rivals(evidence).unwrap_or(held)].into_iter().chain(isolation).chain(faults).collect()
}

/// Each side of a partition elects a holder, and no condition tells of that.
fn rivals(evidence: &Evidence) -> Option<Finding> {
    let active = reporting(evidence).ok()?.into_iter().filter(|(pod, report)| is_ready(pod) && report.active);
    let names: Vec<_> = active.map(|(pod, _)| key_of(pod).name).collect();
    let remedy = "if one has just died, this passes within a minute; otherwise they do not hear each other, so check \
                  that the VLAN joins their nodes";
    let message = format!("{} both report that they hold them", names.join(" and "));
    (names.len() > 1).then(|| Finding::amiss(State::Broken, "TwoHolders", message).fix(remedy))
}
