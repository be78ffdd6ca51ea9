//! `tombolo dataplane --infra FILE`.

use std::fs;
use std::io::{ErrorKind, Read};
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{Lab, Signal, Standalone, Vlan, Vm, poll};

use crate::fixtures::clients::{Connection, DNS, ECHO_PORT, PROXY, echo, resolves};
use crate::fixtures::metrics::DataPlane;
use crate::fixtures::standalone::{ADDRESSES, machine, standalone_infra};

const BACKEND: &str = "192.168.100.9:7";
const NAME: &str = "registry.example.com";

/// An Infra in which [`NAME`] has this address.
fn infra(record: &str) -> Value {
    json!({
        "apiVersion": "hostedcluster.densityops.com/v1alpha1",
        "kind": "Infra",
        "metadata": {"name": "my-cluster", "namespace": "clusters"},
        "spec": {
            "networkConfig": {"cidr": "192.168.100.0/24", "gateway": "192.168.100.1", "networkAttachmentDefinition": "vlan"},
            "infraComponents": {
                "dhcp": {"serverIP": "192.168.100.2"},
                "dns": {"serverIP": DNS, "baseDomain": "example.com", "records": [{"name": NAME, "ip": record}]},
                "proxy": {"serverIP": PROXY, "routes": [{"port": ECHO_PORT, "target": BACKEND}]},
            },
        },
    })
}

/// A data plane, and a VM that has a lease from it and also runs the echo backend.
fn server_and_vm(vlan: &Vlan) -> Result<(Standalone, Vm)> {
    let (server, vm) = (Standalone::serve(vlan, &ADDRESSES, infra("10.0.0.1"))?, vlan.vm()?);
    vm.udhcpc()?;
    vm.add_address("192.168.100.9/24")?;
    echo(vm.enter(|| Ok(TcpListener::bind(BACKEND)?))?)?;
    Ok((server, vm))
}

fn wait_for_log(server: &Standalone, text: &str) -> Result<()> {
    poll(&format!("{text:?} in the log"), || {
        ensure!(server.logs().contains(text), "{}", server.logs());
        Ok(())
    })
}

