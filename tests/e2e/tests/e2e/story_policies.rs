//! What the NetworkPolicies admit, tried with packets.

use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::{ControlPlane, Lab, Namespace, Pod, Site, TLS_BACKENDS, toolbox_pod, traces_of};

/// A policy drops packets, so only silence tells of it.
const SILENCE: Duration = Duration::from_secs(1);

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
    let neighbour = stranger(&site.namespace, "neighbour", &json!({}))?;
    let elsewhere = lab.namespace("policies-other")?;
    let labels =
        json!({"app.kubernetes.io/name": "tombolo-dataplane", "app.kubernetes.io/instance": "my-cluster-dataplane"});
    let lookalike = stranger(&elsewhere, "lookalike", &labels)?;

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
    assert!(traces_of(&stored)?.iter().any(|trace| trace.starts_with(&foreign)));
    site.namespace.kubectl(["delete", "infra", Site::INFRA]).run()?;
    assert_eq!(hosted.kubectl(["get", "networkpolicies", "-o=jsonpath={..metadata.name}"]).run()?, "same-namespace");
    Ok(())
}

/// A running pod that has nothing to do with any Infra.
pub fn stranger(namespace: &Namespace, name: &str, labels: &serde_json::Value) -> Result<Pod> {
    let mut pod = toolbox_pod(name, &[]);
    json_patch::merge(&mut pod, &json!({"metadata": {"labels": labels}}));
    namespace.apply(pod)?;
    namespace.pod(name).wait_ready()?;
    Ok(namespace.pod(name))
}

/// Fails unless a data plane's DNS and proxy take one pod's packets, and none of the other's.
pub fn admits_only(home: &Namespace, dataplane: &Pod, welcome: &Pod, stranger: &Pod) -> Result<()> {
    home.wait_for("the data plane to answer its control plane", || {
        ensure!(answers_dns(welcome, dataplane)? && connects(welcome, dataplane, 6443)?);
        Ok(())
    })?;
    ensure!(!answers_dns(stranger, dataplane)?, "the stranger got an answer from DNS");
    for port in [53, 443, 6443, 9090] {
        ensure!(!connects(stranger, dataplane, port)?, "the stranger reached port {port}");
    }
    Ok(())
}

/// Whether a SYN gets through. It has if it is refused, too.
pub fn connects(source: &Pod, target: &Pod, port: u16) -> Result<bool> {
    let address = SocketAddr::from((target.ip()?, port));
    let outcome = source.netns()?.enter(|| Ok(TcpStream::connect_timeout(&address, SILENCE)))?;
    Ok(!outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::TimedOut))
}

fn answers_dns(source: &Pod, dataplane: &Pod) -> Result<bool> {
    const QUERY_FOR_THE_ROOT: &[u8] = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\0\0\x01\0\x01";
    let socket = source.netns()?.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?))?;
    socket.set_read_timeout(Some(SILENCE))?;
    socket.send_to(QUERY_FOR_THE_ROOT, (dataplane.ip()?, 53))?;
    Ok(socket.recv(&mut [0; 512]).is_ok())
}
