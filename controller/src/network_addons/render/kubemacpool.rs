//! KubeMacPool: a webhook that allocates, and a second process that keeps its certificates. Its source fixes the names.

use k8s_openapi::api::{admissionregistration::v1::MutatingWebhookConfiguration, apps::v1::Deployment};
use serde_json::{Value, json};
use tombolo_api::kinds;
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    Scene,
    access::{Rights, rule, rule_for},
    workload::{from_field, merged, selector},
};

pub const ALLOCATOR: &str = "kubemacpool";
pub const WEBHOOKS: &str = "kubemacpool-mutator";
const CERTIFICATES: &str = "kubemacpool-certificates";
/// Also the name of the Secret with its certificate.
const SERVICE: &str = "kubemacpool-service";
const RANGE: &str = "kubemacpool-mac-range-config";

const ADMISSION: &str = "admissionregistration.k8s.io";
const MUTATING: &str = "mutatingwebhookconfigurations";
const READ: &[&str] = &["get", "list", "watch"];

pub fn render(scene: &Scene<'_>) -> Vec<Rendered> {
    let Some(range) = scene.plan.mac_range else { return Vec::new() };
    let service = json!({"selector": selector(ALLOCATOR), "ports": [{"port": 443, "targetPort": 8000}]});
    // First, so that if another KubeMacPool has this name, nothing starts that would replace its CA.
    let mut objects = vec![scene.object(kinds::MUTATING_WEBHOOKS, WEBHOOKS, webhooks(scene))];
    objects.push(scene.object(kinds::SERVICE, SERVICE, json!({"spec": service})));
    objects.push(scene.object(
        kinds::CONFIG_MAP,
        RANGE,
        json!({"data": {"RANGE_START": range.start, "RANGE_END": range.end}}),
    ));
    objects.extend(certificates(scene));
    objects.extend(allocator(scene));
    objects
}

/// From the two live objects. The webhooks' policy is the record that it has once been ready.
pub fn allocator_is_new(webhooks: Option<&MutatingWebhookConfiguration>, allocator: Option<&Deployment>) -> bool {
    let policy = webhooks.and_then(|it| it.webhooks.as_ref()?.first()?.failure_policy.as_deref());
    policy != Some("Fail") && allocator.and_then(|it| it.status.as_ref()?.available_replicas) < Some(1)
}

/// Pods get an address only in namespaces that ask for it, and VMs in all but those that decline.
fn webhooks(scene: &Scene<'_>) -> Value {
    // An allocator that has never run, as for want of its image, must not hold up every VM in the cluster.
    let policy = if scene.facts.allocator_is_new { "Ignore" } else { "Fail" };
    let webhook = |group, resource, operations: &[&str], operator, value| {
        let name = format!("mutate{resource}.kubemacpool.io");
        let service = json!({"name": SERVICE, "namespace": scene.settings.addons_namespace, "path": format!("/mutate-{resource}")});
        let but_system = |key| json!({"key": key, "operator": "NotIn", "values": ["0", "1"]});
        let choice = json!({"key": name, "operator": operator, "values": [value]});
        json!({
            "name": name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": service},
            "failurePolicy": policy,
            "sideEffects": "NoneOnDryRun",
            "namespaceSelector": {"matchExpressions": [but_system("runlevel"), but_system("openshift.io/run-level"), choice]},
            "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": operations, "scope": "*"}],
        })
    };
    json!({"webhooks": [
        webhook("", "pods", &["CREATE"], "In", "allocate"),
        webhook("kubevirt.io", "virtualmachines", &["CREATE", "UPDATE"], "NotIn", "ignore"),
    ]})
}

