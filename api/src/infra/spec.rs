//! The spec as users write it. Values stay strings here, so that a bad one reaches the check that can explain it and a
//! good one is never respelled. The doc comments are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "several printer columns have the same type")]

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{BootSpec, InfraStatus};
use crate::{
    dataplane::Component,
    field::given,
    pod::PodOverrides,
    value::{Family, ObjectKey},
};

/// The network to serve, and the services to put on it. Every default is written into the spec at admission. On an
/// update, an omitted field goes back to its default, but for the addresses, names and MTU that running VMs depend on.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hostedcluster.densityops.com",
    version = "v1alpha1",
    kind = "Infra",
    plural = "infras",
    shortname = "infra",
    namespaced,
    status = "InfraStatus",
    doc = "An Infra puts DHCP, split-horizon DNS and an SNI proxy on an isolated VLAN, so that VMs there reach their \
           hosted control plane with no route into the management cluster.",
    printcolumn(name = "CIDR", type_ = "string", json_path = ".spec.networkConfig..cidr"),
    printcolumn(name = "Network", type_ = "string", json_path = ".spec.networkConfig.networkAttachmentDefinition"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Leased", type_ = "integer", json_path = ".status['pool','poolIPv6'].used"),
    printcolumn(name = "Pool", type_ = "integer", json_path = ".status['pool','poolIPv6'].size"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "DHCP",
        type_ = "string",
        json_path = ".status['addresses','addressesIPv6'].dhcp",
        priority = 1
    ),
    printcolumn(name = "DNS", type_ = "string", json_path = ".status['addresses','addressesIPv6'].dns", priority = 1),
    printcolumn(
        name = "Proxy",
        type_ = "string",
        json_path = ".status['addresses','addressesIPv6'].proxy",
        priority = 1
    ),
    printcolumn(name = "IPv6", type_ = "string", json_path = ".spec.networkConfig.ipv6.cidr", priority = 1),
    printcolumn(name = "Holder", type_ = "string", json_path = ".status.holder.name", priority = 1)
)]
#[serde(rename_all = "camelCase")]
pub struct InfraSpec {
    /// The VLAN's subnet, gateway and attachment.
    pub network_config: NetworkConfig,
    /// The services to run. One whose block is absent is off; one whose block is present, even as {}, is on.
    pub infra_components: Option<Components>,
    /// Single (the default) runs one unprivileged pod. ActiveStandby runs two, of which the second takes over the
    /// addresses within seconds; it needs a namespace at the privileged Pod Security level.
    pub availability: Option<String>,
    /// Where the data plane's pods run, and what they may use. The chart's dataplane values are the defaults, and are
    /// not written here. A change replaces the pods.
    pub pod: Option<Box<PodOverrides>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkConfig {
    /// The VLAN's IPv4 subnet in CIDR form. Example: 192.168.100.0/24. Give this, ipv6, or both.
    pub cidr: Option<String>,
    /// The VLAN's IPv4 router, which VMs are given as their default route. It lies in the subnet; tombolo does not hold it.
    /// Without it, VMs reach only each other and what the proxy relays.
    pub gateway: Option<String>,
    /// The VLAN's IPv6 prefix. With it, each component also has an IPv6 address, and DHCP speaks DHCPv6.
    pub ipv6: Option<Ipv6Config>,
    /// The Multus NetworkAttachmentDefinition of the VLAN, as name or namespace/name.
    pub network_attachment_definition: String,
    /// The attachment's namespace. Default: the one in namespace/name; else the Infra's own if the attachment is
    /// there, then "default". Unset while the attachment does not exist.
    pub network_attachment_namespace: Option<String>,
    /// Upstream DNS servers, in order of preference, as ip or ip:port. While the dns component is off, VMs are given
    /// them as they are, so they must then be plain addresses, of a family that the VLAN has.
    pub dns_servers: Option<Vec<String>>,
    /// The MTU that VMs are told to use, from 576 to 9216, and with IPv6 from 1280. Default: the attachment's mtu, where it states one.
    pub mtu: Option<i64>,
    /// Serve the VLAN even if its VMs can send packets into the management cluster, through a node or through the data
    /// plane's pod. Setting it takes the right use-external.
    pub allow_unisolated: Option<bool>,
    /// Blocks that are set aside for MetalLB or kube-vip in a guest, each as first-last, a CIDR or one address. They lie
    /// in the subnet of their family and outside its DHCP range, and tombolo gives none of their addresses to anything.
    pub guest_addresses: Option<Vec<String>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ipv6Config {
    /// The prefix in CIDR form, global or unique local. Example: fd00:100::/64.
    pub cidr: String,
    /// The VLAN's IPv6 router, in the prefix or link-local. VMs learn of it only from its own advertisements; here it
    /// keeps its address from being given out.
    pub gateway: Option<String>,
    /// Send router advertisements, for a VLAN whose router does not. They give the prefix and the MTU, tell VMs to ask
    /// DHCPv6, and offer no route. The pod then runs as uid 0 with NET_RAW, and needs a namespace at the privileged Pod
    /// Security level.
    pub router_advertisements: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Components {
    /// Leases addresses to the VMs.
    pub dhcp: Option<DhcpSpec>,
    /// Answers the control plane's names with the proxy's address, and forwards the rest.
    pub dns: Option<DnsSpec>,
    /// Relays TLS from the VLAN to the hosted control plane, by port and server name, without decrypting it.
    pub proxy: Option<ProxySpec>,
    /// Answers NTP from the node's clock, at the address of each other component. DHCP announces it.
    pub ntp: Option<NtpSpec>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NtpSpec {
    /// Whether to serve time. Default: true.
    pub enabled: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DhcpSpec {
    /// Whether to serve DHCP. Default: true.
    pub enabled: Option<bool>,
    /// The DHCP server's address, in the subnet and outside the range. Default: the lowest free address.
    #[serde(rename = "serverIP")]
    pub server_ip: Option<String>,
    /// The same in IPv6, where relay agents reach it.
    #[serde(rename = "serverIPv6")]
    pub server_ipv6: Option<String>,
    /// The first address to lease. Give both ends or neither. Default: the longest free run in the upper half of the
    /// subnet.
    pub range_start: Option<String>,
    /// The last address to lease.
    pub range_end: Option<String>,
    /// The first IPv6 address to lease. Give both ends or neither. Default: the longest free run in the upper half of
    /// the prefix's first 65,536 addresses.
    #[serde(rename = "rangeStartIPv6")]
    pub range_start_ipv6: Option<String>,
    /// The last IPv6 address to lease.
    #[serde(rename = "rangeEndIPv6")]
    pub range_end_ipv6: Option<String>,
    /// How long a lease lasts, such as 90s, 30m, 1h30m or 7d; at least 10s. Default: 1h.
    pub lease_time: Option<String>,
    /// Whom to serve: Any (the default), or KnownVMs for only the KubeVirt VMs on this network and the reservations.
    pub clients: Option<String>,
    /// Offer an address without first asking the link whether a host has it. For a network on which proxy ARP answers for
    /// every address.
    pub skip_address_check: Option<bool>,
    /// Addresses kept for given clients, inside or outside the range. List a client once for each family.
    pub reservations: Option<Vec<ReservationSpec>>,
    /// Addresses of time servers (option 42, and 56 in DHCPv6).
    pub ntp_servers: Option<Vec<String>>,
    /// The VMs' DNS search list (option 119, and 24 in DHCPv6).
    pub search_domains: Option<Vec<String>>,
    /// Static IPv4 routes for the VMs (option 121).
    pub routes: Option<Vec<StaticRouteSpec>>,
    /// Further DHCP options, sent to every IPv4 client.
    pub options: Option<Vec<OptionSpec>>,
    /// What hosts that boot from the network load.
    pub boot: Option<BootSpec>,
    /// Ignored. Accepted so that manifests written for oooi apply.
    pub image: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReservationSpec {
    /// The network card's MAC address. Example: 02:00:00:00:00:0a. Give this or duid.
    pub mac: Option<String>,
    /// The DHCPv6 client's identifier, in hex. Example: 00:03:00:01:02:00:00:00:00:0a.
    pub duid: Option<String>,
    /// The IPv4 or IPv6 address that it always gets.
    pub ip: String,
    /// The host name that it is given (option 12): one DNS label.
    pub hostname: Option<String>,
    /// What it boots, where that differs from dhcp.boot.
    pub boot: Option<BootSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StaticRouteSpec {
    /// The network to reach, in CIDR form.
    pub destination: String,
    /// The router's address, in the subnet and outside the range.
    pub via: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OptionSpec {
    /// The option's code, from 1 to 254. Codes that the protocol or another field sets are refused.
    pub code: i64,
    /// The option's value, written as its type says.
    pub value: String,
    /// How to encode the value: text, hex (01:02:0a or 01020a), ip (IPv4 addresses with commas between them), uint8,
    /// uint16 or uint32. Without it, a standard option that takes addresses or a number gets that, and any other text.
    #[serde(rename = "type")]
    pub encoding: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DnsSpec {
    /// Whether to serve DNS. Default: true.
    pub enabled: Option<bool>,
    /// The DNS server's address, in the subnet and outside the DHCP range. Default: the lowest free address.
    #[serde(rename = "serverIP")]
    pub server_ip: Option<String>,
    /// The same in IPv6.
    #[serde(rename = "serverIPv6")]
    pub server_ipv6: Option<String>,
    /// The hosted cluster's base domain. The names api, api-int, oauth, ignition and konnectivity under
    /// <clusterName>.<baseDomain> lead to the proxy. Without it there are no such names.
    pub base_domain: Option<String>,
    /// The hosted cluster's name. Default: the Infra's name, with dots as hyphens.
    pub cluster_name: Option<String>,
    /// Further names to answer. A name that is listed several times has several addresses.
    pub records: Option<Vec<RecordSpec>>,
    /// Ignored. Accepted so that manifests written for oooi apply.
    pub image: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecordSpec {
    /// A full DNS name. With a leading "*." it stands for every name below.
    pub name: String,
    /// The IPv4 or IPv6 address to answer with.
    pub ip: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxySpec {
    /// Whether to run the proxy. Default: true.
    pub enabled: Option<bool>,
    /// The proxy's address, in the subnet and outside the DHCP range. Default: the lowest free address.
    #[serde(rename = "serverIP")]
    pub server_ip: Option<String>,
    /// The same in IPv6.
    #[serde(rename = "serverIPv6")]
    pub server_ipv6: Option<String>,
    /// Where the hosted control plane runs. Default: <the Infra's namespace>-<clusterName>.
    pub control_plane_namespace: Option<String>,
    /// The API server's Service in that namespace, reached on port 6443. Default: kube-apiserver.
    pub api_server_service: Option<String>,
    /// What the control plane's names resolve to on the pod network: an address, or a Service as name or
    /// name.namespace.svc. Without it, they resolve to the data plane's own Service.
    pub internal_proxy_service: Option<String>,
    /// Further TCP ports and server names to relay from the VLAN.
    pub routes: Option<Vec<ProxyRouteSpec>>,
    /// Gives each LoadBalancer Service of a KubeVirt guest an address on the VLAN. Setting it takes the right
    /// use-external.
    pub load_balancers: Option<LoadBalancersSpec>,
    /// Services to make in the Infra's namespace, which lead from the management cluster into a guest. Setting one
    /// takes the right expose.
    pub expose: Option<Vec<ExposeSpec>>,
    /// The outside names that VMs may reach through the proxy. Setting it takes the right use-external.
    pub egress: Option<EgressSpec>,
    /// Ignored. Accepted so that manifests written for oooi apply.
    pub proxy_image: Option<String>,
    /// Ignored. Accepted so that manifests written for oooi apply.
    pub manager_image: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProxyRouteSpec {
    /// The TCP port to listen on, at the proxy's address.
    pub port: i64,
    /// The TLS server names that take this route, each with an optional leading "*.". Without them, it takes whatever
    /// no other route on the port takes, TLS or not.
    pub hostnames: Option<Vec<String>>,
    /// Where to relay, as host:port. The host is a Service in the Infra's namespace (name), a Service elsewhere
    /// (name.namespace.svc), an outside name or an address.
    pub target: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LoadBalancersSpec {
    /// The IPv4 block to take addresses from, as first-last or a CIDR. It lies in the subnet and outside the DHCP range, and
    /// has at most 64 addresses. The data plane holds them all, so a change replaces a Single pod.
    pub addresses: Option<String>,
    /// The same in IPv6. Give either block, or both.
    #[serde(rename = "addressesIPv6")]
    pub addresses_ipv6: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExposeSpec {
    /// The name of the Service to make.
    pub name: String,
    /// The cluster to lead to, as name or namespace/name of its line in status.clusters.
    pub cluster: String,
    /// One of that cluster's LoadBalancer Services, as namespace/name in the guest. Without it, the Service leads to the
    /// cluster's ingress, on ports 443 and 80.
    pub load_balancer: Option<String>,
    /// The Service's type: ClusterIP (the default), NodePort or LoadBalancer.
    #[serde(rename = "type")]
    pub service_type: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EgressSpec {
    /// The names and ports that VMs may reach. Nothing else gets out.
    pub allow: Vec<EgressRuleSpec>,
    /// The site's HTTP proxy, as http://host:port with no login. It is asked to CONNECT, for every port.
    pub http_proxy: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EgressRuleSpec {
    /// TLS server names or HTTP hosts. With a leading "*.", one stands for every name below.
    pub hostnames: Vec<String>,
    /// TCP ports. Default: 443.
    pub ports: Option<Vec<i64>>,
    /// Reach these names without the httpProxy.
    pub direct: Option<bool>,
}

impl InfraSpec {
    pub fn serves_time(&self) -> bool {
        self.infra_components.iter().flat_map(|it| &it.ntp).any(|ntp| ntp.enabled != Some(false))
    }

    /// The load balancers' block as it is written, if the proxy is on.
    pub fn balancer_addresses(&self, family: Family) -> Option<&str> {
        let blocks = self.proxy()?.load_balancers.as_ref()?;
        given(family.pick(&blocks.addresses, &blocks.addresses_ipv6))
    }

    /// The DHCP block, if that component is on.
    pub fn dhcp(&self) -> Option<&DhcpSpec> {
        self.infra_components.as_ref()?.dhcp.as_ref().filter(|dhcp| dhcp.enabled != Some(false))
    }

    /// The DNS block, if that component is on.
    pub fn dns(&self) -> Option<&DnsSpec> {
        self.dns_block().filter(|dns| dns.enabled != Some(false))
    }

    /// The DNS block, on or off: the proxy takes the cluster's names from it either way.
    pub fn dns_block(&self) -> Option<&DnsSpec> {
        self.infra_components.as_ref()?.dns.as_ref()
    }

    /// The cluster's name, written or not.
    pub fn cluster_name(&self, infra: &ObjectKey) -> String {
        let written = self.dns_block().and_then(|dns| given(&dns.cluster_name));
        written.map_or_else(|| infra.name.replace('.', "-"), str::to_owned)
    }

    /// The proxy block, if that component is on.
    pub fn proxy(&self) -> Option<&ProxySpec> {
        self.infra_components.as_ref()?.proxy.as_ref().filter(|proxy| proxy.enabled != Some(false))
    }

    /// The `serverIP` or `serverIPv6` field of a component that is on.
    pub fn server_ip(&self, component: Component, family: Family) -> Option<&Option<String>> {
        match component {
            Component::Dhcp => self.dhcp().map(|it| family.pick(&it.server_ip, &it.server_ipv6)),
            Component::Dns => self.dns().map(|it| family.pick(&it.server_ip, &it.server_ipv6)),
            Component::Proxy => self.proxy().map(|it| family.pick(&it.server_ip, &it.server_ipv6)),
        }
    }

    pub fn is_on(&self, component: Component) -> bool {
        self.server_ip(component, Family::Ipv4).is_some()
    }
}

impl Components {
    /// The same field to write to, of a block that is there, and whether that is on.
    pub(crate) fn server_ip_mut(
        &mut self,
        component: Component,
        family: Family,
    ) -> Option<(&mut Option<String>, bool)> {
        let (ipv4, ipv6, enabled) = match component {
            Component::Dhcp => self.dhcp.as_mut().map(|it| (&mut it.server_ip, &mut it.server_ipv6, it.enabled))?,
            Component::Dns => self.dns.as_mut().map(|it| (&mut it.server_ip, &mut it.server_ipv6, it.enabled))?,
            Component::Proxy => self.proxy.as_mut().map(|it| (&mut it.server_ip, &mut it.server_ipv6, it.enabled))?,
        };
        Some((family.pick(ipv4, ipv6), enabled != Some(false)))
    }
}

impl DhcpSpec {
    /// The fields of the first and the last address to lease.
    pub fn range(&self, family: Family) -> [&Option<String>; 2] {
        family.pick([&self.range_start, &self.range_end], [&self.range_start_ipv6, &self.range_end_ipv6])
    }

    pub(crate) fn range_mut(&mut self, family: Family) -> [&mut Option<String>; 2] {
        let Self { range_start, range_end, range_start_ipv6, range_end_ipv6, .. } = self;
        family.pick([range_start, range_end], [range_start_ipv6, range_end_ipv6])
    }
}

impl NetworkConfig {
    /// `None` unless the VLAN has this family.
    pub fn cidr(&self, family: Family) -> Option<&str> {
        family.pick(given(&self.cidr), self.ipv6.as_ref().map(|ipv6| ipv6.cidr.as_str()))
    }

    pub fn gateway(&self, family: Family) -> Option<&str> {
        given(family.pick(Some(&self.gateway), self.ipv6.as_ref().map(|ipv6| &ipv6.gateway))?)
    }

    pub fn asks_for_router_advertisements(&self) -> bool {
        self.ipv6.as_ref().is_some_and(|ipv6| ipv6.router_advertisements == Some(true))
    }

    /// The attachment's namespace, if the spec has one, and its name.
    pub fn attachment(&self) -> (Option<&str>, &str) {
        match self.network_attachment_definition.split_once('/') {
            Some((namespace, name)) => (Some(namespace), name),
            None => (given(&self.network_attachment_namespace), &self.network_attachment_definition),
        }
    }
}
