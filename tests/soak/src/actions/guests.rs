//! Changing what the guests have: their clusters, load balancers, allowed names, VMs and overlays.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tombolo_api::value::Family;
use tombolo_lab::api;

use super::{Executor, retry, with_token};
use crate::checks::convergence::is_terminating;
use crate::checks::coverage::Counter;
use crate::checks::guests::{Front, Part};
use crate::fixture::{Fixture, create_overlay, overlays};
use crate::guests::{GuestVm, Guests, allow_list};
use crate::record::Check;
use crate::topology::{HOME, Slot, cidr};

const UNUSED_OVERLAY: &str = "unused";

impl Executor<'_, '_> {
    pub(super) fn toggle(&self, slot: Slot, part: Part) -> Result<()> {
        let guests = self.fixture.guests(slot.vlan)?;
        let is_wanted = guests.parts.lock().toggle(part);
        retry(&format!("the API server to take the {part:?} of {slot}"), || set(guests, part, is_wanted))?;
        self.fixture.record.say(format!("{slot} {} its {part:?}", if is_wanted { "gets" } else { "loses" }));
        Ok(())
    }

    pub(super) fn start_guests(&mut self, slot: Slot) -> Result<()> {
        let guests = self.fixture.guests(slot.vlan)?;
        retry("the API server to take a load balancer", || guests.mirror(Front::Shop))?;
        guests.vms.iter().try_for_each(|vm| self.in_background(|fixture| boot(fixture, vm)))
    }

    pub(super) fn restart_vm(&mut self, slot: Slot, index: usize) -> Result<()> {
        let vm = self.fixture.guests(slot.vlan)?.vms.get(index).context("there is no such VM")?;
        *vm.is_up.write() = false;
        vm.worker.stop()?;
        let [.., a, b, c, d] = self.fixture.record.now().as_millis().to_be_bytes();
        let mac = format!("02:56:{a:02x}:{b:02x}:{c:02x}:{d:02x}");
        vm.worker.vm.ip("-batch -").stdin(format!("link set eth0 down\nlink set eth0 address {mac} up\n")).run()?;
        vm.worker.start()?;
        self.fixture.record.say(format!("restart {} with the card {mac}", vm.worker.name));
        self.in_background(|fixture| boot(fixture, vm))
    }

    pub(super) fn toggle_overlay(&self) -> Result<()> {
        let path = format!("{}/{UNUSED_OVERLAY}", overlays());
        let exists = api::find(&path)?.is_some();
        retry("the API server to take an OverlayNetwork", || match exists {
            true => api::delete(&path),
            false => create_overlay(UNUSED_OVERLAY).map(drop),
        })?;
        let verb = if exists { "delete" } else { "create" };
        self.fixture.record.did(Counter::OverlayToggled, format!("{verb} OverlayNetwork {UNUSED_OVERLAY}"));
        Ok(())
    }
}

/// It may be tried again after any error.
fn set(guests: &Guests, part: Part, is_wanted: bool) -> Result<()> {
    let slot = guests.slot;
    match part {
        Part::Attachment => {
            let path = format!("{}/{slot}", Guests::attachments());
            if !is_wanted {
                return with_token(&path, || api::delete(&path));
            }
            let stored =
                api::find(&path)?.map_or_else(|| api::create(&Guests::attachments(), &guests.attachment()), Ok)?;
            ensure!(!is_terminating(&stored), "the one before it is still being deleted");
            Ok(())
        }
        Part::Kamaji => {
            let annotations = json!({"infra": is_wanted.then(|| format!("{HOME}/{slot}"))});
            with_token(&guests.kamaji.path(), || guests.kamaji.annotate(&annotations))
        }
        Part::Balancer if is_wanted => guests.mirror(Front::Extra),
        Part::Balancer => api::delete(&guests.path_of(Front::Extra)),
        Part::AllowedName => {
            let patch = allow_list(slot, &guests.parts.lock());
            api::merge_patch(&slot.path(), &patch).map(drop)
        }
    }
}

/// With real clients. A known VM gets the addresses that it had, whatever its card.
fn boot(fixture: &Fixture, vm: &GuestVm) -> Result<()> {
    let (worker, name) = (&vm.worker, &vm.worker.name);
    let leases = || Ok([IpAddr::from(worker.boot()?.address), worker.vm.dhclient6()?.into()]);
    let addresses =
        retry(&format!("{name} to get its leases"), leases).map_err(|error| Check::Converged.fails(error))?;
    worker.vm.add_ipv6_route(&cidr(Family::Ipv6, 0))?;
    *vm.is_up.write() = true;
    if let Some(old) = vm.addresses.lock().replace(addresses) {
        ensure!(old == addresses, Check::NoLeaseLost.fails(format!("{name} had {old:?}, and now gets {addresses:?}")));
        fixture.record.did(Counter::VmKeptAddresses, format!("{name} has {addresses:?} again"));
    }
    Ok(())
}