fn certificates(scene: &Scene<'_>) -> Vec<Rendered> {
    let everywhere = vec![
        rule(ADMISSION, &[MUTATING, "validatingwebhookconfigurations"], &["list", "watch"]),
        rule_for(WEBHOOKS, ADMISSION, MUTATING, &["get", "update"]),
    ];
    let at_home = vec![rule("", &["secrets"], &["list", "watch", "create", "update"])];
    let env = json!([
        {"name": "RUN_CERT_MANAGER", "value": "true"},
        from_field("POD_NAMESPACE", "metadata.namespace"),
        {"name": "CA_ROTATE_INTERVAL", "value": "8760h"},
        {"name": "CA_OVERLAP_INTERVAL", "value": "24h"},
        {"name": "CERT_ROTATE_INTERVAL", "value": "4380h"},
        {"name": "CERT_OVERLAP_INTERVAL", "value": "24h"},
    ]);
    let mut objects = scene.account(CERTIFICATES, Rights { everywhere, at_home, enters_node: false });
    objects.push(scene.deployment(CERTIFICATES, json!({}), pod(scene, json!({"env": env}))));
    objects
}

fn allocator(scene: &Scene<'_>) -> Vec<Rendered> {
    let everywhere = vec![
        rule("", &["pods", "namespaces"], READ),
        rule("kubevirt.io", &["virtualmachines", "virtualmachineinstances"], READ),
        rule("kubevirt.io", &["virtualmachines"], &["update"]),
        rule_for(WEBHOOKS, ADMISSION, MUTATING, &["get"]),
        rule("", &["events"], &["create", "patch"]),
    ];
    let at_home = vec![rule("", &["configmaps"], READ)];
    // It follows the ConfigMap too, so a new range needs no new pod.
    let from_range = |key| json!({"name": key, "valueFrom": {"configMapKeyRef": {"name": RANGE, "key": key}}});
    let manager = json!({
        "args": ["--wait-time=300", "--metrics-addr=0"],
        "env": [
            from_field("POD_NAMESPACE", "metadata.namespace"),
            from_field("POD_NAME", "metadata.name"),
            from_range("RANGE_START"),
            from_range("RANGE_END"),
            {"name": "TLS_MIN_VERSION", "value": "VersionTLS13"},
            {"name": "KUBEVIRT_CLIENT_GO_SCHEME_REGISTRATION_VERSION", "value": "v1"},
        ],
        "ports": [{"name": "webhook", "containerPort": 8000}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "webhook", "scheme": "HTTPS"}, "periodSeconds": 5},
        "resources": {"requests": {"cpu": "100m", "memory": "100Mi"}},
        "volumeMounts": [{"name": "tls", "mountPath": "/tmp/k8s-webhook-server/serving-certs", "readOnly": true}],
    });
    let pod = merged(pod(scene, manager), json!({"volumes": [{"name": "tls", "secret": {"secretName": SERVICE}}]}));
    let mut objects = scene.account(ALLOCATOR, Rights { everywhere, at_home, enters_node: false });
    // It finds its own pod by this label, to tell it of a bad range.
    objects.push(scene.deployment(ALLOCATOR, json!({"control-plane": "mac-controller-manager"}), pod));
    objects
}

fn pod(scene: &Scene<'_>, manager: Value) -> Value {
    let manager = merged(json!({"command": ["/manager"]}), manager);
    // The image names no user, and OpenShift assigns its own.
    let user = (!scene.facts.platform.is_openshift()).then_some(107);
    json!({
        "securityContext": {"runAsNonRoot": true, "runAsUser": user, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [scene.container("manager", &scene.settings.kubemacpool_image, manager)],
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use tombolo_api::network_addons::{self, AdmissionContext, admit};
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
        let mut live = Value::Null;
        for (available, policy) in [(None, "Ignore"), (Some(0), "Ignore"), (Some(1), "Fail"), (None, "Fail")] {
            let allocator = serde_json::from_value(json!({"status": {"availableReplicas": available}})).unwrap();
            let webhooks = serde_json::from_value(live).ok();
            let facts = RenderInputs {
                allocator_is_new: allocator_is_new(webhooks.as_ref(), Some(&allocator)),
                ..RenderInputs::default()
            };
            let parts = crate::network_addons::render::render(&owner, admission.plan().unwrap(), &facts, &settings);
            live = parts[0].children[0].object.clone();
            assert_eq!([0, 1].map(|index| &live["webhooks"][index]["failurePolicy"]), [policy; 2], "{available:?}");
        }
    }
}
