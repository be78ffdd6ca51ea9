//! What a run happens in: the VLANs, a machine on each, and the stand-ins that the data planes relay to.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tombolo_api::value::Family;
use tombolo_lab::api::{self, text};
use tombolo_lab::{
    ClusterNetwork, HOSTED_SERVICES, HostedCluster, INFRA_API, Lab, Namespace, Netns, OutsideHost, Publishing,
    SecondNode, Sink, Vlan, Vm, kubectl, poll, toolbox_pod,
};

use crate::chart::Values;
use crate::checks::guests::{Name, OUTSIDE};
use crate::guests::{self, Guests};
use crate::history::History;
use crate::node::Node;
use crate::record::Record;
use crate::topology::{
    API_VERSION, CLIENT, CLUSTERS, HOME, OVERLAY, SOLO, STATIC_HOSTS, STEADY, Slot, VLANS, WITH_GUESTS, cidr,
    families_of,
};
use crate::traffic::{self, Observed, servers};

/// That of an overlay on the lab's nodes.
const OVERLAY_MTU: u16 = 1450;

pub struct Fixture {
    pub lab: Lab,
    pub record: Record,
    pub history: Mutex<History>,
    pub values: Mutex<Values>,
    pub node: Node,
    pub second_node: SecondNode,
    /// How many faults are dropping packets on a VLAN now.
    pub losses: AtomicU32,
    /// Set when the clients should check their leases a last time, and stop.
    is_ending: AtomicBool,
    guests: Vec<Guests>,
    clusters: BTreeMap<Slot, HostedCluster>,
    /// No VLAN may reach them.
    sinks: BTreeMap<Family, (Sink, Namespace)>,
    segments: BTreeMap<&'static str, Segment>,
    pub home: Namespace,
    _control_planes: Vec<Namespace>,
    _outside: OutsideHost,
}

/// A VLAN and its clients.
pub struct Segment {
    pub name: &'static str,
    pub vm: Vm,
    pub observed: Mutex<Observed>,
    /// Its bridge on the first node.
    pub bridge: String,
    _static_host: Vm,
    /// `None` for an overlay.
    vlan: Option<Vlan>,
}

impl Fixture {
    pub fn build() -> Result<Self> {
        // The stand-ins must outlast the second node.
        kubectl(["cordon", SecondNode::NAME]).run()?;
        drop(Lab::with_hypershift()?);
        let lab = Lab::exclusive()?;
        guests::install_crd()?;
        Values::install()?;
        let home = Namespace::create(HOME, "privileged")?;
        let segments: BTreeMap<_, _> =
            together(VLANS, |name| Ok((name, Segment::create(name)?)))?.into_iter().collect();
        let sink = |family: Family| {
            let inside = lab.namespace("inside")?;
            Ok((family, (Sink::create_in(&inside, family.pick(ClusterNetwork::IPV4, ClusterNetwork::IPV6))?, inside)))
        };
        let mut fixture = Self {
            sinks: together(Family::ALL, sink)?.into_iter().collect(),
            clusters: CLUSTERS.map(|slot| (slot, HostedCluster::new(&home, slot.name, Publishing::Route))).into(),
            _control_planes: together(CLUSTERS, |cluster| control_plane(cluster.name))?,
            _outside: outside_host(&lab)?,
            guests: Vec::new(),
            second_node: SecondNode::find()?,
            lab,
            segments,
            home,
            record: Record::start(),
            history: Mutex::default(),
            values: Mutex::new(Values::FIRST),
            node: Node::default(),
            losses: AtomicU32::new(0),
            is_ending: AtomicBool::new(false),
        };
        Slot::all().try_for_each(|slot| fixture.attach(slot))?;
        fixture.guests = together(WITH_GUESTS, |slot| Guests::create(slot, &fixture.home, fixture.segment(slot)?))?;
        kubectl(["uncordon", SecondNode::NAME]).run()?;
        Ok(fixture)
    }

    /// Each Infra has an attachment of its own, by its name. An OverlayNetwork brings its own.
    pub fn attach(&self, slot: Slot) -> Result<()> {
        let Some(vlan) = &self.segment(slot)?.vlan else { return Ok(()) };
        let config = if [STEADY.vlan, SOLO.vlan].contains(&slot.vlan) { vlan.macvlan() } else { vlan.bridge() };
        self.home.attachment(slot.name, &config)
    }

    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.values()
    }

    pub fn segment(&self, slot: Slot) -> Result<&Segment> {
        self.segments.get(slot.vlan).with_context(|| format!("{slot} has no VLAN"))
    }

    pub fn cluster(&self, slot: Slot) -> Result<&HostedCluster> {
        self.clusters.get(&slot).with_context(|| format!("{slot} is no HostedCluster"))
    }

    pub fn all_guests(&self) -> &[Guests] {
        &self.guests
    }

    pub fn guests(&self, vlan: &str) -> Result<&Guests> {
        self.guests.iter().find(|it| it.slot.vlan == vlan).with_context(|| format!("VLAN {vlan} has no guests"))
    }

    pub fn sink(&self, family: Family) -> Result<&Sink> {
        self.sinks.get(&family).map(|(sink, _)| sink).context("there is no sink")
    }

    pub fn end_traffic(&self) {
        self.is_ending.store(true, Ordering::Relaxed);
    }

    pub fn is_ending(&self) -> bool {
        self.is_ending.load(Ordering::Relaxed)
    }
}

