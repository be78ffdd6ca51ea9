//! Hands out the fleet's turns, and publishes how far it is.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use kube::Api;
use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{cluster::RolloutStatus, reconcile::queue::paced};

use super::fleet::{Fleet, Stage, Standing};
use crate::infra::controller::InfraController;

/// Each pass reads the whole fleet, so changes are gathered.
const SCHEDULE_PAUSE: Duration = Duration::from_millis(100);
const PUBLISH_PAUSE: Duration = Duration::from_secs(1);
/// How soon a ConfigMap that was edited or deleted is put right.
const REPUBLISH: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Coordinator(Arc<Shared>);

#[derive(Default)]
struct Shared {
    fleet: Mutex<Fleet>,
    /// For each Infra whose trial is under way or has failed, that pod's name and when it began.
    trials: Mutex<HashMap<ObjectKey, (String, Instant)>>,
    /// Since when each Infra's reconciles have all ended in an error.
    errors: Mutex<HashMap<ObjectKey, Instant>>,
    changed: Notify,
    /// `None` until every data plane has been seen.
    status: watch::Sender<Option<RolloutStatus>>,
    since: std::sync::OnceLock<Instant>,
}

impl Coordinator {
    pub fn has_turn(&self, infra: &ObjectKey) -> bool {
        self.0.fleet.lock().has_turn(infra)
    }

    /// How long this process has been in charge. Before that, the API server may have been down.
    pub fn uptime(&self) -> Duration {
        self.0.since.get_or_init(Instant::now).elapsed()
    }

    /// A failure stands while the trial is run again. One whose pod never comes has failed too.
    pub fn failure_of(&self, infra: &ObjectKey, trial: &str, timeout: Duration) -> Option<String> {
        let began = self.0.trials.lock().get(infra).filter(|(name, _)| name == trial)?.1;
        match &self.0.fleet.lock().get(infra)?.stage {
            Stage::Failed(cause) => Some(cause.clone()),
            _ => (began.elapsed() > 2 * timeout)
                .then(|| format!("pod {trial} does not start; an earlier one may be stuck")),
        }
    }

    /// An Infra that cannot be reconciled must not keep its turn, nor keep the others from getting theirs.
    pub fn erred(&self, infra: &ObjectKey, error: &kube::Error, timeout: Duration) {
        let since = *self.0.errors.lock().entry(infra.clone()).or_insert_with(Instant::now);
        let fleet = &mut *self.0.fleet.lock();
        if since.elapsed() > timeout
            && fleet.get(infra).is_none_or(|it| matches!(it.stage, Stage::Waiting | Stage::Trying))
        {
            fleet.set(infra, Stage::Failed(format!("it cannot be reconciled: {error}")).into());
            self.0.trials.lock().remove(infra);
            self.0.changed.notify_one();
        }
    }

    pub fn set(&self, infra: &ObjectKey, standing: Standing, trial: Option<&str>) {
        self.0.errors.lock().remove(infra);
        let earlier = self.0.trials.lock().remove(infra).filter(|(name, _)| Some(name.as_str()) == trial);
        if let Some(trial) = trial.filter(|_| matches!(standing.stage, Stage::Trying | Stage::Failed(_))) {
            self.0.trials.lock().insert(infra.clone(), earlier.unwrap_or_else(|| (trial.to_owned(), Instant::now())));
        }
        if self.0.fleet.lock().set(infra, standing) {
            self.0.changed.notify_one();
        }
    }

    pub fn remove(&self, infra: &ObjectKey) {
        self.0.trials.lock().remove(infra);
        self.0.errors.lock().remove(infra);
        self.0.fleet.lock().remove(infra);
        self.0.changed.notify_one();
    }

    pub async fn run_forever(&self, controller: &InfraController) {
        self.uptime();
        tokio::join!(self.schedule_forever(controller), self.publish_forever(controller));
    }

    async fn schedule_forever(&self, controller: &InfraController) {
        // Until then, one that is down for its replacement might not be counted.
        let infras: Vec<_> = controller.infras.all().into_iter().map(|(key, _)| key).collect();
        for infra in infras {
            while !self.has_seen(&infra, controller) {
                sleep(SCHEDULE_PAUSE).await;
            }
        }
        let settings = &controller.settings.rollout;
        loop {
            let (granted, status) = {
                let fleet = &mut *self.0.fleet.lock();
                (fleet.schedule(settings), Some(fleet.status(settings)))
            };
            granted.iter().for_each(|infra| controller.caches.queues.infras.wake(infra));
            self.0.status.send_if_modified(|old| std::mem::replace(old, status.clone()) != status);
            sleep(paced(SCHEDULE_PAUSE, controller.infras.count())).await;
            self.0.changed.notified().await;
        }
    }

    fn has_seen(&self, key: &ObjectKey, controller: &InfraController) -> bool {
        let may_serve = controller.infras.get(key).is_some_and(|infra| infra.has_finalizer() && !infra.is_terminating);
        !may_serve || self.0.fleet.lock().get(key).is_some()
    }

    async fn publish_forever(&self, controller: &InfraController) {
        let api = Api::namespaced(controller.context.client.clone(), &controller.namespace);
        let (mut statuses, mut phase) = (self.0.status.subscribe(), None);
        loop {
            let status = statuses.borrow_and_update().clone();
            if let Some(status) = &status {
                if phase.replace(status.phase) != Some(status.phase) {
                    tracing::info!(failures = ?status.failures, "rollout {status}");
                }
                let stored = status.store(&api).await;
                sleep(PUBLISH_PAUSE).await;
                if let Err(error) = stored {
                    tracing::warn!(%error, "cannot store the rollout's status; retrying");
                    sleep(5 * PUBLISH_PAUSE).await;
                    continue;
                }
            }
            let _ = timeout(REPUBLISH, statuses.changed()).await;
        }
    }
}

impl Collector for Coordinator {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(status) = self.0.status.borrow().clone() else { return Ok(()) };
        let help = "Data planes, by how far they have followed the controller's image and settings.";
        let mut family = encoder.encode_descriptor("tombolo_rollout_data_planes", help, None, MetricType::Gauge)?;
        for (stage, count) in status.counts() {
            family.encode_family(&[("stage", stage)])?.encode_gauge(&(count as i64))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Coordinator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Coordinator").finish_non_exhaustive()
    }
}
