use hickory_proto::{
    op::{OpCode, ResponseCode},
    rr::{DNSClass, RecordType},
};
use tombolo_dns::{Host, Side, Transport};

use crate::{
    fixture::{API, Fixture, Udp, data, host, query, record, with_edns},
    upstream::{Upstream, answer, reply},
};

#[tokio::test]
async fn other_types_of_our_names_have_no_data_and_are_not_forwarded() {
    let upstream = Upstream::answering(1).await;
    let fixture = Fixture::start(&[upstream.address]).await;
    fixture.dns.set_hosts([Host { reserved: true, ..host("worker", 130) }]);
    for name in [API, "worker.hub.example.com."] {
        for kind in [RecordType::AAAA, RecordType::HTTPS, RecordType::MX] {
            let reply = fixture.ask(name, kind).await;
            assert_eq!((reply.metadata.response_code, reply.answers.len()), (ResponseCode::NoError, 0));
            assert!(reply.metadata.authoritative && reply.metadata.recursion_available);
        }
    }
    assert!(upstream.heard().is_empty());
}

#[tokio::test]
async fn a_name_in_mixed_case_matches_and_is_echoed_as_sent() {
    let reply = Fixture::start(&[]).await.ask("aPi.HUB.exAmple.Com.", RecordType::A).await;
    assert_eq!(reply.queries[0].name.to_ascii(), "aPi.HUB.exAmple.Com.");
    assert_eq!(data(&reply), ["10.1.0.4"]);
}

#[tokio::test]
async fn only_exact_names_and_wildcards_are_overridden() {
    let upstream = Upstream::start(|query, _| {
        let exists = !query.queries[0].name.to_ascii().contains(".invalid.");
        vec![if exists { answer(query, [1], 300) } else { reply(query, ResponseCode::NXDomain) }]
    })
    .await;
    let mut fixture = Fixture::start(&[upstream.address]).await;
    let wildcard =
        ["10.1.0.10", "10.1.0.11", "10.1.0.10"].map(|address| record("*.apps.hub.example.com", address, None));
    fixture.edit(|config| config.records.extend(wildcard)).await;
    assert_eq!(fixture.look_up("a.b.apps.hub.example.com.").await, ["10.1.0.10", "10.1.0.11"]);
    for name in ["apps.hub.example.com.", "x.api.hub.example.com.", "hub.example.com.", "other.hub.example.com.", "."] {
        assert_eq!(fixture.look_up(name).await, ["192.0.2.1"], "{name}");
    }
}

#[tokio::test]
async fn the_pod_network_has_its_own_view_which_fails_until_the_service_has_an_address() {
    let mut fixture = Fixture::start(&[]).await;
    let pod = Udp::to(fixture.address(Side::PodNetwork, Transport::Udp).await, 2).await;
    assert_eq!(data(&pod.ask(&query(API, RecordType::A)).await), ["172.30.0.9"]);

    fixture.edit(|config| config.records[0].pod_network = None).await;
    assert_eq!(pod.ask(&query(API, RecordType::A)).await.metadata.response_code, ResponseCode::ServFail);
    assert_eq!(fixture.look_up(API).await, ["10.1.0.4"]);
    assert_eq!(fixture.drops("service_pending"), 1);
}

#[tokio::test]
async fn a_long_answer_is_truncated_on_udp_and_whole_with_edns_or_on_tcp() {
    let mut fixture = Fixture::start(&[]).await;
    let many = |name, count| (0..count).map(move |n| record(name, &format!("10.1.0.{n}"), None));
    fixture.edit(|config| config.records.extend(many("forty.test", 40).chain(many("hundred.test", 100)))).await;
    let udp = fixture.udp(2).await;
    let large = |name| with_edns(query(name, RecordType::A), |edns| edns.set_max_payload(4096));

    assert!(udp.ask(&query("forty.test.", RecordType::A)).await.metadata.truncation);
    assert_eq!(udp.ask(&large("forty.test.")).await.answers.len(), 40);
    let cut = udp.ask(&large("hundred.test.")).await;
    assert!(cut.metadata.truncation && cut.edns.is_some());
    assert_eq!(fixture.tcp(2).await.ask(&query("hundred.test.", RecordType::A)).await.answers.len(), 100);
}

