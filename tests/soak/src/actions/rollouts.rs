//! New settings for one Infra's pods and for all, and pausing an Infra.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::api::{self, condition, text};

use super::{Executor, retry};
use crate::chart::Values;
use crate::checks::convergence::{Infras, current};
use crate::checks::coverage::Counter;
use crate::fixture::Fixture;
use crate::record::Check;
use crate::topology::{Settings, Slot};

impl Executor<'_, '_> {
    pub(super) fn roll_out(&mut self) -> Result<()> {
        self.is_rolling_out = true;
        let mut values = self.fixture.values.lock();
        values.memory_mib += 1;
        self.fixture.record.say(format!("upgrade the chart: data planes request {}Mi", values.memory_mib));
        values.upgrade()
    }

    pub(super) fn resize(&self, slot: Slot, millicores: u8) -> Result<()> {
        let patch = json!({"spec": {"pod": {"resources": {"requests": {"cpu": format!("{millicores}m")}}}}});
        retry(&format!("the API server to take the size of {slot}"), || api::merge_patch(&slot.path(), &patch))?;
        self.fixture.record.say(format!("{slot} requests {millicores}m of CPU"));
        Ok(())
    }

    /// The edit is kept out of the history meanwhile, so a client that is served by it reports a wrong answer.
    pub(super) fn pause(&mut self, slot: Slot, settings: Settings, time: Duration) -> Result<()> {
        set_paused(slot, true)?;
        retry(&format!("{slot} to be paused"), || {
            ensure!(text(condition(&api::get(&slot.path())?, "Paused")?, "/status") == "True");
            Ok(())
        })?;
        let (version, spec) = retry(&format!("{slot} to be edited"), || self.send_withheld(slot, settings))?;
        self.fixture.record.say(format!("pause {slot} for {time:?}, and change it to {version:?}"));
        self.in_background(move |fixture| {
            let said = retry(&format!("{slot} to say that its edit waits"), || {
                let infra = api::get(&slot.path())?;
                ensure!(current(&infra, "Ready", "/reason") == "Paused", "{}", condition(&infra, "Ready")?);
                Ok(())
            });
            sleep(time);
            fixture.history.lock().admit(version, spec);
            set_paused(slot, false)?;
            said.map_err(|error| Check::Converged.fails(error))?;
            fixture.record.did(Counter::EditWithheld, format!("resume {slot}"));
            Ok(())
        })
    }
}

fn set_paused(slot: Slot, is_paused: bool) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {"hostedcluster.densityops.com/paused": is_paused.to_string()}}});
    retry(&format!("the API server to take the annotation of {slot}"), || api::merge_patch(&slot.path(), &patch))
        .map(drop)
}

/// New pods that the plan's faults kept from serving are rightly put back, and stay so. This does what the condition
/// then says, once for each Infra, since a second failure has no such cause.
pub fn retry_rollouts(fixture: &Fixture, infras: &Infras, retried: &mut BTreeSet<Slot>) -> Result<()> {
    for (slot, infra) in infras {
        let message = current(infra, "UpToDate", "/message");
        if !message.contains("the previous template is back") || retried.contains(slot) {
            continue;
        }
        if message.ends_with("edit the Infra") {
            let domains = [format!("try{}.soak.test", fixture.record.now().as_secs())];
            api::merge_patch(
                &slot.path(),
                &json!({"spec": {"infraComponents": {"dhcp": {"searchDomains": domains}}}}),
            )?;
        } else {
            let values = *fixture.values.lock();
            Values { hold: true, ..values }.upgrade()?;
            let held = retry("the rollout to be held", || {
                ensure!(current(&api::get(&slot.path())?, "UpToDate", "/reason") == "RolloutHeld");
                Ok(())
            });
            values.upgrade().and(held)?;
        }
        retried.insert(*slot);
        fixture.record.did(Counter::RolloutRetried, format!("try {slot} again, after: {message}"));
    }
    Ok(())
}
