//! A standalone data plane with machines around it, for the tests of DNS and of the proxy.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{Standalone, Vlan, Vm, poll};

/// DHCP, DNS and the proxy, as they are by default.
pub const ADDRESSES: [&str; 3] = ["192.168.100.2/24", "192.168.100.3/24", "192.168.100.4/24"];

pub fn infra(upstreams: &[&str], components: Value) -> Value {
    let network = json!({
        "cidr": "192.168.100.0/24",
        "gateway": "192.168.100.1",
        "networkAttachmentDefinition": "vlan",
        "dnsServers": upstreams,
    });
    json!({
        "apiVersion": "hostedcluster.densityops.com/v1alpha1",
        "kind": "Infra",
        "metadata": {"name": "my-cluster", "namespace": "clusters"},
        "spec": {"networkConfig": network, "infraComponents": components},
    })
}

/// A machine at 192.168.100.`host` that uses our DNS.
pub fn machine(vlan: &Vlan, host: u8) -> Result<Vm> {
    let vm = vlan.vm()?;
    vm.add_address(&format!("192.168.100.{host}/24"))?;
    vm.set_nameserver("192.168.100.3")?;
    Ok(vm)
}

pub fn metric(server: &Standalone, series: &str) -> Result<u64> {
    server.metrics()?.get(series)
}

/// `area` is `dns` or `proxy`.
pub fn drops(server: &Standalone, area: &str, reason: &str) -> Result<u64> {
    metric(server, &format!("tombolo_{area}_drops_total{{reason=\"{reason}\"}}"))
}

pub fn wait_for_drops(server: &Standalone, area: &str, reason: &str, at_least: u64) -> Result<()> {
    poll(&format!("{at_least} of {reason}"), || {
        let count = drops(server, area, reason)?;
        ensure!(count >= at_least, "{count} so far");
        Ok(())
    })
}

/// Its resident memory that no file backs, in KiB.
pub fn heap_kib(server: &Standalone) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process()?.pid()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
    Ok(line.trim().trim_end_matches(" kB").parse()?)
}
