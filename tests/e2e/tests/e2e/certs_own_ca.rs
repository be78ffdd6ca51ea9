//! The webhook's own CA, against the real API server.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tombolo_lab::api::text;
use tombolo_lab::{CHART_NAMESPACE, Lab, Pod, RELEASE, api, kubectl};

use crate::fixtures::infra::idle_infra;
use crate::fixtures::release::{
    CA_SECRET, Presented, bundles, configurations, handshake, under_steady_applies, upgrade, wait_for_pods_to_end,
    webhook_pod_names, webhook_pods,
};

/// The certificate of the newest CA in the Secret, once both bundles hold it.
fn newest_ca() -> Result<String> {
    let record = STANDARD.decode(text(&api::get(CA_SECRET)?, "/data/authorities.json"))?;
    let record: Value = serde_json::from_slice(&record)?;
    let newest = api::items(&record, "/authorities").last().context("the Secret lists no CA")?;
    let certificate = text(newest, "/certificate");
    ensure!(bundles(RELEASE)?.iter().all(|bundle| bundle.contains(certificate)), "a bundle lacks the newest CA");
    Ok(certificate.to_owned())
}

/// What the pod presents, verified against each of the two bundles.
fn trusted_handshake(pod: &Pod) -> Result<Presented> {
    let [mutating, validating] = bundles(RELEASE)?;
    if mutating != validating {
        handshake(pod, &mutating)?;
    }
    handshake(pod, &validating)
}

fn rollout(verb: &str) -> Result<String> {
    kubectl(["--namespace", CHART_NAMESPACE, "rollout", verb, "deployment/tombolo-webhook"]).run()
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn no_apply_fails_through_upgrades_a_restart_and_rotations_of_leaf_and_ca() -> Result<()> {
    let lab = Lab::exclusive()?;
    let namespace = lab.namespace("rotation")?;
    under_steady_applies(&namespace, || {
        let (ca, before) = (newest_ca()?, configurations(RELEASE).map(|path| api::get(&path).ok()));
        upgrade().run()?;
        for (path, before) in configurations(RELEASE).iter().zip(before.into_iter().flatten()) {
            // An equal generation shows that the bundle was not even dropped and then repaired.
            assert_eq!(api::get(path)?["metadata"]["generation"], before["metadata"]["generation"]);
        }
        assert_eq!(newest_ca()?, ca, "an upgrade with no change must keep the CA");

        let original = webhook_pod_names()?;
        upgrade()
            .arg("--set=certificates.selfManaged.caLifetime=30s,certificates.selfManaged.leafLifetime=14s")
            .run()?;
        let second = lab.wait_for("the shorter lifetime to bring a new CA", || {
            newest_ca().and_then(|newest| (newest != ca).then_some(newest).context("still the first CA"))
        })?;

        let upgraded = webhook_pod_names()?;
        rollout("restart")?;
        rollout("status")?;
        let pods = webhook_pods()?;
        let mut seen: [Vec<Presented>; 2] = Default::default();
        let untrusted =
            lab.wait_for("each pod to renew its leaf, change its CA, and the old CA to be dropped", || {
                for (pod, seen) in pods.iter().zip(&mut seen) {
                    match trusted_handshake(pod) {
                        Ok(presented) => seen.push(presented),
                        Err(error) => return Ok(Some(error)),
                    }
                    seen.dedup();
                }
                for seen in &seen {
                    ensure!(seen.windows(2).any(|pair| pair[0].issuer == pair[1].issuer), "no leaf was renewed");
                    ensure!(seen.windows(2).any(|pair| pair[0].issuer != pair[1].issuer), "no CA was replaced");
                }
                ensure!(!bundles(RELEASE)?.concat().contains(&second), "the old CA is still in a bundle");
                Ok(None)
            })?;
        untrusted.map_or(Ok(()), Err)?;
        wait_for_pods_to_end(&[original, upgraded].concat())?;

        upgrade().run()?;
        webhook_pods()?.iter().try_for_each(|pod| trusted_handshake(pod).map(drop))
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_deleted_or_damaged_secret_and_a_removed_bundle_are_repaired() -> Result<()> {
    let lab = Lab::exclusive()?;
    let namespace = lab.namespace("repair")?;
    let replaced = |old: &str| {
        lab.wait_for("a new CA", || newest_ca().and_then(|ca| (ca != old).then_some(ca).context("still the old CA")))
    };
    under_steady_applies(&namespace, || {
        let (first, original) = (newest_ca()?, webhook_pod_names()?);
        api::delete(&format!("/api/v1/namespaces/{CHART_NAMESPACE}/pods/{}", original[0]))?;
        api::delete(CA_SECRET)?;
        let second = replaced(&first)?;
        let pods = lab.wait_for("a pod in place of the deleted one", webhook_pods)?;
        for pod in &pods {
            pod.wait_ready()?;
        }
        api::merge_patch(CA_SECRET, &json!({"stringData": {"authorities.json": "{\"version\": 1, \"author"}}))?;
        let third = replaced(&second)?;

        let newer = json!({"authorities.json": STANDARD.encode(r#"{"version": 2}"#)});
        api::merge_patch(CA_SECRET, &json!({"data": newer}))?;
        lab.wait_for("both pods to report a newer release's Secret", || {
            pods.iter().try_for_each(|pod| {
                ensure!(pod.logs()?.contains("is in format 2, from a newer release"));
                Ok(())
            })
        })?;
        assert_eq!(api::get(CA_SECRET)?["data"], newer, "it must be left alone");
        api::delete(CA_SECRET)?;
        replaced(&third)?;
        pods.iter().try_for_each(|pod| trusted_handshake(pod).map(drop))
    })?;

    let ca = newest_ca()?;
    let damage = [
        ("mutating", json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}])),
        ("validating", json!([{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": "AAAA"}])),
    ];
    for (kind, patch) in damage {
        let object = format!("{kind}webhookconfiguration/{RELEASE}");
        let printed = kubectl(["patch", &object, "--type=json", &format!("--patch={patch}")]).run()?;
        assert!(printed.ends_with("patched"), "{printed}");
    }
    lab.wait_for("the bundles to be repaired", || {
        ensure!(newest_ca()? == ca);
        webhook_pods()?.iter().try_for_each(|pod| trusted_handshake(pod).map(drop))?;
        namespace.apply(idle_infra("after-repair"))
    })?;
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn each_replica_reports_when_its_certificates_expire() -> Result<()> {
    let _lab = Lab::shared()?;
    let now = std::time::UNIX_EPOCH.elapsed()?.as_secs();
    for pod in webhook_pods()? {
        let metrics = pod.metrics()?;
        let hours_left = |certificate: &str| -> Result<u64> {
            let name = format!("tombolo_certificate_expiry_timestamp_seconds{{certificate=\"{certificate}\"}}");
            Ok((metrics.get(&name)? - now + 1800) / 3600)
        };
        assert!((12..=24).contains(&hours_left("leaf")?), "{metrics}");
        assert!((364 * 24..=365 * 24).contains(&hours_left("ca")?), "{metrics}");
    }
    Ok(())
}
