//! Runs each PlacementAPI's requests to Keystone in a task of their own, so that a slow Keystone holds up no reconcile.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tombolo_api::{condition::Problem, kinds::ResourceKind, value::ObjectKey};
use tombolo_runtime::reconcile::{owner::Owner, triggers::Triggers};
use tracing::Instrument;

use crate::placement::keystone::{Access, Outcome};

/// For all the requests of one task.
const TIMEOUT: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(10);

pub struct KeystoneTasks {
    recheck: Duration,
    triggers: Triggers<(ResourceKind, ObjectKey)>,
    /// By UID.
    slots: Arc<Mutex<HashMap<String, Slot>>>,
}

struct Slot {
    access: Access,
    is_busy: bool,
    /// When its present task was first asked for.
    since: Instant,
    last: Option<Finished>,
}

struct Finished {
    task: String,
    outcome: Outcome,
    due_again: Instant,
}

impl KeystoneTasks {
    pub fn new(triggers: Triggers<(ResourceKind, ObjectKey)>, recheck: Duration) -> Self {
        Self { recheck, triggers, slots: Arc::default() }
    }

    /// The last outcome of `task`, which names what `work` does. Starts it if there is none, or an old one, unless the
    /// owner has work under way. The owner is woken at the end, and when that outcome grows old.
    pub fn poll(
        &self,
        access: &Access,
        task: &str,
        work: impl Future<Output = Outcome> + Send + 'static,
    ) -> Option<Outcome> {
        let Owner { key, uid, .. } = access.owner.clone();
        let mut slots = self.slots.lock();
        let slot = slots.entry(uid.clone()).or_insert_with(|| Slot {
            access: access.clone(),
            is_busy: false,
            since: Instant::now(),
            last: None,
        });
        slot.access = access.clone();
        // An answer to an earlier task must not come back if that task does.
        if slot.last.take_if(|last| last.task != task).is_some() {
            slot.since = Instant::now();
        }
        let known = slot.last.as_ref().map(|last| last.outcome.clone());
        if slot.is_busy || slot.last.as_ref().is_some_and(|last| Instant::now() < last.due_again) {
            return known;
        }
        slot.is_busy = true;
        let (slots, triggers, recheck, task) =
            (self.slots.clone(), self.triggers.clone(), self.recheck, task.to_owned());
        let run = async move {
            let late = |_| Err(Problem::new("KeystoneUnreachable", "Keystone did not finish within a minute")).into();
            let outcome = timeout(TIMEOUT, work).await.unwrap_or_else(late);
            let pause = if outcome.is_worth_a_quick_retry() { RETRY.min(recheck) } else { recheck };
            if let Some(slot) = slots.lock().get_mut(&uid) {
                (slot.is_busy, slot.last) =
                    (false, Some(Finished { task, outcome, due_again: Instant::now() + pause }));
            }
            triggers.wake(&key);
            sleep(pause).await;
            triggers.wake(&key);
        };
        tokio::spawn(run.in_current_span());
        known
    }

    /// The login last used. A Secret is often deleted together with its PlacementAPI.
    pub fn remembered(&self, owner: &Owner) -> Option<Access> {
        self.slots.lock().get(&owner.uid).map(|slot| slot.access.clone())
    }

    pub fn time_on_task(&self, owner: &Owner) -> Duration {
        self.slots.lock().get(&owner.uid).map(|slot| slot.since.elapsed()).unwrap_or_default()
    }

    pub fn forget(&self, owner: &Owner) {
        self.slots.lock().remove(&owner.uid);
    }
}
