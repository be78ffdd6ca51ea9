//! The tenants of a VLAN with no router: a HostedCluster with two KubeVirt VMs and load balancers, a Kamaji cluster with
//! one Machine, and a plain Service that an InfraClusterAttachment attaches.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};
use tombolo_api::value::Family;
use tombolo_lab::api::{self, items, text};
use tombolo_lab::{
    CapiCluster, HostedCluster, INFRA_API, Mirror, Namespace, Netns, OperatedCluster, Publishing, RouterPorts, Vm,
    Worker, guest_service, kubectl, open_crd, poll,
};

use crate::checks::guests::{Front, Name, Part, Parts};
use crate::fixture::{Segment, backend_pod, control_plane, service};
use crate::record::Check;
use crate::topology::{API_VERSION, AddressBlock, CLIENT, HOME, Slot, host};
use crate::traffic::servers;

/// The number of the Kamaji cluster's host. It also boots from the network.
pub const MACHINE: u8 = 18;
pub const PXE_FILE: &str = "snponly.efi";
pub const HTTP_FILE: &str = "/boot.efi";
const BOOT_NAME: &str = "boot.soak.test";
const BOOT_PORT: u16 = 8080;
const KAMAJI_API: &str = "/apis/kamaji.clastix.io/v1alpha1";

pub struct Guests {
    pub slot: Slot,
    pub cluster: HostedCluster,
    pub kamaji: OperatedCluster,
    pub vms: Vec<GuestVm>,
    pub machine: Vm,
    /// Held while the machine is a DHCP relay, since that takes a fixed port.
    pub booting: Mutex<()>,
    /// A pod that uses the ways in.
    pub visitor: Netns,
    pub parts: Mutex<Parts>,
    /// As of the last checkpoint.
    fronts: Mutex<BTreeMap<Front, Vec<IpAddr>>>,
    _control_plane: Namespace,
}

pub struct GuestVm {
    pub worker: Worker,
    /// Whether it has its leases. A client holds this while it asks, so that no restart comes in between.
    pub is_up: RwLock<bool>,
    /// Those of its first leases.
    pub addresses: Mutex<Option<[IpAddr; 2]>>,
}

/// Kamaji's kind, in a version that takes any fields.
pub fn install_crd() -> Result<()> {
    let crd = open_crd("kamaji.clastix.io", "v1alpha1", "TenantControlPlane", &json!({"status": {}}));
    kubectl(["apply", "--server-side", "--filename=-"]).stdin(crd).run()?;
    poll("Kamaji's kind to be served", || api::list(&format!("{KAMAJI_API}/tenantcontrolplanes"))).map(drop)
}

/// What such an Infra has beyond the others. Its [`allow_list`] is apart, since that changes.
pub fn spec(slot: Slot) -> Value {
    let block = |family| format!("{}-{}", host(family, 120), host(family, 123));
    let way_in = |front: Front, balancer: Option<&str>| {
        let mut way_in = json!({"name": front.service(slot), "cluster": cluster_name(slot)});
        json_patch::merge(&mut way_in, &json!({"loadBalancer": balancer}));
        way_in
    };
    let boot = json!({
        "server": host(Family::Ipv4, CLIENT),
        "serverIPv6": host(Family::Ipv6, CLIENT),
        "uefiX64": PXE_FILE,
        "httpX64": format!("http://{BOOT_NAME}:{BOOT_PORT}{HTTP_FILE}"),
    });
    let proxy = json!({
        "routes": [{"port": BOOT_PORT, "target": format!("images.{}.svc:{BOOT_PORT}", others_namespace(slot))}],
        "loadBalancers": {"addresses": block(Family::Ipv4), "addressesIPv6": block(Family::Ipv6)},
        "expose": [way_in(Front::WayToIngress, None), way_in(Front::WayToShop, Some("shop/web"))],
    });
    json!({"infraComponents": {"ntp": {}, "dhcp": {"boot": boot}, "proxy": proxy}})
}

/// As a merge patch on the Infra.
pub fn allow_list(slot: Slot, parts: &Parts) -> Value {
    let names = [Name::Allowed].into_iter().chain(parts.is_wanted(Part::AllowedName).then_some(Name::SometimesAllowed));
    let egress = json!({"allow": [{"hostnames": Vec::from_iter(names.map(|name| name.host(slot)))}]});
    json!({"spec": {"infraComponents": {"proxy": {"egress": egress}}}})
}

pub fn records() -> [Value; 2] {
    Family::ALL.map(|family| json!({"name": BOOT_NAME, "ip": AddressBlock::FIRST.proxy(family)}))
}

pub fn cluster_name(slot: Slot) -> String {
    format!("{slot}-guest")
}

pub fn vm_names(slot: Slot) -> [String; 2] {
    [1, 2].map(|number| format!("{slot}-vm{number}"))
}

/// The namespaces, beyond that of its own control plane, where such an Infra may have backends.
pub fn namespaces(slot: Slot) -> [String; 2] {
    [format!("{HOME}-{}", cluster_name(slot)), others_namespace(slot)]
}

/// That of all else. One pod is behind each of its Services.
fn others_namespace(slot: Slot) -> String {
    format!("{HOME}-{slot}-others")
}

