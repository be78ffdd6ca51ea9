//! A pod under bad packets and floods of new clients.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tombolo_lab::{Lab, poll};

use crate::fixtures::dhcp::{DhcpFixture, SERVER, address, range, setting};
use crate::fixtures::dhcp_relay::{ACK, DhcpRelay, OFFER, RELEASE, REQUEST, Reply, discover, message, select};
use crate::fixtures::metrics::DataPlane;

/// Sends bad packets, DISCOVERs that lead nowhere, and clients that take a lease and give it back.
fn flood(relay: &mut DhcpRelay, goes_on: impl Fn() -> bool) -> Result<u32> {
    let mut leases = 0;
    while goes_on() {
        let client = relay.new_client();
        let mut long_address = discover(client);
        long_address[2] = 200;
        relay.send(&long_address)?;
        relay.send(&discover(client)[..client as usize % 240])?;
        for _ in 0..10 {
            let client = relay.new_client();
            relay.forward(discover(client))?;
        }
        while let Some(reply) = relay.receive(Duration::from_micros(500)) {
            if reply.kind() == OFFER && reply.client % 2 == 0 {
                relay.forward(select(reply.client, reply.address))?;
            } else if reply.kind() == ACK {
                leases += 1;
                relay.forward(message(RELEASE, reply.client, reply.address))?;
            }
        }
    }
    Ok(leases)
}

/// `TOMBOLO_FLOOD_SECONDS=300` measures etcd's growth, if no other test runs.
#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_boot_storm_and_a_flood_stay_within_the_budget_and_others_are_served() -> Result<()> {
    let lab = Lab::shared()?;
    let created = Instant::now();
    let fixture = DhcpFixture::pod(&lab, range(address(1, 0), address(32, 255)))?;
    let (holder, newcomer, mut relay) = (fixture.vlan().vm()?, fixture.vlan().vm()?, DhcpRelay::new(fixture.vlan())?);
    let held = holder.udhcpc()?.address;
    let (memory, etcd) = (fixture.heap_kib()?, lab.etcd_size()?);

    let started = Instant::now();
    relay.lease(1000, 100, Duration::from_secs(3))?;
    println!("1000 leases in {:?}, with {} messages sent again", started.elapsed(), relay.retries);

    let end = Instant::now() + Duration::from_secs(setting("TOMBOLO_FLOOD_SECONDS", 3)?.into());
    let (is_served, mut peak) = (AtomicBool::new(false), etcd);
    let churned = thread::scope(|scope| {
        let flood = scope.spawn(|| flood(&mut relay, || Instant::now() < end || !is_served.load(Ordering::Relaxed)));
        let served =
            fixture.wait_for_drop("dhcp", "malformed").and_then(|()| Ok((holder.udhcpc()?, newcomer.udhcpc()?)));
        is_served.store(true, Ordering::Relaxed);
        let (renewed, granted) = served?;
        assert_eq!(renewed.address, held);
        assert_ne!(granted.address, held);
        while !flood.is_finished() {
            peak = peak.max(lab.etcd_size()?);
            thread::sleep(Duration::from_millis(500));
        }
        flood.join().unwrap()
    })?;
    relay.confirm(0)?;

    let written = fixture.metric("tombolo_dhcp_store_written_bytes_total")?;
    assert!(written < 1_300_000 + 6_000 * created.elapsed().as_secs(), "{written} bytes were written");
    println!(
        "{churned} more leases in {:?}: {written} bytes written, etcd grew by at most {}, heap and stack from {memory} to {} KiB",
        started.elapsed(),
        peak - etcd,
        fixture.heap_kib()?
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn replies_to_absent_hosts_do_not_block_a_renewal() -> Result<()> {
    let lab = Lab::without_chart()?;
    let fixture = DhcpFixture::standalone(&lab, range(address(1, 0), address(1, 9)))?;
    let DhcpFixture::Standalone(server, vlan) = &fixture else { unreachable!() };
    // So that the replies go on waiting for ARP, however slow this machine is.
    server.host.ip("ntable change name arp_cache dev eth0 retrans 100000").run()?;
    let vm = vlan.vm()?;
    vm.set_mac("02:77:00:00:00:00")?;
    vm.add_address("10.77.1.0/16")?;
    let socket = vm.enter(|| Ok(UdpSocket::bind("0.0.0.0:68")?))?;
    socket.set_read_timeout(Some(Duration::from_millis(200)))?;
    let renew = |host: u8| socket.send_to(&message(REQUEST, host.into(), address(1, host)), (SERVER, 67));
    let answer_to = |host: u8| -> Result<Reply> {
        let mut buffer = [0; 1500];
        loop {
            socket.recv(&mut buffer)?;
            if Reply::parse(&buffer).client == u32::from(host) {
                return Ok(Reply::parse(&buffer));
            }
        }
    };
    // A reply to an absent host is heard here only once the buffer is full and it is broadcast.
    poll("the server's buffer to fill", || {
        (1..=9).cycle().take(90).try_for_each(|host| renew(host).map(drop))?;
        answer_to(9)
    })?;
    let ack = poll("the renewal", || renew(0).map_err(Into::into).and_then(|_| answer_to(0)))?;
    assert_eq!((ack.kind(), ack.address), (ACK, address(1, 0)));
    assert_eq!(fixture.drops("dhcp", "send_failed")?, 0);
    Ok(())
}
