use std::net::IpAddr;

use tombolo_api::{dataplane::Machine, value::ObjectKey};

use super::{client::*, fixture::*, simulation::Simulation};
use crate::{dropped::Dropped, engine::Engine};

pub fn vm(name: &str, card: impl Into<Option<u32>>) -> Machine {
    Machine {
        vm: ObjectKey::new("guests", name),
        interface: "vlan".into(),
        mac: card.into().map(mac),
        hostname: name.parse().ok(),
        cluster: None,
        addresses: Default::default(),
    }
}

fn fixture(size: u32, machines: &[Machine]) -> Fixture {
    let mut fixture = Fixture::new(config(size));
    fixture.list(machines);
    fixture
}

fn list(simulation: &mut Simulation, machines: &[Machine]) {
    simulation.machines = machines.into();
    simulation.reload(|_, _| {});
}

fn replace_pod(simulation: &mut Simulation) {
    simulation.restart(0, false);
    simulation.pods[0].set_active(true);
}

fn leases(engine: &Engine, name: &str) -> Vec<IpAddr> {
    engine.table.hosts.leases_of([&vm(name, None)]).into_iter().map(|(address, _)| address).collect()
}

fn cloned(message: Message) -> Message {
    message.identified(b"\xff\0\0\0\x01duid")
}

#[test]
fn an_address_follows_its_machine_to_a_new_card() {
    let mut fixture = fixture(9, &[vm("a", 1)]);
    let address = fixture.lease(1);
    fixture.list(&[vm("a", None)]);
    fixture.list(&[vm("a", 2)]);
    assert_eq!(fixture.lease_with(2, cloned), address);
    assert_eq!(fixture.engine.table.hosts.holders(), [(address, mac(2))].into());
    fixture.assert_refused(Message::renew(1, address), "the address is in use");
}

#[test]
fn clones_and_the_interfaces_of_one_machine_get_an_address_each() {
    let mut fixture = fixture(9, &[vm("a", 1), vm("b", 2), Machine { interface: "second".into(), ..vm("a", 3) }]);
    assert_eq!([1, 2, 3].map(|card| fixture.lease_with(card, cloned)), [ip(100), ip(101), ip(102)]);
    fixture.reload(|_| {});
    assert_eq!(fixture.engine.table.hosts.snapshot(), [("a".into(), ip(100)), ("b".into(), ip(101))]);
}

#[test]
fn a_machine_that_is_briefly_listed_with_no_card_still_renews() {
    let mut fixture = fixture(9, &[vm("a", 1)]);
    let address = fixture.lease(1);
    fixture.list(&[vm("a", None)]);
    assert_eq!(fixture.ask(Message::renew(1, address)).summary(), (ACK, address));
    assert_eq!(leases(&fixture.engine, "a"), [address]);
}

#[test]
fn a_card_that_goes_to_another_machine_does_not_take_the_address_along() {
    let mut fixture = fixture(9, &[vm("a", 1)]);
    fixture.lease(1);
    fixture.list(&[vm("a", 2), vm("b", 1)]);
    assert_eq!([fixture.lease(1), fixture.lease(2)], [ip(101), ip(100)]);
}

#[test]
fn a_stopped_machines_address_is_given_away_last() {
    let mut fixture = fixture(2, &[vm("a", 1)]);
    let (own, other) = (fixture.lease(1), fixture.lease(5));
    fixture.send(Message::release(1, own));
    fixture.list(&[vm("a", None)]);
    fixture.now += 2 * LEASE;
    assert_eq!(fixture.lease(6), other);
    fixture.list(&[vm("a", 2)]);
    assert_eq!(fixture.lease(2), own);

    fixture.send(Message::release(2, own));
    assert_eq!(fixture.lease(7), own);
    fixture.assert_dropped(Message::discover(2), Dropped::PoolExhausted);
}

#[test]
fn a_new_pod_gives_back_an_address_that_was_held_or_released_or_ran_out() {
    let mut simulation = Simulation::new(config(9), 1, 1);
    list(&mut simulation, &[vm("a", 1), vm("b", 2), vm("c", 3)]);
    let addresses = [1, 2, 3].map(|card| simulation.lease(0, card));
    simulation.ask(0, Message::release(1, ip(100)));
    simulation.skip(std::time::Duration::from_secs(LEASE - 60));
    simulation.ask(0, Message::renew(3, ip(102)));
    simulation.run(70);
    assert_eq!(simulation.pods[0].context.engine.lock().table.live_count(), 1);
    simulation.machines = vec![vm("a", 11), vm("b", 12), vm("c", 13)];
    replace_pod(&mut simulation);
    assert_eq!(simulation.lease(0, 9), Some(ip(103)));
    assert_eq!([11, 12, 13].map(|card| simulation.lease(0, card)), addresses);
}

