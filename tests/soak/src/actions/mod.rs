//! Carries out the plan's actions.

mod clusters;
mod guests;
mod infras;
mod network;
mod nodes;
mod processes;
mod rollouts;
mod tamper;

use std::collections::BTreeMap;
use std::thread::{Scope, ScopedJoinHandle, sleep};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tombolo_api::infra::OVERRIDE_ANNOTATION;
use tombolo_lab::{api, poll_within, token_in};

pub use network::{LOSSES, Loss};
pub use rollouts::retry_rollouts;
pub use tamper::{CHILDREN, Child, Damage, EDITS, Edit, MARK};

use crate::checkpoint;
use crate::checks::coverage::Counter;
use crate::fixture::Fixture;
use crate::plan::Action;
use crate::topology::{GATEWAYS, Ledger, Slot};

/// How long anything may take that the product does unaided. Far beyond the usual, since the machine may be busy.
pub const SETTLE_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Executor<'scope, 'env> {
    fixture: &'env Fixture,
    scope: &'scope Scope<'scope, 'env>,
    /// Faults that last while other steps are taken.
    lasting: Vec<ScopedJoinHandle<'scope, ()>>,
    /// How many Infras each VLAN has had.
    ledgers: BTreeMap<&'static str, u8>,
    /// The `binaryData` of the ledgers that are restored next, one for each family.
    backups: [Value; 2],
    /// Whether the chart has changed since the last checkpoint.
    is_rolling_out: bool,
}

impl<'scope, 'env> Executor<'scope, 'env> {
    pub fn new(fixture: &'env Fixture, scope: &'scope Scope<'scope, 'env>) -> Self {
        Self {
            fixture,
            scope,
            lasting: Vec::new(),
            ledgers: BTreeMap::new(),
            backups: Default::default(),
            is_rolling_out: false,
        }
    }

    pub fn perform(&mut self, action: &Action) -> Result<()> {
        match *action {
            Action::Put(slot, shape, settings) => self.put(slot, shape, settings),
            Action::PutPastWebhook(slot, shape, settings) => self.put_past_webhook(slot, shape, settings),
            Action::Reconfigure(slot, settings) => self.reconfigure(slot, settings),
            Action::SendBad(bad_spec) => self.send_bad(bad_spec),
            Action::Delete(slot) => self.delete(slot),
            Action::ForceDelete(slot) => self.force_delete(slot),
            Action::Annotate(cluster, request) => self.annotate(cluster, request),
            Action::DeleteCluster(cluster) => self.delete_cluster(cluster),
            Action::Toggle(slot, part) => self.toggle(slot, part),
            Action::StartGuests(slot) => self.start_guests(slot),
            Action::RestartVm(slot, index) => self.restart_vm(slot, index),
            Action::ToggleOverlay => self.toggle_overlay(),
            Action::Pause(slot, settings, time) => self.pause(slot, settings, time),
            Action::Resize(slot, millicores) => self.resize(slot, millicores),
            Action::Rollout => self.roll_out(),
            Action::Drain => self.in_background(nodes::drain),
            Action::LoseNode => self.in_background(nodes::lose),
            Action::Kill(target) => self.kill(target),
            Action::Evict(target) => self.evict(target),
            Action::Freeze(target, time) => self.freeze(target, time),
            Action::RestartApi(ref targets, time) => self.restart_api(targets, time),
            Action::Remove(child, pick) => self.remove(child, pick),
            Action::Alter(edit, pick) => self.alter(edit, pick),
            Action::DamageLedger(damage, pick) => self.damage_ledger(damage, pick),
            Action::Restore => self.restore(),
            Action::Drop(loss, pick, time) => self.drop_packets(loss, pick, time),
            Action::SpareControllers => self.spare_controllers(),
            Action::Checkpoint => {
                self.lasting.drain(..).for_each(|fault| drop(fault.join()));
                checkpoint::reach(self.fixture)?;
                self.fixture.record.add(Counter::RolledOut, std::mem::take(&mut self.is_rolling_out).into());
                Ok(())
            }
        }
    }

    fn undo_after(&mut self, time: Duration, undo: impl FnOnce() + Send + 'scope) {
        self.lasting.push(self.scope.spawn(move || {
            sleep(time);
            undo();
        }));
    }

    /// For what takes long, and needs no other step to wait. The next checkpoint does.
    fn in_background(&mut self, work: impl FnOnce(&'env Fixture) -> Result<()> + Send + 'scope) -> Result<()> {
        let fixture = self.fixture;
        self.undo_after(Duration::ZERO, move || fixture.record.note(work(fixture)));
        Ok(())
    }

    /// A mark comes round again only after many rounds, when the leases that bore it are long forgotten.
    fn new_ledger(&mut self, slot: Slot) -> Ledger {
        let count = self.ledgers.entry(slot.vlan).or_default();
        *count = (*count + 1) % (GATEWAYS.end - GATEWAYS.start);
        Ledger(GATEWAYS.start + *count)
    }
}

fn permit(path: &str, token: &str) -> Result<()> {
    api::merge_patch(path, &json!({"metadata": {"annotations": {OVERRIDE_ANNOTATION: token}}})).map(drop)
}

/// Makes a change, with the token if it is denied for want of one.
pub fn with_token(path: &str, change: impl Fn() -> Result<()>) -> Result<()> {
    change().or_else(|error| {
        permit(path, &token_in(&format!("{error:#}")).map_err(|_| error)?)?;
        change()
    })
}

/// Other steps may have taken away what this one needs, such as the webhook.
fn retry<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    poll_within(SETTLE_TIMEOUT, what, attempt)
}
