//! A certificate in the admin's own Secret. cert-manager and service-ca reach the pods the same way.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tombolo_lab::{CHART_NAMESPACE, Lab, api, kubectl};

use crate::fixtures::infra::idle_infra;
use crate::fixtures::release::{
    CA_SECRET, WEBHOOK_HOST, bundles, handshake, under_steady_applies, upgrade, wait_for_pods_to_end,
    webhook_pod_names, webhook_pods,
};
use crate::fixtures::tls::{RSA, self_signed};

/// Stores a new self-signed pair in the Secret `own-tls`, when called. Returns its certificate at once.
fn prepare(folder: &Path, name: &str) -> Result<(String, impl FnOnce() -> Result<()>)> {
    let key = folder.join(name);
    let certificate =
        self_signed(RSA, name, &key).args(["-addext", &format!("subjectAltName=DNS:{WEBHOOK_HOST}")]).run()?;
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "own-tls"},
        "type": "kubernetes.io/tls",
        "stringData": {"tls.crt": certificate, "tls.key": fs::read_to_string(key)?},
    });
    let store = move || api::apply(&format!("/api/v1/namespaces/{CHART_NAMESPACE}/secrets/own-tls"), &secret).map(drop);
    Ok((certificate, store))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_renewed_secret_reaches_running_pods_and_no_apply_fails() -> Result<()> {
    let lab = Lab::exclusive()?;
    let (namespace, folder) = (lab.namespace("own-secret")?, tempfile::tempdir()?);
    let (old, store_old) = prepare(folder.path(), "old")?;
    let (new, store_new) = prepare(folder.path(), "new")?;
    store_old()?;
    let bundle = format!("{old}\n{new}\n");
    let before = webhook_pod_names()?;
    upgrade()
        .arg("--set=certificates.mode=secret,certificates.secret.name=own-tls,webhook.shutdownDelaySeconds=0")
        .arg(format!("--set-literal=certificates.secret.caBundle={bundle}"))
        .run()?;
    assert_eq!(bundles("tombolo-secret")?, [bundle.as_str(); 2]);

    // The other mode's pods are not trusted any more, and the node may route to them a little longer.
    wait_for_pods_to_end(&before)?;
    let (pods, before) = (webhook_pods()?, webhook_pod_names()?);
    under_steady_applies(&namespace, || {
        pods.iter().try_for_each(|pod| handshake(pod, &old).map(drop))?;
        store_new()?;
        lab.wait_for("both pods to serve the new pair", || {
            pods.iter().try_for_each(|pod| handshake(pod, &new).map(drop))
        })
    })?;
    for pod in &pods {
        assert_eq!(pod.get()?["status"]["containerStatuses"][0]["restartCount"], 0);
    }

    namespace.wait_for_deletion(CA_SECRET)?;
    let account = format!("--as=system:serviceaccount:{CHART_NAMESPACE}:tombolo-webhook");
    let answer = kubectl(["auth", "can-i", "create", "secrets", "--namespace", CHART_NAMESPACE, &account]).output()?;
    assert_eq!(answer.stdout.trim(), "no");

    upgrade().run()?;
    wait_for_pods_to_end(&before)?;
    namespace.apply(idle_infra("back-to-own-ca")).map(drop)
}
