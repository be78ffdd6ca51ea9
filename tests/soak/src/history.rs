//! The specs that may be in force: each that was sent and not refused, until a later one is known to have replaced it.
//!
//! An answer is checked against the history from before its question together with that from after it.

use std::collections::{BTreeMap, BTreeSet};

use crate::topology::{Shape, Slot, Version};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    pub slot: Slot,
    pub shape: Shape,
    pub backend: Slot,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    specs: BTreeMap<Version, Spec>,
    last: Version,
    /// The Infras that the plan has made and not deleted.
    pub made: BTreeSet<Slot>,
}

impl History {
    pub fn send(&mut self, spec: Spec) -> Version {
        self.last.0 += 1;
        self.specs.insert(self.last, spec);
        self.last
    }

    pub fn refuse(&mut self, version: Version) {
        self.specs.remove(&version);
    }

    /// For an edit that was kept out while its Infra was paused.
    pub fn admit(&mut self, version: Version, spec: Spec) {
        self.specs.insert(version, spec);
    }

    /// The Infra says that all its pods serve this version.
    pub fn confirm(&mut self, slot: Slot, version: Version) {
        self.specs.retain(|earlier, spec| spec.slot != slot || *earlier >= version);
    }

    /// The Infra and its pods are gone.
    pub fn forget(&mut self, slot: Slot) {
        self.specs.retain(|_, spec| spec.slot != slot);
    }

    pub fn merge(mut self, later: &Self) -> Self {
        self.specs.extend(&later.specs);
        self
    }

    pub fn on<'a>(&'a self, vlan: &'a str) -> impl Iterator<Item = (Version, Spec)> + 'a {
        self.specs.iter().filter(move |(_, spec)| spec.slot.vlan == vlan).map(|(version, spec)| (*version, *spec))
    }

    /// The other Infras that may be using something that this one wants.
    pub fn in_the_way_of(&self, slot: Slot, shape: Shape) -> Vec<Slot> {
        let specs = self.on(slot.vlan).map(|(_, spec)| spec);
        specs.filter(|spec| spec.slot != slot && spec.shape.collides_with(shape)).map(|spec| spec.slot).collect()
    }
}
