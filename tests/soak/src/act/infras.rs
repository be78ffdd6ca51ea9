//! Creating, changing and deleting Infras as an admin would, and judging what the webhook says to that.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tombolo_lab::INFRA_API;
use tombolo_lab::api::{self, text};

use super::{Actor, insist, permit, token_in, with_token};
use crate::cast::{
    ALWAYS_IN_RANGE, CLUSTERS, HOME, Ledger, RIVAL, STEADY, Seat, Settings, Shape, Slot, Version, host, manifest,
};
use crate::checks::convergence::{is_leaving, is_settled, spec};
use crate::checks::coverage::Tally;
use crate::history::Spec;
use crate::plan::Offence;
use crate::record::Check;

const CONFLICT: &str = "conflicts with";

/// What the API server made of a spec.
enum Reply {
    Created(Version),
    Changed(Version),
    Denied(String),
}

impl Actor<'_, '_> {
    pub(super) fn put(&mut self, slot: Slot, shape: Shape, settings: Settings) -> Result<()> {
        let record = &self.scene.record;
        let before = self.scene.history.lock().clone();
        let what = format!("{slot} ({shape}, leases of {} s, to {})", settings.lease_seconds, settings.backend);
        let reply = insist(&format!("the API server to take {what}"), || {
            let reply = self.send(slot, shape, settings)?;
            if let Reply::Denied(why) = &reply
                && !why.contains(CONFLICT)
                && let Some(token) = token_in(why)
            {
                permit(&slot.path(), &token)?;
                record.count(Tally::TokenUsed);
                bail!("it still wants a token: {why}");
            }
            Ok(reply)
        })?;
        if !matches!(reply, Reply::Denied(_)) {
            let is_new = self.scene.history.lock().made.insert(slot);
            ensure!(
                is_new || matches!(reply, Reply::Changed(_)),
                Check::Converged.fails(format!("{slot} had vanished"))
            );
        }
        match reply {
            Reply::Created(version) => record.did(Tally::InfraCreated, format!("create {what} as {version:?}")),
            Reply::Changed(version) => record.did(Tally::InfraChanged, format!("change {what} to {version:?}")),
            Reply::Denied(why) => {
                let is_true = why.contains(CONFLICT) && !before.in_the_way_of(slot, shape).is_empty();
                ensure!(is_true, Check::Admission.fails(format!("{what} was refused for no true reason: {why}")));
                ensure!(
                    slot != STEADY,
                    Check::Admission.fails(format!("{what} yields to an Infra that never served: {why}"))
                );
                record.say(format!("{what} is refused for a conflict"));
            }
        }
        Ok(())
    }

    pub(super) fn sneak(&mut self, slot: Slot, shape: Shape, settings: Settings) -> Result<()> {
        api::delete(&format!("/apis/k8s.cni.cncf.io/v1/namespaces/{HOME}/network-attachment-definitions/{slot}"))?;
        self.scene.record.say(format!("take away the attachment of {slot} for a moment"));
        // Each replica of the webhook learns of that in its own time.
        let outcome = insist(&format!("{slot} to get past the webhook"), || {
            self.put(slot, shape, settings)?;
            ensure!(Shape::of(spec(&api::get(&slot.path())?)) == Some(shape), "it is refused");
            Ok(())
        });
        self.scene.attach(slot).and(outcome)
    }

    pub(super) fn tune(&mut self, slot: Slot, settings: Settings) -> Result<()> {
        match api::find(&slot.path())?.filter(|infra| !is_leaving(infra)).and_then(|infra| Shape::of(spec(&infra))) {
            Some(shape) => self.put(slot, shape, settings),
            None => Ok(()),
        }
    }

    pub(super) fn offend(&mut self, offence: Offence) -> Result<()> {
        let [backend, _] = CLUSTERS;
        let settings = Settings { lease_seconds: 20, range_end: ALWAYS_IN_RANGE, backend };
        let [_, elsewhere, _] = Seat::ALL;
        let (slot, shape, settings, expected) = match offence {
            Offence::Invalid => (STEADY, Shape::PLAIN, Settings { range_end: host(255), ..settings }, "dhcp.rangeEnd"),
            Offence::Unsafe => (STEADY, Shape { seat: elsewhere, ..Shape::PLAIN }, settings, "is unsafe"),
            Offence::Conflict => (RIVAL, Shape::PLAIN, settings, CONFLICT),
        };
        let reply = insist("the webhook to answer", || self.send(slot, shape, settings))?;
        let Reply::Denied(why) = reply else {
            bail!(Check::Admission.fails(format!("{offence:?} spec of {slot} got in")))
        };
        ensure!(
            why.contains(expected),
            Check::Admission.fails(format!("{offence:?} spec of {slot} is refused thus: {why}"))
        );
        self.scene.record.did(Tally::SpecRefused, format!("{offence:?} spec of {slot} is refused"));
        Ok(())
    }

    pub(super) fn delete(&self, slot: Slot) -> Result<()> {
        if self.scene.history.lock().made.remove(&slot) {
            ensure!(api::find(&slot.path())?.is_some(), Check::Converged.fails(format!("{slot} had vanished")));
            with_token(&slot.path(), || api::delete(&slot.path()))?;
            self.scene.record.did(Tally::InfraDeleted, format!("delete {slot}"));
        }
        Ok(())
    }

    pub(super) fn abandon(&self, slot: Slot) -> Result<()> {
        self.delete(slot)?;
        if api::merge_patch(&slot.path(), &json!({"metadata": {"finalizers": null}})).is_ok() {
            self.scene.record.say(format!("take away the finalizer of {slot}"));
        }
        Ok(())
    }

    /// An error leaves it open whether the spec was stored.
    fn send(&mut self, slot: Slot, shape: Shape, settings: Settings) -> Result<Reply> {
        let (history, live) = (&self.scene.history, api::find(&slot.path())?);
        let ledger = match &live {
            Some(infra) => {
                ensure!(!is_leaving(infra), "the one before it is still being deleted");
                if is_settled(infra) {
                    history.lock().confirm(slot, Version::of(spec(infra)).context("it has no version")?);
                }
                Ledger::of(spec(infra))?
            }
            None => self.new_ledger(slot),
        };
        let version = history.lock().send(Spec { slot, shape, backend: settings.backend });
        let manifest = manifest(slot, shape, settings, ledger, version);
        let outcome = match live {
            Some(_) => api::merge_patch(&slot.path(), &manifest).map(|_| Reply::Changed(version)),
            None => api::create(&format!("{INFRA_API}/namespaces/{HOME}/infras"), &manifest)
                .map(|_| Reply::Created(version)),
        };
        outcome.or_else(|error| {
            let why = denial(&error).ok_or(error)?;
            history.lock().refuse(version);
            Ok(Reply::Denied(why))
        })
    }
}

/// The message, if the error is the API server's refusal.
fn denial(error: &anyhow::Error) -> Option<String> {
    let error = error.to_string();
    let body = error.strip_suffix("422").or(error.strip_suffix("403"))?;
    let status: Value = serde_json::from_str(body.get(body.find('{')?..)?).ok()?;
    Some(text(&status, "/message").to_owned())
}
