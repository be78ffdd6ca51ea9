//! Manifests that were written for the oooi operator apply with no edit, and are served.
//!
//! They are not ours to ship, so they are read from a folder beside the checkout, where there is one.

use anyhow::Result;
use serde_json::Value;
use tombolo_lab::{Lab, Namespace, Vlan, api, attachment_manifest};

use crate::fixtures::samples::sample;

const DEFAULT_ATTACHMENTS: &str = "/apis/k8s.cni.cncf.io/v1/namespaces/default/network-attachment-definitions";

/// An attachment in the namespace `default`, where two of the manifests expect theirs.
struct InDefault(&'static str);

impl InDefault {
    fn create(name: &'static str, config: &Value) -> Result<Self> {
        api::create(DEFAULT_ATTACHMENTS, &attachment_manifest(name, config)).map(|_| Self(name))
    }
}

impl Drop for InDefault {
    fn drop(&mut self) {
        let _ = api::delete(&format!("{DEFAULT_ATTACHMENTS}/{}", self.0));
    }
}

fn assert_served(namespace: &Namespace, infra: &str, vlan: &Vlan, api_name: &str, proxy: &str) -> Result<()> {
    namespace.wait_ready(infra)?;
    let vm = vlan.vm()?;
    assert_eq!(vm.udhcpc()?.server.to_string(), "192.168.100.2");
    assert_eq!(vm.dig(["+short", api_name])?, proxy);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn serves_ooois_sample() -> Result<()> {
    let Some(manifest) = sample("oooi", "infra.yaml")? else { return Ok(()) };
    let lab = Lab::shared()?;
    let (namespace, vlan) = (lab.namespace("oooi")?, lab.vlan()?);
    let _attachment = InDefault::create("test-vlan-100", &vlan.macvlan())?;
    namespace.apply(manifest)?;
    assert_served(&namespace, "infra-sample", &vlan, "api.mycluster.example.com", "192.168.100.4")
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn serves_the_example_in_ooois_readme() -> Result<()> {
    let Some(manifest) = sample("oooi", "readme-example.yaml")? else { return Ok(()) };
    let lab = Lab::shared()?;
    let (namespace, vlan) = (Namespace::create("clusters", "restricted")?, lab.vlan()?);
    let _attachment = InDefault::create("vlan100", &vlan.bridge())?;
    namespace.apply(manifest)?;
    assert_served(&namespace, "example-infra", &vlan, "api.my-cluster.example.com", "192.168.100.10")
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn serves_ooois_openshift_example_with_its_own_attachment() -> Result<()> {
    let Some(manifest) = sample("oooi", "openshift-example.yaml")? else { return Ok(()) };
    let _lab = Lab::shared()?;
    let (namespace, vlan) = (Namespace::create("hosted-clusters", "restricted")?, Vlan::create("eth1")?);
    namespace.apply(manifest)?;
    assert_served(&namespace, "mycluster-infra", &vlan, "api.mycluster.example.com", "192.168.100.4")
}
