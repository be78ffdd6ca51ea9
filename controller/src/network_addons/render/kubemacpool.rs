//! KubeMacPool: a webhook that allocates, and a second process that keeps its certificates. Its source fixes the names.

use k8s_openapi::{
    api::{
        admissionregistration::v1::{
            MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations, ServiceReference, WebhookClientConfig,
        },
        apps::v1::Deployment,
        core::v1::{ConfigMapKeySelector, Container, EnvVarSource, HTTPGetAction, PodSpec},
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use tombolo_runtime::reconcile::children::Rendered;

use super::{access::Rights, scope::Scope, workload::pod_labels};
use crate::objects::{
    config_map, default,
    network::{service, service_port},
    pod::*,
    rbac::{READ, named_rule, rule},
    strings,
};

pub const ALLOCATOR: &str = "kubemacpool";
pub const WEBHOOKS: &str = "kubemacpool-mutator";
const CERTIFICATES: &str = "kubemacpool-certificates";
/// Also the name of the Secret with its certificate.
const SERVICE: &str = "kubemacpool-service";
const RANGE: &str = "kubemacpool-mac-range-config";
const PORT: u16 = 8000;

const ADMISSION: &str = "admissionregistration.k8s.io";
const MUTATING: &str = "mutatingwebhookconfigurations";

pub fn render(scope: &Scope<'_>) -> Vec<Rendered> {
    let Some(range) = scope.plan.mac_range else { return Vec::new() };
    let (start, end) = (range.start.to_string(), range.end.to_string());
    let mut objects = vec![
        // First, so that if another KubeMacPool has this name, nothing starts that would replace its CA.
        webhooks(scope),
        service(scope.metadata(SERVICE), pod_labels(ALLOCATOR), vec![service_port(None, 443, PORT)], default()),
        config_map(scope.metadata(RANGE), [("RANGE_START", start.as_str()), ("RANGE_END", &end)]),
    ];
    objects.extend(certificates(scope));
    objects.extend(allocator(scope));
    objects
}

/// From the two live objects. The webhooks' policy is the record that it has once been ready.
pub fn allocator_is_new(webhooks: Option<&MutatingWebhookConfiguration>, allocator: Option<&Deployment>) -> bool {
    let policy = webhooks.and_then(|it| it.webhooks.as_ref()?.first()?.failure_policy.as_deref());
    policy != Some("Fail") && allocator.and_then(|it| it.status.as_ref()?.available_replicas) < Some(1)
}

/// Pods get an address only in namespaces that ask for it, and VMs in all but those that decline.
fn webhooks(scope: &Scope<'_>) -> Rendered {
    // An allocator that has never run, as for want of its image, must not hold up every VM in the cluster.
    let policy = if scope.inputs.allocator_is_new { "Ignore" } else { "Fail" };
    let requirement = |key: &str, operator: &str, values: &[&str]| LabelSelectorRequirement {
        key: key.into(),
        operator: operator.into(),
        values: strings(values),
    };
    let webhook = |group: &str, resource: &str, operations: &[&str], operator, value| {
        let name = format!("mutate{resource}.kubemacpool.io");
        let (namespace, path) = (scope.settings.addons_namespace.clone(), Some(format!("/mutate-{resource}")));
        let service = Some(ServiceReference { name: SERVICE.into(), namespace, path, port: None });
        let match_expressions = Some(vec![
            requirement("runlevel", "NotIn", &["0", "1"]),
            requirement("openshift.io/run-level", "NotIn", &["0", "1"]),
            requirement(&name, operator, &[value]),
        ]);
        MutatingWebhook {
            name,
            admission_review_versions: vec!["v1".into()],
            client_config: WebhookClientConfig { service, ..default() },
            failure_policy: Some(policy.into()),
            side_effects: "NoneOnDryRun".into(),
            namespace_selector: Some(LabelSelector { match_expressions, match_labels: None }),
            rules: Some(vec![RuleWithOperations {
                api_groups: strings([group]),
                api_versions: strings(["v1"]),
                resources: strings([resource]),
                operations: strings(operations),
                scope: Some("*".into()),
            }]),
            ..default()
        }
    };
    let webhooks = Some(vec![
        webhook("", "pods", &["CREATE"], "In", "allocate"),
        webhook("kubevirt.io", "virtualmachines", &["CREATE", "UPDATE"], "NotIn", "ignore"),
    ]);
    Rendered::new(&MutatingWebhookConfiguration { metadata: scope.cluster_metadata(WEBHOOKS), webhooks })
}

fn certificates(scope: &Scope<'_>) -> Vec<Rendered> {
    let cluster = vec![
        rule(ADMISSION, &[MUTATING, "validatingwebhookconfigurations"], &["list", "watch"]),
        named_rule(ADMISSION, MUTATING, &[WEBHOOKS], &["get", "update"]),
    ];
    let namespaced = vec![rule("", &["secrets"], &["list", "watch", "create", "update"])];
    let env = Some(vec![
        env("RUN_CERT_MANAGER", "true"),
        env_from_field("POD_NAMESPACE", "metadata.namespace"),
        env("CA_ROTATE_INTERVAL", "8760h"),
        env("CA_OVERLAP_INTERVAL", "24h"),
        env("CERT_ROTATE_INTERVAL", "4380h"),
        env("CERT_OVERLAP_INTERVAL", "24h"),
    ]);
    let mut objects = scope.account(CERTIFICATES, Rights { cluster, namespaced, uses_host: false });
    objects.push(scope.deployment(CERTIFICATES, None, pod(scope, Container { env, ..manager(scope) })));
    objects
}

fn allocator(scope: &Scope<'_>) -> Vec<Rendered> {
    let cluster = vec![
        rule("", &["pods", "namespaces"], READ),
        rule("kubevirt.io", &["virtualmachines", "virtualmachineinstances"], READ),
        rule("kubevirt.io", &["virtualmachines"], &["update"]),
        named_rule(ADMISSION, MUTATING, &[WEBHOOKS], &["get"]),
        rule("", &["events"], &["create", "patch"]),
    ];
    let namespaced = vec![rule("", &["configmaps"], READ)];
    // It follows the ConfigMap too, so a new range needs no new pod.
    let from_range = |key: &str| {
        let config_map_key_ref = Some(ConfigMapKeySelector { name: RANGE.into(), key: key.into(), optional: None });
        env_from(key, EnvVarSource { config_map_key_ref, ..default() })
    };
    let ready = HTTPGetAction { scheme: Some("HTTPS".into()), ..http_get("/readyz", "webhook") };
    let manager = Container {
        args: strings(["--wait-time=300", "--metrics-addr=0"]),
        env: Some(vec![
            env_from_field("POD_NAMESPACE", "metadata.namespace"),
            env_from_field("POD_NAME", "metadata.name"),
            from_range("RANGE_START"),
            from_range("RANGE_END"),
            env("TLS_MIN_VERSION", "VersionTLS13"),
            env("KUBEVIRT_CLIENT_GO_SCHEME_REGISTRATION_VERSION", "v1"),
        ]),
        ports: Some(vec![port("webhook", PORT)]),
        readiness_probe: Some(http_probe(ready, 5)),
        resources: requests("100m", "100Mi"),
        volume_mounts: Some(vec![read_only_mount("tls", "/tmp/k8s-webhook-server/serving-certs")]),
        ..manager(scope)
    };
    let pod = PodSpec { volumes: Some(vec![secret_volume("tls", SERVICE)]), ..pod(scope, manager) };
    let mut objects = scope.account(ALLOCATOR, Rights { cluster, namespaced, uses_host: false });
    // It finds its own pod by this label, to tell it of a bad range.
    objects.push(scope.deployment(ALLOCATOR, Some(("control-plane", "mac-controller-manager")), pod));
    objects
}

fn manager(scope: &Scope<'_>) -> Container {
    scope.container("manager", &scope.settings.kubemacpool_image, strings(["/manager"]))
}

fn pod(scope: &Scope<'_>, manager: Container) -> PodSpec {
    // The image names no user, and OpenShift assigns its own.
    let user = (!scope.is_openshift()).then_some(107);
    PodSpec { security_context: Some(non_root(user)), containers: vec![manager], ..default() }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;
    use tombolo_api::{
        kinds,
        network_addons::{self, AdmissionContext, admit},
    };
    use tombolo_runtime::reconcile::owner::Owner;

    use super::*;
    use crate::network_addons::{render::RenderInputs, settings::Settings};

    #[test]
    fn vms_pass_the_allocator_by_until_it_is_first_ready_and_never_after() {
        let config = json!({"metadata": {"name": "cluster"}, "spec": {"kubeMacPool": {}}});
        let admission = admit(&config, &AdmissionContext::default());
        let (owner, settings) = (
            Owner::offline(kinds::NETWORK_ADDONS_CONFIG, network_addons::key(), &config),
            Settings::parse_from(["test"]),
        );
        let mut live = None;
        for (available, policy) in [(None, "Ignore"), (Some(0), "Ignore"), (Some(1), "Fail"), (None, "Fail")] {
            let allocator = serde_json::from_value(json!({"status": {"availableReplicas": available}})).unwrap();
            let inputs = RenderInputs {
                allocator_is_new: allocator_is_new(live.as_ref(), Some(&allocator)),
                ..RenderInputs::default()
            };
            let parts = crate::network_addons::render::render(&owner, admission.plan().unwrap(), &inputs, &settings);
            let webhooks = &parts[0].children[0];
            live = webhooks.decode();
            assert_eq!(
                [0, 1].map(|index| &webhooks.object["webhooks"][index]["failurePolicy"]),
                [policy; 2],
                "{available:?}"
            );
        }
    }
}
