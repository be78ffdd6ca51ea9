//! Our own negative answers, as caches and search lists need them.

use hickory_proto::{
    op::ResponseCode::{self, NXDomain, NoError, Refused},
    rr::{RData, RecordType},
};

use crate::{
    fixture::{API, Fixture, record},
    upstream::{Upstream, answer, reply},
};

const DOMAIN: &str = "hub.example.com.";

/// The code and the zone of an answer that has all that RFC 2308 asks.
async fn negative(fixture: &Fixture, name: &str, kind: RecordType) -> (ResponseCode, String) {
    let reply = fixture.ask(name, kind).await;
    assert!(reply.metadata.authoritative && reply.answers.is_empty() && reply.authorities.len() == 1, "{reply}");
    let RData::SOA(soa) = &reply.authorities[0].data else { panic!("{reply}") };
    assert_eq!((reply.authorities[0].ttl, soa.minimum), (30, 30));
    (reply.metadata.response_code, reply.authorities[0].name.to_ascii())
}

async fn add_records(fixture: &mut Fixture) {
    let names = ["mirror.example.org", "*.apps.hub.example.com", "a.b.c.hub.example.com"];
    fixture.edit(|config| config.records.extend(names.map(|name| record(name, "10.1.0.9", None)))).await;
}

#[tokio::test]
async fn with_no_upstream_our_domains_are_whole_zones_and_a_search_goes_on() {
    let mut fixture = Fixture::start(&[]).await;
    fixture.config.search_domains = vec!["corp.test".parse().unwrap()];
    add_records(&mut fixture).await;
    for (name, code, zone) in [
        ("mirror.example.org.hub.example.com.", NXDomain, DOMAIN),
        ("nobody.hub.example.com.", NXDomain, DOMAIN),
        ("x.api.hub.example.com.", NXDomain, DOMAIN),
        ("api.corp.test.", NXDomain, "corp.test."),
        ("mirror.example.org.svc.cluster.local.", NXDomain, "example.org.svc.cluster.local."),
        ("77.0.1.10.in-addr.arpa.", NXDomain, "0.1.10.in-addr.arpa."),
        (API, NoError, DOMAIN),
        (DOMAIN, NoError, DOMAIN),
        ("apps.hub.example.com.", NoError, DOMAIN),
        ("b.c.hub.example.com.", NoError, DOMAIN),
        ("mirror.example.org.", NoError, "mirror.example.org."),
        ("0.1.10.in-addr.arpa.", NoError, "0.1.10.in-addr.arpa."),
    ] {
        assert_eq!(negative(&fixture, name, RecordType::AAAA).await, (code, zone.to_owned()), "{name}");
    }
    assert_eq!(fixture.ask(DOMAIN, RecordType::SOA).await.answers[0].record_type(), RecordType::SOA);
    for name in ["www.example.org.", "77.0.2.10.in-addr.arpa."] {
        assert_eq!(fixture.ask(name, RecordType::A).await.metadata.response_code, Refused, "{name}");
    }
}

#[tokio::test]
async fn an_upstream_cannot_deny_a_name_that_has_ours_below_it() {
    let upstream = Upstream::start(|query, _| vec![reply(query, NXDomain)]).await;
    let mut fixture = Fixture::start(&[upstream.address]).await;
    add_records(&mut fixture).await;
    for name in [DOMAIN, "apps.hub.example.com.", "c.hub.example.com.", "example.org.", "1.10.in-addr.arpa."] {
        assert_eq!(negative(&fixture, name, RecordType::A).await.0, NoError, "{name}");
    }
    assert_eq!(fixture.ask("app.hub.example.com.", RecordType::A).await.metadata.response_code, NXDomain);
}

#[tokio::test]
async fn a_search_goes_on_past_an_upstream_that_refuses_or_has_a_wildcard() {
    let refusing = Upstream::start(|query, _| vec![reply(query, Refused)]).await;
    let wildcard = Upstream::start(|query, _| vec![answer(query, [80], 300)]).await;
    for upstream in [refusing, wildcard] {
        let fixture = Fixture::start(&[upstream.address]).await;
        for _ in ["fresh", "cached"] {
            assert_eq!(
                negative(&fixture, "quay.io.hub.example.com.", RecordType::A).await,
                (NXDomain, DOMAIN.to_owned())
            );
        }
    }
}

#[tokio::test]
async fn a_search_for_our_own_name_needs_no_upstream() {
    let upstream = Upstream::silent().await;
    let fixture = Fixture::start(&[upstream.address]).await;
    assert_eq!(negative(&fixture, &format!("{API}{DOMAIN}"), RecordType::A).await, (NXDomain, DOMAIN.to_owned()));
}