impl Guests {
    /// None of the [`Part`]s is there yet, and the VMs have no lease.
    pub fn create(slot: Slot, home: &Namespace, segment: &Segment) -> Result<Self> {
        let mut cluster = HostedCluster::new(home, &cluster_name(slot), Publishing::Route);
        cluster.attachment = format!("{HOME}/{slot}");
        let control_plane = control_plane(&cluster.name)?;
        cluster.mark_namespace()?;
        let annotations = json!({"infra": slot.name, "apps-ports": RouterPorts::NODE_PORTS.annotation()});
        poll("the HostedCluster to be admitted", || cluster.create(&annotations))?;
        let vm = |name: &String| {
            let worker = Worker::create(&cluster, name)?;
            serve_node_ports(&worker.vm, name)?;
            Ok(GuestVm { worker, is_up: RwLock::new(false), addresses: Mutex::default() })
        };
        let vms = vm_names(slot).iter().map(vm).collect::<Result<_>>()?;

        let others = Arc::new(Namespace::create(&others_namespace(slot), "restricted")?);
        let visitor = backend_pod(&others, &json!({"kamaji.clastix.io/name": "kamaji"}))?;
        let kamaji = OperatedCluster::create(&others, &kamaji_manifest())?;
        for name in [Name::Kamaji, Name::Attached] {
            servers::serve_stream(&visitor, name.port(), name.backend(slot))?;
        }
        service(&others, "plain", Name::Attached.port(), Name::Attached.port())?;
        service(&others, "images", BOOT_PORT, BOOT_PORT)?;
        servers::serve_http(&visitor, BOOT_PORT, slot.name)?;
        servers::serve_tftp(&segment.vm, slot.name)?;

        let machine = segment.machine(&format!("{slot}-m"), &[MACHINE])?;
        machine.set_nameserver(AddressBlock::FIRST.dns(Family::Ipv4))?;
        // It is no member of the HostedCluster, so no balancer may lead here.
        serve_node_ports(&machine, "machine")?;
        let addresses = Family::ALL.map(|family| host(family, MACHINE).to_string());
        CapiCluster::create(others.name(), "kamaji", "KamajiControlPlane", "kamaji")?
            .machine("machine", &addresses.each_ref().map(String::as_str))?;
        let (booting, parts, fronts) = Default::default();
        Ok(Self { slot, cluster, kamaji, vms, machine, booting, visitor, parts, fronts, _control_plane: control_plane })
    }

    pub fn attachments() -> String {
        format!("{INFRA_API}/namespaces/{HOME}/infraclusterattachments")
    }

    pub fn attachment(&self) -> Value {
        let name = Name::Attached;
        let service = json!({
            "name": "plain",
            "namespace": others_namespace(self.slot),
            "hostnames": [name.host(self.slot)],
            "apiPort": name.port(),
        });
        json!({
            "apiVersion": API_VERSION,
            "kind": "InfraClusterAttachment",
            "metadata": {"name": self.slot.name},
            "spec": {"infraRef": {"name": self.slot.name}, "controlPlaneService": service},
        })
    }

    /// Makes the mirror of a guest's Service, unless it is there.
    pub fn mirror(&self, front: Front) -> Result<()> {
        if api::find(&self.path_of(front))?.is_none() {
            Mirror::create(&self.cluster, &guest_service(front.guest_service(), front.node_port(), &json!({})))?;
        }
        Ok(())
    }

    /// The API path of a load balancer's mirror, or of a way in.
    pub fn path_of(&self, front: Front) -> String {
        let namespace = if front.is_way_in() { HOME.to_owned() } else { self.cluster.vm_namespace() };
        format!("/api/v1/namespaces/{namespace}/services/{}", front.service(self.slot))
    }

    /// Reads the addresses of each [`Front`] that is there. The lasting load balancer must have those that it had.
    pub fn find_fronts(&self) -> Result<()> {
        let has_extra = self.parts.lock().is_wanted(Part::Balancer);
        for front in Front::ALL.into_iter().filter(|front| *front != Front::Extra || has_extra) {
            let service = api::get(&self.path_of(front))?;
            let (list, field) =
                if front.is_way_in() { ("/spec/clusterIPs", "") } else { ("/status/loadBalancer/ingress", "/ip") };
            let addresses = items(&service, list).iter().map(|it| text(it, field).parse());
            let addresses = addresses.collect::<Result<Vec<IpAddr>, _>>()?;
            ensure!(addresses.len() == Family::ALL.len(), "{front:?} has the addresses {addresses:?}");
            let mut fronts = self.fronts.lock();
            if let Some(old) = fronts.get(&front).filter(|old| front == Front::Shop && **old != addresses) {
                return Err(Check::RightBackend.fails(format!("{front:?} moved from {old:?} to {addresses:?}")).into());
            }
            fronts.insert(front, addresses);
        }
        Ok(())
    }

    pub fn address_of(&self, front: Front, family: Family) -> Result<IpAddr> {
        let addresses = self.fronts.lock().get(&front).cloned().unwrap_or_default();
        addresses.into_iter().find(|it| it.is_ipv4() == (family == Family::Ipv4)).context("it has had no address")
    }
}

fn kamaji_manifest() -> Value {
    let name = Name::Kamaji;
    let front = json!({"service": {"serviceType": "ClusterIP"}, "ingress": {"hostname": Name::KAMAJI_HOST}});
    let network = json!({"port": name.port(), "advertiseAddress": AddressBlock::FIRST.proxy(Family::Ipv4)});
    json!({
        "apiVersion": KAMAJI_API.trim_start_matches("/apis/"),
        "kind": "TenantControlPlane",
        "metadata": {"name": "kamaji"},
        "spec": {"controlPlane": front, "networkProfile": network},
    })
}

fn serve_node_ports(vm: &Vm, name: &str) -> Result<()> {
    for port in [Front::Shop, Front::Extra, Front::WayToIngress].map(Front::node_port) {
        servers::serve_stream(&vm.netns(), port, format!("{name} {port}"))?;
        servers::serve_datagrams(&vm.netns(), port, format!("{name} {port}"))?;
    }
    Ok(())
}
