//! A data plane in either form, for the DHCP tests.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{Lab, Site, Standalone, Vlan, poll};

pub const SERVER: Ipv4Addr = address(0, 2);

/// An address in the tests' network, 10.77.0.0/16.
pub const fn address(third: u8, fourth: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, third, fourth)
}

/// DHCP settings with this range.
pub fn range(start: Ipv4Addr, end: Ipv4Addr) -> Value {
    json!({"rangeStart": start, "rangeEnd": end})
}

fn infra(namespace: &str, mut dhcp: Value) -> Value {
    dhcp["serverIP"] = json!(SERVER);
    json!({
        "apiVersion": "hostedcluster.densityops.com/v1alpha1",
        "kind": "Infra",
        "metadata": {"name": Site::INFRA, "namespace": namespace},
        "spec": {
            "networkConfig": {
                "cidr": "10.77.0.0/16",
                "gateway": "10.77.0.1",
                "mtu": 1400,
                "networkAttachmentDefinition": Site::ATTACHMENT,
            },
            "infraComponents": {"dhcp": dhcp, "dns": {"serverIP": "10.77.0.3", "baseDomain": "example.com"}},
        },
    })
}

/// The DHCP address is not the interface's first, so a reply comes from it only by design.
pub fn standalone(vlan: &Vlan, dhcp: Value) -> Result<Standalone> {
    Standalone::prepare(vlan, &["10.77.0.3/16", "10.77.0.2/16"], infra("clusters", dhcp))
}

pub enum Scene {
    Standalone(Standalone, Vlan),
    Pod(Site),
}

impl Scene {
    pub fn standalone(lab: &Lab, dhcp: Value) -> Result<Self> {
        let vlan = lab.vlan()?;
        let mut server = standalone(&vlan, dhcp)?;
        server.start()?;
        Ok(Self::Standalone(server, vlan))
    }

    pub fn pod(lab: &Lab, dhcp: Value) -> Result<Self> {
        let site = Site::new(lab, "dhcp")?;
        site.serve(&infra(site.namespace.name(), dhcp))?;
        Ok(Self::Pod(site))
    }

    pub fn vlan(&self) -> &Vlan {
        match self {
            Self::Standalone(_, vlan) => vlan,
            Self::Pod(site) => &site.vlan,
        }
    }

    /// Kills the process, or deletes the pod, and waits for the next.
    pub fn restart(&mut self) -> Result<()> {
        match self {
            Self::Standalone(server, _) => server.start(),
            Self::Pod(site) => site.dataplane(0).delete().and_then(|()| site.dataplane(0).wait_ready().map(drop)),
        }
    }

    pub fn metric(&self, series: &str) -> Result<u64> {
        let metrics = match self {
            Self::Standalone(server, _) => server.metrics()?,
            Self::Pod(site) => site.dataplane(0).metrics()?,
        };
        metrics.get(&format!("tombolo_dhcp_{series}"))
    }

    pub fn wait_for_metric(&self, series: &str, is_right: impl Fn(u64) -> bool) -> Result<()> {
        poll(series, || {
            let value = self.metric(series)?;
            ensure!(is_right(value), "it is {value}");
            Ok(())
        })
    }

    pub fn wait_for_drop(&self, reason: &str) -> Result<()> {
        self.wait_for_metric(&format!("drops_total{{reason=\"{reason}\"}}"), |count| count > 0)
    }

    /// The resident size of the process, as the kernel words it.
    pub fn memory(&self) -> Result<String> {
        let pid = match self {
            Self::Standalone(server, _) => server.process()?.pid(),
            Self::Pod(site) => site.dataplane(0).pid()?,
        };
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
        Ok(status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?.trim().to_owned())
    }
}

/// A count from the environment, for a longer run.
pub fn setting(name: &str, default: u32) -> Result<u32> {
    std::env::var(name).map_or(Ok(default), |text| text.parse().with_context(|| format!("{name} is not a number")))
}
