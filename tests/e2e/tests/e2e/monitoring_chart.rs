//! The chart's monitors, alerts and dashboard, as they are rendered.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tombolo_lab::api::{items, text};
use tombolo_lab::layout::repository;
use tombolo_lab::{Cmd, Lab, RELEASE};

use crate::fixtures::chart::{Rendered, alerts, template, with_monitoring};

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn every_alert_fires_stays_quiet_and_has_its_runbook_entry() -> Result<()> {
    let _lab = Lab::without_chart()?;
    let (rendered, folder) = (with_monitoring(json!({}))?, tempfile::tempdir()?);
    let (rules, cases) = (folder.path().join("rules.json"), folder.path().join("alerts.yaml"));
    fs::write(&rules, rendered.get("PrometheusRule", RELEASE)?["spec"].to_string())?;
    fs::copy(repository("tests/cases/alerts.yaml"), &cases)?;
    Cmd::line("promtool check rules").arg(rules).arg(repository("charts/tombolo/files/alerts.yaml")).run()?;
    Cmd::line("promtool test rules").arg(&cases).run()?;

    let cases: Value = serde_saphyr::from_str(&fs::read_to_string(cases)?)?;
    let checks: Vec<_> = items(&cases, "/tests").iter().flat_map(|test| items(test, "/promql_expr_test")).collect();
    let runbooks = fs::read_to_string(repository("docs/runbooks.md"))?;
    let mut entries = runbooks.lines().filter_map(|line| line.strip_prefix("### "));
    for alert in alerts(&rendered)? {
        let name = text(alert, "/alert");
        let its_own = || checks.iter().filter(|check| text(check, "/expr").contains(&format!("{name:?}")));
        assert!(its_own().any(|check| items(check, "/exp_samples").is_empty()), "no case shows {name} quiet");
        assert!(its_own().any(|check| !items(check, "/exp_samples").is_empty()), "no case shows {name} firing");
        let entry = entries.next().with_context(|| format!("{name} has no runbook entry"))?;
        assert_eq!(alert["annotations"]["runbook_url"], format!("docs/runbooks.md#{}", entry.to_lowercase()));
    }
    assert_eq!(entries.next(), None, "this runbook entry has no alert");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn monitoring_is_off_by_default_follows_its_values_and_refuses_what_cannot_work() -> Result<()> {
    let _lab = Lab::without_chart()?;
    let plain = template(RELEASE, "home", &json!({})).run()?;
    for word in ["monitoring.coreos.com", "grafana", "tokenreviews", "metrics-tls"] {
        assert!(!plain.contains(word), "{word} is there by default");
    }

    let rendered = with_monitoring(json!({
        "serviceMonitor": {"labels": {"release": "007"}, "interval": "15s"},
        "prometheusRule": {"disabled": ["TomboloControllerDown"], "alertLabels": {"team": "1"}, "runbookURL": "https://example.com/r"},
        "dashboard": {"namespace": "grafana"},
    }))?;
    let monitor = rendered.get("ServiceMonitor", "tombolo-webhook")?;
    assert_eq!(
        [text(monitor, "/metadata/labels/release"), text(monitor, "/spec/endpoints/0/interval")],
        ["007", "15s"]
    );
    let first = alerts(&rendered)?[0];
    assert_eq!(first["labels"], json!({"severity": "warning", "team": "1"}));
    assert_eq!(first["annotations"]["runbook_url"], "https://example.com/r#tombolooptiondown");
    assert_eq!(rendered.get("ConfigMap", "tombolo-dashboard")?["metadata"]["namespace"], "grafana");

    let on = json!({"enabled": true});
    for (metrics, expected) in [
        (json!({"podMonitor": on}), "namespace in metrics.namespaces"),
        (json!({"serviceMonitor": on, "service": {"enabled": false}}), "metrics.service.enabled must be true"),
        (json!({"secure": on}), "metrics.secure.secretName is required"),
        (json!({"prometheusRule": {"enabled": true, "disabled": ["PoolFull"]}}), r#"there is no alert "PoolFull""#),
        (json!({"prometheusRule": {"runbookURL": "{{ $value }}"}}), "/metrics/prometheusRule/runbookURL"),
        (json!({"podMonitor": {"interval": "30"}}), "/metrics/podMonitor/interval"),
    ] {
        let refusal = template(RELEASE, "home", &json!({"metrics": metrics})).refused()?;
        assert!(refusal.contains(expected), "{metrics}: {refusal}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_optional_kinds_controller_gets_a_monitor() -> Result<()> {
    let _lab = Lab::without_chart()?;
    let metrics = json!({"podMonitor": {"enabled": true}, "namespaces": ["monitoring"]});
    let rendered = Rendered::with(json!({"options": {"networkAddons": {"enabled": true}}, "metrics": metrics}))?;
    let spec = |kind| rendered.get(kind, "tombolo-network-addons").map(|object| &object["spec"]);
    assert_eq!(spec("PodMonitor")?["selector"], spec("Deployment")?["selector"]);
    let port = &rendered.pod("network-addons")?["containers"][0]["ports"][0]["name"];
    assert_eq!(spec("PodMonitor")?["podMetricsEndpoints"][0]["port"], *port);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn cert_manager_and_service_ca_certify_the_secured_endpoint_for_its_monitor() -> Result<()> {
    let _lab = Lab::without_chart()?;
    for mode in ["certManager", "serviceCA"] {
        let metrics = json!({"secure": {"enabled": true}, "serviceMonitor": {"enabled": true}});
        let rendered = Rendered::with(json!({"certificates": {"mode": mode}, "metrics": metrics}))?;
        let mounted = text(rendered.pod("controller")?, "/volumes/0/secret/secretName");
        let tls = &rendered.get("ServiceMonitor", "tombolo-controller")?["spec"]["endpoints"][0]["tlsConfig"];
        assert_eq!(tls["serverName"], "tombolo-controller-metrics.home.svc");
        if mode == "certManager" {
            let certificate = &rendered.get("Certificate", "tombolo-controller-metrics")?["spec"];
            assert_eq!([&certificate["secretName"], &tls["ca"]["secret"]["name"]], [mounted; 2]);
            assert_eq!(certificate["dnsNames"][0], tls["serverName"]);
            assert!(rendered.get("Issuer", text(certificate, "/issuerRef/name"))?["spec"]["ca"].is_object());
        } else {
            let annotations = &rendered.get("Service", "tombolo-controller-metrics")?["metadata"]["annotations"];
            assert_eq!(annotations["service.beta.openshift.io/serving-cert-secret-name"], mounted);
            assert_eq!(tls["ca"]["configMap"]["name"], "openshift-service-ca.crt");
        }
    }
    Ok(())
}
