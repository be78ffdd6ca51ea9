//! Where a jump pod's users can go. They are the tenant's, and the pod is in the management cluster.

use std::{collections::BTreeSet, net::IpAddr};

use serde_json::{Value, json};
use tombolo_api::{balancer::is_host_address, kinds, sip::plan::Jump};
use tombolo_runtime::reconcile::children::Rendered;

use super::Scope;
use crate::sip::jump::address::{Socket, socket};

/// The namespace, a label and the port of the cluster's DNS pods, on Kubernetes and on OpenShift.
const NAME_SERVERS: [(&str, &str, &str, u16); 2] = [
    ("kube-system", "k8s-app", "kube-dns", 53),
    ("openshift-dns", "dns.operator.openshift.io/daemonset-dns", "default", 5353),
];

pub(super) fn policy(scope: &Scope<'_>, jump: &Jump) -> Rendered {
    let hosts = scope.facts.members.iter().filter_map(|member| member.addresses.get(&jump.network).copied());
    let mut rules = Vec::from_iter(to_addresses(hosts, None));
    let bmcs: Vec<_> = bmcs(scope).collect();
    // Only the BMC's own port: an emulator or a gateway shares its address with other services.
    for (protocol, port) in BTreeSet::from_iter(bmcs.iter().map(|bmc| (bmc.protocol, bmc.port))) {
        let on_it = bmcs.iter().filter(|bmc| (bmc.protocol, bmc.port) == (protocol, port));
        let ports = json!([{"protocol": protocol, "port": port}]);
        rules.extend(to_addresses(on_it.filter_map(|bmc| bmc.host.parse().ok()), Some(ports)));
    }
    if bmcs.iter().any(has_name) {
        rules.extend(NAME_SERVERS.map(|(namespace, label, value, port)| {
            let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
            let pods = json!({"namespaceSelector": namespace, "podSelector": {"matchLabels": {label: value}}});
            json!({"to": [pods], "ports": (["UDP", "TCP"].map(|protocol| json!({"protocol": protocol, "port": port})))})
        }));
    }
    let spec = json!({"podSelector": {"matchLabels": scope.selector()}, "policyTypes": ["Egress"], "egress": rules});
    scope.object(kinds::NETWORK_POLICY, scope.name, &json!({"spec": spec}))
}

/// What the policy leaves to the admin. A name is not resolved, since it could lead to any pod or Service.
pub(super) fn advice(scope: &Scope<'_>, jump: &Jump) -> Option<String> {
    let unknown = [(jump.bmc_proxy, "its proxy"), (bmcs(scope).any(|bmc| has_name(&bmc)), "a BMC that has a name")];
    let unknown: Vec<_> = unknown.into_iter().filter_map(|(applies, what)| applies.then_some(what)).collect();
    let (name, what) = (scope.name, unknown.join(" or "));
    (!unknown.is_empty()).then(|| {
        format!(
            "{name} reaches {what} only if a NetworkPolicy of yours admits egress to that address, \
             for the pods with {}={name}",
            super::INSTANCE_LABEL
        )
    })
}

fn bmcs(scope: &Scope<'_>) -> impl Iterator<Item = Socket> {
    scope.facts.members.iter().filter_map(|member| socket(&member.bmc.as_ref()?.address))
}

fn has_name(bmc: &Socket) -> bool {
    bmc.host.parse::<IpAddr>().is_err()
}

/// `None` if there is none, since a rule with no peer admits all.
fn to_addresses(addresses: impl Iterator<Item = IpAddr>, ports: Option<Value>) -> Option<Value> {
    let addresses = BTreeSet::from_iter(addresses.filter(|it| is_host_address(*it)).map(|it| it.to_canonical()));
    let block = |it: &IpAddr| json!({"ipBlock": {"cidr": format!("{it}/{}", if it.is_ipv4() { 32 } else { 128 })}});
    let rule = json!({"to": addresses.iter().map(block).collect::<Value>()});
    (!addresses.is_empty()).then(|| super::workload::merged(rule, json!({"ports": ports})))
}
