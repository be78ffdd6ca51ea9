//! Killing, evicting and freezing the product's processes, and restarting the API server.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use tombolo_lab::{Pod, api};

use super::{Actor, insist};
use crate::cast::WITNESSES;
use crate::checks::convergence::is_leaving;
use crate::checks::coverage::Tally;
use crate::node::Process;
use crate::plan::Victim;

impl Actor<'_, '_> {
    /// Makes witnesses of the steady data planes and of one replica of the webhook.
    pub fn choose_witnesses(&self) -> Result<()> {
        let is_steady = |process: &Process| process.slot().is_some_and(|slot| WITNESSES.contains(&slot));
        self.scene.node.running().into_iter().filter(is_steady).for_each(|process| self.scene.node.spare(process));
        self.spare(Victim::Webhook)
    }

    pub(super) fn spare(&self, victim: Victim) -> Result<()> {
        let process = insist("a witness", || {
            let process = self.find(victim, false)?;
            ensure!(!is_leaving(&Pod::new(process.namespace(), &process.pod).get()?), "its pod is being deleted");
            Ok(process)
        })?;
        self.scene.record.say(format!("{} is a witness from now on", process.pod));
        self.scene.node.spare(process);
        Ok(())
    }

    pub(super) fn kill(&self, victim: Victim) -> Result<()> {
        insist(&format!("a {victim:?} to kill"), || self.kill_if_running(victim))
    }

    pub(super) fn evict(&self, victim: Victim) -> Result<()> {
        let process = insist(&format!("a {victim:?} to evict"), || self.find(victim, false))?;
        api::delete(&format!("/api/v1/namespaces/{}/pods/{}", process.namespace(), process.pod))?;
        self.scene.record.did(Tally::PodDeleted, format!("delete pod {}", process.pod));
        Ok(())
    }

    pub(super) fn freeze(&mut self, victim: Victim, time: Duration) -> Result<()> {
        let process = insist(&format!("a {victim:?} to freeze"), || self.signal(victim, Signal::SIGSTOP))?;
        self.scene.record.did(Tally::Frozen, format!("freeze {} for {time:?}", process.pod));
        // It may have been killed meanwhile.
        self.undo_after(time, move || kill(process.pid, Signal::SIGCONT).unwrap_or_default());
        Ok(())
    }

    pub(super) fn restart_api(&self, victims: &[Victim], time: Duration) -> Result<()> {
        let outage = self.scene.lab.stop_api_server()?;
        self.scene.record.say(format!("kill the API server for {time:?}"));
        for victim in victims {
            // One that is not running now may have to wait for the API server.
            drop(self.kill_if_running(*victim));
        }
        sleep(time);
        outage.end()?;
        self.scene.record.did(Tally::ApiRestarted, "the API server is back");
        Ok(())
    }

    fn kill_if_running(&self, victim: Victim) -> Result<()> {
        let process = self.signal(victim, Signal::SIGKILL)?;
        let vlan = |process: &Process| process.slot().map(|slot| slot.vlan);
        let is_alone = !self.scene.node.running().iter().any(|it| it.pid != process.pid && vlan(it) == vlan(&process));
        if let Some(slot) = process.slot().filter(|_| is_alone) {
            self.scene.segment(slot)?.heard.lock().faults.last_kill = self.scene.record.now();
        }
        let tally = match victim {
            Victim::Controller => Tally::ControllerKilled,
            Victim::Webhook => Tally::WebhookKilled,
            Victim::DataPlane(_) => Tally::DataPlaneKilled,
        };
        self.scene.record.did(tally, format!("kill -9 {}", process.pod));
        Ok(())
    }

    fn signal(&self, victim: Victim, signal: Signal) -> Result<Process> {
        let process = self.find(victim, signal == Signal::SIGSTOP)?;
        kill(process.pid, signal)?;
        Ok(process)
    }

    fn find(&self, victim: Victim, may_be_witness: bool) -> Result<Process> {
        let mut running = self.scene.node.running();
        running.retain(|process| may_be_witness || !self.scene.node.is_spared(process));
        let found = match victim {
            Victim::Controller => running.into_iter().find(|process| process.pod.contains("-controller-")),
            Victim::Webhook => running.into_iter().find(|process| process.pod.contains("-webhook-")),
            Victim::DataPlane(pick) => pick.among(running.into_iter().filter(|it| it.slot().is_some()).collect()),
        };
        found.context("none is running")
    }
}
