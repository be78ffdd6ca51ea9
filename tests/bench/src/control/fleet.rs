//! Hosted clusters as a management cluster holds them. Each has a VLAN, an Infra, a control plane and some VMs.

use std::ops::Range;

use anyhow::Result;
use serde_json::{Value, json};
use tombolo_lab::{HOSTED_SERVICES, HostedCluster, INFRA_API, kubectl, open_crd, poll};

use super::batch;
use super::https::Request;

const PER_NAMESPACE: usize = 10;
const PER_NODE: usize = 10;
const VLANS_PER_BRIDGE: usize = 4000;
const VMS: usize = 3;
const HYPERSHIFT: &str = "hypershift.openshift.io";
const CIDR: &str = "192.168.100.0/24";
const GATEWAY: &str = "192.168.100.1";

#[derive(Clone, Copy)]
pub struct Tenant(pub usize);

impl Tenant {
    /// Of its Infra, its attachment and its HostedCluster.
    pub fn name(self) -> String {
        format!("cluster-{}", self.0)
    }

    pub fn home(self) -> String {
        format!("team-{}", self.0 / PER_NAMESPACE)
    }

    pub fn control_plane(self) -> String {
        format!("{}-{}", self.home(), self.name())
    }

    pub fn infras(self) -> String {
        format!("{INFRA_API}/namespaces/{}/infras", self.home())
    }

    pub fn infra_path(self) -> String {
        format!("{}/{}", self.infras(), self.name())
    }

    /// Whether its HostedCluster's annotations ask for its Infra. The others write their own.
    fn is_provisioned(self) -> bool {
        self.0 % 2 == 1
    }

    /// Nearly every field is left to its default.
    pub fn infra(self) -> Value {
        let network = json!({
            "cidr": CIDR,
            "gateway": GATEWAY,
            "networkAttachmentDefinition": self.name(),
            "dnsServers": [GATEWAY],
        });
        let components = json!({"dhcp": {}, "dns": {"baseDomain": "example.com"}, "proxy": {}});
        json!({
            "apiVersion": tombolo_api::infra::API_VERSION,
            "kind": tombolo_api::infra::KIND,
            "metadata": {"name": self.name()},
            "spec": {"networkConfig": network, "infraComponents": components},
        })
    }

    fn namespaces(self) -> impl Iterator<Item = Request> {
        let names = self.0.is_multiple_of(PER_NAMESPACE).then(|| self.home()).into_iter().chain([self.control_plane()]);
        names.map(|name| Request::create("/api/v1/namespaces", json!({"metadata": {"name": name}})))
    }

    fn surroundings(self) -> Vec<Request> {
        let (bridge, vlan) = (format!("br{}", self.0 / VLANS_PER_BRIDGE), self.0 % VLANS_PER_BRIDGE + 2);
        let config = json!({"cniVersion": "0.3.1", "type": "bridge", "bridge": bridge, "vlan": vlan});
        let (home, plane) = (self.home(), self.control_plane());
        let spec = json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": {}}]}]});
        let mut all = vec![
            Request::create(
                format!("/apis/k8s.cni.cncf.io/v1/namespaces/{home}/network-attachment-definitions"),
                tombolo_lab::attachment_manifest(&self.name(), config),
            ),
            Request::create(
                format!("/apis/networking.k8s.io/v1/namespaces/{plane}/networkpolicies"),
                json!({"metadata": {"name": "same-namespace"}, "spec": spec}),
            ),
        ];
        for (name, port, target_port) in HOSTED_SERVICES {
            let spec = json!({"selector": {"app": name}, "ports": [{"port": port, "targetPort": target_port}]});
            let service = json!({"metadata": {"name": name}, "spec": spec});
            all.push(Request::create(format!("/api/v1/namespaces/{plane}/services"), service));
            let labels = json!({
                "kubernetes.io/service-name": name,
                "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
            });
            let slice = json!({
                "metadata": {"name": name, "labels": labels},
                "addressType": "IPv4",
                "ports": [{"name": "", "port": target_port}],
                "endpoints": [{"addresses": ["10.128.0.9"]}],
            });
            all.push(Request::create(format!("/apis/discovery.k8s.io/v1/namespaces/{plane}/endpointslices"), slice));
        }
        all.extend(self.0.is_multiple_of(PER_NODE).then(|| node(self.0 / PER_NODE)));
        all
    }

