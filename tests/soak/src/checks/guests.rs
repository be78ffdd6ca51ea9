//! What the [`crate::guests`] of an Infra may be told, and by whom, while parts of their setup come and go.

use std::collections::{BTreeMap, BTreeSet};

use tombolo_lab::RouterPorts;

use super::coverage::Counter;
use crate::guests::{HTTP_FILE, PXE_FILE, cluster_name, vm_names};
use crate::record::{Check, Finding};
use crate::topology::{CLUSTERS, Slot};

/// DNS's answer for a name that leads to the proxy.
pub const AT_PROXY: &str = "the proxy's address";
/// NTP's answer, if it lies between the question and the reply.
pub const IN_TIME: &str = "the time";
pub const OUTSIDE: &str = "the outside host";

/// What the plan takes away and brings back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Attachment,
    Kamaji,
    Balancer,
    AllowedName,
}

/// Which parts are wanted, and which of them have changed since the last checkpoint.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    wanted: BTreeMap<Part, bool>,
    changed: BTreeSet<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Name {
    Kamaji,
    Attached,
    Ingress,
    Allowed,
    SometimesAllowed,
    NeverAllowed,
}

/// An address that leads to the HostedCluster's VMs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Front {
    /// A load balancer that lasts, and one that comes and goes.
    Shop,
    Extra,
    WayToShop,
    WayToIngress,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    Resolve(Name),
    /// At the proxy, whatever DNS says.
    Dial(Name),
    /// A connection to the API's port with no server name, which only its source can route.
    FromVm(usize),
    FromMachine,
    Stream(Front),
    Datagram(Front),
    Time,
    PxeBoot,
    HttpBoot,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Attachment, Self::Kamaji, Self::Balancer, Self::AllowedName];
}

impl Parts {
    pub fn is_wanted(&self, part: Part) -> bool {
        self.wanted.get(&part).copied().unwrap_or_default()
    }

    /// Returns whether it is wanted now.
    pub fn toggle(&mut self, part: Part) -> bool {
        self.changed.insert(part);
        *self.wanted.entry(part).and_modify(|is_wanted| *is_wanted ^= true).or_insert(true)
    }

    /// Every change has been seen to take effect. Returns how many took a part away.
    pub fn settle(&mut self) -> usize {
        std::mem::take(&mut self.changed).into_iter().filter(|part| !self.is_wanted(*part)).count()
    }

    /// For an answer to a question that was asked under `self`.
    pub fn merge(mut self, later: &Self) -> Self {
        self.changed.extend(&later.changed);
        self
    }
}

impl Name {
    pub const OUTSIDE: [Self; 3] = [Self::Allowed, Self::SometimesAllowed, Self::NeverAllowed];
    pub const KAMAJI_HOST: &str = "api.kamaji.example.org";

    pub fn host(self, slot: Slot) -> String {
        match self {
            Self::Kamaji => Self::KAMAJI_HOST.to_owned(),
            Self::Attached => "api.plain.example.org".to_owned(),
            Self::Ingress => format!("console.apps.{}.example.com", cluster_name(slot)),
            _ => format!("{self:?}.example.net").to_lowercase(),
        }
    }

    pub fn port(self) -> u16 {
        match self {
            Self::Kamaji => 6443,
            Self::Attached => 7443,
            _ => 443,
        }
    }

    /// What the API server of that name calls itself.
    pub fn backend(self, slot: Slot) -> String {
        format!("{slot} {self:?}")
    }

    fn part(self) -> Option<Part> {
        match self {
            Self::Kamaji => Some(Part::Kamaji),
            Self::Attached => Some(Part::Attachment),
            Self::SometimesAllowed => Some(Part::AllowedName),
            Self::Ingress | Self::Allowed | Self::NeverAllowed => None,
        }
    }
}

impl Front {
    pub const ALL: [Self; 4] = [Self::Shop, Self::Extra, Self::WayToShop, Self::WayToIngress];

    pub fn is_way_in(self) -> bool {
        matches!(self, Self::WayToShop | Self::WayToIngress)
    }

    pub fn node_port(self) -> u16 {
        match self {
            Self::Shop | Self::WayToShop => 30100,
            Self::Extra => 30101,
            Self::WayToIngress => RouterPorts::NODE_PORTS.https,
        }
    }

