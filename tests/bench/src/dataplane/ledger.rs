//! New leases in a pod, where each is written to the API server before its ACK.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tombolo_lab::{Lab, Site, Vm};

use super::relay_agent::{self, RelayAgent};
use super::wiring::{DHCP, DNS, PROXY};
use crate::samples::percentile;
use crate::{Goal, Row, Setting, usage};

const STORM: usize = 1000;
/// The flood's step. It gives as many back whenever the next step would pass the limit of 10,000 leases.
const WAVE: usize = 500;

/// A Ready pod with all three services and the largest ledger, and a relay on its VLAN.
pub fn serve(lab: &Lab) -> Result<(Site, Vm, RelayAgent)> {
    let site = Site::new(lab, "bench")?;
    let mut infra = site.infra();
    let network =
        json!({"cidr": "10.77.0.0/16", "gateway": "10.77.0.1", "networkAttachmentDefinition": Site::ATTACHMENT});
    let components = json!({
        "dhcp": {"serverIP": DHCP, "rangeStart": "10.77.64.0", "rangeEnd": "10.77.127.255", "skipAddressCheck": true},
        "dns": {"serverIP": DNS, "baseDomain": tombolo_lab::layout::BASE_DOMAIN},
        "proxy": {"serverIP": PROXY, "controlPlaneNamespace": site.control_plane.namespace.name()},
    });
    *infra.get_mut("spec").context("an Infra has a spec")? =
        json!({"networkConfig": network, "infraComponents": components});
    site.serve(&infra)?;
    let relay = site.vlan.vm()?;
    relay.add_address(&format!("{}/16", relay_agent::ADDRESS))?;
    let agent = relay.enter(RelayAgent::open)?;
    agent.wait_for_server()?;
    Ok((site, relay, agent))
}

pub fn measure(setting: &Setting) -> Result<Vec<Row>> {
    let lab = Lab::shared()?;
    let (site, _relay, mut agent) = serve(&lab)?;
    let pid = site.dataplane(0).pid()?;
    let (cpu, etcd) = (usage::cpu(pid)?, lab.etcd_size()?);

    let leased = agent.try_lease(STORM, STORM, STORM)?;
    let in_time = agent.latencies.iter().filter(|ms| **ms < relay_agent::RETRY.as_secs_f64() * 1e3).count();
    let name = "DHCP ledger, 1,000 VMs at once";
    let mut rows = vec![
        Row::new(format!("{name}: leased at their first try"), "VMs", in_time as f64).goal(Goal::AtLeast(STORM as f64)),
        Row::new(format!("{name}: p99"), "ms", percentile(agent.latencies.drain(..), 99)),
        Row::new(format!("{name}: CPU"), "µs/lease", (usage::cpu(pid)? - cpu).as_secs_f64() * 1e6 / leased as f64),
        Row::new(format!("{name}: memory"), "MiB", usage::rss(pid)?),
    ];

    // The peak, since etcd may compact meanwhile. The storm's writes count too.
    let (seconds, started, mut peak, mut granted) = (setting.pick(300, 5), Instant::now(), etcd, 0);
    let mut most = 0;
    while started.elapsed() < Duration::from_secs(seconds) {
        agent.release_oldest((agent.leases.len() + WAVE).saturating_sub(10_000))?;
        granted += agent.try_lease(WAVE, WAVE, WAVE)?;
        (peak, most) = (peak.max(lab.etcd_size()?), most.max(agent.leases.len()));
    }
    ensure!(granted > 0, "the flood got no lease, so it tried nothing");
    let name = format!("DHCP ledger, a flood of {seconds} s");
    let growth = Row::new(format!("{name}: etcd's growth"), "MB", (peak - etcd) as f64 / 1e6);
    rows.extend([
        if setting.quick { growth } else { growth.goal(Goal::AtMost(10.0)) },
        Row::new(format!("{name}: granted"), "leases", granted as f64),
        Row::new(format!("{name}: most held at once"), "leases", most as f64),
        Row::new(format!("{name}: peak memory"), "MiB", usage::memory(pid, "VmHWM")?),
    ]);
    Ok(rows)
}
