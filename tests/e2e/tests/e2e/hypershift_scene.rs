//! What the tests of HostedClusters share.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::{self, items, text};
use tombolo_lab::{HOSTED_SERVICES, HostedCluster, INFRA_API, Lab, Namespace, Site, Vlan, Vm, traces_of};

use crate::admission_scene::infra;
use crate::dataplane_clients::PROXY;

/// The name of the Infra that clusters attach to.
pub const SHARED: &str = "shared";

/// The annotations that give a cluster an Infra of its own.
pub fn provisioning() -> Value {
    provisioning_on(Site::ATTACHMENT)
}

pub fn provisioning_on(attachment: &str) -> Value {
    json!({"cidr": "192.168.100.0/24", "gateway": "192.168.100.1", "network-attachment": attachment})
}

pub fn attaching() -> Value {
    json!({"infra": SHARED})
}

/// A namespace for HostedClusters, with an attachment to a new VLAN.
pub fn home(lab: &Lab, prefix: &str) -> Result<(Namespace, Vlan)> {
    let (home, vlan) = (lab.namespace(prefix)?, lab.vlan()?);
    home.attachment(Site::ATTACHMENT, &vlan.bridge())?;
    Ok((home, vlan))
}

pub fn shared_infra(dhcp: Value) -> Value {
    infra(SHARED, Site::ATTACHMENT, json!({"dhcp": dhcp, "dns": {}, "proxy": {}}))
}

/// Waits until a cluster's line in an Infra's status has these fields, and returns the line.
pub fn wait_for_line(home: &Namespace, infra: &str, cluster: &HostedCluster, fields: Value) -> Result<Value> {
    home.wait_for(&format!("{} to have {fields}", cluster.name), || {
        let infra = home.infra(infra)?;
        let is_its = |line: &&Value| line["name"] == cluster.name && line["namespace"] == cluster.namespace;
        let line = items(&infra, "/status/clusters").iter().find(is_its).context("it has no line")?;
        ensure!(fields.as_object().into_iter().flatten().all(|(key, value)| line[key] == *value), "{line}");
        Ok(line.clone())
    })
}

pub fn wait_for_clusters(home: &Namespace, infra: &str, expected: &[&str]) -> Result<()> {
    home.wait_for(&format!("the status to list {expected:?}"), || {
        let infra = home.infra(infra)?;
        let mut listed: Vec<_> = items(&infra, "/status/clusters").iter().map(|line| text(line, "/name")).collect();
        listed.sort_unstable();
        ensure!(listed == expected, "it lists {listed:?}");
        Ok(())
    })
}

pub fn serving(vms: u32) -> Value {
    json!({"ready": true, "reason": "Serving", "vms": vms})
}

/// Fails unless each of the cluster's names leads, by verified TLS, to its own Service.
pub fn reaches_all_services(vm: &Vm, cluster: &HostedCluster) -> Result<()> {
    for ((host, port), (service, ..)) in cluster.endpoints().into_iter().zip(HOSTED_SERVICES) {
        ensure!(vm.dig(["+short", &host])? == PROXY.to_string(), "{host} is not at the proxy");
        let answer = vm.curl([format!("https://{host}:{port}/")]).run()?;
        ensure!(answer == format!("{} {service}", cluster.name), "{host}:{port} answered {answer}");
    }
    Ok(())
}

/// The value of a series at an Infra's data plane, if it has one yet.
pub fn metric(home: &Namespace, infra: &str, series: &str) -> Result<Option<u64>> {
    Ok(home.pod(&format!("{infra}-dataplane-0")).metrics()?.find(series).map(|value| value as u64))
}

/// The names of the product's NetworkPolicies in a namespace.
pub fn our_policies(namespace: &str) -> Result<Vec<String>> {
    let selector = "labelSelector=app.kubernetes.io/managed-by=tombolo";
    let policies = api::list(&format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies?{selector}"))?;
    Ok(policies.iter().map(|policy| text(policy, "/metadata/name").to_owned()).collect())
}

pub fn wait_for_policies(namespace: &Namespace, count: usize) -> Result<()> {
    namespace.wait_for(&format!("{count} NetworkPolicies of ours"), || {
        let policies = our_policies(namespace.name())?;
        ensure!(policies.len() == count, "{policies:?}");
        Ok(())
    })
}

pub fn wait_until_gone(home: &Namespace, infra: &str) -> Result<()> {
    home.wait_for("the Infra to go", || {
        ensure!(api::find(&format!("{INFRA_API}/namespaces/{home}/infras/{infra}"))?.is_none(), "it is still there");
        Ok(())
    })
}

pub fn wait_for_no_trace(home: &Namespace, infra: &Value) -> Result<()> {
    let name = text(infra, "/metadata/name");
    wait_until_gone(home, name)?;
    // The search for traces is costly, so it starts only when the slowest of them has gone.
    home.wait_for("the pod to go", || {
        ensure!(home.pod(&format!("{name}-dataplane-0")).get().is_err(), "it is still there");
        Ok(())
    })?;
    home.wait_for("every trace to go", || {
        let traces = traces_of(infra)?;
        ensure!(traces.is_empty(), "{traces:?}");
        Ok(())
    })
}