#[test]
fn a_lease_from_before_the_listing_becomes_the_machines() {
    let mut fixture = fixture(9, &[]);
    let address = fixture.lease_with(1, cloned);
    let changes = fixture.engine.table.hosts.changes();
    fixture.list(&[Machine { hostname: None, ..vm("a", 1) }]);
    assert!(changes.has_changed().unwrap());
    assert_eq!(leases(&fixture.engine, "a"), [address]);
    assert_eq!(fixture.ask(cloned(Message::renew(1, address))).summary(), (ACK, address));
    fixture.list(&[vm("a", 2)]);
    assert_eq!(fixture.lease(2), address);
    assert_eq!(fixture.engine.records().count(), 1);
}

#[test]
fn a_machine_that_restarts_with_a_new_card_before_it_is_listed_soon_has_its_address_again() {
    for list_says in [vm("a", None), vm("a", 1)] {
        let mut fixture = fixture(9, &[vm("a", 1)]);
        let own = fixture.lease(1);
        fixture.list(&[list_says]);
        let interim = fixture.ask(Message::discover(2)).address();
        assert_eq!(fixture.ask(Message::select(2, interim)).seconds(), Some(60));
        fixture.list(&[vm("a", 2)]);
        fixture.assert_refused(Message::renew(2, interim), "the address is in use");
        assert_eq!(fixture.lease(2), own);
        assert_eq!(fixture.engine.table.hosts.holders(), [(own, mac(2))].into());
        assert_eq!(fixture.engine.table.hosts.snapshot(), [("a".into(), own)]);
    }
}

#[test]
fn a_machine_whose_new_card_is_listed_between_the_offer_and_the_request_keeps_its_address() {
    let mut fixture = fixture(9, &[vm("a", 1)]);
    let own = fixture.lease(1);
    fixture.list(&[vm("a", None)]);
    let offered = fixture.ask(Message::discover(2)).address();
    fixture.list(&[vm("a", 2)]);
    fixture.ask(Message::select(2, offered));
    assert_eq!(fixture.lease(2), own);
    assert_eq!(fixture.engine.table.hosts.holders(), [(own, mac(2))].into());
}

#[test]
fn a_machine_that_restarts_with_its_old_card_before_it_is_listed_keeps_only_the_lease_that_it_uses() {
    let mut fixture = fixture(9, &[vm("a", 1)]);
    fixture.lease(1);
    fixture.list(&[vm("a", None)]);
    fixture.now += 30;
    let address = fixture.lease(1);
    fixture.list(&[vm("a", 1)]);
    assert_eq!(fixture.ask(Message::renew(1, address)).summary(), (ACK, address));
    assert_eq!(fixture.engine.table.hosts.holders(), [(address, mac(1))].into());
}

#[test]
fn a_lease_that_is_being_written_as_its_machine_is_listed_is_the_machines() {
    let mut fixture = fixture(9, &[]);
    Message::select(1, ip(100)).deliver(&mut fixture.engine, fixture.now);
    fixture.list(&[vm("a", 1)]);
    fixture.engine.commit(&fixture.engine.tickets(), fixture.now);
    assert_eq!(Answer::new(fixture.engine.outbox.remove(0)).summary(), (ACK, ip(100)));
    assert_eq!(leases(&fixture.engine, "a"), [ip(100)]);
}

#[test]
fn a_stored_lease_is_adopted_by_a_new_pod_and_soon_written() {
    let mut simulation = Simulation::new(config(9), 1, 1);
    let address = simulation.lease(0, 1).unwrap();
    simulation.machines = vec![vm("a", 1)];
    replace_pod(&mut simulation);
    assert_eq!(simulation.ask(0, Message::renew(1, address)), Some((ACK, address)));
    let second = simulation.lease(0, 3);
    list(&mut simulation, &[vm("a", 1), vm("b", 3)]);
    simulation.run(4);
    simulation.machines = vec![vm("a", 2), vm("b", 4)];
    replace_pod(&mut simulation);
    assert_eq!([2, 4].map(|card| simulation.lease(0, card)), [Some(address), second]);
}

#[test]
fn a_new_card_is_written_before_its_ack() {
    let mut simulation = Simulation::new(config(9), 1, 1);
    let address = simulation.lease(0, 1).unwrap();
    list(&mut simulation, &[vm("a", 1)]);
    list(&mut simulation, &[vm("a", 2)]);
    assert_eq!(simulation.lease(0, 2), Some(address));
    replace_pod(&mut simulation);
    assert_eq!(simulation.ask(0, Message::renew(2, address)), Some((ACK, address)));
}