/// What a start that fails prints.
fn refusal(server: &Standalone, interface: &str) -> Result<String> {
    let command = server.host.command("tombolo").args(["dataplane", "--interface", interface]);
    command.arg("--infra").arg(server.infra_file()).arg("--state-dir").arg(server.state_dir()).refused()
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn follows_every_kind_of_edit_and_drops_no_connection() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (server, vm) = server_and_vm(&vlan)?;
    let mut connection = Connection::open(&vm, ECHO_PORT)?;
    let file = server.infra_file();
    let beside = |name: &str| file.with_file_name(name);

    fs::write(&file, infra("10.0.0.2").to_string())?;
    poll("an edit in place", || resolves(&vm, NAME, "10.0.0.2"))?;
    server.edit(infra("10.0.0.3"))?;
    poll("a rename", || resolves(&vm, NAME, "10.0.0.3"))?;

    // As the kubelet updates a mounted ConfigMap: the file is a link into a folder that is itself a link.
    fs::remove_file(&file)?;
    wait_for_log(&server, "No such file")?;
    resolves(&vm, NAME, "10.0.0.3")?;
    symlink("data/infra", &file)?;
    for record in ["10.0.0.4", "10.0.0.5"] {
        fs::create_dir(beside(record))?;
        fs::write(beside(record).join("infra"), infra(record).to_string())?;
        symlink(record, beside("next"))?;
        fs::rename(beside("next"), beside("data"))?;
        poll("a swap of links", || resolves(&vm, NAME, record))?;
    }
    connection.check()
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_edit_that_cannot_be_served_is_explained_and_changes_nothing() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (server, vm) = server_and_vm(&vlan)?;

    let mut invalid = infra("not-an-address");
    invalid["spec"]["infraComponents"]["dhcp"]["leaseTime"] = json!("soon");
    server.edit(invalid)?;
    wait_for_log(&server, "spec.infraComponents.dns.records[0].ip: Invalid value")?;
    wait_for_log(&server, "spec.infraComponents.dhcp.leaseTime: Invalid value")?;
    resolves(&vm, NAME, "10.0.0.1")?;
    assert!(server.http("/metrics")?.contains("tombolo_dataplane_faults{reason=\"ConfigUnreadable\"} 1"));
    assert_eq!(server.http("/readyz")?, "ok");

    let mut moved = infra("10.0.0.2");
    moved["spec"]["infraComponents"]["dhcp"]["serverIP"] = json!("192.168.100.7");
    server.edit(moved)?;
    wait_for_log(&server, "add it with `ip address add 192.168.100.7/24 dev eth0`")?;
    resolves(&vm, NAME, "10.0.0.1")?;

    server.host.add_address("192.168.100.7/24")?;
    poll("the edit that waited for its address", || resolves(&vm, NAME, "10.0.0.2"))?;
    assert_eq!(vm.udhcpc()?.server.to_string(), "192.168.100.7");
    assert!(server.http("/metrics")?.contains("tombolo_dataplane_faults{reason=\"ConfigUnreadable\"} 0"));
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn components_stop_and_start_while_it_runs() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (server, vm) = server_and_vm(&vlan)?;
    let wait_for_listeners = |ports: [bool; 3]| {
        poll("the listeners to follow", || {
            let sockets = server.host.command("ss").args(["--listening", "--numeric", "--tcp", "--udp"]).run()?;
            ensure!([67, 53, ECHO_PORT].map(|port| sockets.contains(&format!(":{port} "))) == ports, "{sockets}");
            Ok(())
        })
    };
    let without = |components: &[&str]| {
        let mut infra = infra("10.0.0.1");
        components.iter().for_each(|component| infra["spec"]["infraComponents"][component]["enabled"] = json!(false));
        server.edit(infra)
    };

    without(&["dhcp", "proxy"])?;
    wait_for_listeners([false, true, false])?;
    without(&["dns"])?;
    wait_for_listeners([true, false, true])?;
    without(&[])?;
    wait_for_listeners([true, true, true])?;
    resolves(&vm, NAME, "10.0.0.1")?;
    Connection::open(&vm, ECHO_PORT)?;
    vm.udhcpc().map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn says_why_it_cannot_start() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let server = Standalone::prepare(&vlan, &ADDRESSES[..2], infra("10.0.0.1"))?;
    let refusal = |interface: &str, expected: &str| {
        let said = refusal(&server, interface)?;
        ensure!(said.contains(expected), "{said}");
        Ok(())
    };

    refusal("eth1", "there is no interface named \"eth1\", only eth0, lo")?;
    refusal(
        "eth0",
        "the proxy address 192.168.100.4 is not on eth0; add it with `ip address add 192.168.100.4/24 dev eth0`",
    )?;
    server.edit(infra("not-an-address"))?;
    refusal("eth0", "spec.infraComponents.dns.records[0].ip: Invalid value")?;
    fs::remove_file(server.infra_file())?;
    refusal("eth0", &format!("cannot read {}", server.infra_file().display()))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_host_that_forwards_is_refused_at_the_start_and_not_ready_later_unless_that_is_accepted() -> Result<()> {
    const FIX: &str = "sysctl -w net.ipv4.conf.eth0.forwarding=0";
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let mut server = Standalone::serve(&vlan, &ADDRESSES, infra("10.0.0.1"))?;
    let host = server.host.netns();
    let set = |name: &str, value: &str| host.enter(|| Ok(fs::write(format!("/proc/sys/net/{name}"), value)?));
    let wait_for = |server: &Standalone, fix: Option<&str>| {
        poll("readiness to follow", || {
            let said = server.http("/readyz").unwrap_or_else(|error| format!("{error:#}"));
            ensure!(fix.map_or(said == "ok", |fix| said.contains(fix) && server.logs().contains(fix)), "{said}");
            let faults = server.metric("tombolo_dataplane_faults{reason=\"ForwardingEnabled\"}")?;
            ensure!(faults == u64::from(fix.is_some()));
            Ok(())
        })
    };

    set("ipv4/conf/eth0/forwarding", "1")?;
    wait_for(&server, Some(FIX))?;
    server.kill();
    let said = refusal(&server, "eth0")?;
    assert!(said.contains(FIX) && said.contains("networkConfig.allowUnisolated"), "{said}");

    let mut accepted = infra("10.0.0.1");
    accepted["spec"]["networkConfig"]["allowUnisolated"] = json!(true);
    server.edit(accepted)?;
    server.start()?;
    server.edit(infra("10.0.0.1"))?;
    wait_for(&server, Some(FIX))?;
    set("ipv4/conf/eth0/forwarding", "0")?;
    wait_for(&server, None)?;

    // A kernel may have no IPv6.
    if fs::exists("/proc/sys/net/ipv6")? {
        set("ipv6/conf/eth0/disable_ipv6", "0")?;
        set("ipv6/conf/all/forwarding", "1")?;
        wait_for(&server, Some("sysctl -w net.ipv6.conf.eth0.disable_ipv6=1"))?;
        set("ipv6/conf/eth0/disable_ipv6", "1")?;
        wait_for(&server, None)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_restart_keeps_the_addresses_that_were_chosen_before_an_edit() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let with = |components: Value| standalone_infra(&[], components);
    let dns = |record: &str| json!({"records": [{"name": NAME, "ip": record}]});
    let mut server = Standalone::serve(&vlan, &ADDRESSES, with(json!({"dns": dns("10.0.0.1")})))?;
    let vm = machine(&vlan, 9)?;
    // DNS has the first address, which a fresh start would give to DHCP.
    server.edit(with(json!({"dhcp": {}, "dns": dns("10.0.0.2")})))?;
    poll("the edit", || {
        ensure!(vm.dig(["+short", "@192.168.100.2", NAME])? == "10.0.0.2");
        Ok(())
    })?;
    server.start()?;
    let lease = vlan.vm()?.udhcpc()?;
    assert_eq!([lease.dns[0], lease.server].map(|it| it.to_string()), ["192.168.100.2", "192.168.100.3"]);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn recovers_from_a_busy_port_and_from_a_new_interface() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (mut server, vm) = server_and_vm(&vlan)?;

    server.kill();
    let squatter = server.host.enter(|| Ok(TcpListener::bind((PROXY, ECHO_PORT))?))?;
    server.start()?;
    wait_for_log(&server, "Address already in use")?;
    resolves(&vm, NAME, "10.0.0.1")?;
    drop(squatter);
    poll("the proxy to get its port", || Connection::open(&vm, ECHO_PORT))?;

    let (host, mac) = (&server.host, server.host.mac()?);
    host.ip("link delete eth0").run()?;
    wait_for_log(&server, "there is no interface named \"eth0\"")?;
    poll("it to be unready", || {
        ensure!(server.http("/readyz").is_err());
        Ok(())
    })?;
    let (name, bridge) = (host.name(), vlan.name());
    let create = format!("ip link add {name} up master {bridge} type veth peer name eth0 address {mac} netns {name}");
    tombolo_lab::Cmd::line(&create).run()?;
    host.ip("link set eth0 up").run()?;
    ADDRESSES.iter().try_for_each(|address| host.add_address(address))?;
    poll("DNS on the new interface", || resolves(&vm, NAME, "10.0.0.1"))?;
    poll("the proxy on the new interface", || Connection::open(&vm, ECHO_PORT))?;
    vm.udhcpc().map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn on_sigterm_it_serves_while_connections_are_open_then_resets_them_and_keeps_its_leases() -> Result<()> {
    const WAITED: &str = "the time for draining is up";
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (mut server, vm) = server_and_vm(&vlan)?;
    let neighbour = vlan.vm()?;
    let held = neighbour.udhcpc()?.address;
    let mut quiet = Connection::open(&vm, ECHO_PORT)?;

    let mut process = server.take_process()?;
    process.signal(Signal::SIGTERM)?;
    poll("the drain to begin", || {
        ensure!(process.printed().contains("draining"));
        Ok(())
    })?;
    Connection::open(&vm, ECHO_PORT)?;
    assert_eq!(quiet.0.read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
    let busy = process.wait()?;
    assert!(busy.code == 0 && busy.to_string().contains(WAITED), "{busy}");

    server.start()?;
    assert_ne!(vlan.vm()?.udhcpc_with(&["-r", &held.to_string()])?.address, held);
    assert_eq!(neighbour.udhcpc()?.address, held);

    let mut process = server.take_process()?;
    process.signal(Signal::SIGTERM)?;
    let idle = process.wait()?;
    assert!(idle.code == 0 && !idle.to_string().contains(WAITED), "{idle}");
    Ok(())
}
