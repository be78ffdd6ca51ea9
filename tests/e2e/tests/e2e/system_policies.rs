//! What the NetworkPolicies admit, tried with packets.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::{ControlPlane, Lab, Site, TLS_BACKENDS, objects_of};

use crate::fixtures::network::{admits_only, connects, unrelated_pod};

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_data_plane_and_its_control_plane_admit_each_other_and_no_stranger() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "policies")?;
    let control_plane = ControlPlane::create(lab.namespace("policies-hosted")?)?;
    let hosted = &control_plane.namespace;
    let mut infra = site.infra();
    infra["spec"]["infraComponents"]["proxy"]["controlPlaneNamespace"] = json!(hosted.name());
    let stored = site.serve(&infra)?;

    let (dataplane, oauth) = (site.dataplane(0), hosted.pod("oauth-openshift"));
    let neighbour = unrelated_pod(&site.namespace, "neighbour", &json!({}))?;
    let elsewhere = lab.namespace("policies-other")?;
    let labels =
        json!({"app.kubernetes.io/name": "tombolo-dataplane", "app.kubernetes.io/instance": "my-cluster-dataplane"});
    let lookalike = unrelated_pod(&elsewhere, "lookalike", &labels)?;

    admits_only(&site.namespace, &dataplane, &oauth, &neighbour)?;
    assert!(!connects(&oauth, &dataplane, 9090)?);
    assert!(connects(&neighbour, &oauth, 6443)?, "a control plane that was open must stay open");

    control_plane.close_to_other_namespaces()?;
    for backend in TLS_BACKENDS {
        let (pod, port) = (hosted.pod(backend.service), backend.target_port);
        hosted.wait_for("a policy that admits only the data plane", || {
            ensure!(
                !connects(&neighbour, &pod, port)? && connects(&dataplane, &pod, port)?,
                "not to {}",
                backend.service
            );
            Ok(())
        })?;
        assert!(!connects(&dataplane, &pod, 2222)?, "every port of {} is open", backend.service);
        assert!(!connects(&lookalike, &pod, port)?);
    }

    let foreign = format!("NetworkPolicy {hosted}/");
    assert!(objects_of(&stored)?.iter().any(|object| object.starts_with(&foreign)));
    site.namespace.kubectl(["delete", "infra", Site::INFRA]).run()?;
    assert_eq!(hosted.kubectl(["get", "networkpolicies", "-o=jsonpath={..metadata.name}"]).run()?, "same-namespace");
    Ok(())
}