#[test]
fn a_reservation_wins_over_a_machines_address_and_name() {
    let mut fixture = fixture(9, &[vm("a", 1), vm("db", 2)]);
    let first = fixture.lease(1);
    fixture.reload(|config| config.reservations = vec![reserve(1, ip(50), Some("db"))]);
    fixture.assert_refused(Message::renew(1, first), "the address is no longer one that this client may have");
    fixture.lease(2);
    assert_eq!(fixture.lease(1), ip(50));
    assert_eq!(fixture.ask(Message::renew(1, ip(50))).name().unwrap(), b"db");
    assert_eq!(fixture.engine.table.hosts.snapshot(), [("db".into(), ip(50))]);
    assert_eq!(leases(&fixture.engine, "a"), [ip(50)]);
}

#[test]
fn a_machine_has_its_own_name_and_no_stranger_does() {
    let mut fixture = fixture(9, &[]);
    let named = |message: Message| message.named(b"a");
    let squatter = fixture.lease_with(5, named);
    fixture.list(&[vm("a", None)]);
    fixture.ask(named(Message::renew(5, squatter)));
    fixture.lease_with(6, named);
    assert_eq!(fixture.engine.table.hosts.snapshot(), []);

    fixture.list(&[vm("a", 1)]);
    assert_eq!(fixture.ask(Message::discover(1)).name().unwrap(), b"a");
    let address = fixture.lease_with(1, |message| message.named(b"other"));
    assert_eq!(fixture.engine.table.hosts.snapshot(), [("a".into(), address)]);
}

#[test]
fn no_client_identifier_stands_for_a_machine() {
    let mut fixture = fixture(9, &[vm("a", 1)]);
    let address = fixture.lease(1);
    assert_ne!(fixture.lease_with(5, |message| message.identified(b"guests/a/vlan")), address);
}

#[test]
fn only_leaving_the_list_frees_a_lease() {
    let mut fixture = fixture(2, &[vm("a", 1), vm("b", 2)]);
    let (address, _) = (fixture.lease(1), fixture.lease(2));
    fixture.reload(|config| config.mtu = Some(1400));
    fixture.engine.configure(None, fixture.now);
    fixture.list(&[vm("a", None), vm("b", 2)]);
    fixture.assert_dropped(Message::discover(5), Dropped::PoolExhausted);
    fixture.list(&[vm("b", 2)]);
    assert_eq!(fixture.engine.table.hosts.address_of("a"), None);
    assert_eq!(fixture.lease(5), address);
    fixture.assert_dropped(Message::discover(6), Dropped::PoolExhausted);
}

#[test]
fn a_first_list_that_lacks_a_machine_frees_nothing() {
    for keep_dir in [true, false] {
        let mut simulation = Simulation::new(config(1), 1, 1);
        list(&mut simulation, &[vm("a", 1)]);
        let address = simulation.lease(0, 1).unwrap();
        simulation.machines = vec![vm("b", 2)];
        simulation.restart(0, keep_dir);
        simulation.pods[0].set_active(true);
        assert_eq!(simulation.lease(0, 2), None);
        list(&mut simulation, &[vm("a", 1), vm("b", 2)]);
        assert_eq!(simulation.ask(0, Message::renew(1, address)), Some((ACK, address)));
    }
}

#[test]
fn a_machine_that_leaves_before_the_ledger_is_read_is_freed_afterwards() {
    let mut simulation = Simulation::new(config(1), 1, 1);
    list(&mut simulation, &[vm("a", 1)]);
    simulation.lease(0, 1).unwrap();
    replace_pod(&mut simulation);
    list(&mut simulation, &[]);
    assert_eq!(simulation.lease(0, 5), Some(ip(100)));
}

#[test]
fn a_standby_knows_the_machines_leases_and_frees_what_its_peer_did_not() {
    let mut simulation = Simulation::new(config(2), 1, 2);
    list(&mut simulation, &[vm("a", 1), vm("b", 2)]);
    let (first, second) = (simulation.lease(0, 1), simulation.lease(0, 2));
    simulation.run(3);
    assert_eq!(leases(&simulation.pods[1].context.engine.lock(), "a"), [first.unwrap()]);
    simulation.pods[0].set_active(false);
    list(&mut simulation, &[vm("a", 3)]);
    simulation.run(3);
    simulation.pods[1].set_active(true);
    assert_eq!([5, 3].map(|card| simulation.lease(1, card)), [second, first]);
}

#[test]
fn known_only_ignores_every_card_that_is_neither_listed_nor_reserved() {
    let mut fixture = fixture(9, &[vm("a", 1)]);
    let held = fixture.lease(5);
    fixture.reload(|config| (config.known_only, config.reservations) = (true, vec![reserve(2, ip(50), None)]));
    assert_eq!([fixture.lease(1), fixture.lease(2)], [ip(101), ip(50)]);
    for message in [Message::renew, Message::select, Message::reboot, Message::inform, Message::decline] {
        fixture.assert_dropped(message(5, held), Dropped::Stranger);
    }
    fixture.assert_dropped(Message::discover(6), Dropped::Stranger);
    fixture.list(&[vm("a", 1), vm("b", 6)]);
    assert_eq!(fixture.lease(6), ip(102));
}
