//! `metrics.secure`: the controller's metrics over TLS, for tokens that have the right.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::text;
use tombolo_lab::{CHART_NAMESPACE, Cmd, Lab, Pod, Prometheus, api, kubectl, open_crd};

use crate::fixtures::release::upgrade;
use crate::fixtures::tls::{P256, self_signed};

const HOST: &str = "tombolo-controller-metrics.tombolo-system.svc";

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_secured_endpoint_serves_its_monitor_and_readers_and_nobody_else() -> Result<()> {
    let lab = Lab::exclusive()?;
    let (namespace, folder) = (lab.namespace("scraper")?, tempfile::tempdir()?);
    let (certificate, key) = (folder.path().join("tls.crt"), folder.path().join("tls.key"));
    self_signed(P256, "metrics", &key)
        .args(["-addext", &format!("subjectAltName=DNS:{HOST}"), "-out"])
        .arg(&certificate)
        .run()?;
    let (pem, key) = (std::fs::read_to_string(&certificate)?, std::fs::read_to_string(key)?);
    let secret =
        json!({"metadata": {"name": "metrics-tls"}, "stringData": {"tls.crt": pem, "ca.crt": pem, "tls.key": key}});
    api::create(&format!("/api/v1/namespaces/{CHART_NAMESPACE}/secrets"), &secret)?;
    let crd = open_crd("monitoring.coreos.com", "v1", "ServiceMonitor", &json!({}));
    kubectl(["create", "--filename=-"]).stdin(crd).run()?;
    lab.wait_for("the kind to be served", || kubectl(["get", "servicemonitors"]).run())?;
    upgrade()
        .arg("--set=metrics.secure.enabled=true,metrics.secure.secretName=metrics-tls")
        .arg("--set=metrics.serviceMonitor.enabled=true")
        .run()?;
    let monitors: Vec<Value> = api::list("/apis/monitoring.coreos.com/v1/servicemonitors")?;
    let prometheus = Prometheus::start(&monitors)?;

    let address = Pod::controller()?.ip()?;
    let curl = || Cmd::line("curl --disable --silent --show-error --max-time 30 --write-out %{http_code}");
    assert_eq!(curl().arg(format!("http://{address}:8080/readyz")).run()?, "ok\n200");
    assert_eq!(curl().arg(format!("http://{address}:8080/metrics")).run()?, "404");
    let scrape = |authorization: &str| {
        let target = ["--resolve", &format!("{HOST}:8443:{address}"), &format!("https://{HOST}:8443/metrics")];
        curl()
            .args(target)
            .arg("--cacert")
            .arg(&certificate)
            .args(["-H", &format!("Authorization:{authorization}")])
            .run()
    };
    let token = |audience: &[&str]| namespace.kubectl(["create", "token", "default"]).args(audience).run();
    let (bearer, for_others) =
        (format!(" Bearer {}", token(&[])?), format!(" Bearer {}", token(&["--audience=vault"])?));
    for authorization in ["", " Bearer", " Bearer nonsense", " Basic YTpi", &for_others] {
        assert_eq!(scrape(authorization)?, "send a bearer token that the API server accepts\n401", "{authorization}");
    }
    let user = format!("system:serviceaccount:{namespace}:default");
    assert_eq!(scrape(&bearer)?, format!("{user} may not get the non-resource URL /metrics\n403"));

    let grant = ["create", "clusterrolebinding", namespace.name(), "--clusterrole=tombolo-metrics-reader"];
    let binding = kubectl(grant).args([&format!("--user={user}"), "--output=json"]).json()?;
    let admitted = || {
        let reply = scrape(&bearer)?;
        ensure!(reply.ends_with("\n200") && reply.contains("tombolo_controller_reconciles_total"), "{reply}");
        Ok(())
    };
    lab.wait_for("the new right to count", admitted)?;
    kubectl(["delete", "clusterrolebinding", text(&binding, "/metadata/name")]).run()?;
    // The review is remembered.
    admitted()?;

    prometheus.wait_for(r#"up{job="tombolo-controller",instance=~".+:8443"}"#, &[1.0])?;
    prometheus.wait_for(r#"count(tombolo_certificate_expiry_timestamp_seconds{job="tombolo-controller"})"#, &[1.0])
}
