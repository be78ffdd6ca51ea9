use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{Name, RData, Record, RecordType, rdata::CNAME},
};
use tokio::net::UdpSocket;
use tombolo_dns::{Limits, Quota, Side, Transport};

use crate::{
    fixture::{API, Fixture, data, query, unhurried, until, with_edns},
    upstream::{Upstream, answer, closed_port, reply, soa},
};

const SOON: Duration = Duration::from_millis(50);

fn health(fixture: &Fixture) -> Vec<bool> {
    fixture.dns.upstreams().iter().map(|upstream| upstream.up).collect()
}

#[tokio::test]
async fn a_cached_answer_serves_any_spelling_and_transport_and_its_ttl_counts_down() {
    let upstream = Upstream::answering(1).await;
    let mut fixture = Fixture::start(&[upstream.address]).await;
    assert_eq!(fixture.ask("a.test.", RecordType::A).await.answers[0].ttl, 300);
    fixture.edit(|config| config.records.clear()).await;
    let again = fixture.tcp(2).await.ask(&query("A.tEsT.", RecordType::A)).await;
    assert_eq!((again.queries[0].name.to_ascii(), data(&again)), ("A.tEsT.".into(), vec!["192.0.2.1".into()]));
    assert!(again.edns.is_none() && !again.metadata.authoritative);
    until("the TTL to fall", async || fixture.ask("a.test.", RecordType::A).await.answers[0].ttl < 300).await;
    assert_eq!(upstream.heard().len(), 1);
}

#[tokio::test]
async fn an_answer_is_asked_for_again_when_its_ttl_is_over() {
    let upstream = Upstream::start(|query, _| vec![answer(query, [1], 1)]).await;
    let fixture = Fixture::start(&[upstream.address]).await;
    until("a second query upstream", async || {
        fixture.look_up("a.test.").await == ["192.0.2.1"] && upstream.heard().len() > 1
    })
    .await;
}

#[tokio::test]
async fn negative_answers_are_cached_by_their_soa_and_nothing_without_a_ttl_is() {
    let upstream = Upstream::start(|query, _| {
        let mut message = match query.queries[0].name.to_ascii().as_str() {
            "no-data.test." => reply(query, ResponseCode::NoError),
            "no-name.test." => reply(query, ResponseCode::NXDomain),
            "no-soa.test." => return vec![reply(query, ResponseCode::NXDomain)],
            "zero.test." => return vec![answer(query, [1], 0)],
            _ => return vec![answer(query, [1], 1 << 31)],
        };
        message.add_authority(soa(9000, 600));
        vec![message]
    })
    .await;
    let fixture = Fixture::start(&[upstream.address]).await;
    for (name, queries) in [("no-data", 1), ("no-name", 1), ("no-soa", 2), ("zero", 2), ("top-bit", 2)] {
        let (before, name) = (upstream.heard().len(), format!("{name}.test."));
        let (first, second) = (fixture.ask(&name, RecordType::A).await, fixture.ask(&name, RecordType::A).await);
        assert_eq!(first.metadata.response_code, second.metadata.response_code);
        assert!(first.authorities.iter().all(|soa| soa.ttl == 600));
        assert_eq!(upstream.heard().len() - before, queries, "{name}");
    }
}

#[tokio::test]
async fn dnssec_bits_reach_the_upstream_and_keep_their_answers_apart() {
    let upstream = Upstream::start(|query, _| {
        let dnssec_ok = query.edns.as_ref().unwrap().flags().dnssec_ok;
        let mut message = answer(query, [2 * u8::from(dnssec_ok) + u8::from(query.metadata.checking_disabled)], 300);
        message.metadata.authentic_data = true;
        vec![message]
    })
    .await;
    let fixture = Fixture::start(&[upstream.address]).await;
    for bits in [0, 1, 2, 3, 0, 1, 2, 3] {
        let mut message = with_edns(query("a.test.", RecordType::A), |edns| edns.set_dnssec_ok(bits >= 2));
        message.metadata.checking_disabled = bits % 2 == 1;
        let reply = fixture.udp(2).await.ask(&message).await;
        assert_eq!(data(&reply), [format!("192.0.2.{bits}")]);
        assert_eq!((reply.metadata.authentic_data, reply.edns.unwrap().flags().dnssec_ok), (bits >= 2, bits >= 2));
    }
    assert_eq!(upstream.heard().len(), 4);
}

