//! The pods. They are a StatefulSet because a Deployment starts the new pod while the old one still holds the addresses.

use serde_json::{Value, json};
use tombolo_api::{
    dataplane::ELECTION_KEY,
    infra::Availability,
    value::{ObjectKey, millis},
};
use tombolo_runtime::{cluster::kinds, reconcile::children::Rendered};

use super::{Link, METRICS_PORT, RenderInputs, Scope, link::INTERFACE, network::METRICS};
use crate::{Settings, settings::Resources};

/// On a pod: [`super::Rendering::link`].
pub const LINK_ANNOTATION: &str = "hostedcluster.densityops.com/link";
/// On the StatefulSet, once the `tuning` plugin has failed.
pub const TUNING_ANNOTATION: &str = "hostedcluster.densityops.com/tuning";
pub const CONTAINER: &str = "dataplane";
/// A change to it has the StatefulSet try a refused pod again. Left alone, it would back off for up to 17 minutes.
const RETRY_ANNOTATION: &str = "hostedcluster.densityops.com/retry";
const NETWORKS_ANNOTATION: &str = "k8s.v1.cni.cncf.io/networks";
const STATE_DIR: &str = "/var/lib/tombolo";
const ELECTION_DIR: &str = "/etc/tombolo/election";
/// Short, since a `Single` pod's replacement waits for it.
const GRACE_SECONDS: u8 = 5;

pub fn replicas(availability: Availability) -> u8 {
    match availability {
        Availability::Single => 1,
        Availability::ActiveStandby => 2,
    }
}

pub(super) fn stateful_set(
    scope: &Scope<'_>,
    link: &Link,
    election: Option<&ObjectKey>,
    facts: &RenderInputs,
    settings: &Settings,
) -> Rendered {
    // A pod on another link takes no part in the new pods' election, so it must be gone before they start.
    let is_clear = facts.links.iter().all(|running| *running == link.hash);
    let mut metadata = scope.owner.legacy_marks();
    let annotations = json!({LINK_ANNOTATION: link.hash, NETWORKS_ANNOTATION: link.selection});
    json_patch::merge(&mut metadata, &json!({"labels": scope.pod_labels(), "annotations": annotations}));
    json_patch::merge(
        &mut metadata,
        &json!({"labels": settings.pod.labels.0, "annotations": settings.pod.annotations.0}),
    );
    let tuning = link.tuning.annotation();
    let content = json!({
        "metadata": {"annotations": {TUNING_ANNOTATION: tuning, RETRY_ANNOTATION: facts.retry.map(|count| count.to_string())}},
        "spec": {
            "replicas": if is_clear { replicas(scope.plan.availability) } else { 0 },
            "serviceName": scope.names.base,
            // With ordered starts, a standby would not be replaced while the first pod's node is down.
            "podManagementPolicy": "Parallel",
            "revisionHistoryLimit": 2,
            "selector": {"matchLabels": scope.pod_labels()},
            "template": {"metadata": metadata, "spec": pod(scope, link, election, settings)},
        },
    });
    scope.object(kinds::STATEFUL_SET, &content)
}

fn pod(scope: &Scope<'_>, link: &Link, election: Option<&ObjectKey>, settings: &Settings) -> Value {
    let mut volumes = vec![json!({"name": "state", "emptyDir": {}})];
    volumes.extend(election.map(|secret| json!({"name": "election", "secret": {"secretName": secret.name}})));
    let mut pod = json!({
        "serviceAccountName": scope.names.base,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "securityContext": {
            // Capabilities reach only uid 0. Otherwise the image or the platform chooses the user.
            "runAsNonRoot": election.is_none(),
            "runAsUser": election.map(|_| 0),
            "seccompProfile": {"type": "RuntimeDefault"},
            "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
        },
        "volumes": volumes,
        "containers": [container(scope, link, election.is_some(), settings)],
    });
    json_patch::merge(&mut pod, &settings.pod.spec());
    if election.is_some() {
        let apart =
            json!({"labelSelector": {"matchLabels": scope.pod_labels()}, "topologyKey": "kubernetes.io/hostname"});
        let terms = &mut pod["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
        let chosen = terms.as_array().cloned().unwrap_or_default();
        *terms = chosen.into_iter().chain([json!({"weight": 100, "podAffinityTerm": apart})]).collect();
    }
    pod
}

fn resources(chosen: &Resources, link: &Link, elects: bool) -> Value {
    let Resources { mut requests, mut limits } = chosen.clone();
    // The proxy's budget of 512 MiB, and as much again for everything else. A limit may not be below its request.
    const MEMORY_LIMIT: &str = "1Gi";
    let larger_request = requests.get("memory").filter(|request| millis(request) > millis(MEMORY_LIMIT));
    limits.entry("memory".to_owned()).or_insert_with(|| larger_request.map_or(MEMORY_LIMIT, String::as_str).to_owned());
    // The request is also the pod's share of a busy node, and a holder that is starved loses the election.
    for (name, usual) in [("cpu", if elects { "100m" } else { "50m" }), ("memory", "32Mi")] {
        let lower_limit = limits.get(name).filter(|limit| millis(limit) < millis(usual));
        requests.entry(name.to_owned()).or_insert_with(|| lower_limit.map_or(usual, String::as_str).to_owned());
    }
    limits.extend(link.resource.iter().map(|name| (name.clone(), "1".to_owned())));
    json!({"requests": requests, "limits": limits})
}

fn container(scope: &Scope<'_>, link: &Link, elects: bool, settings: &Settings) -> Value {
    let mut args = vec![
        "dataplane".to_owned(),
        format!("--name={}", scope.names.base),
        format!("--namespace={}", scope.owner.key.namespace),
        format!("--interface={INTERFACE}"),
        "--pod-interface=eth0".to_owned(),
        format!("--state-dir={STATE_DIR}"),
        format!("--metrics-listen=0.0.0.0:{METRICS_PORT}"),
    ];
    let mut mounts = vec![json!({"name": "state", "mountPath": STATE_DIR})];
    let mut capabilities = json!({"drop": ["ALL"]});
    if elects {
        args.push(format!("--election-key-file={ELECTION_DIR}/{ELECTION_KEY}"));
        mounts.push(json!({"name": "election", "mountPath": ELECTION_DIR, "readOnly": true}));
        capabilities = json!({"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW"]});
    }
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}});
    let (port_name, port, protocol) = METRICS;
    let probe = |path, period, failures| json!({"httpGet": {"path": path, "port": port_name}, "periodSeconds": period, "timeoutSeconds": 3, "failureThreshold": failures});
    json!({
        "name": CONTAINER,
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "args": args,
        "env": [field("TOMBOLO_POD_NAME", "metadata.name"), field("TOMBOLO_POD_UID", "metadata.uid"), field("TOMBOLO_NODE_IP", "status.hostIP")],
        "ports": [{"name": port_name, "containerPort": port, "protocol": protocol}],
        "readinessProbe": probe("/readyz", 1, 3),
        "livenessProbe": probe("/healthz", 10, 6),
        "resources": resources(&settings.pod.resources, link, elects),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": capabilities},
        "volumeMounts": mounts,
    })
}
