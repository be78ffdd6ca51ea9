//! Uninstalling, installing again, and living without the webhook.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tombolo_lab::api::text;
use tombolo_lab::{CHART_NAMESPACE, INFRA_API, Lab, Namespace, RELEASE, api, chart_path, helm, kubectl};

use crate::fixtures::denial::wait_for_denial;
use crate::fixtures::infra::idle_infra;
use crate::fixtures::release::CA_SECRET;

/// As long as Helm allows, with a dot, and starting with a digit. None of that is legal in a Service's name.
const ODD_RELEASE: &str = "1.5-a-release-name-of-the-greatest-length-helm-allows";
const ODD_NAMESPACE: &str = "1234";

const CRD: &str = "infras.hostedcluster.densityops.com";
const CRD_TITLE: &str = "/spec/versions/0/schema/openAPIV3Schema/title";

/// Another release's webhooks would outlive its namespace, and refuse every later test's Infras.
struct OddRelease;

impl Drop for OddRelease {
    fn drop(&mut self) {
        let _ = helm(["uninstall", ODD_RELEASE, "--namespace", ODD_NAMESPACE, "--ignore-not-found"]).run();
    }
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_packaged_chart_reinstalls_under_any_name_and_a_dead_webhook_blocks_no_deletion() -> Result<()> {
    let lab = Lab::exclusive()?;
    let (tenant, folder) = (lab.namespace("lifecycle")?, tempfile::tempdir()?);
    let infra = |name: &str| format!("{INFRA_API}/namespaces/{tenant}/infras/{name}");
    let vlan = lab.vlan()?;
    tenant.attachment("survivor", &vlan.macvlan())?;
    tenant.apply(idle_infra("survivor"))?;
    assert!(!api::items(&tenant.wait_ready("survivor")?, "/metadata/finalizers").is_empty());
    let dataplane = tenant.pod("survivor-dataplane-0");
    let original = dataplane.uid()?;

    let mut hollow = idle_infra("hollow");
    hollow["metadata"]["finalizers"] = json!(["example.com/hold"]);
    hollow.as_object_mut().context("an object")?.remove("spec");
    let refusal = tenant.applying(&hollow).refused()?;
    assert!(refusal.contains("spec") && refusal.contains("Required value"), "{refusal}");

    helm(["uninstall", RELEASE, "--namespace", CHART_NAMESPACE]).run()?;
    tenant.infra("survivor").context("uninstalling must keep the CRD and its objects")?;
    lab.wait_for("an Infra with no spec to be stored, with no webhook to see it", || {
        api::apply(&infra("hollow"), &hollow)
    })?;
    // As if another operator had applied the CRD.
    let foreign = json!([{"op": "add", "path": CRD_TITLE, "value": "foreign"}]);
    kubectl(["patch", "crd", CRD, "--type=json", &format!("--patch={foreign}")]).run()?;

    helm(["package", &chart_path(), "--destination"]).arg(folder.path()).run()?;
    let package = folder.path().read_dir()?.next().context("helm package wrote nothing")??.path();
    let (home, _release) = (Namespace::create(ODD_NAMESPACE, "restricted")?, OddRelease);
    let install = || helm(["install", ODD_RELEASE, "--namespace", ODD_NAMESPACE, "--wait"]).arg(&package);
    let refusal = install().refused()?;
    assert!(refusal.contains("CustomResourceDefinition") && refusal.contains("ownership"), "{refusal}");
    install().args(["--take-ownership", "--force-conflicts"]).run()?;
    let stored = api::apply(&infra("at-once"), &idle_infra("at-once"))?;
    assert_eq!(text(&stored, "/spec/infraComponents/dhcp/serverIP"), "192.168.100.2");
    assert_eq!(text(&home.get("crd", CRD)?, CRD_TITLE), "Infra", "the chart's CRD must win");
    tenant.patch_infra("survivor", &json!({"spec": {"infraComponents": {"dhcp": {"leaseTime": "2h"}}}}))?;
    tenant.wait_ready("survivor")?;
    assert_eq!(dataplane.uid()?, original, "the new release must take the data plane over as it runs");

    home.kubectl(["scale", "deployment", "--selector=app.kubernetes.io/component=webhook", "--replicas=0"]).run()?;
    wait_for_denial(&tenant, "failed calling webhook", || tenant.applying(idle_infra("too-late")))?;
    tenant.kubectl(["create", "configmap", "unaffected"]).run()?;
    for name in ["survivor", "hollow"] {
        tenant.patch_infra(name, &json!({"metadata": {"labels": {"still": "editable"}}}))?;
    }
    api::delete(&format!("{INFRA_API}/namespaces/{tenant}/infras"))?;
    tenant.patch_infra("hollow", &json!({"metadata": {"finalizers": null}}))?;
    tenant.wait_for("the Infras to go, finalizers and all", || {
        ensure!(api::list(&format!("{INFRA_API}/namespaces/{tenant}/infras"))?.is_empty());
        Ok(())
    })?;

    helm(["uninstall", ODD_RELEASE, "--namespace", ODD_NAMESPACE]).run()?;
    lab.wait_for("nothing but the CRD to be left", || {
        let kinds = "deploy,svc,sa,pdb,role,rolebinding,clusterrole,clusterrolebinding,\
                     mutatingwebhookconfiguration,validatingwebhookconfiguration";
        let left = kubectl(["get", kinds, "--all-namespaces", "--output=name", "--selector=helm.sh/chart"]).run()?;
        ensure!(left.is_empty(), "{left}");
        let keys = api::list(&format!("/api/v1/namespaces/{home}/secrets"))?;
        ensure!(keys.is_empty() && api::find(CA_SECRET)?.is_none(), "a CA's Secret is left");
        Ok(())
    })?;
    helm(["install", RELEASE, &chart_path(), "--namespace", CHART_NAMESPACE, "--take-ownership", "--wait"]).run()?;
    tenant.apply(idle_infra("at-once")).map(drop)
}
