//! Upstreams that behave badly, but from which glibc would still get an address.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{Name, RData, Record, RecordType, rdata::NS},
};
use tombolo_dns::{Limits, Transport};

use crate::{
    fixture::{Fixture, unhurried, until},
    upstream::{Upstream, answer, reply},
};

const SOON: Duration = Duration::from_millis(20);
const NAME: &str = "a.test.";

type Script = fn(&Message, Transport) -> Vec<Message>;

fn lame(query: &Message, _: Transport) -> Vec<Message> {
    let mut message = reply(query, ResponseCode::NoError);
    message.metadata.recursion_available = false;
    vec![message]
}

fn referral(query: &Message, transport: Transport) -> Vec<Message> {
    let mut messages = lame(query, transport);
    messages[0].add_authority(Record::from_rdata(Name::root(), 300, RData::NS(NS(Name::from_ascii("ns.").unwrap()))));
    messages
}

fn bare(query: &Message, code: ResponseCode) -> Vec<Message> {
    vec![Message::error_msg(query.metadata.id, query.metadata.op_code, code)]
}

const FAILURES: [Script; 8] = [
    lame,
    referral,
    |query, _| vec![reply(query, ResponseCode::ServFail)],
    |query, _| vec![reply(query, ResponseCode::NotImp)],
    |query, _| bare(query, ResponseCode::Refused),
    |query, _| bare(query, ResponseCode::FormErr),
    |query, _| vec![reply(query, ResponseCode::YXDomain)],
    |query, transport| (transport == Transport::Udp).then(|| answer(query, [66], 300).truncate()).into_iter().collect(),
];

async fn denying() -> Upstream {
    Upstream::start(|query, _| vec![reply(query, ResponseCode::NXDomain)]).await
}

#[tokio::test]
async fn any_failure_leads_to_the_next_upstream() {
    for (case, script) in FAILURES.into_iter().enumerate() {
        let (bad, good) = (Upstream::start(script).await, Upstream::answering(1).await);
        assert_eq!(Fixture::start(&[bad.address, good.address]).await.look_up(NAME).await, ["192.0.2.1"], "{case}");
    }
}

#[tokio::test]
async fn a_failure_with_edns_and_one_more_without_are_both_retried() {
    let denial: Script = |query, _| {
        let mut message = reply(query, ResponseCode::NXDomain);
        message.edns = None;
        vec![message]
    };
    for (case, script) in FAILURES.into_iter().chain([denial]).enumerate() {
        let plain = AtomicUsize::new(usize::from(case == FAILURES.len()));
        let upstream = Upstream::start(move |query, transport| {
            let is_plain = query.edns.is_none() && transport == Transport::Udp;
            let works = is_plain && plain.fetch_add(1, Ordering::SeqCst) > 0;
            if works { vec![answer(query, [1], 300)] } else { script(query, transport) }
        })
        .await;
        let public = denying().await;
        assert_eq!(
            Fixture::start(&[upstream.address, public.address]).await.look_up(NAME).await,
            ["192.0.2.1"],
            "{case}"
        );
    }
}

#[tokio::test]
async fn with_nothing_better_an_empty_answer_is_passed_on_but_a_referral_is_not() {
    for (script, code) in [(lame as Script, ResponseCode::NoError), (referral, ResponseCode::ServFail)] {
        let upstream = Upstream::start(script).await;
        assert_eq!(
            Fixture::start(&[upstream.address]).await.ask(NAME, RecordType::A).await.metadata.response_code,
            code
        );
    }
}

#[tokio::test]
async fn an_upstream_that_drops_edns_is_asked_without_from_then_on() {
    let upstream =
        Upstream::start(|query, _| query.edns.is_none().then(|| answer(query, [1], 300)).into_iter().collect()).await;
    let fixture = Fixture::with(&[upstream.address], Limits { resend: SOON, ..unhurried() }).await;
    for name in [NAME, "b.test."] {
        assert_eq!(fixture.look_up(name).await, ["192.0.2.1"]);
    }
    assert_eq!(upstream.heard().iter().filter(|(query, _)| query.edns.is_some()).count(), 2);
}

#[tokio::test]
async fn a_slow_upstreams_address_beats_a_later_ones_denial_but_a_silent_one_is_given_up() {
    let (slow, public) = (Upstream::silent().await, denying().await);
    let limits = Limits { stagger: SOON, resend: SOON, ..unhurried() };
    let fixture = Fixture::with(&[slow.address, public.address], limits).await;
    let late = async {
        until("the denial", async || fixture.metric("upstream_results_total{result=\"answered\"}") == 1).await;
        slow.answer_late(0, 7).await;
    };
    assert_eq!(tokio::join!(fixture.look_up(NAME), late).0, ["192.0.2.7"]);

    let fixture = Fixture::with(&[slow.address, public.address], Limits { negative_hold: SOON, ..limits }).await;
    assert_eq!(fixture.ask(NAME, RecordType::A).await.metadata.response_code, ResponseCode::NXDomain);
}

#[tokio::test]
async fn an_answer_is_taken_despite_flaws_that_a_stub_resolver_overlooks() {
    let flaws: [fn(&mut Vec<u8>); 5] = [
        |bytes| bytes[13..19].make_ascii_uppercase(),
        |bytes| bytes[2] &= 0x7f,
        |bytes| (bytes[9], bytes[11]) = (3, 9),
        |bytes| bytes.truncate(bytes.len() - 3),
        |bytes| bytes.resize(9000, 0xff),
    ];
    for (case, flaw) in flaws.into_iter().enumerate() {
        let upstream = Upstream::silent().await;
        let fixture = Fixture::start(&[upstream.address]).await;
        let flawed = async {
            until("the query", async || !upstream.heard().is_empty()).await;
            let mut bytes = answer(&upstream.heard()[0].0, [1], 300).to_vec().unwrap();
            flaw(&mut bytes);
            upstream.send(0, &bytes).await;
        };
        assert_eq!(tokio::join!(fixture.look_up(NAME), flawed).0, ["192.0.2.1"], "{case}");
    }
}

#[tokio::test]
async fn over_tcp_a_stray_message_is_skipped_and_the_truncation_bit_ignored() {
    let upstream = Upstream::start(|query, _| {
        let (mut stray, mut real) = (answer(query, [66], 300), answer(query, [1], 300));
        stray.metadata.id ^= 1;
        real.metadata.truncation = true;
        vec![stray, real]
    })
    .await;
    assert_eq!(Fixture::start(&[upstream.address]).await.look_up(NAME).await, ["192.0.2.1"]);
}