#[tokio::test]
async fn simultaneous_queries_share_one_upstream_query() {
    let upstream = Upstream::silent().await;
    let fixture = Fixture::start(&[upstream.address]).await;
    let mut clients = Vec::new();
    for host in 2..22 {
        let (client, message) = (fixture.udp(host).await, query("a.test.", RecordType::A));
        client.send(&message).await;
        clients.push((client, message.metadata.id));
    }
    until("all to wait", async || fixture.metric("lookups_total{outcome=\"coalesced\"}") == 19).await;
    upstream.answer_late(0, 7).await;
    for (client, id) in clients {
        let reply = client.receive().await;
        assert_eq!((reply.metadata.id, data(&reply)), (id, vec!["192.0.2.7".into()]));
    }
    assert_eq!(upstream.heard().len(), 1);
}

#[tokio::test]
async fn upstream_queries_have_ids_and_ports_that_do_not_follow_a_pattern() {
    let upstream = Upstream::answering(1).await;
    let fixture = Fixture::start(&[upstream.address]).await;
    for number in 0..40 {
        let mut message = query(&format!("{number}.test."), RecordType::A);
        message.metadata.id = number;
        fixture.udp(2).await.ask(&message).await;
    }
    let (ids, ports): (Vec<_>, Vec<_>) =
        upstream.heard().iter().map(|(query, from)| (query.metadata.id, from.port())).unzip();
    for numbers in [ids, ports] {
        let steps: BTreeSet<_> = numbers.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
        assert!(steps.len() > 30, "{numbers:?}");
    }
}

#[tokio::test]
async fn a_reply_with_another_id_question_or_source_is_ignored() {
    let upstream = Upstream::start(|query, _| {
        let [mut id, mut name, mut kind] = [(); 3].map(|()| answer(query, [66], 300));
        id.metadata.id ^= 1;
        name.queries[0].name = Name::from_ascii("b.test.").unwrap();
        kind.queries[0].query_type = RecordType::AAAA;
        vec![id, name, kind, query.clone()]
    })
    .await;
    let fixture = Fixture::start(&[upstream.address]).await;
    let client = fixture.udp(2).await;
    client.send(&query("a.test.", RecordType::A)).await;
    until("four to be ignored", async || fixture.metric("upstream_results_total{result=\"unrelated\"}") == 4).await;
    let (asked, from) = &upstream.heard()[0];
    let stranger = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    stranger.send_to(&answer(asked, [66], 300).to_vec().unwrap(), from).await.unwrap();
    upstream.answer_late(0, 7).await;
    assert_eq!(data(&client.receive().await), ["192.0.2.7"]);
}

#[tokio::test]
async fn a_truncated_answer_is_fetched_over_tcp() {
    let upstream = Upstream::start(|query, transport| {
        let whole = answer(query, 0..200, 300);
        vec![if transport == Transport::Udp { whole.truncate() } else { whole }]
    })
    .await;
    let fixture = Fixture::start(&[upstream.address]).await;
    assert!(fixture.ask("a.test.", RecordType::A).await.metadata.truncation);
    assert_eq!(fixture.tcp(2).await.ask(&query("a.test.", RecordType::A)).await.answers.len(), 200);
    assert_eq!(upstream.heard().len(), 1);
}

#[tokio::test]
async fn an_upstream_that_rejects_edns_is_asked_without() {
    let upstream = Upstream::start(|query, _| match query.edns {
        Some(_) => vec![Message::error_msg(query.metadata.id, query.metadata.op_code, ResponseCode::FormErr)],
        None => vec![answer(query, [1], 300)],
    })
    .await;
    assert_eq!(Fixture::start(&[upstream.address]).await.look_up("a.test.").await, ["192.0.2.1"]);
}

#[tokio::test]
async fn an_upstream_that_drops_unknown_options_is_asked_again_without() {
    let upstream = Upstream::start(|query, _| {
        let is_plain = query.edns.as_ref().is_none_or(|edns| edns.options().as_ref().is_empty());
        is_plain.then(|| answer(query, [1], 300)).into_iter().collect()
    })
    .await;
    let fixture = Fixture::with(&[upstream.address], Limits { resend: SOON, ..unhurried() }).await;
    assert_eq!(fixture.look_up("a.test.").await, ["192.0.2.1"]);
}

#[tokio::test]
async fn upstreams_that_are_closed_refuse_or_fail_are_passed_over_at_once() {
    let (closed, _socket) = closed_port().await;
    let refusing = Upstream::start(|query, _| vec![reply(query, ResponseCode::Refused)]).await;
    let failing = Upstream::start(|query, _| vec![reply(query, ResponseCode::ServFail)]).await;
    let working = Upstream::answering(4).await;
    let mut fixture = Fixture::start(&[closed, refusing.address, failing.address, working.address]).await;
    assert_eq!(fixture.look_up("a.test.").await, ["192.0.2.4"]);
    assert_eq!(health(&fixture), [false, true, true, true]);
    assert_eq!(fixture.metric(&format!("upstream_up{{upstream=\"{closed}\"}}")), 0);

    fixture.edit(|config| config.upstreams.truncate(3)).await;
    assert_eq!(health(&fixture), [false, true, true]);
    assert_eq!(fixture.ask("a.test.", RecordType::A).await.metadata.response_code, ResponseCode::ServFail);
    fixture.edit(|config| config.upstreams = vec![refusing.address]).await;
    assert_eq!(fixture.ask("a.test.", RecordType::A).await.metadata.response_code, ResponseCode::Refused);
}

