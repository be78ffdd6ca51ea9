//! What is kept of OverlayNetworks, nodes, agents and their reports, and the view of the cluster that they add up to.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1 as core};
use serde::Deserialize;
use serde_json::Value;
use tombolo_api::{
    condition::Problem,
    meta::{self, Meta},
    overlay::{
        Plan, SegmentId, Status,
        agent::{Node, NodeSet, Report, Segment, SegmentReport},
    },
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{Cache, Projection},
    reconcile::pods,
};

use super::cilium::{self, CiliumBinding, CiliumConfig};
use crate::objects::json_hash;

/// So that the agents' config fits a ConfigMap. The lowest are kept.
const MAX_BOUND_PORTS: usize = 2048;

/// An OverlayNetwork whose spec has come into force.
#[derive(Clone, PartialEq)]
pub struct Holder {
    /// Of two that have one VNI, as after a restore, the lesser keeps it.
    pub seniority: (Option<Timestamp>, ObjectKey),
    pub id: SegmentId,
    pub plan: Plan,
    pub is_terminating: bool,
}

impl Projection for Holder {
    type Source = Value;

    fn project(key: &ObjectKey, object: &Value) -> Option<Self> {
        let (metadata, applied) = (meta::of(object), Deserialize::deserialize(&object["status"]["applied"]).ok()?);
        Some(Self {
            plan: Plan::of(&applied)?,
            id: SegmentId::of(key),
            is_terminating: metadata.is_terminating(),
            seniority: (metadata.creation_timestamp.map(|time| time.0), key.clone()),
        })
    }
}

impl Holder {
    pub fn yields_to(&self, other: &Self) -> bool {
        other.seniority < self.seniority && (other.plan.vni == self.plan.vni || other.id == self.id)
    }
}

#[derive(PartialEq)]
pub struct Reported(pub Status);

impl Projection for Reported {
    type Source = Value;

    fn project(_: &ObjectKey, object: &Value) -> Option<Self> {
        Some(Self(Status { nodes: None, ..Status::deserialize(&object["status"]).unwrap_or_default() }))
    }
}

#[derive(PartialEq)]
pub struct ClusterNode {
    created: Option<Timestamp>,
    uid: String,
    boot: String,
    addresses: Vec<IpAddr>,
    is_ready: bool,
    labels: BTreeMap<String, String>,
}

impl Projection for ClusterNode {
    type Source = core::Node;

    fn project(_: &ObjectKey, node: &core::Node) -> Option<Self> {
        let status = node.status.as_ref()?;
        let internal = status.addresses.iter().flatten().filter(|it| it.type_ == "InternalIP");
        Some(Self {
            created: node.metadata.creation_timestamp.as_ref().map(|time| time.0),
            uid: node.metadata.uid().to_owned(),
            boot: status.node_info.as_ref().map(|info| info.boot_id.clone()).unwrap_or_default(),
            addresses: internal.filter_map(|it| it.address.parse().ok()).collect(),
            is_ready: status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True"),
            labels: node.metadata.labels.clone().unwrap_or_default(),
        })
    }
}

#[derive(PartialEq)]
pub struct AgentReport(pub Report);

impl Projection for AgentReport {
    type Source = Lease;

    fn project(_: &ObjectKey, lease: &Lease) -> Option<Self> {
        Report::read(lease).map(Self)
    }
}

#[derive(PartialEq)]
pub struct AgentPod {
    node: String,
    pub is_ready: bool,
    pub problem: Option<Problem>,
}

impl Projection for AgentPod {
    type Source = core::Pod;

    fn project(_: &ObjectKey, pod: &core::Pod) -> Option<Self> {
        let node = pod.spec.as_ref()?.node_name.clone().filter(|_| !pod.metadata.is_terminating())?;
        Some(Self { node, is_ready: pods::is_ready(pod), problem: pods::diagnose(pod) })
    }
}

#[derive(Clone)]
pub struct Caches {
    /// In every namespace: one that is no longer served keeps its VNI and its segment.
    pub holders: Cache<Holder>,
    pub nodes: Cache<ClusterNode>,
    pub reports: Cache<AgentReport>,
    pub agents: Cache<AgentPod>,
    pub cilium_configs: Cache<CiliumConfig>,
    pub cilium_binding: Cache<CiliumBinding>,
}

impl Caches {
    pub fn is_synced(&self) -> bool {
        self.holders.is_synced()
            && self.nodes.is_synced()
            && self.reports.is_synced()
            && self.agents.is_synced()
            && self.cilium_configs.is_synced()
            && self.cilium_binding.is_synced()
    }

    pub fn holders(&self) -> Vec<Arc<Holder>> {
        self.holders.all().into_iter().map(|(_, holder)| holder).collect()
    }

