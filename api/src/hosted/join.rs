//! Adds the names and routes of the clusters that an Infra serves to its plan.

use std::{collections::BTreeSet, net::Ipv4Addr};

use ipnet::Ipv4Net;

use super::{
    annotations::{self, APPS_ADDRESS, APPS_PORTS},
    cluster::HostedCluster,
    endpoints::{Endpoint, Published, Role},
    ingress::PortSource,
    router_ports::RouterPorts,
};
use crate::{
    dataplane::{IngressCheck, Selector},
    infra::{
        Claim, DnsPlan, Plan, ProxyPlan, RoutePlan,
        control_plane::{API_PORT, HTTP_PORT, HTTPS_PORT, in_cluster_names},
        paths,
    },
    value::{NamePattern, ObjectKey, Target},
};

/// The result for one cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Joined {
    /// `name:port` of all that leads to it.
    pub names: Vec<String>,
    /// The Services that those need, with their ports.
    pub services: Vec<(ObjectKey, u16)>,
    /// Each with its cause and remedy, the worst first.
    pub problems: Vec<(JoinProblem, String)>,
    /// `None` if it has no ingress, or if the VLAN's gateway leads there and not the data plane.
    pub ingress: Option<IngressRoute>,
    /// Its router's address, if that is outside the VLAN, where the data plane has no way to try it.
    pub unchecked: Option<Ipv4Addr>,
}

/// Where `*.apps` leads. Only the data plane can tell whether a router is there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IngressRoute {
    pub check: IngressCheck,
    /// What it means if none is.
    pub if_silent: (JoinProblem, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JoinProblem {
    ComponentDisabled,
    AddressPublished,
    NameConflict,
    AddressConflict,
    NodesUnknown,
    WaitingForNames,
    IngressPortUnknown,
    IngressUnreachable,
}

/// What the spec says comes first, then `clusters` in order. Without `has_own_control_plane`, the spec's
/// `controlPlaneNamespace` is taken for a default that nobody uses, and gives way to the clusters.
pub fn join(plan: &Plan, clusters: &[HostedCluster], has_own_control_plane: bool) -> (Plan, Vec<Joined>) {
    let claim = Claim::of(plan);
    let mut plan = plan.clone();
    let Plan { subnet, dns: Some(dns), proxy: Some(proxy), .. } = &mut plan else {
        let problem = (
            JoinProblem::ComponentDisabled,
            "serving a cluster takes the dns and the proxy component; enable both".to_owned(),
        );
        return (
            plan,
            clusters.iter().map(|_| Joined { problems: vec![problem.clone()], ..Joined::default() }).collect(),
        );
    };
    let own = proxy.control_plane_namespace.clone();
    let is_own = |cluster: &HostedCluster| cluster.control_plane_namespace() == own;
    let is_unused = !has_own_control_plane && !clusters.is_empty() && !clusters.iter().any(is_own);
    if is_unused {
        proxy.names.clear();
        proxy.routes.retain(|route| !route.control_plane);
    }
    let is_users_rest = |route: &&RoutePlan| !route.control_plane && route.selector == Selector::Rest;
    let users_ports = &proxy.routes.iter().filter(is_users_rest).map(|route| route.port).collect();
    let join = |cluster: &HostedCluster| {
        let is_default = is_own(cluster) || (is_unused && clusters.len() == 1);
        let mut joiner = Joiner { dns, proxy, users_ports, cluster, is_default, joined: Joined::default() };
        cluster.endpoints.iter().for_each(|(role, published)| joiner.service(*role, published));
        joiner.ingress(*subnet);
        // The proxy's own address only says "through the proxy".
        let taken = claim.as_ref().filter(|_| cluster.ingress.address != Some(joiner.proxy.server));
        let conflict = taken.and_then(|claim| cluster.apps_address_error(claim));
        joiner.joined.problems.extend(conflict.map(|error| (JoinProblem::AddressConflict, error.to_string())));
        joiner.joined.problems.sort();
        joiner.joined
    };
    let joined = clusters.iter().map(join).collect();
    (plan, joined)
}

struct Joiner<'a> {
    dns: &'a mut DnsPlan,
    proxy: &'a mut ProxyPlan,
    /// The ports on which the spec has a route for every name that is left.
    users_ports: &'a BTreeSet<u16>,
    cluster: &'a HostedCluster,
    /// Whether a source that is no known VM belongs to this cluster.
    is_default: bool,
    joined: Joined,
}