    /// `padding` is a JSON list.
    fn cluster(self, padding: &str) -> Vec<Request> {
        let (name, home, plane) = (self.name(), self.home(), self.control_plane());
        let padded = |object: Value| object.to_string().replace(r#""PADDING""#, padding);
        let asked = json!({"cidr": CIDR, "gateway": GATEWAY, "dns-servers": GATEWAY, "network-attachment": name});
        let host = |service| format!("{service}-{plane}.apps.management.example.net");
        let strategy = json!({"type": "Route", "route": {"hostname": host("api")}});
        let cluster = json!({
            "apiVersion": format!("{HYPERSHIFT}/v1beta1"),
            "kind": "HostedCluster",
            "metadata": {"name": name, "annotations": self.is_provisioned().then(|| HostedCluster::annotations(&asked))},
            "spec": {
                "infraID": name,
                "dns": {"baseDomain": "example.com"},
                "platform": {"type": "KubeVirt", "kubevirt": {}},
                "services": [{"service": "APIServer", "servicePublishingStrategy": strategy}],
            },
            "status": {
                "controlPlaneEndpoint": {"host": host("api"), "port": 443},
                "oauthCallbackURLTemplate": format!("https://{}:443/oauth2callback/[identity-provider-name]", host("oauth")),
                "ignitionEndpoint": host("ignition-server"),
                "history": "PADDING",
            },
        });
        let control_plane = json!({
            "apiVersion": format!("{HYPERSHIFT}/v1beta1"),
            "kind": "HostedControlPlane",
            "metadata": {"name": name, "annotations": {format!("{HYPERSHIFT}/cluster"): format!("{home}/{name}")}},
        });
        let mut all = vec![
            Request::create(format!("/apis/{HYPERSHIFT}/v1beta1/namespaces/{home}/hostedclusters"), padded(cluster)),
            Request::create(
                format!("/apis/{HYPERSHIFT}/v1beta1/namespaces/{plane}/hostedcontrolplanes"),
                control_plane,
            ),
        ];
        all.extend((0..VMS).map(|index| {
            let mac = format!("02:00:00:{:02x}:{:02x}:{index:02x}", self.0 >> 8, self.0 & 0xff);
            let network = json!({"name": "nic", "multus": {"networkName": format!("{home}/{name}")}});
            let instance = json!({
                "apiVersion": "kubevirt.io/v1",
                "kind": "VirtualMachineInstance",
                "metadata": {"name": format!("worker-{index}"), "labels": {format!("{HYPERSHIFT}/infra-id"): name}},
                "spec": {"networks": [network], "domain": "PADDING"},
                "status": {"phase": "Running", "interfaces": [{"name": "nic", "mac": mac}]},
            });
            Request::create(
                format!("/apis/kubevirt.io/v1/namespaces/{plane}/virtualmachineinstances"),
                padded(instance),
            )
        }));
        all
    }
}

fn node(number: usize) -> Request {
    let (high, low) = (number >> 8, number & 0xff);
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": format!("172.20.{high}.{low}")}],
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    let pods = format!("10.{}.{low}.0/24", 128 + high);
    let spec = json!({"podCIDR": pods, "podCIDRs": [pods]});
    Request::create(
        "/api/v1/nodes",
        json!({"metadata": {"name": format!("node-{number}")}, "spec": spec, "status": status}),
    )
}

/// Their namespaces, attachments, nodes, and their control planes' Services and policies.
pub fn add_surroundings(admin: &str, tenants: Range<usize>) -> Result<()> {
    batch::send(admin, &Vec::from_iter(tenants.clone().map(Tenant).flat_map(Tenant::namespaces)))?;
    batch::send(admin, &Vec::from_iter(tenants.map(Tenant).flat_map(Tenant::surroundings)))
}

/// The webhook must be running.
pub fn add_infras(admin: &str, tenants: impl Iterator<Item = Tenant>) -> Result<()> {
    batch::send(admin, &Vec::from_iter(tenants.map(|tenant| Request::create(tenant.infras(), tenant.infra()))))
}

/// Their HostedClusters and VMs, and the Infras that are not asked for by annotations. The webhook must be running.
pub fn add_clusters(admin: &str, tenants: Range<usize>) -> Result<()> {
    // Real ones have many small fields, which is what costs time and memory to decode. These are 125 of them.
    let padding = json!(vec![json!({"name": "device", "bus": "virtio", "size": "16Gi", "boot": {"order": 1}}); 25]);
    let (tenants, padding) = (tenants.map(Tenant), padding.to_string());
    batch::send(admin, &Vec::from_iter(tenants.clone().flat_map(|tenant| tenant.cluster(&padding))))?;
    add_infras(admin, tenants.filter(|tenant| !tenant.is_provisioned()))
}

/// HyperShift's and KubeVirt's, with a status that a create can set.
pub fn install_kinds() -> Result<()> {
    let hypershift = ["HostedCluster", "HostedControlPlane"].map(|kind| (HYPERSHIFT, "v1beta1", kind));
    let kubevirt = ["VirtualMachine", "VirtualMachineInstance"].map(|kind| ("kubevirt.io", "v1", kind));
    for (group, version, kind) in hypershift.into_iter().chain(kubevirt) {
        kubectl(["create", "--filename=-"]).stdin(open_crd(group, version, kind, &json!({}))).run()?;
        poll("a new kind to be served", || kubectl(["get", kind]).run())?;
    }
    Ok(())
}

/// Of the custom kinds that the fleet has objects of.
pub fn custom_collections() -> [String; 5] {
    [
        format!("{INFRA_API}/infras"),
        format!("/apis/{HYPERSHIFT}/v1beta1/hostedclusters"),
        format!("/apis/{HYPERSHIFT}/v1beta1/hostedcontrolplanes"),
        "/apis/kubevirt.io/v1/virtualmachineinstances".to_owned(),
        "/apis/k8s.cni.cncf.io/v1/network-attachment-definitions".to_owned(),
    ]
}