    pub fn fleet(&self) -> Fleet {
        let mut fleet = Fleet::new(self.nodes.all(), self.reports.all(), self.agents.all());
        let runs_cilium = fleet.reports.values().any(|report| report.0.runs_cilium);
        fleet.leak =
            cilium::leak(&self.cilium_configs.all(), self.cilium_binding.items().pop().as_deref(), runs_cilium);
        if fleet.leak.is_some() {
            // No node can keep its pods from sending in its name, so none is another's peer.
            fleet.nodes.iter_mut().for_each(|node| node.underlay.guarded_ports.clear());
        }
        fleet
    }
}

type Entries<T> = Vec<(ObjectKey, Arc<T>)>;

/// The nodes and their agents, at one moment.
pub struct Fleet {
    pub nodes: Vec<Node>,
    /// A way into the tunnels that the pod network opens, and that no agent can close.
    pub leak: Option<Problem>,
    reports: BTreeMap<String, Arc<AgentReport>>,
    agents: BTreeMap<String, Arc<AgentPod>>,
}

impl Fleet {
    pub fn new(mut nodes: Entries<ClusterNode>, reports: Entries<AgentReport>, agents: Entries<AgentPod>) -> Self {
        nodes.sort_by(|a, b| a.0.cmp(&b.0));
        // Nodes list the cluster's primary family first. The oldest decides, so that no newcomer moves the tunnels.
        let first = nodes.iter().filter_map(|(_, node)| Some((node.created, node.addresses.first()?)));
        let is_ipv4 = first.min_by_key(|(created, _)| *created).map(|(_, address)| address.is_ipv4());
        let mut all = BTreeMap::from_iter(reports.into_iter().map(|(key, report)| (key.name, report)));
        let agents = agents.into_iter().map(|(_, pod)| (pod.node.clone(), pod)).collect();
        let mut fleet = Self { nodes: Vec::new(), leak: None, reports: BTreeMap::new(), agents };
        let listed = BTreeSet::from_iter(nodes.iter().flat_map(|(_, node)| &node.addresses));
        for (ObjectKey { name, .. }, node) in &nodes {
            let is_of_family = |address: &IpAddr| is_ipv4.is_none_or(|is_ipv4| address.is_ipv4() == is_ipv4);
            // A Node may lack its addresses for a while, as when its kubelet starts. It keeps the last until it boots.
            let is_last = |report: &Report| report.epoch == json_hash(&(&node.uid, &node.boot, report.address));
            let last =
                || all.get(name).filter(|report| is_last(&report.0))?.0.address.filter(|it| !listed.contains(it));
            let address = node.addresses.iter().copied().find(is_of_family).or_else(|| last().filter(is_of_family));
            let epoch = json_hash(&(&node.uid, &node.boot, address));
            let report = all.remove(name).filter(|report| report.0.epoch == epoch);
            let underlay = report.as_ref().map(|report| report.0.underlay.clone()).unwrap_or_default();
            let (uid, labels, is_lost) = (node.uid.clone(), node.labels.clone(), !node.is_ready);
            fleet.nodes.push(Node { name: name.clone(), uid, epoch, address, is_lost, underlay, labels });
            fleet.reports.extend(report.map(|report| (name.clone(), report)));
        }
        fleet
    }

    pub fn report(&self, node: &Node) -> Option<&Report> {
        self.reports.get(&node.name).map(|report| &report.0)
    }

    pub fn agent(&self, node: &Node) -> Option<&AgentPod> {
        self.agents.get(&node.name).map(Arc::as_ref)
    }

    pub fn links(&self, node: &Node, id: &SegmentId) -> Option<&SegmentReport> {
        self.report(node)?.segments.get(id)
    }

    /// A lost node counts, since its VMs may run on.
    pub fn is_in_use(&self, id: &SegmentId) -> bool {
        self.nodes.iter().any(|node| self.is_used_on(node, id))
    }

    fn is_used_on(&self, node: &Node, id: &SegmentId) -> bool {
        self.links(node, id).is_some_and(|links| links.is_in_use)
    }

    /// A node that is cut off from the API server still sends with the VNI of a network that has been deleted.
    pub fn vnis_of_others(&self, id: &SegmentId) -> impl Iterator<Item = u32> {
        let segments = self.reports.values().flat_map(|report| &report.0.segments);
        segments.filter(move |(other, _)| *other != id).filter_map(|(_, links)| links.vni)
    }

    /// Each with the place of the first node that has it.
    pub fn bound_ports(&self) -> BTreeMap<u16, usize> {
        let mut all = BTreeMap::new();
        for (place, node) in self.nodes.iter().enumerate().rev() {
            all.extend(self.report(node).into_iter().flat_map(|it| &it.bound_ports).map(|port| (*port, place)));
        }
        all.into_iter().take(MAX_BOUND_PORTS).collect()
    }

    pub fn segment(&self, id: &SegmentId, Plan { port, vni, mtu, selector }: &Plan) -> Segment {
        let chosen = NodeSet::of(&self.nodes, |node| node.matches(selector));
        let members = NodeSet::of(&self.nodes, |node| node.matches(selector) || self.is_used_on(node, id));
        Segment { id: id.clone(), vni: *vni, port: *port, mtu: *mtu, chosen, members }
    }
}
