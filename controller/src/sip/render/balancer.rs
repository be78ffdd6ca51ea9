//! A load balancer: `tombolo balancer`, which follows its ConfigMap. A change of hosts replaces no pod.

use std::collections::BTreeSet;

use serde_json::json;
use tombolo_api::{
    balancer::{Check, Config, VERSION},
    kinds,
    sip::plan::Role,
};
use tombolo_runtime::reconcile::children::Rendered;

use super::{Scope, workload::mount};

const API_PORT: u16 = 6443;
const METRICS_PORT: u16 = 8080;
const FOLDER: &str = "/etc/tombolo/balancer";
pub const FILE: &str = "config.json";

pub(super) fn render(scope: &Scope<'_>, role: Role, network: &str) -> Vec<Rendered> {
    let inner = |node_port| if role == Role::ControlPlane { API_PORT } else { node_port };
    let members = scope.facts.members.iter().filter(|member| member.assignment.role == role);
    let ports: BTreeSet<_> = scope.service.node_ports.clone().map(inner).collect();
    let metrics = (METRICS_PORT..).find(|port| !ports.contains(port)).unwrap_or(METRICS_PORT);
    let config = Config {
        version: VERSION,
        ports,
        hosts: members.filter_map(|member| member.addresses.get(network).copied()).collect(),
        check: if role == Role::ControlPlane { Check::Readyz } else { Check::Connect },
    };

    let probe = |path, period| json!({"httpGet": {"path": path, "port": "metrics"}, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": 6});
    let container = json!({
        "args": ["balancer", format!("--config={FOLDER}/{FILE}"), format!("--metrics-listen=0.0.0.0:{metrics}")],
        "ports": [{"name": "metrics", "containerPort": metrics}],
        "readinessProbe": probe("/readyz", 2),
        "livenessProbe": probe("/healthz", 10),
        "volumeMounts": [mount("config", FOLDER)],
    });
    let apart = json!({
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": scope.selector()},
    });
    let pod = json!({
        "containers": [scope.own_container("balancer", container)],
        "securityContext": {"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]},
        "topologySpreadConstraints": [apart],
        "volumes": [{"name": "config", "configMap": {"name": scope.name}}],
    });
    let budget = json!({"selector": {"matchLabels": scope.selector()}, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    vec![
        scope.object(kinds::CONFIG_MAP, scope.name, &json!({"data": {FILE: json!(config).to_string()}})),
        scope.deployment(&json!({}), json!({"replicas": scope.settings.balancer_replicas, "template": {"spec": pod}})),
        scope.node_port_service(|node_port| (inner(node_port), inner(node_port))),
        scope.object(kinds::DISRUPTION_BUDGET, scope.name, &json!({"spec": budget})),
    ]
}
