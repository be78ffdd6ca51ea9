//! Creating, changing and deleting Infras as an admin would, and checking what the webhook says to that.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::{self, text};
use tombolo_lab::{INFRA_API, token_in};

use super::{Executor, permit, retry, with_token};
use crate::checks::convergence::{is_settled, is_terminating, spec};
use crate::checks::coverage::Counter;
use crate::guests::allow_list;
use crate::history::Spec;
use crate::plan::BadSpec;
use crate::record::Check;
use crate::topology::{
    ALWAYS_IN_RANGE, AddressBlock, CLUSTERS, HOME, Ledger, RIVAL, STEADY, Settings, Shape, Slot, Version, manifest,
};

const CONFLICT: &str = "conflicts with";

/// What the API server made of a spec.
enum Reply {
    Created(Version),
    Changed(Version),
    Denied(String),
}

impl Executor<'_, '_> {
    pub(super) fn put(&mut self, slot: Slot, shape: Shape, settings: Settings) -> Result<()> {
        let record = &self.fixture.record;
        let before = self.fixture.history.lock().clone();
        let what = format!("{slot} ({shape}, leases of {} s, to {})", settings.lease_seconds, settings.backend);
        let reply = retry(&format!("the API server to take {what}"), || {
            let reply = self.send(slot, shape, settings)?;
            if let Reply::Denied(why) = &reply
                && !why.contains(CONFLICT)
                && let Ok(token) = token_in(why)
            {
                permit(&slot.path(), &token)?;
                record.count(Counter::TokenUsed);
                bail!("it still wants a token: {why}");
            }
            Ok(reply)
        })?;
        if !matches!(reply, Reply::Denied(_)) {
            let is_new = self.fixture.history.lock().made.insert(slot);
            ensure!(
                is_new || matches!(reply, Reply::Changed(_)),
                Check::Converged.fails(format!("{slot} had vanished"))
            );
        }
        match reply {
            Reply::Created(version) => record.did(Counter::InfraCreated, format!("create {what} as {version:?}")),
            Reply::Changed(version) => record.did(Counter::InfraChanged, format!("change {what} to {version:?}")),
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

    pub(super) fn put_past_webhook(&mut self, slot: Slot, shape: Shape, settings: Settings) -> Result<()> {
        api::delete(&format!("/apis/k8s.cni.cncf.io/v1/namespaces/{HOME}/network-attachment-definitions/{slot}"))?;
        self.fixture.record.say(format!("take away the attachment of {slot} for a moment"));
        // Each replica of the webhook learns of that in its own time.
        let outcome = retry(&format!("{slot} to get past the webhook"), || {
            self.put(slot, shape, settings)?;
            ensure!(Shape::of(spec(&api::get(&slot.path())?)) == Some(shape), "it is refused");
            Ok(())
        });
        self.fixture.attach(slot).and(outcome)
    }

    pub(super) fn reconfigure(&mut self, slot: Slot, settings: Settings) -> Result<()> {
        match api::find(&slot.path())?.filter(|infra| !is_terminating(infra)).and_then(|infra| Shape::of(spec(&infra)))
        {
            Some(shape) => self.put(slot, shape, settings),
            None => Ok(()),
        }
    }

    pub(super) fn send_bad(&mut self, bad_spec: BadSpec) -> Result<()> {
        let [backend, _] = CLUSTERS;
        let settings = Settings { lease_seconds: 20, range_end: ALWAYS_IN_RANGE, backend };
        let [_, elsewhere, _] = AddressBlock::ALL;
        let (slot, shape, settings, expected) = match bad_spec {
            BadSpec::Invalid => (STEADY, Shape::PLAIN, Settings { range_end: 255, ..settings }, "dhcp.rangeEnd"),
            BadSpec::Unsafe => (STEADY, Shape { block: elsewhere, ..Shape::PLAIN }, settings, "is unsafe"),
            BadSpec::Conflict => (RIVAL, Shape::PLAIN, settings, CONFLICT),
        };
        let reply = retry("the webhook to answer", || self.send(slot, shape, settings))?;
        let Reply::Denied(why) = reply else {
            bail!(Check::Admission.fails(format!("{bad_spec:?} spec of {slot} got in")))
        };
        ensure!(
            why.contains(expected),
            Check::Admission.fails(format!("{bad_spec:?} spec of {slot} is refused thus: {why}"))
        );
        self.fixture.record.did(Counter::SpecRefused, format!("{bad_spec:?} spec of {slot} is refused"));
        Ok(())
    }

    pub(super) fn delete(&self, slot: Slot) -> Result<()> {
        if self.fixture.history.lock().made.remove(&slot) {
            ensure!(api::find(&slot.path())?.is_some(), Check::Converged.fails(format!("{slot} had vanished")));
            with_token(&slot.path(), || api::delete(&slot.path()))?;
            self.fixture.record.did(Counter::InfraDeleted, format!("delete {slot}"));
        }
        Ok(())
    }

    pub(super) fn force_delete(&self, slot: Slot) -> Result<()> {
        self.delete(slot)?;
        if api::merge_patch(&slot.path(), &json!({"metadata": {"finalizers": null}})).is_ok() {
            self.fixture.record.say(format!("take away the finalizer of {slot}"));
        }
        Ok(())
    }

    /// Sends an edit that must not be served for now. Returns what puts it into the history.
    pub(super) fn send_withheld(&mut self, slot: Slot, settings: Settings) -> Result<(Version, Spec)> {
        let shape = Shape::of(spec(&api::get(&slot.path())?)).context("its addresses are no known block")?;
        let Reply::Changed(version) = self.send(slot, shape, settings)? else { bail!("it is refused") };
        self.fixture.history.lock().refuse(version);
        Ok((version, Spec { slot, shape, backend: settings.backend }))
    }

    /// An error leaves it open whether the spec was stored.
    fn send(&mut self, slot: Slot, shape: Shape, settings: Settings) -> Result<Reply> {
        let (history, live) = (&self.fixture.history, api::find(&slot.path())?);
        let ledger = match &live {
            Some(infra) => {
                ensure!(!is_terminating(infra), "the one before it is still being deleted");
                if is_settled(infra) {
                    history.lock().confirm(slot, Version::of(spec(infra)).context("it has no version")?);
                }
                Ledger::of(spec(infra))?
            }
            None => self.new_ledger(slot),
        };
        let version = history.lock().send(Spec { slot, shape, backend: settings.backend });
        let mut manifest = manifest(slot, shape, settings, ledger, version);
        if let Ok(guests) = self.fixture.guests(slot.vlan) {
            json_patch::merge(&mut manifest, &allow_list(slot, &guests.parts.lock()));
        }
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
