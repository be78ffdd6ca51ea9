use tombolo_api::dataplane::MAX_LEASES;

use super::{client::*, fixture::*};
use crate::{
    dropped::Dropped,
    engine::{Health, INFORMS_PER_SECOND, MAX_OFFERS, MAX_WAITING, Policy},
};

const SLASH_8: u32 = (1 << 24) - 101;

#[test]
fn a_flood_of_discovers_keeps_a_bounded_number_of_offers() {
    let mut fixture = Fixture::new(config(SLASH_8));
    let highest = (0..2 * MAX_OFFERS as u32).map(|client| fixture.ask(Message::discover(client)).address()).max();
    assert_eq!((fixture.engine.offer_count(), highest), (MAX_OFFERS, Some(ip(100 + MAX_OFFERS as u32))));
}

#[test]
fn a_flood_of_discovers_does_not_tie_up_a_small_pool() {
    let mut fixture = Fixture::new(config(5));
    let known = fixture.lease(1);
    for client in 100..200 {
        fixture.send(Message::discover(client));
    }
    assert_eq!(fixture.metrics.drops(Dropped::PoolExhausted), 96);
    assert_eq!(fixture.lease(1), known);
    assert_eq!(fixture.lease_with(2, Message::retried), ip(101));
    fixture.now += 3;
    assert_eq!(fixture.lease(3), ip(102));
}

#[test]
fn only_live_leases_may_exceed_the_capacity() {
    let mut fixture = Fixture::new(config(SLASH_8));
    let checked = tombolo_api::dataplane::DhcpConfig { skip_address_check: false, ..config(SLASH_8) };
    fixture.engine.configure(Some(Policy::new(&checked, 2, 5)), fixture.now);
    assert_eq!(fixture.engine.addresses_to_check(fixture.now), [100, 101, 102, 103, 104].map(ip));
    assert_eq!([1, 2, 3].map(|client| fixture.lease(client)), [100, 101, 102].map(ip));
    assert!(!fixture.engine.is_exhausted());

    fixture.now += LEASE + 1;
    assert_eq!([4, 5, 6, 7, 8].map(|client| fixture.lease(client)), [100, 101, 102, 103, 104].map(ip));
    fixture.assert_dropped(Message::discover(9), Dropped::PoolExhausted);
    assert!(fixture.engine.is_exhausted());
}

#[test]
fn a_vast_range_holds_no_more_records_than_the_lease_limit() {
    let mut fixture = Fixture::new(config(SLASH_8));
    for client in 0..MAX_LEASES {
        assert_eq!(fixture.ask(Message::select(client, ip(100 + client * 1000))).kind(), ACK);
    }
    fixture.assert_dropped(Message::discover(MAX_LEASES), Dropped::PoolExhausted);
    fixture.assert_dropped(Message::select(MAX_LEASES, ip(101)), Dropped::PoolExhausted);
    assert_eq!(fixture.lease(7), ip(7100));

    fixture.now += LEASE + 1;
    assert_eq!(fixture.ask(Message::select(MAX_LEASES, ip(101))).kind(), ACK);
    assert_eq!(fixture.lease(MAX_LEASES + 1), ip(1100));
    assert_eq!(fixture.engine.table.len(), MAX_LEASES as usize);
}

#[test]
fn requests_that_wait_for_the_store_are_bounded_and_do_not_delay_renewals() {
    for health in [Health::Ready, Health::Syncing] {
        let mut fixture = Fixture::new(config(SLASH_8));
        let known = fixture.lease(1);
        fixture.engine.set_health(health, fixture.now);
        for client in 10..MAX_WAITING as u32 + 15 {
            Message::select(client, ip(100 + client)).deliver(&mut fixture.engine, fixture.now);
        }
        assert_eq!((fixture.engine.queued(), fixture.metrics.drops(Dropped::Backlog)), (MAX_WAITING, 5));
        Message::renew(1, known).deliver(&mut fixture.engine, fixture.now);
        assert_eq!(Answer::new(fixture.engine.outbox.pop().unwrap()).summary(), (ACK, known));
    }
}

#[test]
fn a_card_that_declines_everything_ties_up_only_its_share() {
    let mut fixture = Fixture::new(config(12));
    for _ in 0..40 {
        let address = fixture.lease(1);
        fixture.send(Message::decline(1, address));
        fixture.now += 1;
    }
    assert_eq!(fixture.engine.pool_use().unwrap().used, 3);
}

#[test]
fn informs_are_answered_at_a_bounded_rate() {
    let mut fixture = Fixture::new(config(1));
    for host in 0..INFORMS_PER_SECOND {
        fixture.ask(Message::inform(1, ip(200 + host)));
    }
    fixture.assert_dropped(Message::inform(1, ip(9)), Dropped::RateLimited);
    fixture.now += 1;
    assert_eq!(fixture.ask(Message::inform(1, ip(9))).kind(), ACK);
}
