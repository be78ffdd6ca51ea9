//! Killing, evicting and freezing the product's processes, and restarting the API server.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use tombolo_lab::{SecondNode, api, kubectl};

use super::{Executor, retry};
use crate::checks::convergence::is_terminating;
use crate::checks::coverage::Counter;
use crate::fixture::Fixture;
use crate::node::{Process, Role};
use crate::plan::Target;
use crate::topology::LONG_LIVED;

/// That of Infras, and one for each optional kind.
const CONTROLLERS: usize = 5;

impl Executor<'_, '_> {
    /// Keeps the long-lived data planes running, to measure their footprint, and so too a webhook and an agent.
    pub fn choose_long_lived(&self) -> Result<()> {
        let mut staying = self.fixture.node.running();
        staying.retain(|process| !process.is_on_second_node);
        let one = |role| staying.iter().find(|it| it.role() == role).with_context(|| format!("no {role:?} runs"));
        let data_planes = staying.iter().filter(|it| it.slot().is_some_and(|slot| LONG_LIVED.contains(&slot)));
        data_planes.chain([one(Role::Webhook)?, one(Role::Agent)?]).for_each(|process| self.spare(process.clone()));
        Ok(())
    }

    /// They move to the node that stays first.
    pub(super) fn spare_controllers(&self) -> Result<()> {
        kubectl(["cordon", SecondNode::NAME]).run()?;
        let controllers = retry("the controllers to run on the first node", || {
            let mut controllers = self.fixture.node.running();
            controllers.retain(|process| matches!(process.role(), Role::Controller | Role::OptionController));
            controllers.iter().filter(|it| it.is_on_second_node).try_for_each(|it| api::delete(&it.path()))?;
            ensure!(controllers.len() == CONTROLLERS, "{} of them run", controllers.len());
            for controller in &controllers {
                ensure!(!is_terminating(&api::get(&controller.path())?), "{} is being deleted", controller.pod);
            }
            Ok(controllers)
        })?;
        controllers.into_iter().for_each(|process| self.spare(process));
        kubectl(["uncordon", SecondNode::NAME]).run().map(drop)
    }

    fn spare(&self, process: Process) {
        self.fixture.record.say(format!("{} is long-lived from now on", process.pod));
        self.fixture.node.spare(process);
    }

    pub(super) fn kill(&mut self, target: Target) -> Result<()> {
        self.end(target, move |fixture| retry(&format!("a {target:?} to kill"), || kill_if_running(fixture, target)))
    }

    pub(super) fn evict(&mut self, target: Target) -> Result<()> {
        self.end(target, move |fixture| {
            let pod = retry(&format!("a {target:?} to evict"), || {
                let process = find(fixture, target, false)?;
                api::delete(&process.path()).map(|()| process.pod)
            })?;
            fixture.record.did(Counter::PodDeleted, format!("delete pod {pod}"));
            Ok(())
        })
    }

    /// The one webhook and the one agent that are not spared may be away for as long as the second node.
    fn end(&mut self, target: Target, work: impl FnOnce(&Fixture) -> Result<()> + Send + 'static) -> Result<()> {
        if matches!(target, Target::Agent | Target::Webhook) { self.in_background(work) } else { work(self.fixture) }
    }

    pub(super) fn freeze(&mut self, target: Target, time: Duration) -> Result<()> {
        let process = retry(&format!("a {target:?} to freeze"), || signal(self.fixture, target, Signal::SIGSTOP))?;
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
            drop(kill_if_running(self.fixture, *target));
        }
        sleep(time);
        outage.end()?;
        self.fixture.record.did(Counter::ApiRestarted, "the API server is back");
        Ok(())
    }
}

fn kill_if_running(fixture: &Fixture, target: Target) -> Result<()> {
    let process = signal(fixture, target, Signal::SIGKILL)?;
    let vlan = |process: &Process| process.slot().map(|slot| slot.vlan);
    let is_alone = !fixture.node.running().iter().any(|it| it.pid != process.pid && vlan(it) == vlan(&process));
    if let Some(slot) = process.slot().filter(|_| is_alone) {
        fixture.segment(slot)?.observed.lock().faults.last_kill = fixture.record.now();
    }
    let counter = match target {
        Target::Controller => Counter::ControllerKilled,
        Target::Webhook => Counter::WebhookKilled,
        Target::Agent => Counter::AgentKilled,
        Target::DataPlane(_) | Target::Holder(_) => Counter::DataPlaneKilled,
    };
    fixture.record.did(counter, format!("kill -9 {}", process.pod));
    Ok(())
}

fn signal(fixture: &Fixture, target: Target, signal: Signal) -> Result<Process> {
    let process = find(fixture, target, signal == Signal::SIGSTOP)?;
    kill(process.pid, signal)?;
    Ok(process)
}

fn find(fixture: &Fixture, target: Target, may_be_long_lived: bool) -> Result<Process> {
    let mut running = fixture.node.running();
    running.retain(|process| may_be_long_lived || !fixture.node.is_spared(process));
    let found = match target {
        Target::Controller => running.into_iter().find(|process| process.role() == Role::Controller),
        Target::Webhook => running.into_iter().find(|process| process.role() == Role::Webhook),
        Target::Agent => running.into_iter().find(|process| process.role() == Role::Agent),
        Target::Holder(slot) => running.into_iter().find(|it| it.slot() == Some(slot) && it.has_addresses()),
        Target::DataPlane(pick) => pick.among(running.into_iter().filter(|it| it.slot().is_some()).collect()),
    };
    found.context("none is running")
}
