//! What changes after admission, or never went through it, is served only if someone had the right to it.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::text;
use tombolo_lab::layout::NODE_IP;
use tombolo_lab::{
    CHART_NAMESPACE, Cmd, HostedCluster, INFRA_API, Lab, Namespace, Pod, Publishing, Site, Vm, api, poll,
};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::clients::PROXY;
use crate::fixtures::denial::suggested_command;
use crate::fixtures::hypershift::{
    namespace_with_vlan, our_policies, provisioning, wait_for_cluster_status, wait_for_policies,
};
use crate::fixtures::infra::{config_map, infra};
use crate::fixtures::rbac::{grant, make_tenant};

fn records_of(object: &Value) -> Result<Vec<Value>> {
    let selector = format!("hostedcluster.densityops.com/granted-to={}", text(object, "/metadata/uid"));
    api::list(&format!("/api/v1/namespaces/{CHART_NAMESPACE}/configmaps?labelSelector={selector}"))
}

fn service(name: &str, selector: Value) -> Value {
    let spec = json!({"selector": selector, "ports": [{"name": "https", "port": 6443}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

/// Leads a Service to the management cluster's API server.
fn point_at_the_node(home: &Namespace, service: &str) -> Result<()> {
    let slice = json!({
        "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [NODE_IP]}],
        "ports": [{"name": "https", "port": 6443}],
    });
    api::create(&format!("/apis/discovery.k8s.io/v1/namespaces/{home}/endpointslices"), &slice).map(drop)
}

/// Sends a webhook pod the review of an update by an admin, and waits until that has left a record.
fn forge(stored: &Value, change: &Value) -> Result<()> {
    let mut changed = stored.clone();
    json_patch::merge(&mut changed, change);
    if change.get("spec").is_some() {
        changed["metadata"]["generation"] = json!(stored["metadata"]["generation"].as_i64().map(|it| it + 1));
    }
    let webhook = Pod::matching(CHART_NAMESPACE, "app.kubernetes.io/component=webhook")?.remove(0).get()?;
    let before = records_of(stored)?;
    poll("a forged record", || {
        let request = json!({
            "uid": "1",
            "kind": {"group": "hostedcluster.densityops.com", "version": "v1alpha1", "kind": "Infra"},
            "resource": {"group": "hostedcluster.densityops.com", "version": "v1alpha1", "resource": "infras"},
            "operation": "UPDATE",
            "namespace": stored["metadata"]["namespace"],
            "userInfo": {"username": "admin", "groups": ["system:masters"]},
            "object": changed,
            "oldObject": api::get(&format!("{INFRA_API}/namespaces/{}/infras/{}", text(stored, "/metadata/namespace"), Site::INFRA))?,
        });
        let url = format!("https://{}:9443/validate", text(&webhook, "/status/podIP"));
        Cmd::line("curl --disable --silent --fail --insecure --data-binary @-")
            .arg(url)
            .stdin(json!({"request": request}))
            .run()?;
        ensure!(records_of(stored)?.iter().any(|record| !before.contains(record)), "there is none");
        Ok(())
    })
}

fn version_through(vm: &Vm, port: u16) -> Cmd {
    vm.curl(["--insecure", "--max-time", "3", &format!("https://{PROXY}:{port}/version")])
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn endpoints_that_no_selector_chose_need_use_external_whenever_they_appear() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "manual")?;
    let (home, user) = (&site.namespace, site.namespace.name());
    make_tenant(home, user)?;
    let routed = |services: &[&str]| {
        let routes: Vec<_> = services
            .iter()
            .zip(7001..)
            .map(|(name, port)| json!({"port": port, "target": format!("{name}:6443")}))
            .collect();
        let proxy = json!({"controlPlaneNamespace": user, "routes": routes});
        home.applying(infra(Site::INFRA, Site::ATTACHMENT, json!({"dhcp": {}, "dns": {}, "proxy": proxy})))
    };
    home.apply(service("bare", Value::Null))?;
    let refusal =
        poll("the Service to be seen", || routed(&["bare"]).args(["--as", user, "--dry-run=server"]).refused())?;
    assert_contains(&refusal, &["routes[0].target: Forbidden", "use-external"]);

    let tenants = ["late", "stripped", "extended"];
    for name in ["stripped", "extended"] {
        home.apply(service(name, json!({"app": name})))?;
    }
    routed(&tenants).args(["--as", user]).run()?;
    // An admin's route works in any order.
    routed(&["late", "stripped", "extended", "admins"]).arg("--server-side").run()?;
    home.wait_ready(Site::INFRA)?;
    for name in ["late", "admins"] {
        home.apply(service(name, Value::Null))?;
    }
    home.kubectl(["patch", "service", "stripped", "--type=merge", r#"--patch={"spec":{"selector":null}}"#]).run()?;
    for name in tenants.into_iter().chain(["admins"]) {
        point_at_the_node(home, name)?;
    }
    let message = home.wait_for("all three to be withheld", || {
        let message = text(api::condition(&home.infra(Site::INFRA)?, "BackendsResolved")?, "/message").to_owned();
        ensure!(
            tenants.iter().all(|name| message.contains(&format!("endpoints of Service {home}/{name}"))),
            "{message}"
        );
        Ok(message)
    })?;
    let vm = site.vlan.vm()?;
    vm.udhcpc()?;
    poll("the admin's route", || version_through(&vm, 7004).run())?;
    poll("the tenant's routes to be closed", || {
        (7001..7004).try_for_each(|port| version_through(&vm, port).refused().map(drop))
    })?;

    // Any pod can send the webhook a review in an admin's name. Neither an approval nor an edit gains by that.
    let approve = "hostedcluster.densityops.com/approve";
    forge(&home.infra(Site::INFRA)?, &json!({"metadata": {"annotations": {approve: "forged"}}}))?;
    let annotate = home.kubectl(["annotate", "infra", Site::INFRA, "--as", user]).arg(format!("{approve}=forged"));
    assert_contains(&annotate.refused()?, &["use-external"]);
    let stored = home.infra(Site::INFRA)?;
    let mut routes = api::items(&stored, "/spec/infraComponents/proxy/routes").to_vec();
    routes.push(json!({"port": 7005, "target": "forged:6443"}));
    let edit = json!({"spec": {"infraComponents": {"proxy": {"routes": routes}}}});
    forge(&stored, &edit)?;
    home.kubectl(["patch", "infra", Site::INFRA, "--type=merge", "--as", user]).arg(format!("--patch={edit}")).run()?;
    home.apply(service("forged", Value::Null))?;
    home.wait_for("the forger's route to be withheld too", || {
        let condition = api::condition(&home.infra(Site::INFRA)?, "BackendsResolved")?.to_string();
        ensure!(
            ["forged", "late"].iter().all(|it| condition.contains(&format!("endpoints of Service {home}/{it}"))),
            "{condition}"
        );
        Ok(())
    })?;

    assert_contains(&suggested_command(&message)?.args(["--as", user]).refused()?, &["use-external"]);
    suggested_command(&message)?.run()?;
    poll("the approved routes", || (7001..7004).try_for_each(|port| version_through(&vm, port).run().map(drop)))?;
    poll("the records to go, but for the forged approval", || {
        ensure!(records_of(&home.infra(Site::INFRA)?)?.len() == 1, "others are left");
        Ok(())
    })?;

    // The grant ends once the Service has a selector, and a blocked Infra closes the route too.
    home.kubectl(["delete", "endpointslice", "stripped"]).run()?;
    home.kubectl(["patch", "service", "stripped", "--type=merge", r#"--patch={"spec":{"selector":{"a":"b"}}}"#])
        .run()?;
    poll("the grant to go", || {
        ensure!(!home.infra(Site::INFRA)?["status"]["grants"].to_string().contains("/stripped"));
        Ok(())
    })?;
    home.kubectl(["delete", "network-attachment-definition", Site::ATTACHMENT]).run()?;
    home.wait_not_ready(Site::INFRA, "AttachmentNotFound")?;
    point_at_the_node(home, "stripped")?;
    let address = format!("\"{}:6443\"", text(&home.get("service", "stripped")?, "/spec/clusterIP"));
    poll("the route to be closed", || {
        ensure!(!text(&api::get(&config_map(&site, "config"))?, "/data/config.json").contains(&address));
        version_through(&vm, 7001).run().map(drop)
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_control_plane_namespace_that_appears_late_is_served_only_once_it_points_back() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (home, _vlan) = namespace_with_vlan(&lab, "late")?;
    let user = home.name();
    grant(&home, user, &["get", "create", "patch"], "hypershift.openshift.io", "hostedclusters")?;
    make_tenant(&home, user)?;
    let cluster = HostedCluster::new(&home, "a", Publishing::Route);
    home.applying(cluster.manifest(&provisioning())).args(["--as", user]).run()?;
    cluster.publish()?;
    poll("the Infra", || home.infra("a"))?;
    home.wait_ready("a")?;

    let late = Namespace::create(&cluster.control_plane_namespace(), "restricted")?;
    let closed = json!({"metadata": {"name": "closed"}, "spec": {"podSelector": {}, "policyTypes": ["Ingress"]}});
    api::create(&format!("/apis/networking.k8s.io/v1/namespaces/{late}/networkpolicies"), &closed)?;
    late.apply(service("kube-apiserver", json!({"app": "api"})))?;
    let address = format!("\"{}:6443\"", text(&late.get("service", "kube-apiserver")?, "/spec/clusterIP"));
    let is_routed =
        || anyhow::Ok(text(&home.get("configmap", "a-dataplane-config")?, "/data/config.json").contains(&address));
    wait_for_cluster_status(&home, "a", &cluster, json!({"reason": "RefNotPermitted"}))?;
    assert_eq!((is_routed()?, our_policies(late.name())?.len()), (false, 0));

    cluster.mark_namespace()?;
    wait_for_policies(&late, 1)?;
    assert!(is_routed()?);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_dry_run_or_a_denial_records_no_grant() -> Result<()> {
    let lab = Lab::shared()?;
    let home = lab.namespace("dry")?;
    home.apply(infra("a", "absent", json!({"dhcp": {}})))?;
    let routed = |lease_time| {
        let proxy = json!({"routes": [{"port": 80, "target": "192.0.2.7:80"}]});
        home.applying(infra("a", "absent", json!({"dhcp": {"leaseTime": lease_time}, "proxy": proxy})))
    };
    routed("1h").arg("--dry-run=server").run()?;
    routed("soon").refused()?;
    assert_eq!(records_of(&home.infra("a")?)?, [] as [Value; 0]);
    Ok(())
}