#[tokio::test]
async fn leased_hosts_resolve_both_ways() {
    let upstream = Upstream::answering(1).await;
    let fixture = Fixture::start(&[upstream.address]).await;
    fixture.dns.set_hosts([host("Worker-0.elsewhere.org", 130)]);
    assert_eq!(fixture.look_up("worker-0.hub.example.com.").await, ["10.1.0.130"]);
    assert_eq!(data(&fixture.ask("130.0.1.10.IN-ADDR.arpa.", RecordType::PTR).await), ["worker-0.hub.example.com."]);
    assert!(upstream.heard().iter().all(|(query, _)| query.queries[0].query_type != RecordType::PTR));
}

#[tokio::test]
async fn reverse_names_are_forwarded_where_we_name_no_hosts() {
    let upstream = Upstream::answering(1).await;
    let mut fixture = Fixture::start(&[upstream.address]).await;
    fixture.edit(|config| config.host_domain = None).await;
    fixture.ask("130.0.1.10.in-addr.arpa.", RecordType::PTR).await;
    assert_eq!(upstream.heard().len(), 1);
}

#[tokio::test]
async fn a_host_name_never_shadows_a_record_a_wildcard_or_a_control_plane_name() {
    let upstream = Upstream::start(|query, _| match query.queries[0].query_type {
        RecordType::PTR => vec![reply(query, ResponseCode::NXDomain)],
        _ => vec![answer(query, [1], 300)],
    })
    .await;
    let mut fixture = Fixture::start(&[upstream.address]).await;
    fixture.dns.set_hosts([host("api", 130), host("registry", 131), host("worker", 132), host("wpad", 133)]);
    fixture.edit(|config| config.records = vec![record("registry.hub.example.com", "10.1.0.9", None)]).await;
    assert_eq!(fixture.look_up(API).await, ["192.0.2.1"]);
    assert_eq!(fixture.look_up("wpad.hub.example.com.").await, ["192.0.2.1"]);
    assert_eq!(fixture.look_up("registry.hub.example.com.").await, ["10.1.0.9"]);
    for reverse in ["130.0.1.10.in-addr.arpa.", "131.0.1.10.in-addr.arpa."] {
        assert_eq!(fixture.ask(reverse, RecordType::PTR).await.metadata.response_code, ResponseCode::NXDomain);
    }

    fixture.edit(|config| config.records = vec![record("*.example.com", "10.1.0.8", None)]).await;
    assert_eq!(fixture.look_up("worker.hub.example.com.").await, ["10.1.0.8"]);
}

#[tokio::test]
async fn a_name_stays_with_its_holder_unless_it_is_reserved_for_another() {
    let fixture = Fixture::start(&[]).await;
    let holder = async |hosts: Vec<Host>| {
        fixture.dns.set_hosts(hosts);
        fixture.look_up("db.hub.example.com.").await
    };
    assert_eq!(holder(vec![host("db", 140)]).await, ["10.1.0.140"]);
    assert_eq!(holder(vec![host("db", 130), host("db", 140)]).await, ["10.1.0.140"]);
    assert_eq!(holder(vec![host("db", 130)]).await, ["10.1.0.130"]);
    assert_eq!(holder(vec![host("db", 130), Host { reserved: true, ..host("db", 20) }]).await, ["10.1.0.20"]);
}

#[tokio::test]
async fn what_we_do_not_serve_gets_the_right_error() {
    let fixture = Fixture::start(&[]).await;
    let client = fixture.udp(2).await;
    let (mut update, mut chaos) = (query(API, RecordType::SOA), query("version.bind.", RecordType::TXT));
    update.metadata.op_code = OpCode::Update;
    chaos.queries[0].query_class = DNSClass::CH;
    for (message, code) in [
        (update, 4),
        (chaos, 5),
        (query(API, RecordType::AXFR), 5),
        (with_edns(query(API, RecordType::A), |edns| edns.set_version(1)), 16),
        (query("elsewhere.test.", RecordType::A), 5),
    ] {
        assert_eq!(u16::from(client.ask(&message).await.metadata.response_code), code, "{message}");
    }
    assert_eq!((fixture.drops("unsupported"), fixture.drops("no_upstream")), (4, 1));
}
