//! udhcpc and dhclient against both forms of the data plane.

use std::io::Read;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};
use tombolo_lab::{Lab, Signal, TIMEOUT, Vm, poll};

use crate::fixtures::dhcp::{DhcpFixture, SERVER, address, range, setting, standalone};
use crate::fixtures::dhcp_relay::{ACK, DhcpRelay, INFORM, OFFER, Reply, discover, message};
use crate::fixtures::metrics::DataPlane;

const RESERVED_MAC: &str = "02:00:00:00:77:01";

/// With this, a reply of 576 bytes needs its `file` field.
fn long_text() -> String {
    "0123456789".repeat(20)
}

fn settings() -> Value {
    let mut dhcp = range(address(1, 1), address(1, 4));
    dhcp["leaseTime"] = json!("2h");
    dhcp["reservations"] = json!([{"mac": RESERVED_MAC, "ip": address(0, 50), "hostname": "bastion"}]);
    dhcp["ntpServers"] = json!([address(0, 7)]);
    dhcp["searchDomains"] = json!(["a.example.com", "b.example.com"]);
    dhcp["routes"] = json!([{"destination": "172.16.0.0/12", "via": address(0, 8)}]);
    dhcp["options"] = json!([{"code": 17, "value": long_text()}]);
    dhcp
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn real_clients_are_served_by_the_standalone_form() -> Result<()> {
    let lab = Lab::without_chart()?;
    serves_real_clients(DhcpFixture::standalone(&lab, settings())?)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn real_clients_are_served_by_a_pod() -> Result<()> {
    let lab = Lab::shared()?;
    serves_real_clients(DhcpFixture::pod(&lab, settings())?)
}

/// The pool has four addresses. A host that never asked squats on the first.
fn serves_real_clients(mut fixture: DhcpFixture) -> Result<()> {
    let vm = || fixture.vlan().vm();
    let (squatter, first, second, third, fourth, reserved) = (vm()?, vm()?, vm()?, vm()?, vm()?, vm()?);
    // At first it answers a client's probe, which has no sender, and not the server's. So it is the client that finds it.
    squatter.enter(|| Ok(fs::write("/proc/sys/net/ipv4/conf/eth0/arp_ignore", "2")?))?;
    squatter.add_address("10.77.1.1/32")?;

    let lease = first.udhcpc_with(&["-a500", "-A", "1", "-x", "hostname:first"])?;
    assert!(lease.log.contains("declin"), "{}", lease.log);
    assert_eq!(lease.address, address(1, 2));
    squatter.add_address("10.77.1.1/16")?;
    poll("the client's name", || {
        let answer = first.dig(["+short", "-x", "10.77.1.2"])?;
        ensure!(answer.starts_with("first."), "{answer}");
        Ok(())
    })?;

    reserved.set_mac(RESERVED_MAC)?;
    options_reach_udhcpc(&reserved)?;
    options_reach_dhclient(&second)?;
    inform_gets_options_and_no_lease(&squatter)?;
    fixture.wait_for_metric("tombolo_dhcp_pool_used", |used| used == 4)?;

    fixture.restart()?;
    // A new pod has a new MAC address.
    first.ip("neighbour flush all").run()?;
    assert_eq!(reboot_with(&third, address(1, 2))?, address(1, 4));
    assert_eq!(second.udhcpc()?.address, address(1, 3));

    let refusal = fourth.udhcpc_with(&["-t", "1"]).err().context("a full pool gave a lease")?;
    assert!(format!("{refusal:#}").contains("no lease"), "{refusal:#}");
    fixture.wait_for_drop("dhcp", "pool_exhausted")?;
    let mut leaving = first.command("busybox").args("udhcpc -i eth0 -f -T 1 -A 1 -s /bin/true".split(' ')).spawn()?;
    poll("udhcpc to be bound", || leaving.printed().find("obtained").context(leaving.printed()))?;
    // It releases its lease on this signal.
    leaving.signal(Signal::SIGUSR2)?;
    assert_eq!(fourth.udhcpc().with_context(|| leaving.printed())?.address, address(1, 2));
    Ok(())
}

fn options_reach_udhcpc(vm: &Vm) -> Result<()> {
    let ip_packets = || Ok(Socket::new(Domain::PACKET, Type::DGRAM, Some(i32::from(0x0800u16.to_be()).into()))?);
    let mut wire = vm.enter(ip_packets)?;
    let lease = vm.udhcpc()?;
    assert_eq!((lease.address, lease.prefix_len, lease.server, lease.seconds), (address(0, 50), 16, SERVER, 7200));
    assert_eq!((&lease.routers, &lease.dns), (&vec![address(0, 1)], &vec![address(0, 3)]));
    for (name, value) in [
        ("hostname", "bastion"),
        ("mtu", "1400"),
        ("ntpsrv", "10.77.0.7"),
        ("search", "a.example.com b.example.com"),
        ("staticroutes", "172.16.0.0/12 10.77.0.8 0.0.0.0/0 10.77.0.1"),
        ("rootpath", &long_text()),
    ] {
        assert_eq!(lease.variables.get(name).map(String::as_str), Some(value), "{name} in {lease:?}");
    }

    // A guest that checks sums would drop one that was left for an offload to finish. Zero means that there is none.
    let mut packet = [0; 1500];
    wire.set_read_timeout(Some(TIMEOUT))?;
    while wire.read(&mut packet)? < 28 || (packet[9], &packet[20..24]) != (17, &[0, 67, 0, 68]) {}
    assert_eq!((&packet[12..16], &packet[26..28]), (&SERVER.octets()[..], &[0, 0][..]));
    assert!(Reply::parse(&packet[28..]).options.contains_key(&52), "the reply was meant to be overloaded");
    Ok(())
}

fn options_reach_dhclient(vm: &Vm) -> Result<()> {
    let lease = vm.dhclient_with(
        "option classless code 121 = array of unsigned integer 8;\n\
         also request interface-mtu, ntp-servers, domain-search, classless, root-path;",
    )?;
    assert_eq!((lease.address, lease.server, lease.seconds), (address(1, 3), SERVER, 7200));
    for (name, value) in [
        ("new_interface_mtu", "1400"),
        ("new_ntp_servers", "10.77.0.7"),
        ("new_domain_search", "a.example.com. b.example.com."),
        ("new_classless", "12 172 16 10 77 0 8 0 10 77 0 1"),
        ("new_root_path", &long_text()),
        ("new_dhcp_renewal_time", "3600"),
        ("new_dhcp_rebinding_time", "6300"),
    ] {
        assert_eq!(lease.variables.get(name).map(String::as_str), Some(value), "{name} in {lease:?}");
    }
    Ok(())
}

/// Neither client can send an INFORM.
fn inform_gets_options_and_no_lease(vm: &Vm) -> Result<()> {
    let socket = vm.enter(|| Ok(UdpSocket::bind("10.77.1.1:68")?))?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    let reply = poll("an answer to INFORM", || {
        let mut buffer = [0; 1500];
        socket.send_to(&message(INFORM, 1, address(1, 1)), (SERVER, 67))?;
        socket.recv(&mut buffer)?;
        Ok(Reply::parse(&buffer))
    })?;
    assert_eq!((reply.kind(), reply.address), (ACK, Ipv4Addr::UNSPECIFIED));
    assert_eq!((reply.options.get(&6), reply.options.get(&51)), (Some(&vec![10, 77, 0, 3]), None));
    Ok(())
}

/// Boots dhclient with an old lease of `remembered`, which must be refused. Returns the address that it then gets.
fn reboot_with(vm: &Vm, remembered: Ipv4Addr) -> Result<Ipv4Addr> {
    let folder = tempfile::tempdir()?;
    let (leases, config) = (folder.path().join("leases"), folder.path().join("conf"));
    let times = ["renew", "rebind", "expire"].map(|time| format!("{time} 4 2037/01/01 00:00:00;")).join(" ");
    fs::write(&leases, format!("lease {{ interface \"eth0\"; fixed-address {remembered}; {times} }}\n"))?;
    fs::write(&config, "initial-interval 1;\nbackoff-cutoff 2;\nreboot 100;\ntimeout 100;\n")?;
    let client = vm.command("dhclient").args(["-4", "-d", "--no-pid", "-sf", "/bin/true", "-lf"]).arg(leases);
    let client = client.arg("-cf").arg(config).arg("eth0").spawn()?;
    let bound = poll("dhclient to be bound", || {
        let log = client.printed();
        Ok(log.split_once("bound to ").and_then(|(_, rest)| rest.split_once(' ')).context(log.clone())?.0.parse()?)
    })?;
    let log = client.printed();
    assert!(log.contains(&format!("DHCPREQUEST for {remembered}")) && log.contains("DHCPNAK from 10.77.0.2"), "{log}");
    Ok(bound)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_full_pool_serves_the_next_client_once_a_lease_expires() -> Result<()> {
    let lab = Lab::without_chart()?;
    let mut dhcp = range(address(1, 1), address(1, 1));
    dhcp["leaseTime"] = json!("10s");
    let fixture = DhcpFixture::standalone(&lab, dhcp)?;
    let (first, second) = (fixture.vlan().vm()?, fixture.vlan().vm()?);
    let started = std::time::Instant::now();
    let address = first.udhcpc()?.address;
    first.ip("address flush dev eth0").run()?;
    assert_eq!(second.udhcpc()?.address, address);
    assert!(started.elapsed() >= Duration::from_secs(10), "the address was given away while it was leased");
    Ok(())
}

/// Prints how long each start took until its first offer. `TOMBOLO_START_ROUNDS` sets their number.
#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_first_offer_after_a_start_is_of_an_address_that_was_checked() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (mut server, squatter) = (standalone(&vlan, range(address(1, 1), address(1, 200)))?, vlan.vm()?);
    squatter.add_address("10.77.1.1/16")?;
    let relay = DhcpRelay::new(&vlan)?;
    for client in 0..setting("TOMBOLO_START_ROUNDS", 2)? {
        server.kill();
        let started = Instant::now();
        let first_offer = || loop {
            ensure!(started.elapsed() < TIMEOUT, "no offer came");
            relay.forward(discover(client))?;
            if let Some(reply) = relay.receive(Duration::from_millis(10)).filter(|reply| reply.client == client) {
                return Ok((reply, started.elapsed()));
            }
        };
        let (offer, took) = thread::scope(|scope| {
            let asking = scope.spawn(first_offer);
            server.start().and(asking.join().unwrap())
        })?;
        println!("first offer {took:.2?} after the start");
        assert_eq!((offer.kind(), offer.address), (OFFER, address(1, 2)));
    }
    Ok(())
}
