//! The way out. The proxy and an outside server have one port, at two addresses.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, Barrier, Mutex},
};

use tokio::io::AsyncWriteExt;
use tombolo_api::dataplane::{Egress, EgressRule, Listener, Selector};
use tombolo_proxy::{Options, Quota};

use crate::{
    fixture::{Fixture, Server, converse, expect, names, only, rest, route, unhurried, until, with_limits},
    hello::hello,
    workers::{address, listen},
};

/// What is in the cluster's ranges.
const INSIDE: u8 = 2;

/// A name's first label says what it resolves to. Each lookup is noted.
fn resolving(options: Options) -> (Options, Arc<Mutex<Vec<String>>>) {
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let noted = asked.clone();
    let lookup = Arc::new(move |host: &tombolo_api::value::DnsName| {
        noted.lock().unwrap().push(host.to_string());
        let hosts: &[u8] = match host.labels().next().unwrap() {
            "inside" => &[INSIDE],
            "mixed" => &[1, INSIDE],
            "nowhere" => return Err(io::ErrorKind::NotFound.into()),
            _ => &[1],
        };
        Ok(hosts.iter().map(|host| IpAddr::V4(address(*host))).collect())
    });
    (Options { lookup, ..options }, asked)
}

async fn start(options: Options, port: u16) -> (Fixture, Server) {
    let mut fixture = Fixture::with(options, Vec::new()).await;
    let rule = |name: &str, port| EgressRule { name: name.parse().unwrap(), port, direct: name.starts_with("direct") };
    let egress = Egress {
        rules: vec![
            rule("registry.test", port),
            rule("*.cdn.test", port),
            rule("direct.cdn.test", port),
            rule("other.test", 1),
        ],
        ports: [port].into(),
        inside: vec!["*.apps.cdn.test".parse().unwrap()],
        forbidden: vec![IpAddr::V4(address(INSIDE)).into()],
        ..Egress::default()
    };
    fixture
        .edit(|config| (config.servers, config.listeners, config.egress) = (only(address(0)), Vec::new(), Some(egress)))
        .await;
    (fixture, Server(listen(1, port, 128)))
}

fn request(host: &str) -> Vec<u8> {
    format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n").into()
}

#[tokio::test]
async fn an_allowed_name_is_looked_up_once_and_reached_by_tls_or_http() {
    let (options, asked) = resolving(unhurried());
    let (fixture, outside) = start(options, 21_001).await;
    for opening in [hello("registry.test"), request("Registry.test:21001"), hello("a.b.cdn.test")] {
        let (mut client, mut server) = fixture.reach(&opening, &outside).await;
        converse(&mut client, &mut server).await;
    }
    assert_eq!(*asked.lock().unwrap(), ["registry.test", "a.b.cdn.test"]);
    assert_eq!(fixture.metric("egress_connections_total"), 3);
}

#[tokio::test]
async fn what_is_not_listed_is_refused_without_a_lookup() {
    let (options, asked) = resolving(unhurried());
    let (fixture, _outside) = start(options, 21_002).await;
    let bare = address(1).to_string();
    for host in
        ["unlisted.test", "cdn.test", "other.test", "registry.test.evil.test", &bare, "a b.cdn.test", "x@y.cdn.test"]
    {
        fixture.turns_away(&request(host), "egress_unlisted").await;
    }
    fixture.turns_away(&hello("unlisted.test"), "egress_unlisted").await;
    fixture.turns_away(&request(""), "no_route").await;
    assert_eq!(*asked.lock().unwrap(), [""; 0]);
}

#[tokio::test]
async fn an_allowed_name_with_any_address_in_the_cluster_or_on_this_host_is_refused() {
    let (fixture, _outside) = start(resolving(unhurried()).0, 21_003).await;
    let _inside = listen(INSIDE, 21_003, 128);
    for name in ["inside.cdn.test", "mixed.cdn.test"] {
        fixture.turns_away(&hello(name), "egress_forbidden").await;
    }
    fixture.turns_away(&hello("nowhere.cdn.test"), "backend_unresolved").await;

    let never_outside = Options::new(unhurried().devices).never_outside;
    let (fixture, _outside) = start(Options { never_outside, ..resolving(unhurried()).0 }, 21_004).await;
    fixture.turns_away(&hello("registry.test"), "egress_forbidden").await;
}

#[tokio::test]
async fn a_name_that_the_sites_nat64_would_take_into_the_cluster_is_refused() {
    let lookup = Arc::new(|host: &tombolo_api::value::DnsName| {
        let inner = match host.labels().next().unwrap() {
            "ipv4only" => Ipv4Addr::new(192, 0, 0, 170),
            "inside" => address(INSIDE),
            _ => address(1),
        };
        let [a, b, c, d] = inner.octets();
        Ok(vec![IpAddr::from([0x20, 0x01, 0x0d, 0xb8, 0, 0x64, a, b, 0, c, d, 0, 0, 0, 0, 0])])
    });
    let options = with_limits(|limits| limits.attempt = limits.hello);
    let (mut fixture, _outside) = start(Options { lookup, ..options }, 21_010).await;
    // Behind the site's proxy those addresses are checked, and never dialled.
    let site = Server::start().await;
    fixture.edit(|config| config.egress.as_mut().unwrap().http_proxy = Some(site.backend())).await;
    fixture.turns_away(&hello("inside.cdn.test"), "egress_forbidden").await;
    let _client = fixture.send(&hello("registry.test")).await;
    site.expect(b"CONNECT registry.test:21010 ").await;
}

