//! What the fuzz targets and the property tests run on arbitrary bytes. Each function panics if it finds a fault.

use std::{
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use ipnet::IpNet;
use tombolo_api::{
    dataplane::{Boot, DhcpConfig, Firmware, RawOption, Reservation},
    value::{AddressRange, Duid, Family, Mac},
};

use crate::{
    Metrics,
    engine::{Engine, Health, Policy},
    lease::{Record, Time, digest},
    store::{journal, shard},
    wire::v6::{Message, server_id},
};

/// Separates the packets in the input of [`packets`] and [`packets6`].
pub const SEPARATOR: [u8; 4] = *b"NEXT";

/// Feeds DHCPv4 packets to a server with a small pool, a few seconds apart.
pub fn packets(input: &[u8]) {
    serve(Family::Ipv4, input, |engine, packet, now| {
        engine.receive_v4(packet, now);
        engine.commit(&engine.tickets(), now);
        assert!(engine.outbox.iter().all(|reply| (300..=1472).contains(&reply.bytes.len())));
    });
}

/// The same for DHCPv6. A byte before each packet gives its card, and whether it is a unicast and is meant for us.
pub fn packets6(input: &[u8]) {
    serve(Family::Ipv6, input, |engine, packet, now| {
        let Some((&flags, packet)) = packet.split_first() else { return };
        let sender = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, (flags & 3).into());
        let Ok(mut message) = Message::parse(packet, sender, flags & 0xf0 != 0xf0) else { return };
        // A fuzzer would never find our DUID.
        if let Some(id) = message.server_id.as_mut().filter(|_| flags & 12 != 12) {
            *id = Duid::new(&server_id(address6(2))).unwrap_or(id.clone());
        }
        let (card, wanted) = (message.card.unwrap_or(Mac([2, 0, 0, 0, 0, flags & 3])), message.ias.len());
        engine.receive_v6(message, card, now);
        engine.commit(&engine.tickets(), now);
        // Each IA may be sent back with 8 ended addresses, and each relay's Interface-Id too.
        assert!(engine.outbox.iter().all(|reply| reply.bytes.len() <= 3000 + 350 * wanted));
    });
}

fn address6(host: u8) -> Ipv6Addr {
    Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, host.into())
}

fn serve(family: Family, mut input: &[u8], receive: impl Fn(&mut Engine, &[u8], Time)) {
    let address = |host: u8| family.pick(IpAddr::from([192, 0, 2, host]), address6(host).into());
    let files = [(Firmware::Bios, "undionly.kpxe"), (Firmware::HttpX64, "http://boot/a.efi"), (Firmware::Ipxe, "a")];
    let reserve = |mac, duid, host| Reservation {
        mac,
        duid,
        ip: address(host),
        hostname: "db".parse().ok(),
        boot: Boot::default(),
    };
    let config = DhcpConfig {
        skip_address_check: true,
        server: address(2),
        subnet: IpNet::new(address(0), family.pick(24, 64)).unwrap_or_default(),
        gateway: Some(address(1)),
        range: AddressRange { start: address(100), end: address(102) },
        lease_time: Duration::from_secs(10),
        mtu: None,
        dns_servers: vec![address(3)],
        domain: None,
        search_domains: Vec::new(),
        ntp_servers: Vec::new(),
        routes: Vec::new(),
        options: vec![RawOption { code: 224, data: vec![7; 300] }],
        reservations: vec![reserve(Some(Mac([2, 0, 0, 0, 0, 1])), None, 50), reserve(None, Duid::new(b"own"), 51)],
        known_only: false,
        boot: Boot { server: Some(address(9)), files: files.map(|(firmware, file)| (firmware, file.into())).into() },
    };
    let mut now = 1000;
    let mut engine = Engine::new(Vec::new(), Metrics::default(), now);
    engine.configure(Some(Policy::new(&config, 3, 4)), now);
    engine.set_active(true, now);
    engine.set_complete();
    engine.set_health(Health::Ready, now);
    while !input.is_empty() {
        let length = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR).unwrap_or(input.len());
        receive(&mut engine, input.get(..length).unwrap_or_default(), now);
        assert!(engine.outbox.drain(..).count() <= 1, "one packet got several replies");
        assert!(engine.records().all(|it| engine.policy().is_some_and(|policy| policy.gives_out(it.address))));
        input = input.get(length + SEPARATOR.len()..).unwrap_or_default();
        now += 3;
    }
}

/// Reads a journal, and the records that a frame would carry, in each format.
pub fn journal(input: &[u8]) {
    for family in Family::ALL {
        if let Ok(contents) = journal::decode(input, family) {
            assert!(contents.torn < input.len());
            assert!(contents.records.is_sorted_by(|a, b| a.address < b.address), "an address has two records");
        }
        if let Some(records) = Record::decode_all(input, family) {
            assert_eq!(Record::decode_all(&journal::payload(&records), family), Some(records));
        }
    }
}

/// Reads a ledger shard, as it is and with the right checksum added, which a fuzzer would never find.
pub fn shard(input: &[u8]) {
    for bytes in [input, &[input, &digest(input)].concat()] {
        if let shard::Content::Leases(header, records) = shard::decode(bytes) {
            assert_eq!(shard::decode(&shard::encode(header, &records)), shard::Content::Leases(header, records));
        }
    }
}
