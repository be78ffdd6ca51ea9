//! The objects that the controller makes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{Lab, Pod, Site, api};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::denial::permit;
use crate::fixtures::deny_policy::DenyPolicy;
use crate::fixtures::infra::infra;

const BASE: &str = "my-cluster-dataplane";

/// How many writes the controller has logged for one namespace.
fn writes(site: &Site) -> Result<usize> {
    let logs = Pod::controller()?.logs()?;
    Ok(logs.lines().filter(|line| line.contains(&format!("object={}/", site.namespace))).count())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn drift_is_repaired_and_nothing_is_written_at_rest() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "drift")?;
    let namespace = &site.namespace;
    site.serve(&site.infra())?;
    let pod = site.dataplane(0).uid()?;
    let refusal = namespace.applying(infra("second", BASE, json!({"dns": {}}))).refused()?;
    assert_contains(&refusal, &["networkAttachmentDefinition", "tombolo made this attachment"]);
    let config = format!("{BASE}-config");
    let parts = [
        ("networkpolicy", BASE, "spec"),
        ("role", BASE, "rules"),
        ("configmap", &config, "data"),
        ("rolebinding", BASE, "subjects"),
    ];
    let state = || {
        parts
            .iter()
            .map(|(kind, name, part)| Ok(namespace.get(kind, name)?[part].clone()))
            .collect::<Result<Vec<Value>>>()
    };
    let original = state()?;

    let patch = |kind, name, patch: Value| {
        namespace.kubectl(["patch", kind, name, "--type=merge", "--patch", &patch.to_string()]).run()
    };
    patch("networkpolicy", BASE, json!({"spec": {"ingress": [{}]}}))?;
    patch(
        "role",
        BASE,
        json!({"metadata": {"labels": null}, "rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]}),
    )?;
    patch("configmap", &config, json!({"data": {"config.json": "{"}}))?;
    namespace.kubectl(["delete", "rolebinding", BASE]).run()?;
    namespace.wait_for("the drift to be repaired", || {
        ensure!(state()? == original);
        Ok(())
    })?;

    // Each edit changes the configuration alone, and has every other object compared again.
    let edit = |time| {
        namespace.patch_infra(Site::INFRA, &json!({"spec": {"infraComponents": {"dhcp": {"leaseTime": time}}}}))?;
        namespace.wait_ready(Site::INFRA)
    };
    edit("2h")?;
    let before = writes(&site)?;
    // With this spelling not even the configuration changes.
    edit("120m")?;
    assert!(before > 10 && writes(&site)? == before, "{}", namespace.diagnostics());
    assert_eq!(site.dataplane(0).uid()?, pod);
    a_denied_deletion_is_told_and_tried_again(&site)
}

fn a_denied_deletion_is_told_and_tried_again(site: &Site) -> Result<()> {
    let (namespace, allowed) =
        (&site.namespace, "request.operation != 'DELETE' || request.resource.resource != 'services'");
    let deny = DenyPolicy::new(namespace.name(), "deletions", allowed, &["delete", "service", BASE])?;
    namespace.kubectl(["delete", "infra", Site::INFRA, "--wait=false"]).run()?;
    assert_contains(&namespace.wait_not_ready(Site::INFRA, "DeleteFailed")?, &[BASE, "denied here"]);
    drop(deny);
    namespace.kubectl(["wait", "--for=delete", "infra", Site::INFRA, "--timeout=110s"]).run().map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn someone_elses_object_is_never_taken_over_and_disabling_all_leaves_only_the_ledger() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "taken")?;
    let namespace = &site.namespace;
    let config = format!("{BASE}-config");
    namespace.kubectl(["create", "configmap", &config, "--from-literal=mine=yes"]).run()?;
    let theirs = namespace.get("configmap", &config)?;
    namespace.apply(infra(Site::INFRA, Site::ATTACHMENT, json!({"dhcp": {}})))?;
    assert_contains(
        &namespace.wait_not_ready(Site::INFRA, "NameTaken")?,
        &[&format!("ConfigMap {namespace}/{config} exists")],
    );
    assert_eq!(namespace.get("configmap", &config)?, theirs);
    namespace.kubectl(["delete", "configmap", &config]).run()?;
    namespace.wait_ready(Site::INFRA)?;

    let nothing = infra(Site::INFRA, Site::ATTACHMENT, json!({}));
    let refusal = namespace.applying(&nothing).refused()?;
    permit(namespace, &format!("infra/{}", Site::INFRA), &refusal)?;
    namespace.apply(&nothing)?;
    namespace.wait_condition(Site::INFRA, "Ready", "True", Some("NoComponents"))?;
    namespace.wait_for("only the ledger to be left", || {
        let kinds = "statefulset,pod,service,configmap,role,rolebinding,serviceaccount,networkpolicy,network-attachment-definitions";
        let left = namespace.kubectl(["get", kinds, "--output=name", "--selector=app.kubernetes.io/managed-by=tombolo"]).run()?;
        ensure!(left == format!("configmap/{BASE}-ledger-0"), "{left}");
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn our_addresses_hold_on_an_attachment_with_its_own_ipam() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::with(&lab, lab.namespace("ipam")?, |vlan| {
        let mut config = vlan.bridge();
        config["ipam"] = json!({"type": "host-local", "subnet": "10.77.0.0/24"});
        config
    })?;
    site.serve(&site.infra())?;
    assert_eq!(site.vlan.vm()?.udhcpc()?.server.to_string(), "192.168.100.2");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_blocked_infra_leaves_no_policy_that_alone_would_isolate_a_backend() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "blocked")?;
    let namespace = &site.namespace;
    let policy = json!({"metadata": {"name": "theirs"}, "spec": {"podSelector": {}, "policyTypes": ["Ingress"]}});
    let policies = format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies");
    api::create(&policies, &policy)?;
    namespace.kubectl(["create", "service", "clusterip", "web", "--tcp=80:8080"]).run()?;
    let proxy = json!({"controlPlaneNamespace": namespace.name(), "routes": [{"port": 80, "target": "web:80"}]});
    namespace.apply(infra(Site::INFRA, Site::ATTACHMENT, json!({"proxy": proxy})))?;
    let wait_for_count = |count: usize| {
        namespace.wait_for("the policies", || {
            ensure!(api::list(&policies)?.len() == count);
            Ok(())
        })
    };
    wait_for_count(3)?;

    namespace.kubectl(["delete", "network-attachment-definitions", Site::ATTACHMENT]).run()?;
    namespace.wait_not_ready(Site::INFRA, "AttachmentNotFound")?;
    wait_for_count(3)?;
    api::delete(&format!("{policies}/theirs"))?;
    wait_for_count(1)?;
    namespace.get("networkpolicy", BASE).map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_infra_restored_under_a_new_uid_takes_its_data_plane_and_leases_back() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "restored")?;
    let namespace = &site.namespace;
    let object = infra(Site::INFRA, Site::ATTACHMENT, json!({"dhcp": {}}));
    let first = site.serve(&object)?;
    let lease = site.vlan.vm()?.udhcpc()?;
    // A blocked Infra does not get its finalizer back. So it goes and all else stays, as in a restored backup.
    namespace.kubectl(["delete", "network-attachment-definitions", Site::ATTACHMENT]).run()?;
    namespace.wait_not_ready(Site::INFRA, "AttachmentNotFound")?;
    namespace.patch_infra(Site::INFRA, &json!({"metadata": {"finalizers": null}}))?;
    namespace.kubectl(["delete", "infra", Site::INFRA, "--cascade=orphan"]).run()?;

    namespace.attachment(Site::ATTACHMENT, &site.vlan.macvlan())?;
    let second = site.serve(&object)?;
    assert_ne!(second["metadata"]["uid"], first["metadata"]["uid"]);
    // The pod that it took back is replaced, so Ready waits for its successor.
    let labels = &site.dataplane(0).get()?["metadata"]["labels"];
    assert_eq!(labels["hostedcluster.densityops.com/infra-uid"], second["metadata"]["uid"]);
    assert_ne!(site.vlan.vm()?.udhcpc()?.address, lease.address);
    namespace.kubectl(["delete", "infra", Site::INFRA]).run()?;
    assert_eq!(namespace.kubectl(["get", "statefulsets,pods", "--output=name"]).run()?, "");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_pair_in_a_restricted_namespace_says_so_and_starts_once_the_namespace_allows_it() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "rejected")?;
    let namespace = &site.namespace;
    let mut pair = infra(Site::INFRA, Site::ATTACHMENT, json!({"dns": {}}));
    pair["spec"]["availability"] = json!("ActiveStandby");
    let label = "pod-security.kubernetes.io/enforce=privileged";
    assert_contains(&namespace.applying(pair).output()?.stderr, &["Warning: spec.availability", label]);
    assert_contains(&namespace.wait_not_ready(Site::INFRA, "PodRejected")?, &[label]);

    namespace.kubectl(["label", "--overwrite", "namespace", namespace.name(), label]).run()?;
    namespace.wait_ready(Site::INFRA)?;
    namespace.wait_condition(Site::INFRA, "Redundant", "True", None).map(drop)
}
