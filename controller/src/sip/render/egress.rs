//! Where a jump pod's users can go. They are the tenant's, and the pod is in the management cluster.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::api::networking::v1::{
    IPBlock, NetworkPolicyEgressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
};
use tombolo_api::{balancer::is_host_address, sip::plan::Jump};
use tombolo_runtime::reconcile::children::Rendered;

use super::scope::Scope;
use crate::{
    objects::{
        INSTANCE_LABEL, default,
        network::{self, peer, policy_port},
        selector, string_map,
    },
    sip::jump::address::{Socket, socket},
};

/// The namespace, a label and the port of the cluster's DNS pods, on Kubernetes and on OpenShift.
const NAME_SERVERS: [(&str, &str, &str, u16); 2] = [
    ("kube-system", "k8s-app", "kube-dns", 53),
    ("openshift-dns", "dns.operator.openshift.io/daemonset-dns", "default", 5353),
];

pub(super) fn policy(scope: &Scope<'_>, jump: &Jump) -> Rendered {
    let hosts = scope.inputs.members.iter().filter_map(|member| member.addresses.get(&jump.network).copied());
    let mut rules = Vec::from_iter(to_addresses(hosts, None));
    let bmcs: Vec<_> = bmcs(scope).collect();
    // Only the BMC's own port: an emulator or a gateway shares its address with other services.
    for (protocol, port) in BTreeSet::from_iter(bmcs.iter().map(|bmc| (bmc.protocol, bmc.port))) {
        let on_it = bmcs.iter().filter(|bmc| (bmc.protocol, bmc.port) == (protocol, port));
        let ports = vec![policy_port(protocol, port)];
        rules.extend(to_addresses(on_it.filter_map(|bmc| bmc.host.parse().ok()), Some(ports)));
    }
    if bmcs.iter().any(has_name) {
        rules.extend(NAME_SERVERS.map(|(namespace, label, value, port)| NetworkPolicyEgressRule {
            to: Some(vec![peer(namespace, Some(string_map([(label, value)])))]),
            ports: Some(vec![policy_port("UDP", port), policy_port("TCP", port)]),
        }));
    }
    let rules = NetworkPolicySpec { egress: Some(rules), ..default() };
    network::policy(scope.metadata(scope.name), selector(scope.pod_labels()), rules)
}

/// What the policy leaves to the admin. A name is not resolved, since it could lead to any pod or Service.
pub(super) fn advice(scope: &Scope<'_>, jump: &Jump) -> Option<String> {
    let unknown = [(jump.bmc_proxy, "its proxy"), (bmcs(scope).any(|bmc| has_name(&bmc)), "a BMC that has a name")];
    let unknown: Vec<_> = unknown.into_iter().filter_map(|(applies, what)| applies.then_some(what)).collect();
    let (name, what) = (scope.name, unknown.join(" or "));
    (!unknown.is_empty()).then(|| {
        format!(
            "{name} reaches {what} only if a NetworkPolicy of yours admits egress to that address, \
             for the pods with {INSTANCE_LABEL}={name}"
        )
    })
}

fn bmcs(scope: &Scope<'_>) -> impl Iterator<Item = Socket> {
    scope.inputs.members.iter().filter_map(|member| socket(&member.bmc.as_ref()?.address))
}

fn has_name(bmc: &Socket) -> bool {
    bmc.host.parse::<IpAddr>().is_err()
}

/// `None` if there is none, since a rule with no peer admits all.
fn to_addresses(
    addresses: impl Iterator<Item = IpAddr>,
    ports: Option<Vec<NetworkPolicyPort>>,
) -> Option<NetworkPolicyEgressRule> {
    let addresses = BTreeSet::from_iter(addresses.filter(|it| is_host_address(*it)).map(|it| it.to_canonical()));
    let block = |address: &IpAddr| IPBlock { cidr: ipnet::IpNet::from(*address).to_string(), except: None };
    let to = addresses.iter().map(|address| NetworkPolicyPeer { ip_block: Some(block(address)), ..default() });
    (!addresses.is_empty()).then(|| NetworkPolicyEgressRule { to: Some(to.collect()), ports })
}
