//! The pods, and whether one holds the addresses.

use k8s_openapi::api::core::v1::Pod;
use tombolo_api::{
    dataplane::{ComponentError, ComponentErrorReason, Config, Report},
    infra::Availability,
    meta::Meta,
};

use super::setup;
use crate::diagnosis::{
    finding::{Finding, State},
    state::Observed,
};

const ADDRESSES: [&str; 2] = ["NetworkSetupFailed", "AddressMissing"];
/// Faults of one component, which its own link tells.
const COMPONENTS: [&str; 2] = ["ListenFailed", "LedgerUnavailable"];

/// The pod that serves.
pub struct ActivePod<'a> {
    pub name: String,
    pub report: &'a Report,
    pub config: &'a Config,
    pub is_current: bool,
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    !pod.metadata.is_terminating() && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// Each pod that has a report of its own, and not an earlier namesake's.
fn reporting(observed: &Observed) -> Result<Vec<(&Pod, &Report)>, Finding> {
    let pods = observed.pods.as_ref().map_err(Finding::unreadable)?;
    let reports = &observed.data_plane.as_ref().map_err(Finding::unreadable)?.reports;
    let report = |pod: &Pod| reports.iter().find(|report| pod.metadata.uid() == report.pod_uid);
    Ok(pods.iter().filter_map(|pod| Some((pod, report(pod)?))).collect())
}

/// The error is the finding for a link that needs one.
pub fn active_pod(observed: &Observed) -> Result<ActivePod<'_>, Finding> {
    let active = reporting(observed)?.into_iter().find(|(pod, report)| is_ready(pod) && report.active);
    let config = observed.data_plane.as_ref().ok().and_then(|data_plane| data_plane.config.as_ref());
    let ((pod, report), (config, hash)) = active.zip(config).ok_or_else(|| Finding::unreached("no pod serves"))?;
    Ok(ActivePod { name: pod.metadata.key().name, report, config, is_current: report.config_hash == *hash })
}

pub fn reported(fault: &ComponentError) -> Finding {
    Finding::new(State::Broken, &format!("{:?}", fault.reason), &fault.message)
}

/// What the pods say of their addresses, or else the controller.
fn address_faults(observed: &Observed) -> Vec<Finding> {
    let faults = reporting(observed).unwrap_or_default().into_iter().flat_map(|(_, report)| &report.faults);
    let own: Vec<_> =
        faults.filter(|fault| fault.reason == ComponentErrorReason::AddressMissing).map(reported).collect();
    if own.is_empty() { observed.infra.not_ready_for(&ADDRESSES).into_iter().collect() } else { own }
}

pub fn pod(observed: &Observed) -> Vec<Finding> {
    let infra = &observed.infra;
    let elsewhere = [&setup::CONTROLLER[..], &setup::SPEC, &setup::ATTACHMENT, &setup::CLAIM, &ADDRESSES, &COMPONENTS];
    let active = active_pod(observed).ok();
    // A reason that a later release adds ends up here too.
    let ready = infra.failing("Ready").filter(|ready| !elsewhere.concat().contains(&ready.reason.as_str()));
    let is_transient = active.is_some() && ready.is_some_and(|ready| ready.reason == "Progressing");
    let state = if is_transient { State::Warning } else { State::Broken };
    let mut parts: Vec<_> = ready.map(|ready| Finding::of(state, ready)).into_iter().collect();
    let pods = match &observed.pods {
        Ok(pods) => pods,
        Err(why) => return parts.into_iter().chain([Finding::unreadable(why)]).collect(),
    };
    let lacks_addresses = !address_faults(observed).is_empty();
    let is_any_ready = pods.iter().any(is_ready);
    for pod in pods {
        let key = pod.metadata.key();
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        let node = node.map(|node| format!(" on node {node}")).unwrap_or_default();
        parts.push(if is_ready(pod) {
            Finding::ok(format!("{} runs{node}", key.name))
        } else if lacks_addresses {
            Finding::new(State::Warning, "PodNotReady", format!("{}{node} waits for its addresses", key.name))
        } else {
            let state = if is_any_ready { State::Warning } else { State::Broken };
            Finding::new(state, "PodNotReady", format!("{}{node} is not ready", key.name))
                .with_remedy(format!("see why: kubectl describe -n {} pod/{}", key.namespace, key.name))
        });
    }
    if pods.is_empty() && parts.is_empty() {
        let workload = infra.child(|names| names.base.clone());
        parts.push(match observed.infra.not_ready_for(&elsewhere.concat()).is_some() || !infra.is_observed() {
            true => Finding::unreached("none is made until the links above are well"),
            false => Finding::new(State::Broken, "PodMissing", "there is no pod").with_remedy(format!(
                "see why: kubectl describe -n {} statefulset/{}",
                workload.namespace, workload.name
            )),
        });
    }
    if let Some(active) = active {
        let general = active.report.faults.iter().filter(|it| it.component.is_none());
        parts.extend(general.filter(|it| it.reason != ComponentErrorReason::AddressMissing).map(reported));
        let outdated = format!("{} has not loaded the current configuration", active.name);
        parts.extend((!active.is_current).then(|| Finding::new(State::Warning, "ConfigOutdated", outdated)));
        let is_alone =
            infra.served().is_some_and(|it| it.availability == Availability::ActiveStandby) && pods.len() < 2;
        let alone = is_alone.then(|| Finding::new(State::Warning, "NoStandby", "there is no standby"));
        parts.extend(infra.failing("Redundant").map(|it| Finding::of(State::Warning, it)).or(alone));
    }
    parts
}

pub fn addresses(observed: &Observed) -> Vec<Finding> {
    let faults = address_faults(observed);
    let active = match active_pod(observed) {
        Ok(active) => active,
        Err(_) if !faults.is_empty() => return faults,
        Err(_) if reporting(observed).is_ok() && observed.pods.iter().flatten().any(is_ready) => {
            let key = observed.infra.child(|names| names.base.clone());
            let logs = format!("see why: kubectl logs -n {} statefulset/{}", key.namespace, key.name);
            return vec![
                Finding::new(State::Broken, "NoHolder", "no pod reports that it holds them").with_remedy(logs),
            ];
        }
        Err(finding) => return vec![finding],
    };
    let addresses: Vec<_> = active.config.servers().iter().map(ToString::to_string).collect();
    let held = Finding::ok(format!("{} holds {}", active.name, addresses.join(", ")));
    let isolation = observed.infra.status.condition("Isolated").filter(|_| observed.infra.is_observed());
    let isolation = isolation.filter(|it| it.status != "True");
    let isolation = isolation.map(|it| Finding::of(if it.status == "False" { State::Warning } else { State::Off }, it));
    // These are a standby's, or else there would be no active pod.
    let faults = faults.into_iter().map(|fault| Finding { state: State::Warning, ..fault });
    [split_brain(observed).unwrap_or(held)].into_iter().chain(isolation).chain(faults).collect()
}

/// Each side of a partition elects an active pod, and no condition tells of that.
fn split_brain(observed: &Observed) -> Option<Finding> {
    let active = reporting(observed).ok()?.into_iter().filter(|(pod, report)| is_ready(pod) && report.active);
    let names: Vec<_> = active.map(|(pod, _)| pod.metadata.key().name).collect();
    let remedy = "if one has just died, this passes within a minute; otherwise they do not hear each other, so check \
                  that the VLAN joins their nodes";
    let message = format!("{} both report that they hold them", names.join(" and "));
    (names.len() > 1).then(|| Finding::new(State::Broken, "TwoHolders", message).with_remedy(remedy))
}
