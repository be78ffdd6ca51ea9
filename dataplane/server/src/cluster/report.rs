//! Keeps this pod's entry in the status ConfigMap true, with as few writes as that takes.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tombolo_api::dataplane::{Outages, Report, VERSION};

use super::{Pod, RETRY, attempt, follow};
use crate::{health::Health, leaks::Leaks};

/// The least time from one write to the next, for news that changes a condition.
const PROMPT: Duration = Duration::from_millis(200);
/// The same for the rest. Tenants can change pool use at will, and etcd keeps every write.
const LAZY: Duration = Duration::from_secs(5);

pub async fn report(
    api: Api<ConfigMap>,
    pod: Pod,
    health: watch::Receiver<Health>,
    outages: watch::Receiver<Outages>,
    leaks: watch::Receiver<Option<Leaks>>,
) {
    let name = pod.objects.status();
    let stored = watch::Sender::new(None);
    // Watching shows when the ConfigMap was emptied or made anew.
    let watching = follow(&api, &name, drop, |map| {
        let text = map.and_then(|map| map.data?.remove(&pod.name));
        stored.send_replace(text.and_then(|text| serde_json::from_str(&text).ok()));
    });
    tokio::join!(watching, keep_written(&api, &pod, health, outages, leaks, &stored));
}

async fn keep_written(
    api: &Api<ConfigMap>,
    pod: &Pod,
    mut health: watch::Receiver<Health>,
    mut outages: watch::Receiver<Outages>,
    mut leaks: watch::Receiver<Option<Leaks>>,
    stored: &watch::Sender<Option<Report>>,
) {
    let name = pod.objects.status();
    let mut observed = stored.subscribe();
    let mut last_write: Option<Instant> = None;
    let mut failing = false;
    loop {
        let wanted =
            describe(&health.borrow_and_update(), &outages.borrow_and_update(), leaks.borrow_and_update().clone(), pod);
        let pause = wanted.as_ref().and_then(|wanted| pause_before(wanted, observed.borrow_and_update().as_ref()));
        let due = pause.map(|pause| last_write.map_or_else(Instant::now, |last| last + pause));
        if let Some(wanted) = wanted.filter(|_| due.is_some_and(|due| due <= Instant::now())) {
            let patch = Patch::Merge(json!({"data": {&pod.name: json!(wanted).to_string()}}));
            // What the watch shows during the write is no older than what we knew, and may be newer than the write.
            match attempt(api.patch_metadata(&name, &PatchParams::default(), &patch)).await {
                Ok(_) => {
                    (last_write, failing) = (Some(Instant::now()), false);
                    if !observed.has_changed().unwrap_or(true) {
                        stored.send_replace(Some(wanted));
                    }
                }
                Err(failure) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("cannot write ConfigMap {name}, and will keep trying: {}", failure.message);
                    }
                    sleep(RETRY).await;
                }
            }
            continue;
        }
        tokio::select! {
            Ok(()) = health.changed() => {}
            Ok(()) = outages.changed() => {}
            Ok(()) = leaks.changed() => {}
            Ok(()) = observed.changed() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            else => return,
        }
    }
}

/// A report with no fault makes the Infra ready, so that waits for the probe.
fn describe(health: &Health, outages: &Outages, leaks: Option<Leaks>, pod: &Pod) -> Option<Report> {
    (health.is_reportable() && (leaks.is_some() || !health.faults.is_empty())).then(|| Report {
        version: VERSION,
        pod_uid: pod.uid.clone(),
        config_hash: health.config_hash.clone().unwrap_or_default(),
        reads_all: Some(!health.ignores_fields),
        active: health.active,
        forwarding: health.forwarding,
        accepts_routes: health.accepts_routes,
        leaks_ipv6: leaks.as_ref().map(|leaks| leaks.ipv6.leaks.clone()).unwrap_or_default(),
        unprobed: leaks.as_ref().and_then(|leaks| leaks.ipv4.blind.clone().or(leaks.ipv6.blind.clone())),
        no_ipv6: leaks.as_ref().and_then(|leaks| leaks.no_ipv6),
        leaks: leaks.map(|leaks| leaks.ipv4.leaks),
        faults: health.faults.clone(),
        pool: health.pools.ipv4,
        pool_ipv6: health.pools.ipv6,
        outages: outages.clone(),
    })
}

/// How long after our last write the next may follow, if one is needed.
fn pause_before(wanted: &Report, stored: Option<&Report>) -> Option<Duration> {
    let gist = |report: &Report| {
        let faults: Vec<_> = report.faults.iter().map(|fault| (fault.component, fault.reason)).collect();
        let size = report.pools().map(|pool| pool.size);
        let outages = Outages { squatters: Default::default(), ..report.outages.clone() };
        (
            report.config_hash.clone(),
            report.active,
            (report.forwarding, report.accepts_routes, report.unprobed.is_some(), report.no_ipv6),
            report.leaks.as_ref().map(|leaks| leaks.is_empty() && report.leaks_ipv6.is_empty()),
            faults,
            size,
            outages,
        )
    };
    match stored {
        Some(stored) if stored == wanted => None,
        // After a forced deletion two pods may have one name, and they should not race each other.
        Some(stored) if stored.pod_uid != wanted.pod_uid || gist(stored) == gist(wanted) => Some(LAZY),
        _ => Some(PROMPT),
    }
}

#[cfg(test)]
mod tests {
    use tombolo_api::dataplane::{ComponentError, ComponentErrorReason, PoolUse};

    use super::*;

    fn stored() -> Report {
        let fault = ComponentError {
            component: None,
            reason: ComponentErrorReason::LedgerUnavailable,
            message: "refused".into(),
        };
        Report { faults: vec![fault], pool: Some(PoolUse { size: 9, used: 1, leased: None }), ..Report::default() }
    }

    fn pause_after(change: fn(&mut Report)) -> Option<Duration> {
        let mut wanted = stored();
        change(&mut wanted);
        pause_before(&wanted, Some(&stored()))
    }

    #[test]
    fn writes_nothing_when_nothing_changed() {
        assert_eq!(pause_after(|_| {}), None);
    }

    #[test]
    fn writes_promptly_what_changes_a_condition() {
        assert_eq!(pause_before(&stored(), None), Some(PROMPT));
        assert_eq!(pause_after(|report| report.config_hash = "new".into()), Some(PROMPT));
        assert_eq!(pause_after(|report| report.active = true), Some(PROMPT));
        assert_eq!(pause_after(|report| report.forwarding = true), Some(PROMPT));
        assert_eq!(pause_after(|report| report.accepts_routes = true), Some(PROMPT));
        assert_eq!(pause_after(|report| report.faults.clear()), Some(PROMPT));
        assert_eq!(pause_after(|report| report.outages.pool_exhausted = true), Some(PROMPT));
    }

    #[test]
    fn writes_lazily_what_may_change_all_the_time() {
        assert_eq!(pause_after(|report| report.pool.as_mut().unwrap().used = 2), Some(LAZY));
        assert_eq!(pause_after(|report| report.faults[0].message = "timed out".into()), Some(LAZY));
        assert_eq!(pause_after(|report| report.pod_uid = "namesake".into()), Some(LAZY));
    }
}
