//! Runs a job for each key that is woken, several at once but never two for one key.
//!
//! The scheduling is kube's. Its `Controller` is not used: that reads from a reflector's store of whole objects, a second
//! and much larger copy of what the caches keep, and it cannot read a list in which one object does not decode.

use std::{collections::HashMap, pin::pin, time::Duration};

use futures::{Stream, StreamExt, channel::mpsc, stream};
use kube::runtime::scheduler::{ScheduleRequest, debounced_scheduler};
use tokio::{task::JoinSet, time::Instant};
use tombolo_api::value::ObjectKey;

use crate::process::Shutdown;

const CONCURRENCY: usize = 16;
/// Gathers the events that one job's writes cause into one more job.
const DEBOUNCE: Duration = Duration::from_millis(25);
pub const ERROR_RETRY: Duration = Duration::from_secs(2);

/// When to run the job again if nothing wakes it sooner.
pub type Action = Option<Duration>;

/// The pause between passes over all objects. Beyond 1,000 it grows with them: the passes come for as long as there is
/// work, so their cost would otherwise grow with the square.
pub fn paced(least: Duration, objects: usize) -> Duration {
    least.mul_f64((objects as f64 / 1000.0).max(1.0))
}

/// Waits for the caches, since an empty one would read as "everything is missing". False if a shutdown came first.
pub async fn wait_until(is_synced: impl Fn() -> bool, shutdown: &Shutdown) -> bool {
    while !is_synced() {
        if shutdown.run_until_cancelled(tokio::time::sleep(Duration::from_millis(50))).await.is_none() {
            return false;
        }
    }
    tracing::info!("reconciling");
    true
}

/// At shutdown, the jobs that are under way finish.
pub async fn run<F>(woken: impl Stream<Item = ObjectKey>, shutdown: &Shutdown, job: impl Fn(ObjectKey) -> F)
where
    F: Future<Output = Action> + Send + 'static,
{
    let after = |pause, message| ScheduleRequest { message, run_at: Instant::now() + pause };
    let (later, postponed) = mpsc::unbounded();
    let requests = stream::select(woken.map(|key| after(Duration::ZERO, key)), postponed);
    let mut waiting = pin!(debounced_scheduler(requests, DEBOUNCE));
    let (mut jobs, mut busy) = (JoinSet::new(), HashMap::new());
    loop {
        let may_start = |key: &ObjectKey| busy.values().all(|other| other != key);
        let mut startable = waiting.as_mut().hold_unless(may_start);
        tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(ended) = jobs.join_next_with_id() => {
                let (id, again) = ended.unwrap_or_else(|panic| (panic.id(), Some(ERROR_RETRY)));
                if let Some((key, pause)) = busy.remove(&id).zip(again) {
                    // The receiver outlives this loop.
                    let _ = later.unbounded_send(after(pause, key));
                }
            }
            // With no room, the scheduler would go through every waiting key at each wake.
            Some(key) = startable.next(), if jobs.len() < CONCURRENCY => {
                busy.insert(jobs.spawn(job(key.clone())).id(), key);
            }
        }
    }
    while jobs.join_next().await.is_some() {}
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_key_beyond_the_limit_starts_once_a_job_ends() {
        let ((starts, mut started), shutdown) = (mpsc::unbounded(), Shutdown::new());
        let (wake, woken) = mpsc::unbounded();
        let job = |key: ObjectKey| {
            let (end, ended) = oneshot::channel::<Action>();
            starts.unbounded_send((key.name, end)).unwrap();
            async { ended.await.unwrap_or_default() }
        };
        let script = async {
            let mut running = Vec::new();
            for number in 0..CONCURRENCY {
                wake.unbounded_send(ObjectKey::new("", number.to_string())).unwrap();
                running.push(started.next().await.unwrap());
            }
            wake.unbounded_send(ObjectKey::new("", "late")).unwrap();
            assert!(tokio::time::timeout(4 * DEBOUNCE, started.next()).await.is_err());
            running.pop();
            assert_eq!(started.next().await.unwrap().0, "late");
            shutdown.cancel();
        };
        tokio::join!(run(woken, &shutdown, job), script);
    }

    #[tokio::test]
    async fn a_busy_key_waits_its_turn_and_a_job_that_asks_or_panics_runs_again() {
        let key = |name| ObjectKey::new("home", name);
        let ((wake, woken), (starts, mut started)) = (mpsc::unbounded(), mpsc::unbounded());
        let shutdown = Shutdown::new();
        let job = |key: ObjectKey| {
            let (end, ended) = oneshot::channel::<Action>();
            starts.unbounded_send((key.name, end)).unwrap();
            async { ended.await.unwrap() }
        };
        let mut expect = async |name: &str| {
            let (found, end) = started.next().await.unwrap();
            assert_eq!(found, name);
            end
        };
        let script = async {
            wake.unbounded_send(key("a")).unwrap();
            let first = expect("a").await;
            ["a", "a", "b"].into_iter().for_each(|name| wake.unbounded_send(key(name)).unwrap());
            expect("b").await.send(None).unwrap();
            first.send(None).unwrap();
            expect("a").await.send(Some(Duration::ZERO)).unwrap();
            drop(expect("a").await);
            expect("a").await.send(None).unwrap();
            shutdown.cancel();
        };
        tokio::join!(run(woken, &shutdown, job), script);
        assert!(started.try_recv().is_err());
    }
}
