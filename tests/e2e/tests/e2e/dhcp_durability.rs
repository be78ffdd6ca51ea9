//! Leases outlast `kill -9`, a torn journal and a full disk.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tombolo_lab::{Cmd, Lab, Namespace, Vlan, api, poll};

use crate::fixtures::dhcp::{DhcpFixture, SERVER, address, range, setting, standalone};
use crate::fixtures::dhcp_relay::DhcpRelay;
use crate::fixtures::metrics::DataPlane;

const REPLY_TIMEOUT: Duration = Duration::from_millis(200);

/// Starts a server, and kills it while new clients are in mid-exchange, again and again.
fn kill_rounds<T>(vlan: &Vlan, mut start: impl FnMut(u32) -> Result<T>) -> Result<()> {
    let (mut relay, rounds, mut first) = (DhcpRelay::new(vlan)?, setting("TOMBOLO_KILL_ROUNDS", 4)?, 0);
    for round in 0..rounds {
        let server = start(round)?;
        relay.confirm(first).with_context(|| format!("after {round} kills"))?;
        first = relay.new_client();
        relay.lease(10 + (round as usize * 7) % 40, 12, REPLY_TIMEOUT)?;
        // So that the kill falls before, during and after a write.
        std::thread::sleep(Duration::from_micros(u64::from(round % 8) * 300));
        drop(server);
        relay.drain()?;
    }
    let _server = start(rounds)?;
    relay.confirm(0)?;
    println!("{rounds} kills, {} acknowledged leases, none lost and none shared", relay.leases.len());
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn kill_9_loses_no_lease_in_the_journal() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let mut server = standalone(&vlan, range(address(1, 1), address(200, 1)))?;
    kill_rounds(&vlan, |_| server.start().and_then(|()| server.take_process()))
}

/// The kubelet backs off from a container that keeps dying, so this runs the pod's process directly, on the node. Every
/// other round it has a new state directory, as a new pod has.
#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn kill_9_loses_no_lease_in_the_ledger() -> Result<()> {
    let lab = Lab::without_chart()?;
    let (vlan, namespace, state) = (lab.vlan()?, lab.namespace("dhcp-kill")?, tempfile::tempdir()?);
    create_config_maps(&namespace, setting("TOMBOLO_KILL_ROUNDS", 4)? / 8 + 2)?;
    let link = NodeLink::new(&vlan)?;
    kill_rounds(&vlan, |round| {
        Cmd::line("tombolo dataplane --name=kill --pod-name=kill-0 --pod-uid=0 --pod-interface=lo")
            .args(["--namespace", namespace.name(), "--interface", &link.0, "--state-dir"])
            .arg(state.path().join((round / 2).to_string()))
            .spawn()
    })
}

fn create_config_maps(namespace: &Namespace, shards: u32) -> Result<()> {
    let dhcp = json!({
        "server": SERVER,
        "subnet": "10.77.0.0/16",
        "gateway": address(0, 1),
        "range": {"start": address(1, 1), "end": address(200, 1)},
        "leaseTime": {"secs": 3600, "nanos": 0},
        "dnsServers": [], "searchDomains": [], "ntpServers": [], "routes": [], "options": [], "reservations": [],
    });
    let config = json!({"version": 1, "subnet": "10.77.0.0/16", "dhcp": dhcp, "ledgerShards": shards});
    let create = |name: &str, data| {
        let map = json!({"metadata": {"name": format!("kill-{name}")}, "data": data});
        api::create(&format!("/api/v1/namespaces/{namespace}/configmaps"), &map).map(drop)
    };
    create("config", json!({"config.json": config.to_string()}))?;
    create("status", json!({}))?;
    (0..shards).try_for_each(|shard| create(&format!("ledger-{shard}"), json!({})))
}

/// An interface of the node's on a VLAN, with the DHCP address.
struct NodeLink(String);

impl NodeLink {
    fn new(vlan: &Vlan) -> Result<Self> {
        let (bridge, link) = (vlan.name(), Self(format!("{}.d", vlan.name())));
        let name = &link.0;
        let script = format!(
            "link add {bridge}.c up master {bridge} type veth peer name {name}\n\
             address add {SERVER}/16 dev {name}\nlink set {name} up\n"
        );
        Cmd::line("ip -batch -").stdin(script).run()?;
        Ok(link)
    }
}

impl Drop for NodeLink {
    fn drop(&mut self) {
        let _ = Cmd::line("ip link delete").arg(&self.0).run();
    }
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_torn_journal_is_recovered_from_and_a_corrupt_one_is_refused() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (mut server, mut relay) = (standalone(&vlan, range(address(1, 1), address(1, 200)))?, DhcpRelay::new(&vlan)?);
    let journal = server.state_dir().join("leases.journal");
    server.start()?;
    relay.lease(20, 4, REPLY_TIMEOUT)?;
    server.kill();

    OpenOptions::new().append(true).open(&journal)?.write_all(b"\0\0\x01\0half a frame")?;
    server.start()?;
    relay.confirm(0)?;
    assert!(server.logs().contains("cut short"), "{}", server.logs());
    server.kill();

    let mut bytes = fs::read(&journal)?;
    bytes[100] ^= 1;
    fs::write(&journal, &bytes)?;
    let refusal = format!("{:#}", server.start().err().context("it started on a corrupt journal")?);
    assert!(refusal.contains("leases.journal: it is corrupt at byte"), "{refusal}");
    assert_eq!(fs::read(&journal)?, bytes);
    Ok(())
}

struct SmallDisk(PathBuf);

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Cmd::line("umount --lazy").arg(&self.0).run();
    }
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_full_disk_stops_new_leases_only_until_there_is_room() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (mut server, mut relay) = (standalone(&vlan, range(address(1, 1), address(9, 1)))?, DhcpRelay::new(&vlan)?);
    Cmd::line("mount -t tmpfs -o size=256k tmpfs").arg(server.state_dir()).run()?;
    let filler = server.state_dir().join("filler");
    let disk = SmallDisk(server.state_dir());
    server.start()?;
    let (holder, newcomer) = (vlan.vm()?, vlan.vm()?);
    let held = holder.udhcpc()?.address;
    let mut fixture = DhcpFixture::Standalone(server, vlan);
    let _unmounted_first = disk;

    ensure!(fs::write(&filler, vec![1; 1 << 20]).is_err(), "the disk is not full");
    // The journal's last block still has room for some.
    poll("the journal to fail", || {
        relay.try_lease(100)?;
        ensure!(fixture.metric("tombolo_dhcp_store_up")? == 0);
        Ok(())
    })?;
    for _ in 0..2 {
        assert!(newcomer.udhcpc_with(&["-t", "1"]).is_err(), "a lease was granted that could not be stored");
        fixture.wait_for_drop("dhcp", "store_unavailable")?;
        assert_eq!(holder.udhcpc()?.address, held);
        relay.confirm(0)?;
        let DhcpFixture::Standalone(server, _) = &fixture else { unreachable!() };
        assert!(
            server.logs().contains("LedgerUnavailable") && server.logs().contains("No space left"),
            "{}",
            server.logs()
        );
        fixture.restart()?;
    }

    fs::remove_file(filler)?;
    let granted = newcomer.udhcpc()?.address;
    assert!(granted != held && relay.leases.values().all(|address| *address != granted));
    fixture.wait_for_metric("tombolo_dhcp_store_up", |up| up == 1)
}