#[tokio::test]
async fn a_silent_upstream_is_remembered_and_asked_last() {
    let (silent, working) = (Upstream::silent().await, Upstream::answering(2).await);
    let fixture =
        Fixture::with(&[silent.address, working.address], Limits { stagger: SOON, resend: SOON, ..unhurried() }).await;
    assert_eq!(fixture.look_up("first.test.").await, ["192.0.2.2"]);
    until("the first to be down", async || health(&fixture) == [false, true]).await;
    // On a slow machine the silent one may be asked as well, but not every time.
    let mut number = 0;
    until("a query that spares it", async || {
        number += 1;
        let name = format!("{number}.test.");
        assert_eq!(fixture.look_up(&name).await, ["192.0.2.2"]);
        silent.heard().iter().all(|(query, _)| query.queries[0].name.to_ascii() != name)
    })
    .await;
}

#[tokio::test]
async fn an_upstream_that_comes_back_is_found_by_a_probe() {
    let is_back = Arc::new(AtomicBool::new(false));
    let switch = is_back.clone();
    let first = Upstream::start(move |query, _| {
        is_back.load(Ordering::SeqCst).then(|| answer(query, [1], 0)).into_iter().collect()
    })
    .await;
    let second = Upstream::start(|query, _| vec![answer(query, [2], 0)]).await;
    let limits = Limits { stagger: SOON, resend: SOON, probe: SOON, deadline: 10 * SOON, ..unhurried() };
    let fixture = Fixture::with(&[first.address, second.address], limits).await;
    until("the second to take over", async || {
        fixture.look_up("a.test.").await == ["192.0.2.2"] && !health(&fixture)[0]
    })
    .await;
    until("the attempt to end", async || fixture.metric("upstream_results_total{result=\"timed_out\"}") > 0).await;
    switch.store(true, Ordering::SeqCst);
    until("the first to be back", async || fixture.look_up("a.test.").await == ["192.0.2.1"] && health(&fixture)[0])
        .await;
}

#[tokio::test]
async fn a_lost_query_is_sent_again_and_silence_ends_in_servfail() {
    let upstream = Upstream::silent().await;
    let fixture = Fixture::with(&[upstream.address], Limits { resend: SOON, ..unhurried() }).await;
    let (answers, ()) = tokio::join!(fixture.look_up("a.test."), upstream.answer_late(1, 7));
    assert_eq!(answers, ["192.0.2.7"]);

    let fixture = Fixture::with(&[upstream.address], Limits { deadline: SOON, ..unhurried() }).await;
    assert_eq!(fixture.ask("a.test.", RecordType::A).await.metadata.response_code, ResponseCode::ServFail);
    assert_eq!(fixture.drops("upstreams_failed"), 1);
}

#[tokio::test]
async fn a_query_that_comes_back_with_our_mark_fails_without_any_timeout() {
    let mut fixture = Fixture::start(&[]).await;
    let own = fixture.address(Side::Vlan, Transport::Udp).await;
    fixture.edit(|config| config.upstreams = vec![own]).await;
    assert_eq!(fixture.ask("a.test.", RecordType::A).await.metadata.response_code, ResponseCode::ServFail);
    assert_eq!((fixture.drops("loop"), fixture.metric("queries_total{side=\"vlan\"}")), (1, 2));
}

#[tokio::test]
async fn a_loop_through_a_resolver_that_drops_our_mark_fails_with_bounded_work() {
    let mut other = Fixture::start(&[]).await;
    let limits = Limits { resend: SOON, ..unhurried() };
    let fixture = Fixture::with(&[other.address(Side::Vlan, Transport::Udp).await], limits).await;
    let own = fixture.address(Side::Vlan, Transport::Udp).await;
    other.edit(|config| config.upstreams = vec![own]).await;
    assert_eq!(fixture.ask("a.test.", RecordType::A).await.metadata.response_code, ResponseCode::ServFail);
    assert!(fixture.drops("loop") > 0 && fixture.metric("lookups_total{outcome=\"forwarded\"}") <= 2);
}

