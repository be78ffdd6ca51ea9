//! DNS as dig and glibc see it. A second data plane plays the site's DNS server.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{Lab, Standalone, TIMEOUT, Vlan, Vm, poll};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::metrics::DataPlane;
use crate::fixtures::standalone::{ADDRESSES, machine, standalone_infra};

const API: &str = "api.my-cluster.example.com";
const DNS: &str = "192.168.100.3:53";
const SITE_DNS: &str = "192.168.100.8";

fn ours(upstreams: &[&str]) -> Value {
    let dns = json!({"baseDomain": "example.com", "records": [{"name": "*.apps.my-cluster.example.com", "ip": "192.168.100.20"}]});
    standalone_infra(upstreams, json!({"dhcp": {}, "dns": dns, "proxy": {}}))
}

/// It has one address for every name under `com`, and a hundred for `big.test`.
fn site_dns(vlan: &Vlan, upstreams: &[&str]) -> Result<Standalone> {
    let mut records: Vec<_> =
        (1..=100).map(|host| json!({"name": "big.test", "ip": format!("192.0.2.{host}")})).collect();
    records.push(json!({"name": "*.com", "ip": "192.0.2.200"}));
    Standalone::serve(
        vlan,
        &[&format!("{SITE_DNS}/24")],
        standalone_infra(upstreams, json!({"dns": {"serverIP": SITE_DNS, "records": records}})),
    )
}

fn dig(vm: &Vm, arguments: &str) -> Result<String> {
    vm.dig(arguments.split(' '))
}

