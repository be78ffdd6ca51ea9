//! The data plane's Service, and who may talk to whom on the pod network.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tombolo_api::{
    dataplane::short_hash,
    infra::control_plane::{API_PORT, HTTPS_PORT},
    value::ObjectKey,
};
use tombolo_runtime::{cluster::kinds, reconcile::children::Rendered};

use super::{METRICS_PORT, RenderInputs, Scope};
use crate::Settings;

const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// A name, a number and a protocol.
type Port = (&'static str, u16, &'static str);

pub(super) const METRICS: Port = ("metrics", METRICS_PORT, "TCP");

/// What the data plane offers the pod network, metrics aside.
fn offered(scope: &Scope<'_>) -> Vec<Port> {
    let dns = scope.plan.dns.iter().flat_map(|_| [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP")]);
    let proxy = scope.plan.proxy.iter().flat_map(|_| [("https", HTTPS_PORT, "TCP"), ("api", API_PORT, "TCP")]);
    dns.chain(proxy).collect()
}

pub(super) fn service(scope: &Scope<'_>) -> Rendered {
    let port =
        |(name, port, protocol): Port| json!({"name": name, "port": port, "targetPort": port, "protocol": protocol});
    let ports: Vec<_> = offered(scope).into_iter().chain([METRICS]).map(port).collect();
    let spec = json!({"type": "ClusterIP", "selector": scope.pod_labels(), "ports": ports});
    scope.object(kinds::SERVICE, &json!({"metadata": {"labels": scope.pod_labels()}, "spec": spec}))
}

fn namespace(name: &str) -> Value {
    json!({"matchLabels": {NAMESPACE_LABEL: name}})
}

/// Without it, any pod could relay through the data plane. A rule with no source admits everyone, so none is written.
pub(super) fn ingress_policy(scope: &Scope<'_>, settings: &Settings) -> Rendered {
    let rule = |namespaces: &[String], ports: &[Port]| {
        let from: Vec<_> = namespaces.iter().map(|name| json!({"namespaceSelector": namespace(name)})).collect();
        let ports: Vec<_> =
            ports.iter().map(|(_, port, protocol)| json!({"port": port, "protocol": protocol})).collect();
        (!from.is_empty()).then(|| json!({"from": from, "ports": ports}))
    };
    let control_plane: Vec<_> = scope.plan.proxy.iter().map(|proxy| proxy.control_plane_namespace.clone()).collect();
    let rules = [rule(&control_plane, &offered(scope)), rule(&settings.metrics_namespaces, &[METRICS])];
    let ingress: Vec<_> = rules.into_iter().flatten().collect();
    let spec =
        json!({"podSelector": {"matchLabels": scope.pod_labels()}, "policyTypes": ["Ingress"], "ingress": ingress});
    scope.object(kinds::NETWORK_POLICY, &json!({"spec": spec}))
}

/// Admits the data plane to the pods behind each backend Service, on the pod ports that it is relayed to.
///
/// Ports are numbers. OVN-Kubernetes reads a name as 0: alone it opens every port, and beside a number it is dropped.
pub(super) fn backend_policies(scope: &Scope<'_>, facts: &RenderInputs) -> Vec<Rendered> {
    // A Service with no known port gets no entry, since a rule with no ports would open them all.
    let mut pod_ports: BTreeMap<&ObjectKey, BTreeSet<u16>> = BTreeMap::new();
    let is_served = |(service, port): &(&ObjectKey, u16)| !facts.withheld.contains_key(&((*service).clone(), *port));
    for (service, port) in scope.plan.backends().into_iter().filter(is_served) {
        let stated = facts.services.get(service).and_then(|service| service.target_number(port));
        let named = facts.named_ports.get(&(service.clone(), port)).into_iter().flatten().copied();
        for number in stated.into_iter().chain(named) {
            pod_ports.entry(service).or_default().insert(number);
        }
    }
    let infra = &scope.owner.key;
    let from =
        json!([{"namespaceSelector": namespace(&infra.namespace), "podSelector": {"matchLabels": scope.pod_labels()}}]);
    let mut policies = Vec::new();
    for (service, ports) in pod_ports {
        let ports: Vec<_> = ports.iter().map(|port| json!({"port": port, "protocol": "TCP"})).collect();
        for selector in facts.isolated.get(service).into_iter().flatten() {
            let hash = short_hash(json!([infra, selector]).to_string().as_bytes());
            let key = ObjectKey::new(&service.namespace, format!("tombolo-{}-{hash}", service.name));
            let spec = json!({"podSelector": selector, "policyTypes": ["Ingress"], "ingress": [{"from": from, "ports": ports}]});
            policies.push(Rendered::legacy(kinds::NETWORK_POLICY, key, scope.owner, &json!({"spec": spec})));
        }
    }
    policies
}
