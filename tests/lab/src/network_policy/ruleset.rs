//! From policies and pods to nftables rules. Ports are read as OVN-Kubernetes reads them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;

use crate::api::items;

#[derive(Default)]
pub(super) struct Cluster {
    pub pods: BTreeMap<String, Pod>,
    pub namespaces: BTreeMap<String, Namespace>,
    pub policies: BTreeMap<String, NetworkPolicy>,
}

/// A rule's peers and ports. An empty list means all.
type Rule<'a> = (&'a [NetworkPolicyPeer], &'a [NetworkPolicyPort]);

impl Cluster {
    pub fn ruleset(&self) -> String {
        let (mut chains, mut jumps) = (String::new(), String::new());
        let addressed = Vec::from_iter(self.addressed());
        for &(pod, address) in &addressed {
            for (direction, own, other) in [("Egress", "saddr", "daddr"), ("Ingress", "daddr", "saddr")] {
                let Some(rules) = self.rules_for(pod, direction) else { continue };
                let name = format!("{direction}-{address}").replace(':', "_");
                let home = pod.metadata.namespace.as_deref();
                chains += &format!("chain {name} {{\n");
                for (peers, ports) in rules {
                    for peer in self.peer_matches(&addressed, peers, home, header(address), other) {
                        chains.extend(port_matches(ports).iter().map(|port| format!("{peer} {port} return\n")));
                    }
                }
                chains += "drop\n}\n";
                jumps += &format!("{} {own} {address} jump {name}\n", header(address));
            }
        }
        format!(
            "table inet policies\ndelete table inet policies\ntable inet policies {{\n{chains}chain forward {{\n\
             type filter hook forward priority filter\nct state established,related accept\n{jumps}}}\n}}\n"
        )
    }

    fn addressed(&self) -> impl Iterator<Item = (&Pod, IpAddr)> {
        self.pods.values().flat_map(|pod| addresses(pod).into_iter().flatten().map(move |address| (pod, address)))
    }

    /// `None` if no policy isolates the pod in this direction.
    fn rules_for(&self, pod: &Pod, direction: &str) -> Option<Vec<Rule<'_>>> {
        let here = self.policies.values().filter(|policy| policy.metadata.namespace == pod.metadata.namespace);
        let isolates = |spec: &&NetworkPolicySpec| {
            slice(&spec.policy_types).iter().any(|kind| kind == direction)
                && selects(spec.pod_selector.as_ref(), &pod.metadata)
        };
        let mut rules = None;
        for spec in here.filter_map(|policy| policy.spec.as_ref()).filter(isolates) {
            let rules: &mut Vec<_> = rules.get_or_insert_default();
            match direction {
                "Ingress" => rules.extend(slice(&spec.ingress).iter().map(|it| (slice(&it.from), slice(&it.ports)))),
                _ => rules.extend(slice(&spec.egress).iter().map(|it| (slice(&it.to), slice(&it.ports)))),
            }
        }
        rules
    }

    /// Those of one family, which `ip` names as [`header`] does.
    fn peer_matches(
        &self,
        addressed: &[(&Pod, IpAddr)],
        peers: &[NetworkPolicyPeer],
        home: Option<&str>,
        ip: &str,
        field: &str,
    ) -> Vec<String> {
        let one = |peer: &NetworkPolicyPeer| match &peer.ip_block {
            Some(block) => {
                let except = slice(&block.except).iter().map(|cidr| format!(" {ip} {field} != {cidr}"));
                let cidr = block.cidr.parse::<IpNet>().ok().filter(|cidr| header(cidr.addr()) == ip)?;
                Some(format!("{ip} {field} {cidr}{}", String::from_iter(except)))
            }
            None => {
                let pods = addressed.iter().filter(|(pod, it)| header(*it) == ip && self.is_peer(pod, peer, home));
                let addresses: Vec<_> = pods.map(|(_, address)| address.to_string()).collect();
                (!addresses.is_empty()).then(|| format!("{ip} {field} {{ {} }}", addresses.join(", ")))
            }
        };
        if peers.is_empty() { vec![String::new()] } else { peers.iter().filter_map(one).collect() }
    }

    fn is_peer(&self, pod: &Pod, peer: &NetworkPolicyPeer, home: Option<&str>) -> bool {
        let is_its = |namespace: &&Namespace| namespace.metadata.name == pod.metadata.namespace;
        let is_in_namespace = match &peer.namespace_selector {
            None => pod.metadata.namespace.as_deref() == home,
            selector => {
                self.namespaces.values().find(is_its).is_some_and(|it| selects(selector.as_ref(), &it.metadata))
            }
        };
        is_in_namespace && selects(peer.pod_selector.as_ref(), &pod.metadata)
    }
}

/// What nftables calls the header that has such an address.
fn header(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ip" } else { "ip6" }
}

/// Multus tells them before any container starts, and the kubelet only later.
fn addresses(pod: &Pod) -> Option<Vec<IpAddr>> {
    let has_ended = matches!(pod.status.as_ref()?.phase.as_deref(), Some("Succeeded" | "Failed"));
    let networks =
        pod.metadata.annotations.as_ref()?.get("k8s.v1.cni.cncf.io/network-status").filter(|_| !has_ended)?;
    items(&serde_json::from_str::<Value>(networks).ok()?, "/0/ips").iter().map(|ip| ip.as_str()?.parse().ok()).collect()
}

/// A named port reads as 0: alone it opens every port of its protocol, and beside a number it is dropped.
fn port_matches(ports: &[NetworkPolicyPort]) -> Vec<String> {
    let mut numbers: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for NetworkPolicyPort { protocol, port, end_port } in ports {
        let numbers = numbers.entry(protocol.as_deref().unwrap_or("TCP").to_lowercase()).or_default();
        if let Some(IntOrString::Int(first)) = port {
            numbers.push(end_port.map_or(first.to_string(), |last| format!("{first}-{last}")));
        }
    }
    let of_protocol = |(protocol, numbers): (String, Vec<String>)| match numbers.as_slice() {
        [] => vec![format!("meta l4proto {protocol}")],
        _ => numbers.iter().map(|number| format!("{protocol} dport {number}")).collect(),
    };
    if ports.is_empty() { vec![String::new()] } else { numbers.into_iter().flat_map(of_protocol).collect() }
}

fn selects(selector: Option<&LabelSelector>, object: &ObjectMeta) -> bool {
    let label = |key: &String| object.labels.as_ref()?.get(key);
    let holds = |term: &LabelSelectorRequirement| {
        let is_listed = label(&term.key).is_some_and(|value| slice(&term.values).contains(value));
        match term.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => label(&term.key).is_some(),
            _ => label(&term.key).is_none(),
        }
    };
    selector.is_none_or(|selector| {
        selector.match_labels.iter().flatten().all(|(key, value)| label(key) == Some(value))
            && slice(&selector.match_expressions).iter().all(holds)
    })
}

fn slice<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}
