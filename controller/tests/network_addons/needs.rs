//! Holds the rendered workloads to `needs.yaml`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::fixture::*;

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

#[test]
fn each_workload_has_what_its_source_needs_and_no_further_right() {
    let table: Value = serde_saphyr::from_str(include_str!("needs.yaml")).unwrap();
    let objects = render(everything(), &[]);
    let workloads: Vec<_> = objects.iter().filter(|object| object["spec"]["template"].is_object()).collect();
    assert_eq!(workloads.len(), entries(&table).count());
    for workload in workloads {
        let (name, template) = (workload["metadata"]["name"].as_str().unwrap(), &workload["spec"]["template"]);
        let (needs, pod) = (&table[name], &template["spec"]);
        assert!(needs["containers"].is_object(), "{name} is not in the table");
        entries(&needs["pod"]).for_each(|(field, value)| assert_eq!(pod[field], *value, "{name}"));
        entries(&needs["labels"]).for_each(|(key, value)| assert_eq!(template["metadata"]["labels"][key], *value));
        entries(&needs["containers"]).for_each(|(it, needs)| check(container(pod, it), pod, needs, name));
        for (binding, rights) in [("ClusterRoleBinding", &needs["rights"]), ("RoleBinding", &needs["atHome"])] {
            let each = |(resource, verbs): (&String, &Value)| -> Vec<String> {
                verbs.as_str().unwrap().split(' ').map(|verb| format!("{verb} {resource}")).collect()
            };
            assert_eq!(
                granted(&objects, binding, &pod["serviceAccountName"]),
                entries(rights).flat_map(each).collect()
            );
        }
    }
}

#[test]
fn the_reference_plugins_image_is_pinned_and_gets_neither_root_nor_the_nodes_files() {
    let objects = render(everything(), &[]);
    let pod = pod(&objects, "linux-bridge-plugins");
    let is_it = |it: &&Value| it["image"].as_str().unwrap().contains("hardened-cni-plugins@sha256:");
    let [reference] = Vec::from_iter(items(&pod["containers"]).iter().filter(is_it))[..] else { panic!("{pod}") };
    assert_eq!(reference["securityContext"]["runAsNonRoot"], true);
    for mount in items(&reference["volumeMounts"]) {
        let volume = items(&pod["volumes"]).iter().find(|it| it["name"] == mount["name"]);
        assert_eq!(volume.and_then(source).as_deref(), Some("emptyDir"));
    }
}

fn check(container: &Value, pod: &Value, needs: &Value, name: &str) {
    assert_eq!(container["command"][0], needs["program"], "{name}");
    assert_eq!(container["securityContext"]["privileged"], needs["privileged"], "{name}");
    let (known, arguments) = (texts(&needs["flags"]), texts(&container["args"]));
    let passed: Vec<_> =
        arguments.iter().filter(|it| it.starts_with('-')).filter_map(|it| it.split('=').next()).collect();
    assert!(
        passed.iter().all(|flag| known.iter().any(|known| known.trim_end_matches('!') == *flag)),
        "{name}: {passed:?}"
    );
    assert!(known.iter().filter_map(|flag| flag.strip_suffix('!')).all(|flag| passed.contains(&flag)), "{name}");
    let expanded = arguments.iter().filter_map(|it| it.split_once("$(")?.1.strip_suffix(')'));
    for variable in texts(&needs["env"]).into_iter().chain(expanded) {
        let is_it = |it: &Value| match variable.split_once('=') {
            Some((variable, value)) => it["name"] == variable && it["value"] == value,
            None => it["name"] == variable,
        };
        assert!(items(&container["env"]).iter().any(is_it), "{name} lacks {variable}");
    }
    for (path, wanted) in entries(&needs["mounts"]) {
        let mount = items(&container["volumeMounts"]).iter().find(|it| it["mountPath"] == *path);
        let volume = mount.and_then(|mount| items(&pod["volumes"]).iter().find(|it| it["name"] == mount["name"]));
        assert_eq!(volume.and_then(source).as_deref(), wanted.as_str(), "{name} at {path}");
    }
}

fn source(volume: &Value) -> Option<String> {
    let sources = [("", "/hostPath/path"), ("configMap:", "/configMap/name"), ("secret:", "/secret/secretName")];
    let found = sources.into_iter().find_map(|(kind, at)| Some(format!("{kind}{}", volume.pointer(at)?.as_str()?)));
    found.or(volume.get("emptyDir").map(|_| "emptyDir".to_owned()))
}

fn granted(objects: &[Value], kind: &str, account: &Value) -> BTreeSet<String> {
    let mut rights = BTreeSet::new();
    for binding in objects.iter().filter(|it| it["kind"] == kind && it["subjects"][0]["name"] == *account) {
        let [kind, name] = ["kind", "name"].map(|field| binding["roleRef"][field].as_str().unwrap());
        for rule in items(&named(objects, kind, name)["rules"]) {
            let only: String = texts(&rule["resourceNames"]).iter().map(|name| format!("={name}")).collect();
            for resource in texts(&rule["resources"]) {
                let resource = format!("{resource}.{}", texts(&rule["apiGroups"]).concat());
                rights.extend(
                    texts(&rule["verbs"]).iter().map(|verb| format!("{verb} {}{only}", resource.trim_end_matches('.'))),
                );
            }
        }
    }
    rights
}
