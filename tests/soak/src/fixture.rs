//! What a run happens in: the VLANs, a machine on each, and the stand-ins that the data planes relay to.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::json;
use tombolo_lab::{HOSTED_SERVICES, HostedCluster, Lab, Namespace, Publishing, Sink, Vlan, Vm, api, toolbox_pod};

use crate::history::History;
use crate::node::Node;
use crate::record::Record;
use crate::topology::{CLIENT, CLUSTERS, HOME, SOLO, STATIC_HOSTS, STEADY, Slot, VLANS};
use crate::traffic::{self, Observed};

pub struct Fixture {
    pub lab: Lab,
    pub home: Namespace,
    pub record: Record,
    pub history: Mutex<History>,
    pub node: Node,
    /// No VLAN may reach it.
    pub sink: Sink,
    /// How many faults are dropping packets on a VLAN now.
    pub losses: AtomicU32,
    /// Set when the clients should check their leases a last time, and stop.
    is_ending: AtomicBool,
    segments: BTreeMap<&'static str, Segment>,
    clusters: BTreeMap<Slot, HostedCluster>,
    _control_planes: Vec<Namespace>,
    _inside: Namespace,
}

/// A VLAN and its clients.
pub struct Segment {
    pub name: &'static str,
    pub vm: Vm,
    pub observed: Mutex<Observed>,
    _static_host: Vm,
    vlan: Vlan,
}

impl Fixture {
    pub fn build() -> Result<Self> {
        drop(Lab::with_hypershift()?);
        let lab = Lab::exclusive()?;
        let home = Namespace::create(HOME, "privileged")?;
        let inside = lab.namespace("inside")?;
        let fixture = Self {
            sink: Sink::create(&inside)?,
            _inside: inside,
            lab,
            segments: VLANS.into_iter().map(|name| Ok((name, Segment::create(name)?))).collect::<Result<_>>()?,
            clusters: CLUSTERS.map(|slot| (slot, HostedCluster::new(&home, slot.name, Publishing::Route))).into(),
            _control_planes: CLUSTERS.into_iter().map(control_plane).collect::<Result<_>>()?,
            home,
            record: Record::start(),
            history: Mutex::default(),
            node: Node::default(),
            losses: AtomicU32::new(0),
            is_ending: AtomicBool::new(false),
        };
        Slot::all().try_for_each(|slot| fixture.attach(slot))?;
        Ok(fixture)
    }

    /// Each Infra has an attachment of its own, by its name.
    pub fn attach(&self, slot: Slot) -> Result<()> {
        let vlan = &self.segment(slot)?.vlan;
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

    pub fn end_traffic(&self) {
        self.is_ending.store(true, Ordering::Relaxed);
    }

    pub fn is_ending(&self) -> bool {
        self.is_ending.load(Ordering::Relaxed)
    }
}

impl Segment {
    fn create(name: &'static str) -> Result<Self> {
        let vlan = Vlan::create(name)?;
        vlan.isolate_nodes()?;
        let (vm, static_host) = (vlan.vm()?, vlan.vm()?);
        STATIC_HOSTS.iter().try_for_each(|address| static_host.add_address(&format!("{address}/24")))?;
        vm.add_address(&format!("{CLIENT}/24"))?;
        traffic::serve_upstream(&vm)?;
        Ok(Self { name, vm, observed: Mutex::default(), _static_host: static_host, vlan })
    }
}

/// The lab's own control planes fork for each connection, which a soak cannot afford. Here the pod only lends its
/// network to listeners in this process.
fn control_plane(cluster: Slot) -> Result<Namespace> {
    let namespace = Namespace::create(&cluster.control_plane(), "restricted")?;
    let core = format!("/api/v1/namespaces/{namespace}");
    api::create(&format!("{core}/pods"), &toolbox_pod("control-plane", &[]))?;
    // Only beside such a policy does the controller put its own.
    let policy = json!({"metadata": {"name": "closed"}, "spec": {"podSelector": {}, "policyTypes": ["Ingress"]}});
    api::create(&format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"), &policy)?;
    let pod = namespace.pod("control-plane");
    pod.wait_ready()?;
    for (name, port, target) in HOSTED_SERVICES {
        let spec = json!({"selector": {"app": "control-plane"}, "ports": [{"port": port, "targetPort": target}]});
        api::create(&format!("{core}/services"), &json!({"metadata": {"name": name}, "spec": spec}))?;
        traffic::serve_backend(&pod.netns()?, target, format!("{cluster} {name}"))?;
    }
    Ok(namespace)
}