impl Segment {
    fn create(name: &'static str) -> Result<Self> {
        let vlan = (name != OVERLAY.vlan).then(|| Vlan::create(name)).transpose()?;
        vlan.iter().try_for_each(Vlan::isolate_nodes)?;
        let bridge = if vlan.is_some() { name.to_owned() } else { overlay_bridge(name)? };
        let vm = machine(name, &bridge, &format!("{name}-c"), &[CLIENT])?;
        let static_host = machine(name, &bridge, &format!("{name}-s"), &STATIC_HOSTS)?;
        families_of(name).iter().try_for_each(|family| traffic::dns::serve_upstream(&vm, *family))?;
        Ok(Self { name, vm, observed: Mutex::default(), bridge, _static_host: static_host, vlan })
    }

    pub fn families(&self) -> &'static [Family] {
        families_of(self.name)
    }

    /// A further machine, with these hosts' addresses in each of the VLAN's families.
    pub fn machine(&self, name: &str, numbers: &[u8]) -> Result<Vm> {
        machine(self.name, &self.bridge, name, numbers)
    }
}

fn machine(vlan: &str, bridge: &str, name: &str, numbers: &[u8]) -> Result<Vm> {
    let vm = Vm::on_bridge(name, bridge)?;
    let mut script = if vlan == OVERLAY.vlan { format!("link set eth0 mtu {OVERLAY_MTU}\n") } else { String::new() };
    for &family in families_of(vlan) {
        let add =
            |number: &u8| format!("address add {} dev eth0 {}\n", cidr(family, *number), family.pick("", "nodad"));
        script.extend(numbers.iter().map(add));
    }
    vm.ip("-batch -").stdin(script).run()?;
    Ok(vm)
}

pub fn overlays() -> String {
    format!("{INFRA_API}/namespaces/{HOME}/overlaynetworks")
}

/// Makes an OverlayNetwork, unless it is there, and returns it.
pub fn create_overlay(name: &str) -> Result<Value> {
    let manifest = json!({"apiVersion": API_VERSION, "kind": "OverlayNetwork", "metadata": {"name": name}, "spec": {}});
    api::find(&format!("{}/{name}", overlays()))?.map_or_else(|| api::create(&overlays(), &manifest), Ok)
}

fn overlay_bridge(name: &str) -> Result<String> {
    poll("the OverlayNetwork to be Ready", || {
        let overlay = create_overlay(name)?;
        ensure!(text(api::condition(&overlay, "Ready")?, "/status") == "True", "{overlay}");
        Ok(text(&overlay, "/status/bridge").to_owned())
    })
}

/// It has every one of the outside names, so only the proxy stands in the way of one that is not allowed.
fn outside_host(lab: &Lab) -> Result<OutsideHost> {
    let outside = lab.outside_host()?;
    servers::serve_stream(&outside.machine.netns(), Name::Allowed.port(), OUTSIDE.to_owned())?;
    Name::OUTSIDE.iter().try_for_each(|name| lab.cluster_dns()?.publish(&name.host(OVERLAY), outside.address))?;
    Ok(outside)
}

/// That of the HostedCluster of this name.
pub fn control_plane(cluster: &str) -> Result<Namespace> {
    let namespace = Namespace::create(&format!("{HOME}-{cluster}"), "restricted")?;
    let pod = backend_pod(&namespace, &json!({}))?;
    for (name, port, target) in HOSTED_SERVICES {
        service(&namespace, name, port, target)?;
        servers::serve_stream(&pod, target, format!("{cluster} {name}"))?;
    }
    Ok(namespace)
}

/// The lab's own backends fork for each connection, which a soak cannot afford. This pod only lends its network to
/// listeners in this process.
pub fn backend_pod(namespace: &Namespace, labels: &Value) -> Result<Netns> {
    let mut pod = toolbox_pod("backend", &[]);
    json_patch::merge(&mut pod, &json!({"metadata": {"labels": labels}}));
    api::create(&format!("/api/v1/namespaces/{namespace}/pods"), &pod)?;
    // Only beside such a policy does the controller put its own.
    let closed = json!({"podSelector": {"matchLabels": {"app": "backend"}}, "policyTypes": ["Ingress"]});
    let policy = json!({"metadata": {"name": "closed"}, "spec": closed});
    api::create(&format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"), &policy)?;
    let pod = namespace.pod("backend");
    pod.wait_ready()?;
    pod.netns()
}

/// A Service in front of a namespace's [`backend_pod`].
pub fn service(namespace: &Namespace, name: &str, port: u16, target: u16) -> Result<()> {
    let spec = json!({"selector": {"app": "backend"}, "ports": [{"port": port, "targetPort": target}]});
    let service = json!({"metadata": {"name": name}, "spec": spec});
    api::create(&format!("/api/v1/namespaces/{namespace}/services"), &service).map(drop)
}

/// Makes each on a thread of its own, since most of the time goes in waiting for pods.
fn together<A: Send, T: Send>(
    all: impl IntoIterator<Item = A>,
    make: impl Fn(A) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(all.into_iter().map(|it| scope.spawn(|| make(it))));
        threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a fixture panicked"))?).collect()
    })
}
