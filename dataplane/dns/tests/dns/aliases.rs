//! An upstream's answers that lead to one of our names.

use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{Name, RData, Record, RecordType, rdata::MX},
};
use tombolo_dns::{Side, Transport};

use crate::{
    fixture::{API, Fixture, Udp, data, host, query, record, with_edns},
    upstream::{Upstream, address, alias, reply, soa},
};

const WWW: &str = "www.test.";

/// Gives `WWW` these records, whatever the type, and has no other name.
async fn upstream(code: ResponseCode, records: Vec<Record>) -> Upstream {
    Upstream::start(move |query, _| {
        let is_known = query.queries[0].name.to_ascii() == WWW;
        let mut message = reply(query, if is_known { code } else { ResponseCode::NXDomain });
        message.metadata.authentic_data = true;
        message.add_answers(records.iter().filter(|_| is_known).cloned()).add_authority(soa(300, 300));
        vec![message]
    })
    .await
}

fn chain(message: &Message) -> Vec<String> {
    assert_eq!(message.metadata.response_code, ResponseCode::NoError);
    message.answers.iter().map(|record| format!("{} {}", record.name, record.data).to_lowercase()).collect()
}

#[tokio::test]
async fn a_chain_ends_at_our_name_with_our_address_for_that_side_whatever_the_upstream_has() {
    let to_api = vec![alias("lb.test.", "API.hub.example.com."), alias(WWW, "lb.test.")];
    let beyond = [to_api.clone(), vec![alias(API, "far.test."), address("far.test.", 1)]].concat();
    for (code, records) in [(ResponseCode::NoError, beyond), (ResponseCode::NXDomain, to_api)] {
        let upstream = upstream(code, records).await;
        let fixture = Fixture::start(&[upstream.address]).await;
        let pod = Udp::to(fixture.address(Side::PodNetwork, Transport::Udp).await, 2).await;
        let ask = query(WWW, RecordType::A);
        let links = [format!("{WWW} lb.test."), format!("lb.test. {API}")];
        let ending = |address| [&links[..], &[format!("{API} {address}")]].concat();

        assert_eq!(chain(&fixture.ask(WWW, RecordType::A).await), ending("10.1.0.4"));
        assert_eq!(chain(&pod.ask(&ask).await), ending("172.30.0.9"));
        assert_eq!(chain(&fixture.tcp(2).await.ask(&ask).await), ending("10.1.0.4"));
        assert_eq!(upstream.heard().len(), 1);

        let other =
            fixture.tcp(2).await.ask(&with_edns(query(WWW, RecordType::AAAA), |it| it.set_dnssec_ok(true))).await;
        assert_eq!(chain(&other), links);
        assert!(!other.metadata.authentic_data && other.authorities.len() == 1);
        assert_eq!(other.authorities[0].name.to_ascii(), "hub.example.com.");
    }
}

#[tokio::test]
async fn a_cached_alias_follows_edits_of_the_records() {
    let upstream = upstream(ResponseCode::NoError, vec![alias(WWW, "a.b.test."), address("a.b.test.", 1)]).await;
    let mut fixture = Fixture::start(&[upstream.address]).await;
    assert_eq!(fixture.look_up(WWW).await, ["a.b.test.", "192.0.2.1"]);
    fixture.edit(|config| config.records = vec![record("*.b.test", "10.1.0.7", None)]).await;
    assert_eq!(fixture.look_up(WWW).await, ["a.b.test.", "10.1.0.7"]);
    let pod = Udp::to(fixture.address(Side::PodNetwork, Transport::Udp).await, 2).await;
    assert_eq!(pod.ask(&query(WWW, RecordType::A)).await.metadata.response_code, ResponseCode::ServFail);
    fixture.edit(|config| config.records.clear()).await;
    assert_eq!(fixture.look_up(WWW).await, ["a.b.test.", "192.0.2.1"]);
    assert_eq!(upstream.heard().len(), 1);
}

#[tokio::test]
async fn an_alias_leads_to_a_leased_host() {
    const WORKER: &str = "worker.hub.example.com.";
    let upstream = upstream(ResponseCode::NXDomain, vec![alias(WWW, WORKER)]).await;
    let fixture = Fixture::start(&[upstream.address]).await;
    fixture.dns.set_hosts([host("worker", 130)]);
    assert_eq!(fixture.look_up(WORKER).await, ["10.1.0.130"]);
    assert_eq!(fixture.look_up(WWW).await, [WORKER, "10.1.0.130"]);
}

#[tokio::test]
async fn a_chain_too_long_for_udp_is_truncated_and_one_that_loops_is_passed_on() {
    let upstream = upstream(ResponseCode::NoError, vec![alias(WWW, "a.test."), alias("a.test.", WWW)]).await;
    let mut fixture = Fixture::start(&[upstream.address]).await;
    assert_eq!(fixture.look_up(WWW).await, ["a.test.", WWW]);
    fixture
        .edit(|config| config.records = (0..40).map(|n| record("a.test", &format!("10.1.0.{n}"), None)).collect())
        .await;
    assert!(fixture.ask(WWW, RecordType::A).await.metadata.truncation);
    assert_eq!(fixture.tcp(2).await.ask(&query(WWW, RecordType::A)).await.answers.len(), 41);
}

#[tokio::test]
async fn an_upstreams_address_for_our_name_is_not_passed_on_as_an_additional_record() {
    let upstream = Upstream::start(|query, _| {
        let exchange = RData::MX(MX::new(1, Name::from_ascii("mail.test.").unwrap()));
        let mut message = reply(query, ResponseCode::NoError);
        message.add_answer(Record::from_rdata(query.queries[0].name.clone(), 300, exchange));
        message.add_additional(address("mail.test.", 1));
        vec![message]
    })
    .await;
    let mut fixture = Fixture::start(&[upstream.address]).await;
    assert_eq!(fixture.ask(WWW, RecordType::MX).await.additionals.len(), 1);
    fixture.edit(|config| config.records = vec![record("mail.test", "10.1.0.7", None)]).await;
    let reply = fixture.ask(WWW, RecordType::MX).await;
    assert_eq!((data(&reply), reply.additionals.len()), (vec!["1 mail.test.".to_owned()], 0));
}

#[tokio::test]
async fn a_wildcard_that_is_an_alias_of_our_name_answers_no_outside_name() {
    let upstream = Upstream::start(|query, _| {
        let mut message = reply(query, ResponseCode::NXDomain);
        message.add_answer(alias(&query.queries[0].name.to_ascii(), API));
        vec![message]
    })
    .await;
    let fixture = Fixture::start(&[upstream.address]).await;
    assert_eq!(fixture.look_up("grafana.hub.example.com.").await, [API, "10.1.0.4"]);
    for kind in [RecordType::A, RecordType::AAAA] {
        let reply = fixture.ask("quay.io.hub.example.com.", kind).await;
        assert_eq!((reply.metadata.response_code, reply.answers.len()), (ResponseCode::NXDomain, 0));
    }
}