    /// A load balancer's name in the guest.
    pub fn guest_service(self) -> &'static str {
        if self == Self::Extra { "extra" } else { "web" }
    }

    /// The name of its Service in the management cluster.
    pub fn service(self, slot: Slot) -> String {
        match self {
            Self::Shop | Self::Extra => format!("a{}{}", self.guest_service(), self.node_port()),
            Self::WayToShop => format!("{slot}-shop"),
            Self::WayToIngress => format!("{slot}-apps"),
        }
    }
}

impl Probe {
    pub fn all() -> Vec<Self> {
        let names = [Name::Kamaji, Name::Attached, Name::Ingress].into_iter().chain(Name::OUTSIDE);
        let mut all = Vec::from_iter(names.flat_map(|name| [Self::Resolve(name), Self::Dial(name)]));
        all.extend(Front::ALL.map(Self::Stream));
        all.extend([Front::Shop, Front::Extra, Front::WayToShop].map(Self::Datagram));
        all.extend([Self::FromVm(0), Self::FromVm(1), Self::FromMachine, Self::Time, Self::PxeBoot, Self::HttpBoot]);
        all
    }

    /// Under traffic, where no answer is no failure.
    pub fn evaluate(self, answer: &str, slot: Slot, parts: &Parts) -> Result<(), Finding> {
        let is_there = self.is_there(parts);
        let mut right = self.right(slot, is_there);
        if self.part().is_some_and(|part| parts.changed.contains(&part)) {
            right.extend(self.right(slot, !is_there));
        }
        self.compare(Some(answer), &right, slot)
    }

    /// At a checkpoint, where only the parts that are wanted count, and those must answer.
    pub fn demand(self, answer: Option<&str>, slot: Slot, parts: &Parts) -> Result<(), Finding> {
        self.compare(answer, &self.right(slot, self.is_there(parts)), slot)
    }

    /// What an answer shows, if it does not come from the Infra's own control plane.
    pub fn counter(self, answer: &str) -> Option<Counter> {
        Some(match self {
            _ if answer == own_api() => return None,
            Self::Resolve(_) => Counter::GuestNameResolved,
            Self::Dial(Name::Kamaji) => Counter::KamajiReached,
            Self::Dial(Name::Attached) => Counter::AttachmentReached,
            Self::Dial(Name::Ingress) => Counter::IngressReached,
            Self::Dial(_) => Counter::EgressRelayed,
            Self::FromVm(_) => Counter::VmRouted,
            Self::FromMachine => Counter::MachineRouted,
            Self::Stream(front) | Self::Datagram(front) if front.is_way_in() => Counter::WayInUsed,
            Self::Stream(_) => Counter::TcpBalanced,
            Self::Datagram(_) => Counter::UdpBalanced,
            Self::Time => Counter::TimeTold,
            Self::PxeBoot => Counter::BootedByTftp,
            Self::HttpBoot => Counter::BootedByHttp,
        })
    }

    fn part(self) -> Option<Part> {
        match self {
            Self::Resolve(name) | Self::Dial(name) => name.part(),
            Self::FromMachine => Some(Part::Kamaji),
            Self::Stream(Front::Extra) | Self::Datagram(Front::Extra) => Some(Part::Balancer),
            _ => None,
        }
    }

    fn is_there(self, parts: &Parts) -> bool {
        self.part().is_none_or(|part| parts.is_wanted(part))
    }

    /// Empty if nothing may answer.
    fn right(self, slot: Slot, is_there: bool) -> Vec<String> {
        let members = |front: Front| vm_names(slot).map(|vm| format!("{vm} {}", front.node_port())).into();
        vec![match self {
            // The API's port leads an unknown host, with an unknown name or none, to the Infra's own control plane.
            Self::Dial(Name::Kamaji) | Self::FromMachine if !is_there => own_api(),
            _ if !is_there => return Vec::new(),
            Self::Resolve(Name::NeverAllowed) | Self::Dial(Name::NeverAllowed) => return Vec::new(),
            Self::Resolve(_) => AT_PROXY.to_owned(),
            Self::Dial(name @ (Name::Kamaji | Name::Attached)) => name.backend(slot),
            Self::Dial(Name::Ingress) => return members(Front::WayToIngress),
            Self::Dial(_) => OUTSIDE.to_owned(),
            Self::FromVm(_) => format!("{} kube-apiserver", cluster_name(slot)),
            Self::FromMachine => Name::Kamaji.backend(slot),
            Self::Stream(front) | Self::Datagram(front) => return members(front),
            Self::Time => IN_TIME.to_owned(),
            Self::PxeBoot => format!("{slot} {PXE_FILE}"),
            Self::HttpBoot => format!("{slot} {HTTP_FILE}"),
        }]
    }