#[tokio::test]
async fn one_source_cannot_use_up_the_forwards() {
    let upstream = Upstream::start(|query, _| match query.queries[0].name.to_ascii().as_str() {
        "quick.test." => vec![answer(query, [1], 300)],
        _ => Vec::new(),
    })
    .await;
    let (forwards, waiting) = (Quota { total: 16, per_source: 4 }, Quota { total: 64, per_source: 6 });
    let fixture = Fixture::with(&[upstream.address], Limits { forwards, waiting, ..unhurried() }).await;
    let greedy = fixture.udp(3).await;
    // Four are forwarded, two more names are too many, two repeats may wait, and one more may not.
    for number in [0, 1, 2, 3, 4, 5, 0, 0, 0] {
        greedy.send(&query(&format!("{number}.test."), RecordType::A)).await;
    }
    for _ in 0..3 {
        assert_eq!(greedy.receive().await.metadata.response_code, ResponseCode::ServFail);
    }
    assert_eq!(data(&greedy.ask(&query(API, RecordType::A)).await), ["10.1.0.4"]);
    assert_eq!(fixture.drops("source_forward_limit"), 3);
    assert_eq!(fixture.look_up("quick.test.").await, ["192.0.2.1"]);
}

#[tokio::test]
async fn the_cache_stays_within_its_bytes() {
    let upstream = Upstream::answering(1).await;
    let fixture = Fixture::with(&[upstream.address], Limits { cache_bytes: 16_384, ..unhurried() }).await;
    for number in 0..200 {
        fixture.look_up(&format!("{number}.test.")).await;
    }
    assert!((15_000..=16_384).contains(&fixture.metric("cache_bytes")));
}

#[tokio::test]
async fn an_outside_name_with_our_domain_added_does_not_get_an_upstreams_wildcard() {
    let upstream = Upstream::start(|query, _| {
        let is_own_record = query.queries[0].name.to_ascii().starts_with("db.prod.");
        vec![answer(query, if is_own_record { vec![7] } else { vec![80, 81] }, 300)]
    })
    .await;
    let mut fixture = Fixture::start(&[upstream.address]).await;
    fixture.edit(|config| config.host_domain = Some("a.apps.test".parse().unwrap())).await;
    for name in ["quay.io.a.apps.test.", "Registry.Example.ORG.a.apps.test.", "quay.io.a.apps.test."] {
        let reply = fixture.ask(name, RecordType::A).await;
        assert_eq!((reply.metadata.response_code, reply.answers.len()), (ResponseCode::NXDomain, 0), "{name}");
    }
    assert_eq!(fixture.look_up("db.prod.a.apps.test.").await, ["192.0.2.7"]);
    for name in ["console.apps.a.apps.test.", "grafana.a.apps.test.", "quay.io.b.apps.test."] {
        assert_eq!(fixture.look_up(name).await, ["192.0.2.80", "192.0.2.81"], "{name}");
    }
}

#[tokio::test]
async fn with_no_wildcard_every_name_in_our_domain_passes_and_with_no_word_on_one_none_does() {
    for (probed, code) in [
        (ResponseCode::NXDomain, ResponseCode::NoError),
        (ResponseCode::Refused, ResponseCode::NoError),
        (ResponseCode::ServFail, ResponseCode::ServFail),
    ] {
        let upstream = Upstream::start(move |query, _| {
            let is_known = query.queries[0].name.to_ascii().starts_with("db.prod.");
            vec![if is_known { answer(query, [7], 300) } else { reply(query, probed) }]
        })
        .await;
        let mut fixture = Fixture::start(&[upstream.address]).await;
        fixture.edit(|config| config.host_domain = Some("a.test".parse().unwrap())).await;
        assert_eq!(fixture.ask("db.prod.a.test.", RecordType::A).await.metadata.response_code, code);
    }
}

#[tokio::test]
async fn a_wildcard_that_is_an_alias_answers_no_type_of_an_outside_name() {
    let upstream = Upstream::start(|query, _| {
        let question = &query.queries[0];
        let is_own_record = question.name.to_ascii().starts_with("db.prod.");
        let mut message = answer(query, [if is_own_record { 7 } else { 80 }], 300);
        message.answers.retain(|_| question.query_type == RecordType::A);
        let alias = RData::CNAME(CNAME(Name::from_ascii("lb.test.").unwrap()));
        message.answers.insert(0, Record::from_rdata(question.name.clone(), 300, alias));
        vec![message]
    })
    .await;
    let mut fixture = Fixture::start(&[upstream.address]).await;
    fixture.edit(|config| config.host_domain = Some("a.apps.test".parse().unwrap())).await;
    for kind in [RecordType::AAAA, RecordType::A, RecordType::HTTPS] {
        assert_eq!(fixture.ask("quay.io.a.apps.test.", kind).await.metadata.response_code, ResponseCode::NXDomain);
        assert_eq!(fixture.ask("db.prod.a.apps.test.", kind).await.metadata.response_code, ResponseCode::NoError);
    }
}