#[tokio::test]
async fn a_route_comes_first_and_only_a_name_inside_takes_the_default_route() {
    let (mut fixture, _outside) = start(resolving(unhurried()).0, 21_005).await;
    let (named, default) = (Server::start().await, Server::start().await);
    let routes = vec![route(names(&["api.cdn.test"]), named.backend()), route(Selector::Rest, default.backend())];
    fixture.edit(|config| config.listeners = vec![Listener { port: 21_005, routes, http: false }]).await;
    fixture.reach(&hello("api.cdn.test"), &named).await;
    fixture.reach(&hello("a.apps.cdn.test"), &default).await;
    fixture.turns_away(&hello("unlisted.test"), "egress_unlisted").await;
}

#[tokio::test]
async fn taking_a_name_off_the_list_resets_its_connections_and_no_others() {
    let (mut fixture, outside) = start(resolving(unhurried()).0, 21_006).await;
    let removed = fixture.reach(&hello("registry.test"), &outside).await;
    let (mut client, mut server) = fixture.reach(&hello("a.cdn.test"), &outside).await;
    fixture.edit(|config| drop(config.egress.as_mut().unwrap().rules.remove(0))).await;
    fixture.revokes(removed, 1).await;
    converse(&mut client, &mut server).await;
}

#[tokio::test]
async fn the_sites_proxy_is_asked_for_a_tunnel_by_name_unless_the_rule_is_direct() {
    let (mut fixture, outside) = start(resolving(unhurried()).0, 21_007).await;
    let site = Server::start().await;
    fixture.edit(|config| config.egress.as_mut().unwrap().http_proxy = Some(site.backend())).await;
    let connect = |host| format!("CONNECT {host}:21007 HTTP/1.1\r\nHost: {host}:21007\r\n\r\n");
    for (host, opening) in
        [("registry.test", request("registry.test")), ("nowhere.cdn.test", hello("nowhere.cdn.test"))]
    {
        let mut client = fixture.send(&opening).await;
        let mut tunnel = site.expect(connect(host).as_bytes()).await;
        tunnel.write_all(b"HTTP/1.0 200 Connection established\r\nVia: site\r\n\r\nearly").await.unwrap();
        expect(&mut tunnel, &opening).await;
        expect(&mut client, b"early").await;
    }
    fixture.reach(&hello("direct.cdn.test"), &outside).await;
    fixture.turns_away(&hello("inside.cdn.test"), "egress_forbidden").await;

    let mut client = fixture.send(&hello("registry.test")).await;
    site.expect(connect("registry.test").as_bytes()).await.write_all(b"HTTP/1.1 403 No\r\n\r\nsecret").await.unwrap();
    assert_eq!(rest(&mut client).await.unwrap_or_default(), b"");
    until("the count", async || fixture.drops("egress_proxy_refused") == 1).await;

    let label = site.backend().label().unwrap();
    drop(site);
    fixture.turns_away(&hello("registry.test"), "backend_refused").await;
    assert_eq!(fixture.proxy.check_backends().await[&label], Some("refuses connections"));
}

#[tokio::test]
async fn outside_connections_count_against_a_vms_quota() {
    let options = with_limits(|limits| limits.connections = Quota { total: 100, per_source: 2 });
    let (fixture, outside) = start(resolving(options).0, 21_008).await;
    let opening = hello("registry.test");
    let _held = [fixture.reach(&opening, &outside).await, fixture.reach(&opening, &outside).await];
    fixture.turns_away(&opening, "source_limit").await;
}

#[tokio::test]
async fn a_vm_whose_lookups_hang_is_refused_more_and_holds_up_no_other() {
    let (options, asked) = resolving(unhurried());
    let (gate, lookup) = (Arc::new(Barrier::new(17)), options.lookup.clone());
    let waiting = gate.clone();
    let lookup = Arc::new(move |host: &tombolo_api::value::DnsName| {
        lookup(host).inspect(|_| _ = host.as_str().starts_with("slow").then(|| waiting.wait()))
    });
    let (fixture, outside) = start(Options { lookup, ..options }, 21_009).await;
    let mut held = Vec::new();
    for number in 0..16 {
        held.push(fixture.send(&request(&format!("slow{number}.cdn.test"))).await);
    }
    until("the lookups", async || asked.lock().unwrap().len() == 16).await;
    fixture.turns_away(&hello("registry.test"), "lookup_limit").await;
    let (mut other, opening) = (fixture.client(3).await, hello("registry.test"));
    other.write_all(&opening).await.unwrap();
    outside.expect(&opening).await;
    gate.wait();
}