impl Joiner<'_> {
    fn service(&mut self, role: Role, published: &Published) {
        let endpoint = match published {
            Published::Named(endpoint) | Published::Routed { guess: Some(endpoint) } => endpoint,
            Published::Absent => return,
            Published::Pending | Published::OnNodePort(_) | Published::Routed { guess: None } => {
                return self
                    .joined
                    .problems
                    .push((JoinProblem::WaitingForNames, format!("HyperShift has not yet published {role}")));
            }
            Published::Unnamed(how) => {
                let remedy = "spec.services cannot be changed, so create the cluster again with a name in that \
                              service's loadBalancer.hostname, route.hostname or nodePort.address";
                let message = format!("{role} is published {how}; {remedy}");
                return self.joined.problems.push((JoinProblem::AddressPublished, message));
            }
        };
        let (name, port) = role.backend();
        let service = ObjectKey::new(self.cluster.control_plane_namespace(), name);
        let target = Target::Service { service: service.clone(), port };
        self.joined.services.push((service, port));
        self.redirect(&NamePattern::Exact(endpoint.host.clone()), &[(endpoint.port, target.clone())]);
        if role == Role::Api {
            if let Some(alias) = self.cluster.api_alias.clone().filter(|alias| *alias != endpoint.host) {
                self.redirect(&NamePattern::Exact(alias), &[(endpoint.port, target.clone())]);
            }
            self.by_source(endpoint, &target);
        }
    }

    /// Pods in the hosted cluster reach their API through a node-local HAProxy, under any server name or none. The control
    /// plane's own router, too, sends every name that it does not know to the API.
    fn by_source(&mut self, api: &Endpoint, target: &Target) {
        let has_no_vms = self.cluster.ingress.source == PortSource::NoVms;
        if has_no_vms && !self.is_default && [HTTPS_PORT, API_PORT].contains(&api.port) {
            let message = format!(
                "its pods dial port {} with no server name, and its nodes are no KubeVirt VMs, so the proxy cannot tell \
                 them from another cluster's; give it an Infra of its own, or publish its API on a node port",
                api.port
            );
            self.joined.problems.push((JoinProblem::NodesUnknown, message));
        }
        for port in BTreeSet::from([api.port, HTTPS_PORT, API_PORT]) {
            let selectors = [Selector::NoName, Selector::Names(in_cluster_names().collect()), Selector::Rest];
            // A node port tells the cluster by itself, which serves hosts that are no known VMs.
            let is_for_all = self.is_default || ![HTTPS_PORT, API_PORT].contains(&port);
            for selector in
                selectors.into_iter().filter(|it| *it != Selector::Rest || !self.users_ports.contains(&port))
            {
                let members = Some(self.cluster.key.clone());
                self.proxy.routes.push(route(port, selector.clone(), target.clone(), members));
                if is_for_all && self.target_of(port, &selector).is_none() {
                    self.proxy.routes.push(route(port, selector, target.clone(), None));
                }
            }
        }
    }

    fn ingress(&mut self, subnet: Ipv4Net) {
        let (cluster, ingress) = (&self.cluster.key, &self.cluster.ingress);
        let ports = ingress.ports.unwrap_or(RouterPorts::HOST_NETWORK);
        let mut destinations = Vec::new();
        for name in ingress.domains.iter().cloned().map(NamePattern::Below) {
            let stated = self.dns.records.iter().find(|(record, _)| *record == name).map(|(_, address)| *address);
            let address = ingress.address.or(stated).filter(|address| *address != self.proxy.server);
            match address {
                Some(address) if stated.is_some_and(|stated| stated != address) => self.conflict(&name),
                Some(_) if self.dns.redirected.contains(&name) => self.conflict(&name),
                Some(address) => self.dns.records.extend(stated.is_none().then_some((name.clone(), address))),
                None => {
                    let workers = |outer, port| (outer, Target::Workers { cluster: cluster.clone(), port });
                    let http = ports.http.map(|port| workers(HTTP_PORT, port));
                    self.redirect(&name, &Vec::from_iter(http.into_iter().chain([workers(HTTPS_PORT, ports.https)])));
                }
            }
            destinations.push((name, address));
        }
        // Where the domains part ways, the check is of the one that the proxy balances.
        destinations.sort_by_key(|(_, address)| address.is_some());
        match destinations.iter().find(|(_, address)| address.is_none_or(|address| subnet.contains(&address))) {
            Some((name, address)) => self.check_ingress(name, *address, ports.https),
            None => self.joined.unchecked = destinations.first().and_then(|(_, address)| *address),
        }
    }

    fn check_ingress(&mut self, name: &NamePattern, address: Option<Ipv4Addr>, node_port: u16) {
        let ingress = &self.cluster.ingress;
        let port = if address.is_some() { HTTPS_PORT } else { node_port };
        let elsewhere = match &self.cluster.external_namespace {
            Some(_) => format!("; if its VMs run on another cluster, set {}", annotations::path(APPS_ADDRESS)),
            None => String::new(),
        };
        let if_silent = match address {
            None if ingress.ports.is_none() || ingress.source == PortSource::NoVms => (
                JoinProblem::IngressPortUnknown,
                format!(
                    "{name} leads nowhere, since it is not known where its router listens; {}{elsewhere}",
                    ingress.how_to_find()
                ),
            ),
            None => (
                JoinProblem::IngressUnreachable,
                format!(
                    "{name} leads to port {port} of its VMs, and none takes a connection there; check that a worker has joined and runs the router, or give other ports in {}{elsewhere}",
                    annotations::path(APPS_PORTS)
                ),
            ),
            Some(address) => (
                JoinProblem::IngressUnreachable,
                format!(
                    "{name} leads to {address}, which takes no connection on port {port}; check the guest's load balancer"
                ),
            ),
        };
        let check = IngressCheck { cluster: self.cluster.key.clone(), address, port };
        self.proxy.ingress_checks.push(check.clone());
        self.joined.ingress = Some(IngressRoute { check, if_silent });
    }

    /// Points a name at the proxy and routes its ports, unless something else has it.
    fn redirect(&mut self, name: &NamePattern, ports: &[(u16, Target)]) {
        let selector = Selector::Names(vec![name.clone()]);
        let recorded = || self.dns.records.iter().filter(|(record, _)| record == name);
        let goes_elsewhere = |(port, target): &(u16, Target)| {
            self.target_of(*port, &selector).is_some_and(|target_of| target_of != target)
        };
        if ports.iter().any(goes_elsewhere) || recorded().any(|(_, address)| *address != self.proxy.server) {
            return self.conflict(name);
        }
        let is_own_name = matches!(name, NamePattern::Exact(name) if self.proxy.names.contains(name));
        if recorded().next().is_none() && !is_own_name && !self.dns.redirected.contains(name) {
            self.dns.redirected.push(name.clone());
        }
        for (port, target) in ports {
            if self.target_of(*port, &selector).is_none() {
                self.proxy.routes.push(route(*port, selector.clone(), target.clone(), None));
            }
            self.joined.names.push(format!("{name}:{port}"));
        }
    }

    /// Where the route for all sources that shares a name with `selector` leads.
    fn target_of(&self, port: u16, selector: &Selector) -> Option<&Target> {
        let overlaps = |route: &&RoutePlan| match (&route.selector, selector) {
            (Selector::Names(taken), Selector::Names(wanted)) => wanted.iter().any(|name| taken.contains(name)),
            (taken, wanted) => taken == wanted,
        };
        let general = self.proxy.routes.iter().filter(|route| route.port == port && route.cluster.is_none());
        general.into_iter().find(overlaps).map(|route| &route.target)
    }

    fn conflict(&mut self, name: &NamePattern) {
        let message = format!(
            "{name} is taken by the Infra's spec or by an older cluster; change one of them, or use another Infra"
        );
        self.joined.problems.push((JoinProblem::NameConflict, message));
    }
}

/// Such a route is on the VLAN only, or one cluster's control plane could reach another's through us.
fn route(port: u16, selector: Selector, target: Target, cluster: Option<ObjectKey>) -> RoutePlan {
    RoutePlan { port, selector, target, cluster, path: paths::PROXY, control_plane: false }
}
