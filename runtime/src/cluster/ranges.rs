//! The management cluster's own addresses. An upstream among them would let VMs ask the cluster's DNS, and a VLAN that
//! overlaps them would draw the cluster's traffic.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::NodeAddress;
use kube::Client;
use serde::Deserialize;
use tombolo_api::{kinds, value::ObjectKey};

use crate::cluster::{Cache, Projection, Service, Watch};

pub struct OwnRanges {
    configured: Vec<IpNet>,
    sources: [Cache<Ranges>; 3],
}

/// The ranges that a Node, a ServiceCIDR or OpenShift's Network states.
#[derive(PartialEq)]
pub struct Ranges(Vec<(IpNet, Role)>);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Services,
    Pods,
    Node,
    /// An address by which a node is known outside. No traffic of the cluster uses it.
    Outside,
}

/// The fields of all three kinds that hold addresses.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RangeSource {
    spec: RangeSpec,
    status: RangeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RangeSpec {
    cidrs: Vec<String>,
    service_network: Vec<String>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    cluster_network: Vec<ClusterNetwork>,
}

#[derive(Deserialize)]
struct ClusterNetwork {
    cidr: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RangeStatus {
    addresses: Vec<NodeAddress>,
}

impl Projection for Ranges {
    type Source = RangeSource;

    fn project(_: &ObjectKey, RangeSource { spec, status }: &RangeSource) -> Option<Self> {
        let services = spec.cidrs.iter().chain(&spec.service_network).map(|it| (it, Role::Services));
        let pods = spec.pod_cidrs.iter().chain(spec.cluster_network.iter().flat_map(|entry| &entry.cidr));
        let role = |entry: &NodeAddress| if entry.type_ == "InternalIP" { Role::Node } else { Role::Outside };
        let nodes = status.addresses.iter().map(|entry| (&entry.address, role(entry)));
        let parse = |text: &str| text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        let all = services.chain(pods.map(|it| (it, Role::Pods))).chain(nodes);
        Some(Self(all.filter_map(|(text, role)| Some((parse(text)?, role))).collect()))
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![String::new()]
    }
}

impl Ranges {
    /// A Node's own addresses.
    pub fn node_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.0.iter().filter(|(_, role)| *role == Role::Node).map(|(address, _)| address.addr())
    }
}

impl OwnRanges {
    /// The watch of the `nodes` may fill other caches too.
    pub fn watch(
        client: &Client,
        nodes: Watch,
        configured: Vec<IpNet>,
        changed: impl Fn() + Clone + Send + Sync + 'static,
    ) -> Self {
        let start = |watch: Watch| {
            let changed = changed.clone();
            watch.start_with(move |_, _| changed())
        };
        let [services, network] = [kinds::SERVICE_CIDR, kinds::OPENSHIFT_NETWORK].map(|kind| Watch::new(client, kind));
        Self { configured, sources: [services, network, nodes].map(start) }
    }

    pub fn is_synced(&self) -> bool {
        self.sources.iter().all(Cache::is_synced)
    }

    /// In the order of the nodes' names.
    pub fn node_addresses(&self) -> Vec<IpAddr> {
        let [.., nodes] = &self.sources;
        nodes.items_by_index("").iter().flat_map(|node| node.node_addresses()).collect()
    }

    /// Loopback is the data plane's own pod, and link-local is where node-local DNS and metadata services listen.
    /// Before Kubernetes 1.33 the API does not show the Service range, so the Services' own addresses count too.
    pub fn contain(&self, address: IpAddr, services: &Cache<Service>) -> bool {
        let is_link_local = match address {
            IpAddr::V4(v4) => v4.is_link_local(),
            IpAddr::V6(v6) => v6.is_unicast_link_local(),
        };
        address.is_loopback()
            || is_link_local
            || self
                .configured
                .iter()
                .chain(self.stated().iter().map(|(range, _)| range))
                .any(|it| it.contains(&address))
            || !services.by_index(&address.to_string()).is_empty()
    }

    /// All that is known, in as few ranges as it takes. A node's share of the pod range stands for more,
    /// unless the admin has listed the ranges: a network plugin may deal out the whole range in blocks of its own.
    pub fn all(&self) -> Vec<IpNet> {
        let widened = |(range, role): (IpNet, Role)| {
            if role == Role::Pods && self.configured.is_empty() { pod_range_around(range) } else { range }
        };
        IpNet::aggregate(&self.stated().into_iter().map(widened).chain(self.configured.iter().copied()).collect())
    }

    /// The first of the cluster's ranges or addresses that `subnet` overlaps, in words.
    pub fn overlap(&self, subnet: IpNet, services: &Cache<Service>) -> Option<String> {
        let stated = self.stated();
        let overlaps = |range: &IpNet| range.contains(&subnet) || subnet.contains(range);
        let found = stated.iter().filter(|(range, _)| overlaps(range)).find_map(|(range, role)| match role {
            Role::Services => Some(format!("the cluster's Service range {range}")),
            Role::Pods => Some(format!("the cluster's pod range {range}")),
            Role::Node => Some(format!("the address of a node, {}", range.addr())),
            Role::Outside => None,
        });
        let configured =
            || self.configured.iter().find(|it| overlaps(it)).map(|it| format!("the cluster's range {it}"));
        let of_a_service = || {
            let all = stated.iter().all(|(_, role)| *role != Role::Services).then(|| services.items())?;
            let address = all.iter().flat_map(|it| &it.cluster_ips).filter(|it| subnet.contains(*it)).min()?;
            Some(format!("the cluster IP of a Service, {address}"))
        };
        found.or_else(configured).or_else(of_a_service)
    }

    fn stated(&self) -> Vec<(IpNet, Role)> {
        let sources = Vec::from_iter(self.sources.iter().flat_map(|source| source.items_by_index("")));
        sources.iter().flat_map(|ranges| &ranges.0).copied().collect()
    }
}

/// IPv4's /16. In IPv6, Kubernetes lets the whole range be up to 16 bits shorter than a node's share, and a site has a /48.
fn pod_range_around(share: IpNet) -> IpNet {
    let widest = if share.addr().is_ipv4() { 16 } else { share.prefix_len().saturating_sub(16).max(48) };
    IpNet::new(share.addr(), share.prefix_len().min(widest)).map_or(share, |wide| wide.trunc())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_nodes_share_stands_for_the_likely_pod_range() {
        for (share, whole) in [
            ("10.244.3.0/24", "10.244.0.0/16"),
            ("10.128.0.0/14", "10.128.0.0/14"),
            ("fd01:0:0:3::/64", "fd01::/48"),
            ("fd01::/48", "fd01::/48"),
            ("2001:db8::5:300/120", "2001:db8::/104"),
        ] {
            assert_eq!(pod_range_around(share.parse().unwrap()).to_string(), whole);
        }
    }

    #[test]
    fn a_node_has_its_internal_addresses_of_both_families() {
        let all = [("InternalIP", "192.0.2.1"), ("InternalIP", "FD00:0::1"), ("ExternalIP", "2001:db8::1")];
        let node = json!({"status": {"addresses": all.map(|(kind, it)| json!({"type": kind, "address": it}))}});
        let node = Ranges::read(&ObjectKey::new("", "a"), &node).unwrap();
        assert_eq!(Vec::from_iter(node.node_addresses().map(|it| it.to_string())), ["192.0.2.1", "fd00::1"]);
    }
}
