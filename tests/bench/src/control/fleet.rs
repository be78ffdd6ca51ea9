//! Hosted clusters as a management cluster holds them. Each has a VLAN, an Infra, a control plane and some VMs.

use std::ops::Range;

use anyhow::Result;
use serde_json::{Value, json};
use tombolo_lab::{HOSTED_SERVICES, INFRA_API, kubectl, open_crd, poll};

use super::batch::Batch;

const PER_NAMESPACE: usize = 10;
const VMS: usize = 3;

#[derive(Clone, Copy)]
pub struct Tenant(pub usize);

impl Tenant {
    /// Of its Infra, and of its attachment.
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

    /// Nearly every field is left to its default.
    pub fn infra(self) -> Value {
        let network = json!({
            "cidr": "192.168.100.0/24",
            "gateway": "192.168.100.1",
            "networkAttachmentDefinition": self.name(),
            "dnsServers": ["192.168.100.1"],
        });
        let components = json!({"dhcp": {}, "dns": {"baseDomain": "example.com"}, "proxy": {}});
        json!({
            "apiVersion": tombolo_api::infra::API_VERSION,
            "kind": tombolo_api::infra::KIND,
            "metadata": {"name": self.name()},
            "spec": {"networkConfig": network, "infraComponents": components},
        })
    }

    pub fn vms(self) -> String {
        format!("/apis/kubevirt.io/v1/namespaces/{}/virtualmachineinstances", self.control_plane())
    }

    pub fn vm_status(self, card: usize) -> Value {
        let mac = format!("02:00:00:{:02x}:{:02x}:{card:02x}", self.0 >> 8, self.0 & 0xff);
        json!({"phase": "Running", "interfaces": [{"name": "nic", "mac": mac}]})
    }

    fn add_surroundings(self, batch: &mut Batch) {
        let config = json!({"cniVersion": "0.3.1", "type": "bridge", "bridge": "br0", "vlan": self.0 + 2});
        let attachment = json!({
            "apiVersion": "k8s.cni.cncf.io/v1",
            "kind": "NetworkAttachmentDefinition",
            "metadata": {"name": self.name()},
            "spec": {"config": config.to_string()},
        });
        let (home, plane) = (self.home(), self.control_plane());
        batch
            .create(&format!("/apis/k8s.cni.cncf.io/v1/namespaces/{home}/network-attachment-definitions"), &attachment);
        for (name, port, target_port) in HOSTED_SERVICES {
            let spec = json!({"selector": {"app": name}, "ports": [{"port": port, "targetPort": target_port}]});
            let service = json!({"metadata": {"name": name}, "spec": spec});
            batch.create(&format!("/api/v1/namespaces/{plane}/services"), &service);
        }
        let spec = json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": {}}]}]});
        let policy = json!({"metadata": {"name": "same-namespace"}, "spec": spec});
        batch.create(&format!("/apis/networking.k8s.io/v1/namespaces/{plane}/networkpolicies"), &policy);
    }
}

/// Everything but their Infras and VMs.
pub fn prepare(tenants: Range<usize>) -> Result<()> {
    let (mut namespaces, mut rest) = (Batch::as_admin(), Batch::as_admin());
    for tenant in tenants.map(Tenant) {
        for name in (tenant.0 % PER_NAMESPACE == 0).then(|| tenant.home()).into_iter().chain([tenant.control_plane()]) {
            namespaces.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        }
        tenant.add_surroundings(&mut rest);
    }
    namespaces.send()?;
    rest.send()
}

/// The webhook must be running.
pub fn add_infras(tenants: Range<usize>) -> Result<()> {
    let mut batch = Batch::as_admin();
    tenants.map(Tenant).for_each(|tenant| batch.create(&tenant.infras(), &tenant.infra()));
    batch.send()
}

pub fn install_kubevirt() -> Result<()> {
    for kind in ["VirtualMachine", "VirtualMachineInstance"] {
        kubectl(["create", "--filename=-"]).stdin(open_crd("kubevirt.io", "v1", kind, &json!({}))).run()?;
    }
    poll("VMs to be served", || kubectl(["get", "virtualmachines,virtualmachineinstances"]).run()).map(drop)
}

pub fn add_vms(tenants: Range<usize>) -> Result<()> {
    let mut batch = Batch::as_admin();
    // KubeVirt's own have many small fields, which is what costs memory to decode. This is 5 KB of them.
    let padding = vec![json!({"name": "device", "bus": "virtio", "size": "16Gi", "boot": {"order": 1}}); 75];
    for (tenant, index) in tenants.map(Tenant).flat_map(|tenant| (0..VMS).map(move |index| (tenant, index))) {
        let network = json!({"name": "nic", "multus": {"networkName": format!("{}/{}", tenant.home(), tenant.name())}});
        let instance = json!({
            "apiVersion": "kubevirt.io/v1",
            "kind": "VirtualMachineInstance",
            "metadata": {"name": format!("worker-{index}")},
            "spec": {"networks": [network], "domain": padding},
            "status": tenant.vm_status(index),
        });
        batch.create(&tenant.vms(), &instance);
    }
    batch.send()
}
