//! No DNS answer and no backend is ever wrong: each comes from a spec that may be in force on that VLAN.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tombolo_api::value::Family;
use tombolo_lab::HOSTED_SERVICES;

use crate::history::History;
use crate::record::{Check, Finding};
use crate::topology::{AddressBlock, CLUSTERS, Slot};

#[derive(Clone, Copy, Debug)]
pub enum Question {
    Version,
    Api,
    /// The API of a HostedCluster, which this Infra may or may not serve.
    Hosted(Slot),
    Upstream(u8),
}

/// Each number is an index into [`HOSTED_SERVICES`].
#[derive(Clone, Copy, Debug)]
pub enum Destination {
    Own(usize),
    Hosted(Slot, usize),
    Unknown,
}

pub fn upstream_address(family: Family, number: u8) -> IpAddr {
    let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, number.into());
    family.pick(Ipv4Addr::new(198, 51, 100, number).into(), ipv6.into())
}

/// What a backend calls itself.
pub fn backend_name(cluster: Slot, service: usize) -> Option<String> {
    HOSTED_SERVICES.get(service).map(|(name, ..)| format!("{cluster} {name}"))
}

impl Question {
    pub fn evaluate(
        self,
        answer: Option<IpAddr>,
        vlan: &str,
        family: Family,
        block: AddressBlock,
        history: &History,
    ) -> Result<(), Finding> {
        let is_provisioned = CLUSTERS.iter().any(|cluster| cluster.vlan == vlan);
        // An Infra that moves may answer a last question at its old address block from its new spec.
        let is_here = |slot| history.on(vlan).any(|(_, spec)| spec.slot == slot && spec.shape.block == block);
        let blocks = history.on(vlan).filter(|(_, spec)| is_here(spec.slot)).map(|(_, spec)| spec.shape.block);
        let proxies = blocks.chain([block]).map(|block| Some(block.proxy(family)));
        let right: Vec<_> = match self {
            Self::Version | Self::Api if is_provisioned => vec![None],
            Self::Version => history.on(vlan).map(|(version, _)| Some(version.address(family))).collect(),
            Self::Api => proxies.collect(),
            Self::Hosted(_) => proxies.chain([None]).collect(),
            Self::Upstream(number) => vec![Some(upstream_address(family, number))],
        };
        if right.contains(&answer) {
            return Ok(());
        }
        let evidence =
            format!("on VLAN {vlan}, {} answered {self:?} with {answer:?}, not one of {right:?}", block.dns(family));
        Err(Check::RightAnswer.fails(evidence))
    }
}

impl Destination {
    pub fn evaluate(self, backend: &str, vlan: &str, history: &History) -> Result<(), Finding> {
        let provisioned = CLUSTERS.into_iter().find(|cluster| cluster.vlan == vlan);
        let own = |service| {
            let control_planes = history.on(vlan).map(|(_, spec)| spec.backend).chain(provisioned);
            control_planes.filter_map(move |cluster| backend_name(cluster, service))
        };
        // A name that the Infra does not know leads to its own API. A provisioned one has another domain.
        let right: Vec<_> = match self {
            Self::Own(service) if provisioned.is_none() => own(service).collect(),
            Self::Hosted(cluster, service) => backend_name(cluster, service).into_iter().chain(own(0)).collect(),
            Self::Own(_) | Self::Unknown => own(0).collect(),
        };
        if right.iter().any(|name| name == backend) {
            return Ok(());
        }
        Err(Check::RightBackend.fails(format!("on VLAN {vlan}, {self:?} led to {backend}, not to one of {right:?}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Spec;
    use crate::topology::{SOLO, STEADY, Shape, Version};

    const IPV6: Family = Family::Ipv6;
    const EAST: Slot = CLUSTERS[0];
    const WEST: Slot = CLUSTERS[1];

    fn send(history: &mut History, slot: Slot, backend: Slot) -> Version {
        history.send(Spec { slot, shape: Shape::PLAIN, backend })
    }

    fn is_right(question: Question, answer: Option<IpAddr>, history: &History) -> bool {
        question.evaluate(answer, SOLO.vlan, IPV6, AddressBlock::FIRST, history).is_ok()
    }

    #[test]
    fn a_version_is_wrong_if_it_is_outdated_refused_or_another_vlans() {
        let mut history = History::default();
        let versions = [SOLO, SOLO, SOLO, SOLO, STEADY].map(|slot| send(&mut history, slot, EAST));
        let before = history.clone();
        history.confirm(SOLO, versions[1]);
        history.refuse(versions[3]);
        let outcomes = versions.map(|version| is_right(Question::Version, Some(version.address(IPV6)), &history));
        assert_eq!(outcomes, [false, true, true, false, false]);
        assert!(
            is_right(Question::Version, Some(versions[0].address(IPV6)), &before.merge(&history)),
            "it was asked before"
        );
        assert!(!is_right(Question::Version, None, &history));
        assert!(!is_right(Question::Version, Some(versions[1].address(Family::Ipv4)), &history));
    }

    #[test]
    fn a_name_is_wrong_at_another_address() {
        let history = History::default();
        let cases = [
            (Question::Api, AddressBlock::FIRST.proxy(IPV6)),
            (Question::Hosted(EAST), AddressBlock::FIRST.proxy(IPV6)),
            (Question::Upstream(7), upstream_address(IPV6, 7)),
        ];
        for (question, address) in cases {
            assert!(is_right(question, Some(address), &history));
            assert!(!is_right(question, Some(upstream_address(IPV6, 8)), &history));
        }
    }

    #[test]
    fn a_backend_is_wrong_if_it_is_another_service_or_another_clusters() {
        let mut history = History::default();
        send(&mut history, SOLO, EAST);
        let reaches = |destination: Destination, backend| destination.evaluate(backend, SOLO.vlan, &history).is_ok();
        assert!(reaches(Destination::Own(0), "east kube-apiserver"));
        assert!(reaches(Destination::Hosted(WEST, 0), "west kube-apiserver"));
        assert!(!reaches(Destination::Own(1), "east kube-apiserver"));
        assert!(!reaches(Destination::Own(0), "west kube-apiserver"));
        assert!(!reaches(Destination::Hosted(WEST, 1), "east oauth-openshift"));
        assert!(!reaches(Destination::Hosted(WEST, 1), "west kube-apiserver"));
        assert!(reaches(Destination::Unknown, "east kube-apiserver"));
        assert!(!reaches(Destination::Unknown, "west kube-apiserver"));
    }
}