    fn compare(self, answer: Option<&str>, right: &[String], slot: Slot) -> Result<(), Finding> {
        if answer.map_or(right.is_empty(), |answer| right.iter().any(|it| it == answer)) {
            return Ok(());
        }
        let check = match self {
            Self::Dial(name) if Name::OUTSIDE.contains(&name) && right.is_empty() => Check::NoWayOut,
            Self::Resolve(_) | Self::Time | Self::PxeBoot | Self::HttpBoot => Check::RightAnswer,
            _ => Check::RightBackend,
        };
        Err(check.fails(format!("on VLAN {}, {self:?} got {answer:?}, not one of {right:?}", slot.vlan)))
    }
}

fn own_api() -> String {
    let [east, _] = CLUSTERS;
    format!("{east} kube-apiserver")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::ISLAND;

    fn all_there() -> Parts {
        let mut parts = Parts::default();
        assert!(Part::ALL.into_iter().all(|part| parts.toggle(part)));
        assert_eq!(parts.settle(), 0);
        parts
    }

    fn outcome(probe: Probe, answer: &str, parts: &Parts) -> Option<Check> {
        probe.evaluate(answer, ISLAND, parts).err().map(|finding| finding.check)
    }

    #[test]
    fn an_answer_from_another_cluster_host_port_or_vlan_is_wrong() {
        let (backend, answer) = (Check::RightBackend, Check::RightAnswer);
        for (probe, right, wrong, check) in [
            (Probe::FromVm(0), "island-guest kube-apiserver", "east kube-apiserver", backend),
            (Probe::FromMachine, "island Kamaji", "island-guest kube-apiserver", backend),
            (Probe::Dial(Name::Attached), "island Attached", "overlay Attached", backend),
            (Probe::Dial(Name::Ingress), "island-vm1 30592", "machine 30592", backend),
            (Probe::Stream(Front::Shop), "island-vm2 30100", "machine 30100", backend),
            (Probe::Datagram(Front::Extra), "island-vm1 30101", "island-vm1 30100", backend),
            (Probe::Stream(Front::WayToShop), "island-vm1 30100", "overlay-vm1 30100", backend),
            (Probe::Resolve(Name::Allowed), AT_PROXY, "10.200.1.2", answer),
            (Probe::Time, IN_TIME, "another time", answer),
            (Probe::PxeBoot, "island snponly.efi", "island undionly.kpxe", answer),
            (Probe::HttpBoot, "island /boot.efi", "overlay /boot.efi", answer),
        ] {
            assert_eq!([right, wrong].map(|it| outcome(probe, it, &all_there())), [None, Some(check)], "{probe:?}");
            assert!(probe.demand(None, ISLAND, &all_there()).is_err());
        }
    }

    #[test]
    fn a_name_gets_out_only_until_a_checkpoint_has_seen_it_leave_the_list() {
        let (probe, mut parts) = (Probe::Dial(Name::SometimesAllowed), all_there());
        assert_eq!(outcome(Probe::Dial(Name::NeverAllowed), OUTSIDE, &parts), Some(Check::NoWayOut));
        assert!(!parts.toggle(Part::AllowedName));
        assert_eq!(outcome(probe, OUTSIDE, &parts), None);
        assert_eq!([Some(OUTSIDE), None].map(|it| probe.demand(it, ISLAND, &parts).is_ok()), [false, true]);
        assert_eq!(parts.settle(), 1);
        assert_eq!(outcome(probe, OUTSIDE, &parts), Some(Check::NoWayOut));

        let before = parts.clone();
        parts.toggle(Part::AllowedName);
        assert_eq!(outcome(probe, OUTSIDE, &before.merge(&parts)), None, "it came back while the question was out");
    }

    #[test]
    fn a_cluster_that_has_left_is_reached_no_more_and_counts_for_nothing() {
        let none = Parts::default();
        assert_eq!(outcome(Probe::FromMachine, "island Kamaji", &none), Some(Check::RightBackend));
        assert_eq!(outcome(Probe::FromMachine, "east kube-apiserver", &none), None);
        assert_eq!(Probe::FromMachine.counter("east kube-apiserver"), None);
    }
}