fn query(name: &str) -> Vec<u8> {
    let labels = name.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
    [0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(labels).chain([0, 0, 1, 0, 1]).collect()
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn answers_our_names_and_forwards_the_rest() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (server, site, vm) =
        (Standalone::serve(&vlan, &ADDRESSES, ours(&[]))?, site_dns(&vlan, &[])?, machine(&vlan, 50)?);
    let upstream_queries = || site.metric("tombolo_dns_queries_total{side=\"vlan\"}");
    assert_contains(&dig(&vm, "www.example.com")?, &["status: REFUSED"]);
    assert_contains(&dig(&vm, "mirror.example.org.my-cluster.example.com")?, &["status: NXDOMAIN", "SOA"]);

    server.edit(ours(&[SITE_DNS]))?;
    poll("the upstream to be used", || {
        ensure!(dig(&vm, "+short www.example.com")? == "192.0.2.200");
        Ok(())
    })?;
    let before = upstream_queries()?;
    assert_eq!(dig(&vm, "+short +tcp WWW.example.com")?, "192.0.2.200");
    assert_contains(
        &dig(&vm, "aPi.My-Cluster.EXAMPLE.com")?,
        &[";aPi.My-Cluster.EXAMPLE.com.", "192.168.100.4", " aa ", "udp: 1232"],
    );
    for kind in ["AAAA", "HTTPS", "MX"] {
        assert_contains(&dig(&vm, &format!("{API} {kind}"))?, &["status: NOERROR", "ANSWER: 0"]);
    }
    let two_on_one_connection = format!("+short +tcp +keepopen {API} console.apps.my-cluster.example.com");
    assert_eq!(dig(&vm, &two_on_one_connection)?, "192.168.100.4\n192.168.100.20");
    assert_contains(&dig(&vm, &format!("+edns=1 +noednsnegotiation {API}"))?, &["status: BADVERS"]);
    assert_eq!(dig(&vm, "+short -x 192.168.100.4")?, format!("{API}."));
    assert_contains(&vm.command("getent").args(["ahosts", API]).run()?, &["192.168.100.4"]);
    assert_eq!(upstream_queries()?, before, "one of these was forwarded");
    assert_contains(&dig(&vm, "-x 192.168.100.77")?, &["status: NXDOMAIN", "SOA"]);

    assert_contains(&dig(&vm, "+noedns +ignore big.test")?, &[" tc ", "ANSWER: 0"]);
    assert_contains(&dig(&vm, "+noedns big.test")?, &["retrying in TCP mode", "ANSWER: 100"]);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn names_leased_hosts_but_lets_none_take_a_name_that_is_not_its_own() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let without_proxy = standalone_infra(&[SITE_DNS], json!({"dhcp": {}, "dns": {"baseDomain": "example.com"}}));
    let (_server, _site) = (Standalone::serve(&vlan, &ADDRESSES, without_proxy)?, site_dns(&vlan, &[])?);
    let mut leases = Vec::new();
    for name in ["worker", "worker", "api", "last"] {
        let vm = vlan.vm()?;
        leases.push((vm.udhcpc_with(&["-x", &format!("hostname:{name}")])?.address.to_string(), vm));
    }
    let ((worker, vm), (last, _)) = (&leases[0], &leases[3]);
    poll("the last lease to have its name", || {
        ensure!(&dig(vm, "+short last.my-cluster.example.com")? == last);
        Ok(())
    })?;
    assert_eq!(&dig(vm, "+short worker.my-cluster.example.com")?, worker);
    assert_eq!(dig(vm, &format!("+short -x {worker}"))?, "worker.my-cluster.example.com.");
    assert_eq!(dig(vm, &format!("+short {API}"))?, "192.0.2.200");
    for (impostor, _) in &leases[1..3] {
        assert_contains(&dig(vm, &format!("-x {impostor}"))?, &["status: NXDOMAIN"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn passes_over_a_dead_upstream_and_ends_a_loop() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let vm = machine(&vlan, 50)?;
    let _silent = vm.enter(|| Ok(UdpSocket::bind("192.168.100.50:53")?))?;
    let server = Standalone::serve(&vlan, &ADDRESSES, ours(&["192.168.100.50", SITE_DNS]))?;
    let site = site_dns(&vlan, &["192.168.100.3"])?;
    poll("the second upstream to answer, and the first to be down", || {
        ensure!(dig(&vm, "+short www.example.com")? == "192.0.2.200");
        ensure!(server.metric("tombolo_dns_upstream_up{upstream=\"192.168.100.50:53\"}")? == 0);
        Ok(())
    })?;

    assert_contains(&dig(&vm, "+timeout=20 round.test")?, &["status: SERVFAIL"]);
    let forwarded = site.metric("tombolo_dns_lookups_total{outcome=\"forwarded\"}")?;
    assert!((1..=3).contains(&forwarded), "the query went round {forwarded} times");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn garbage_and_a_flood_at_a_dead_upstream_leave_others_served() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (noisy, quiet) = (machine(&vlan, 50)?, machine(&vlan, 51)?);
    let _silent = noisy.enter(|| Ok(UdpSocket::bind("192.168.100.50:53")?))?;
    let server = Standalone::serve(&vlan, &ADDRESSES, ours(&["192.168.100.50"]))?;
    let at_rest = server.heap_kib()?;

    let socket = noisy.enter(|| Ok(UdpSocket::bind("192.168.100.50:0")?))?;
    let mut sent = 0;
    poll("every kind of drop to be counted", || {
        for _ in 0..1000 {
            sent += 1;
            let good = query(&format!("{sent}.flood.test"));
            for datagram in [&good[..], &good[..sent % good.len()], &[0xff; 100][..sent % 100]] {
                socket.send_to(datagram, DNS)?;
            }
        }
        assert_eq!(dig(&quiet, &format!("+short {API}"))?.lines().last(), Some("192.168.100.4"));
        for reason in ["too_short", "not_a_query", "malformed", "source_forward_limit", "upstreams_failed"] {
            ensure!(server.drops("dns", reason)? > 0, "no {reason} yet");
        }
        Ok(())
    })?;
    assert_eq!(server.drops("dns", "forward_limit")?, 0, "one source took every forward");

    let stall = || {
        let mut stream = TcpStream::connect(DNS)?;
        let _ = stream.write_all(&[0, 200, 1]);
        Ok(stream)
    };
    let _stalled: Vec<_> = noisy.enter(|| (0..300).map(|_| stall()).collect())?;
    server.wait_for_drop("dns", "source_connection_limit")?;
    assert_eq!(dig(&quiet, &format!("+short +tcp {API}"))?, "192.168.100.4");
    assert!(server.metric("tombolo_dns_cache_bytes")? <= 2 << 20);
    println!("{} datagrams: {at_rest} KiB of heap before, {} KiB after", 3 * sent, server.heap_kib()?);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn clients_that_do_not_answer_arp_cost_the_others_no_reply() -> Result<()> {
    const QUERY: &[u8] = b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x03api\x0amy-cluster\x07example\x03com\0\0\x01\0\x01";
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let server = Standalone::serve(&vlan, &ADDRESSES, ours(&[]))?;
    let (healthy, mute) = (machine(&vlan, 50)?, machine(&vlan, 51)?);
    mute.ip("link set eth0 arp off").run()?;
    mute.ip(&format!("neighbour replace 192.168.100.3 dev eth0 lladdr {}", server.host.mac()?)).run()?;
    let mut unreachable = Vec::new();
    for host in 60..76 {
        mute.add_address(&format!("192.168.100.{host}/24"))?;
        unreachable.push(mute.enter(|| Ok(UdpSocket::bind(format!("192.168.100.{host}:0"))?))?);
    }
    let client = healthy.enter(|| Ok(UdpSocket::bind("192.168.100.50:0")?))?;
    client.set_read_timeout(Some(TIMEOUT))?;

    poll("the send buffer to have been full", || {
        for round in 0..100 {
            for socket in unreachable.iter().cycle().take(64) {
                socket.send_to(QUERY, DNS)?;
            }
            client.send_to(QUERY, DNS)?;
            assert!(client.recv(&mut [0; 512]).is_ok(), "no reply in round {round}");
        }
        ensure!(server.drops("dns", "client_unresolved")? > 0);
        Ok(())
    })?;
    assert_eq!(server.drops("dns", "send_failed")?, 0);
    Ok(())
}
