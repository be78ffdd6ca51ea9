//! Killing, evicting and freezing the product's processes, and restarting the API server.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use tombolo_lab::{Pod, api};

use super::{Executor, retry};
use crate::checks::convergence::is_terminating;
use crate::checks::coverage::Counter;
use crate::node::Process;
use crate::plan::Target;
use crate::topology::LONG_LIVED;

impl Executor<'_, '_> {
    /// Keeps the steady data planes and one replica of the webhook running, to measure their footprint.
    pub fn choose_long_lived(&self) -> Result<()> {
        let is_steady = |process: &Process| process.slot().is_some_and(|slot| LONG_LIVED.contains(&slot));
        self.fixture.node.running().into_iter().filter(is_steady).for_each(|process| self.fixture.node.spare(process));
        self.spare(Target::Webhook)
    }

    pub(super) fn spare(&self, target: Target) -> Result<()> {
        let process = retry("a process to keep running", || {
            let process = self.find(target, false)?;
            ensure!(!is_terminating(&Pod::new(process.namespace(), &process.pod).get()?), "its pod is being deleted");
            Ok(process)
        })?;
        self.fixture.record.say(format!("{} is long-lived from now on", process.pod));
        self.fixture.node.spare(process);
        Ok(())
    }

    pub(super) fn kill(&self, target: Target) -> Result<()> {
        retry(&format!("a {target:?} to kill"), || self.kill_if_running(target))
    }

    pub(super) fn evict(&self, target: Target) -> Result<()> {
        let process = retry(&format!("a {target:?} to evict"), || self.find(target, false))?;
        api::delete(&format!("/api/v1/namespaces/{}/pods/{}", process.namespace(), process.pod))?;
        self.fixture.record.did(Counter::PodDeleted, format!("delete pod {}", process.pod));
        Ok(())
    }

    pub(super) fn freeze(&mut self, target: Target, time: Duration) -> Result<()> {
        let process = retry(&format!("a {target:?} to freeze"), || self.signal(target, Signal::SIGSTOP))?;
        self.fixture.record.did(Counter::Frozen, format!("freeze {} for {time:?}", process.pod));
        // It may have been killed meanwhile.
        self.undo_after(time, move || kill(process.pid, Signal::SIGCONT).unwrap_or_default());
        Ok(())
    }

    pub(super) fn restart_api(&self, targets: &[Target], time: Duration) -> Result<()> {
        let outage = self.fixture.lab.stop_api_server()?;
        self.fixture.record.say(format!("kill the API server for {time:?}"));
        for target in targets {
            // One that is not running now may have to wait for the API server.
            drop(self.kill_if_running(*target));
        }
        sleep(time);
        outage.end()?;
        self.fixture.record.did(Counter::ApiRestarted, "the API server is back");
        Ok(())
    }

    fn kill_if_running(&self, target: Target) -> Result<()> {
        let process = self.signal(target, Signal::SIGKILL)?;
        let vlan = |process: &Process| process.slot().map(|slot| slot.vlan);
        let is_alone =
            !self.fixture.node.running().iter().any(|it| it.pid != process.pid && vlan(it) == vlan(&process));
        if let Some(slot) = process.slot().filter(|_| is_alone) {
            self.fixture.segment(slot)?.observed.lock().faults.last_kill = self.fixture.record.now();
        }
        let counter = match target {
            Target::Controller => Counter::ControllerKilled,
            Target::Webhook => Counter::WebhookKilled,
            Target::DataPlane(_) => Counter::DataPlaneKilled,
        };
        self.fixture.record.did(counter, format!("kill -9 {}", process.pod));
        Ok(())
    }

    fn signal(&self, target: Target, signal: Signal) -> Result<Process> {
        let process = self.find(target, signal == Signal::SIGSTOP)?;
        kill(process.pid, signal)?;
        Ok(process)
    }

    fn find(&self, target: Target, may_be_long_lived: bool) -> Result<Process> {
        let mut running = self.fixture.node.running();
        running.retain(|process| may_be_long_lived || !self.fixture.node.is_spared(process));
        let found = match target {
            Target::Controller => running.into_iter().find(|process| process.pod.contains("-controller-")),
            Target::Webhook => running.into_iter().find(|process| process.pod.contains("-webhook-")),
            Target::DataPlane(pick) => pick.among(running.into_iter().filter(|it| it.slot().is_some()).collect()),
        };
        found.context("none is running")
    }
}
