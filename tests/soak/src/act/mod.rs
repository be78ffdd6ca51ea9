//! Carries out the plan's actions.

mod clusters;
mod infras;
mod network;
mod processes;
mod tamper;

use std::collections::BTreeMap;
use std::thread::{Scope, ScopedJoinHandle, sleep};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tombolo_api::infra::OVERRIDE_ANNOTATION;
use tombolo_lab::{api, poll_within};

pub use network::{LOSSES, Loss};
pub use tamper::{CHILDREN, Child, Damage, EDITS, Edit, MARK};

use crate::cast::{Ledger, Slot, host};
use crate::checkpoint;
use crate::plan::{Action, Victim};
use crate::scene::Scene;

/// How long anything may take that the product does unaided. Far beyond the usual, since the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(240);

pub struct Actor<'scope, 'env> {
    scene: &'env Scene,
    scope: &'scope Scope<'scope, 'env>,
    /// Faults that last while other steps are taken.
    lasting: Vec<ScopedJoinHandle<'scope, ()>>,
    /// How many Infras each VLAN has had.
    ledgers: BTreeMap<&'static str, u8>,
    /// The `binaryData` of the ledger that is restored next.
    backup: Value,
}

impl<'scope, 'env> Actor<'scope, 'env> {
    pub fn new(scene: &'env Scene, scope: &'scope Scope<'scope, 'env>) -> Self {
        Self { scene, scope, lasting: Vec::new(), ledgers: BTreeMap::new(), backup: Value::Null }
    }

    pub fn perform(&mut self, action: &Action) -> Result<()> {
        match *action {
            Action::Put(slot, shape, settings) => self.put(slot, shape, settings),
            Action::Sneak(slot, shape, settings) => self.sneak(slot, shape, settings),
            Action::Tune(slot, settings) => self.tune(slot, settings),
            Action::Offend(offence) => self.offend(offence),
            Action::Delete(slot) => self.delete(slot),
            Action::Abandon(slot) => self.abandon(slot),
            Action::Annotate(cluster, wish) => self.annotate(cluster, wish),
            Action::DeleteCluster(cluster) => self.delete_cluster(cluster),
            Action::Kill(victim) => self.kill(victim),
            Action::Evict(victim) => self.evict(victim),
            Action::Freeze(victim, time) => self.freeze(victim, time),
            Action::RestartApi(ref victims, time) => self.restart_api(victims, time),
            Action::Remove(child, pick) => self.remove(child, pick),
            Action::Alter(edit, pick) => self.alter(edit, pick),
            Action::Spoil(damage, pick) => self.spoil(damage, pick),
            Action::Restore => self.restore(),
            Action::Drop(loss, pick, time) => self.drop_packets(loss, pick, time),
            Action::SpareController => self.spare(Victim::Controller),
            Action::Checkpoint => {
                self.lasting.drain(..).for_each(|fault| drop(fault.join()));
                checkpoint::reach(self.scene)
            }
        }
    }

    fn undo_after(&mut self, time: Duration, undo: impl FnOnce() + Send + 'scope) {
        self.lasting.push(self.scope.spawn(move || {
            sleep(time);
            undo();
        }));
    }

    /// A mark comes round again only after many rounds, when the leases that bore it are long forgotten.
    fn new_ledger(&mut self, slot: Slot) -> Ledger {
        let count = self.ledgers.entry(slot.vlan).or_default();
        *count = (*count + 1) % 100;
        Ledger(host(20 + *count))
    }
}

/// The token that a denial prints.
fn token_in(denial: &str) -> Option<String> {
    let (_, rest) = denial.split_once(&format!("{OVERRIDE_ANNOTATION}="))?;
    Some(rest.chars().take_while(char::is_ascii_alphanumeric).collect())
}

fn permit(path: &str, token: &str) -> Result<()> {
    api::merge_patch(path, &json!({"metadata": {"annotations": {OVERRIDE_ANNOTATION: token}}})).map(drop)
}

/// Makes a change, with the token if it is denied for want of one.
fn with_token(path: &str, change: impl Fn() -> Result<()>) -> Result<()> {
    change().or_else(|error| {
        permit(path, &token_in(&format!("{error:#}")).ok_or(error)?)?;
        change()
    })
}

/// Other steps may have taken away what this one needs, such as the webhook.
fn insist<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    poll_within(PATIENCE, what, attempt)
}
