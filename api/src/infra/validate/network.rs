use std::{net::Ipv4Addr, ops::RangeInclusive};

use ipnet::Ipv4Net;

use crate::{
    field::Findings,
    infra::{AttachmentName, InfraSpec, NetworkConfig, paths},
    value::{Malformed, parse_cidr, parse_label, parse_object_name},
};

pub(in crate::infra) const MTU_RANGE: RangeInclusive<i64> = 576..=9216;

const fn net(a: u8, b: u8, c: u8, d: u8, length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), length)
}

const UNUSABLE: [(Ipv4Net, &str); 5] = [
    (net(127, 0, 0, 0, 8), "loopback"),
    (net(169, 254, 0, 0, 16), "link-local"),
    (net(224, 0, 0, 0, 4), "multicast"),
    (net(0, 0, 0, 0, 8), "reserved"),
    (net(255, 255, 255, 255, 32), "broadcast"),
];

const KUBERNETES_DEFAULTS: [(Ipv4Net, &str); 4] = [
    (net(10, 96, 0, 0, 12), "Service range of kubeadm"),
    (net(10, 244, 0, 0, 16), "pod range of kubeadm with Flannel"),
    (net(10, 42, 0, 0, 16), "pod range of K3s and RKE2"),
    (net(10, 43, 0, 0, 16), "Service range of K3s and RKE2"),
];

const OPENSHIFT_DEFAULTS: [(Ipv4Net, &str); 9] = [
    (net(10, 128, 0, 0, 14), "pod network of a management cluster"),
    (net(172, 30, 0, 0, 16), "Service network of a management cluster"),
    (net(10, 132, 0, 0, 14), "pod network of a hosted cluster"),
    (net(172, 31, 0, 0, 16), "Service network of a hosted cluster"),
    (net(172, 20, 0, 1, 32), "node-local API address of a hosted cluster"),
    (net(100, 64, 0, 0, 16), "OVN-Kubernetes internal network"),
    (net(100, 65, 0, 0, 16), "OVN-Kubernetes internal network"),
    (net(100, 66, 0, 0, 16), "OVN-Kubernetes internal network"),
    (net(100, 88, 0, 0, 16), "OVN-Kubernetes transit network"),
];

/// The parts of `networkConfig` that could be read.
pub(super) struct Network {
    pub subnet: Option<Ipv4Net>,
    pub attachment: Option<AttachmentName>,
    pub mtu: Option<u16>,
}

pub(super) fn check(spec: &InfraSpec, found: &mut Findings) -> Network {
    let network = &spec.network_config;
    let subnet = found.parse(&paths::CIDR, &network.cidr, parse_subnet);
    if let Some((default, role)) = subnet.and_then(|subnet| overlap(subnet, &OPENSHIFT_DEFAULTS)) {
        found.warn(&paths::CIDR, format!("overlaps {default}, OpenShift's default {role}; change one of them"));
    } else if let Some((default, role)) = subnet.and_then(|subnet| overlap(subnet, &KUBERNETES_DEFAULTS)) {
        found.warn(&paths::CIDR, format!("overlaps {default}, the usual {role}; a cluster that uses it refuses this"));
    }
    if let Some(mtu) = network.mtu.filter(|mtu| !MTU_RANGE.contains(mtu)) {
        let (min, max) = MTU_RANGE.into_inner();
        found.invalid(&paths::MTU, mtu, format!("must be from {min} to {max}; Ethernet's is 1500"));
    }
    Network { subnet, attachment: attachment(network, found), mtu: network.mtu.and_then(|mtu| mtu.try_into().ok()) }
}

pub(in crate::infra) fn parse_subnet(text: &str) -> Result<Ipv4Net, Malformed> {
    let subnet = parse_cidr(text)?;
    if let Some((block, kind)) = overlap(subnet, &UNUSABLE) {
        return Err(Malformed(format!("overlaps the {kind} block {block}; use a subnet such as 192.168.100.0/24")));
    }
    if subnet.prefix_len() > 30 {
        return Err(Malformed("has no room for a gateway and a server; use a prefix length of 29 or less".to_owned()));
    }
    Ok(subnet)
}

fn overlap(subnet: Ipv4Net, blocks: &[(Ipv4Net, &'static str)]) -> Option<(Ipv4Net, &'static str)> {
    blocks.iter().copied().find(|(block, _)| block.contains(&subnet) || subnet.contains(block))
}

fn attachment(network: &NetworkConfig, found: &mut Findings) -> Option<AttachmentName> {
    let named = found.parse(&paths::ATTACHMENT, &network.network_attachment_definition, |text| {
        let (namespace, name) = text.split_once('/').map_or((None, text), |(namespace, name)| (Some(namespace), name));
        let parts = namespace.map(parse_label).transpose().and_then(|ns| Ok((ns, parse_object_name(name)?)));
        parts.map_err(|why| Malformed(format!("must be name or namespace/name: {why}")))
    });
    let stated = found.parse_optional(&paths::ATTACHMENT_NAMESPACE, &network.network_attachment_namespace, parse_label);
    let (in_name, name) = named?;
    if let (Some(in_name), Some(stated)) = (&in_name, &stated)
        && in_name != stated
    {
        let detail = format!("disagrees with {in_name:?} in networkAttachmentDefinition; remove one of the two");
        found.invalid(&paths::ATTACHMENT_NAMESPACE, stated, detail);
    }
    Some(AttachmentName { namespace: in_name.or(stated), name })
}
