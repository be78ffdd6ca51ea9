use hickory_proto::{
    op::ResponseCode,
    rr::{Name, RData, Record, RecordType, rdata::PTR},
};
use tombolo_dns::Host;

use crate::{
    fixture::{API, Fixture, data, host, record},
    upstream::{Upstream, closed_port, reply},
};

#[tokio::test]
async fn an_address_has_the_name_of_its_reservation_record_lease_or_upstream() {
    let upstream = Upstream::start(|query, _| {
        let name = &query.queries[0].name;
        if !["7.", "9."].iter().any(|known| name.to_ascii().starts_with(known)) {
            return vec![reply(query, ResponseCode::NXDomain)];
        }
        let mut message = reply(query, ResponseCode::NoError);
        message.add_answer(Record::from_rdata(
            name.clone(),
            300,
            RData::PTR(PTR(Name::from_ascii("site.test.").unwrap())),
        ));
        vec![message]
    })
    .await;
    let mut fixture = Fixture::start(&[upstream.address]).await;
    let records = [
        ("*.apps.test", "10.1.0.9"),
        ("static.test", "10.1.0.9"),
        ("second.test", "10.1.0.9"),
        ("other.test", "10.1.0.20"),
        ("far.test", "10.2.0.8"),
        ("known.test", "10.2.0.7"),
    ];
    fixture.edit(|config| config.records.extend(records.map(|(name, address)| record(name, address, None)))).await;
    fixture.dns.set_hosts([host("chosen", 9), Host { reserved: true, ..host("db", 20) }]);
    for (reversed, name) in [
        ("4.0.1", API),
        ("9.0.1", "static.test."),
        ("20.0.1", "db.hub.example.com."),
        ("7.0.1", "site.test."),
        ("8.0.2", "far.test."),
        ("7.0.2", "site.test."),
    ] {
        assert_eq!(
            data(&fixture.ask(&format!("{reversed}.10.in-addr.arpa."), RecordType::PTR).await),
            [name],
            "{reversed}"
        );
    }
}

#[tokio::test]
async fn an_unknown_address_in_the_subnet_has_no_name_when_no_upstream_answers() {
    let (closed, _socket) = closed_port().await;
    let refusing = Upstream::start(|query, _| vec![reply(query, ResponseCode::Refused)]).await;
    for upstream in [closed, refusing.address] {
        let fixture = Fixture::start(&[upstream]).await;
        for _ in ["fresh", "cached"] {
            let reply = fixture.ask("7.0.1.10.in-addr.arpa.", RecordType::PTR).await;
            assert_eq!((reply.metadata.response_code, reply.authorities.len()), (ResponseCode::NXDomain, 1));
        }
    }
}
