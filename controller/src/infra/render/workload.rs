//! The pods. They are a StatefulSet because a Deployment starts the new pod while the old one still holds the addresses.

use k8s_openapi::api::{
    apps::v1::{StatefulSet, StatefulSetSpec},
    core::v1::{
        Container, ContainerPort, EnvVarSource, ObjectFieldSelector, PodSecurityContext, PodSpec, ResourceRequirements,
    },
};
use tombolo_api::{
    dataplane::ELECTION_KEY,
    infra::Availability,
    meta::Meta,
    value::{ObjectKey, millis},
};
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    link::{INTERFACE, Link},
    network::METRICS,
    scope::Scope,
};
use crate::{
    objects::{default, network::NETWORKS_ANNOTATION, pod, selector},
    settings::Resources,
};

/// On a pod: [`super::Rendering::link`].
pub const LINK_ANNOTATION: &str = "hostedcluster.densityops.com/link";
/// On the StatefulSet, once the `tuning` plugin has failed.
pub const TUNING_ANNOTATION: &str = "hostedcluster.densityops.com/tuning";
pub const CONTAINER: &str = "dataplane";
/// A change to it has the StatefulSet try a refused pod again. Left alone, it would back off for up to 17 minutes.
const RETRY_ANNOTATION: &str = "hostedcluster.densityops.com/retry";
const STATE_DIR: &str = "/var/lib/tombolo";
const ELECTION_DIR: &str = "/etc/tombolo/election";
/// Short, since a `Single` pod's replacement waits for it.
const GRACE_SECONDS: i64 = 5;

pub fn replicas(availability: Availability) -> u8 {
    match availability {
        Availability::Single => 1,
        Availability::ActiveStandby => 2,
    }
}

pub(super) fn stateful_set(scope: &Scope<'_>, link: &Link, election: Option<&ObjectKey>) -> Rendered {
    let Scope { inputs, settings, names, .. } = scope;
    // A pod on another link takes no part in the new pods' election, so it must be gone before they start.
    let is_clear = inputs.links.iter().all(|running| *running == link.hash);
    let pod_metadata = scope
        .owner
        .marks()
        .with_labels(scope.pod_labels())
        .with_labels(&settings.pod.labels.0)
        .with_annotations([(LINK_ANNOTATION, &link.hash), (NETWORKS_ANNOTATION, &link.selection)])
        .with_annotations(&settings.pod.annotations.0);
    let metadata = scope
        .metadata(&names.base)
        .with_annotations(link.tuning.annotation().map(|tuning| (TUNING_ANNOTATION, tuning)))
        .with_annotations(inputs.retry.map(|count| (RETRY_ANNOTATION, count.to_string())));
    let spec = StatefulSetSpec {
        replicas: Some(if is_clear { replicas(scope.plan.availability).into() } else { 0 }),
        service_name: Some(names.base.clone()),
        // With ordered starts, a standby would not be replaced while the first pod's node is down.
        pod_management_policy: Some("Parallel".into()),
        revision_history_limit: Some(2),
        selector: selector(scope.pod_labels()),
        template: pod::template(pod_metadata, pod_spec(scope, link, election)),
        ..default()
    };
    Rendered::new(&StatefulSet { metadata, spec: Some(spec), status: None })
}

fn pod_spec(scope: &Scope<'_>, link: &Link, election: Option<&ObjectKey>) -> PodSpec {
    let mut spec = scope.settings.pod.spec();
    let mut volumes = vec![pod::empty_dir("state")];
    // The image or the platform chooses the user.
    let mut security = PodSecurityContext { sysctls: pod::unprivileged_ports(), ..pod::non_root(None) };
    if let Some(secret) = election {
        volumes.push(pod::secret_volume("election", &secret.name));
        // Capabilities reach only uid 0.
        (security.run_as_non_root, security.run_as_user) = (Some(false), Some(0));
        spec.affinity = Some(pod::with_anti_affinity(spec.affinity.unwrap_or_default(), scope.pod_labels()));
    }
    PodSpec {
        service_account_name: Some(scope.names.base.clone()),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(GRACE_SECONDS),
        security_context: Some(security),
        volumes: Some(volumes),
        containers: vec![container(scope, link, election.is_some())],
        ..spec
    }
}

fn resources(chosen: &Resources, link: &Link, elects: bool) -> Option<ResourceRequirements> {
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
    pod::resources(requests, Some(limits))
}

fn container(scope: &Scope<'_>, link: &Link, elects: bool) -> Container {
    let (settings, (port_name, port, protocol)) = (scope.settings, METRICS);
    let mut args = vec![
        format!("--name={}", scope.names.base),
        format!("--namespace={}", scope.owner.key.namespace),
        format!("--interface={INTERFACE}"),
        "--pod-interface=eth0".to_owned(),
        format!("--state-dir={STATE_DIR}"),
        format!("--metrics-listen=0.0.0.0:{port}"),
    ];
    let mut mounts = vec![pod::mount("state", STATE_DIR)];
    if elects {
        args.push(format!("--election-key-file={ELECTION_DIR}/{ELECTION_KEY}"));
        mounts.push(pod::read_only_mount("election", ELECTION_DIR));
    }
    let field = |name, path: &str| {
        let field_ref = Some(ObjectFieldSelector { api_version: Some("v1".into()), field_path: path.into() });
        pod::env_from(name, EnvVarSource { field_ref, ..default() })
    };
    let probe = |path, period| pod::http_probe(pod::http_get(path, port_name), period);
    Container {
        command: Some(vec!["/tombolo-dataplane".into()]),
        args: Some(args),
        env: Some(vec![
            field("TOMBOLO_POD_NAME", "metadata.name"),
            field("TOMBOLO_POD_UID", "metadata.uid"),
            field("TOMBOLO_NODE_IP", "status.hostIP"),
        ]),
        ports: Some(vec![ContainerPort { protocol: Some(protocol.into()), ..pod::port(port_name, port) }]),
        readiness_probe: pod::with_limits(probe("/readyz", 1), 3, 3),
        liveness_probe: pod::with_limits(probe("/healthz", 10), 3, 6),
        resources: resources(&settings.pod.resources, link, elects),
        security_context: Some(pod::restricted(if elects { &["NET_ADMIN", "NET_RAW"] } else { &[] })),
        volume_mounts: Some(mounts),
        ..pod::container(CONTAINER, &settings.image, &settings.pull_policy)
    }
}
