use std::{collections::BTreeSet, time::Duration};

use super::{client::*, rig::*, world::*};
use crate::{
    Blob,
    engine::Health,
    lease::digest,
    store::shard::{self, Content},
};

const SHORT: u64 = 60;

fn world(size: u32, shards: usize, pods: usize) -> World {
    let config = tombolo_api::dataplane::DhcpConfig { lease_time: Duration::from_secs(SHORT), ..config(size) };
    World::new(config, shards, pods)
}

fn restart(world: &mut World, keep_dir: bool) {
    world.restart(0, keep_dir);
    world.pods[0].set_active(true);
}

fn stored(world: &World) -> Vec<usize> {
    let count = |blob: &Blob| match shard::decode(&blob.bytes) {
        Content::Leases(_, records) => records.iter().filter(|record| record.is_open()).count(),
        other => panic!("{other:?}"),
    };
    world.api.lock().shards.iter().map(count).collect()
}

#[test]
fn a_new_pod_does_not_hand_out_an_address_whose_renewals_went_unwritten() {
    let mut world = world(1, 1, 1);
    let address = world.lease(0, 1).unwrap();
    world.api.lock().is_down = true;
    for _ in 0..6 {
        world.run(SHORT / 2);
        assert_eq!(world.ask(0, Message::renew(1, address)), Some((ACK, address)));
    }
    world.api.lock().is_down = false;
    restart(&mut world, false);
    world.run(SHORT - 3);
    assert_eq!(world.lease(0, 2), None);
    world.run(3);
    assert_eq!(world.lease(0, 2), Some(address));
}

#[test]
fn an_abandoned_lease_ends_however_often_the_pod_is_replaced() {
    let mut world = world(1, 1, 1);
    let address = world.lease(0, 1).unwrap();
    for _ in 0..8 {
        restart(&mut world, false);
        world.run(SHORT / 3);
    }
    assert_eq!(world.lease(0, 2), Some(address));
}

#[test]
fn a_container_that_restarts_without_the_api_renews_but_does_not_grant() {
    let mut world = world(9, 2, 1);
    let (kept, released) = (world.lease(0, 1).unwrap(), world.lease(0, 2).unwrap());
    world.api.lock().is_down = true;
    restart(&mut world, true);
    assert_eq!(world.lease(0, 1), Some(kept));
    assert_eq!(world.lease(0, 3), None);
    assert!(matches!(world.pods[0].health(), Health::Failed(cause) if cause.ends_with("the API is down")));
    world.ask(0, Message::release(2, released));

    world.api.lock().is_down = false;
    world.run(5);
    assert_eq!(world.lease(0, 3), Some(ip(102)));
    world.run(5);
    assert_eq!(stored(&world).iter().sum::<usize>(), 2);
}

#[test]
fn a_standby_that_takes_over_without_the_api_renews_at_once() {
    let mut world = world(9, 2, 2);
    let address = world.lease(0, 1).unwrap();
    world.run(3);
    let unseen = world.lease(0, 2).unwrap();
    world.api.lock().is_down = true;
    world.restart(0, false);
    world.restart(1, true);
    world.pods[1].set_active(true);
    world.pods[1].receive(&Message::renew(1, address));
    assert_eq!(world.pods[1].answers()[0].summary(), (ACK, address));
    assert_eq!(world.ask(1, Message::reboot(1, address)), Some((ACK, address)));
    assert_eq!(world.ask(1, Message::renew(2, unseen)), None, "a lease that it has not seen is not refused");

    world.api.lock().is_down = false;
    world.run(2);
    assert_eq!(world.ask(1, Message::renew(2, unseen)), Some((ACK, unseen)));
}

#[test]
fn a_standby_with_an_old_copy_does_not_offer_an_address_that_has_changed_hands() {
    let mut world = world(1, 1, 2);
    let address = world.lease(0, 1).unwrap();
    world.run(3);
    let standby = world.pods.pop().unwrap();
    world.ask(0, Message::release(1, address));
    assert_eq!(world.lease(0, 2), Some(address));
    world.api.lock().is_down = true;
    standby.set_active(true);
    world.pods = vec![standby];
    assert_eq!(world.lease(0, 1), None);
}

#[test]
fn a_write_that_fails_in_any_way_gives_no_ack_and_costs_no_lease() {
    for fault in [WriteFault::Refused, WriteFault::Unanswered, WriteFault::Late] {
        let mut world = world(2, 2, 1);
        let first = world.lease(0, 1).unwrap();
        world.api.lock().faults.push_back(fault);
        assert_eq!(world.lease(0, 2), None, "{fault:?}");
        assert_eq!(world.lease(0, 3), Some(ip(101)), "{fault:?}");
        world.api.lock().land_late_writes();
        restart(&mut world, false);
        assert_eq!([1, 2, 3].map(|client| world.lease(0, client)), [Some(first), None, Some(ip(101))], "{fault:?}");
    }
}

#[test]
fn a_running_pod_repairs_a_shard_that_was_emptied_damaged_or_restored() {
    let mut world = world(9, 1, 1);
    let address = world.lease(0, 1).unwrap();
    let backup = world.api.lock().shards[0].bytes.clone();
    world.lease(0, 2).unwrap();
    for bytes in [Vec::new(), b"junk".into(), backup] {
        world.api.lock().set(0, bytes);
        world.run(12);
        assert_eq!(stored(&world), [2]);
    }
    assert_eq!(world.ask(0, Message::select(3, address)).unwrap().0, NAK);
}

#[test]
fn a_new_pod_that_finds_a_shard_emptied_waits_for_its_holders_to_renew() {
    let mut world = world(3, 2, 1);
    let lost = world.lease(0, 1).unwrap();
    assert_eq!(stored(&world), [1, 0]);
    world.api.lock().set(0, Vec::new());
    for _ in 0..2 {
        restart(&mut world, false);
        assert_eq!(world.lease(0, 2), None);
    }
    world.run(SHORT / 2);
    assert_eq!(world.ask(0, Message::renew(1, lost)), Some((ACK, lost)));
    world.run(SHORT / 2);
    assert_eq!(world.lease(0, 2), Some(ip(101)));
}

#[test]
fn a_shard_in_a_later_format_is_not_overwritten() {
    let mut world = world(3, 1, 1);
    let later = [b"TMBLLDG\x02".as_slice(), &digest(b"TMBLLDG\x02")].concat();
    world.api.lock().set(0, later.clone());
    assert_eq!(world.lease(0, 1), None);
    assert!(matches!(world.pods[0].health(), Health::Failed(cause) if cause.contains("shard 0 has format 2")));
    assert_eq!(world.api.lock().shards[0].bytes, later);
}

#[test]
fn new_shards_are_used_and_read_even_by_a_pod_that_was_not_told_of_them() {
    let mut world = world(9, 1, 1);
    world.lease(0, 1).unwrap();
    world.reload(|_, shards| shards.push(Blob::default()));
    world.run(1);
    let address = world.lease(0, 2).unwrap();
    assert_eq!(stored(&world), [1, 1]);

    let second = world.api.lock().shards.pop().unwrap();
    restart(&mut world, false);
    world.api.lock().shards.push(second);
    assert_eq!(world.ask(0, Message::select(3, address)).unwrap().0, NAK);
}

#[test]
fn nothing_is_written_at_rest() {
    let mut world = World::new(config(9), 2, 2);
    world.lease(0, 1).unwrap();
    let writes = world.api.lock().writes;
    world.run(600);
    assert_eq!(world.api.lock().writes, writes);
}

/// Runs whole exchanges for `per_tick` new clients every 20 ms. Returns the longest wait for an ACK, and the ACKs.
fn storm(world: &mut World, clients: std::ops::Range<u32>, per_tick: usize, release: bool) -> (Duration, Vec<Answer>) {
    const TICK: Duration = Duration::from_millis(20);
    let (first, start, mut longest, mut acks) = (clients.start, world.time(), Duration::ZERO, Vec::new());
    let ticks = clients.len() / per_tick + 150;
    let mut clients = clients.into_iter();
    for _ in 0..ticks {
        clients.by_ref().take(per_tick).for_each(|client| world.pods[0].receive(&Message::discover(client)));
        world.settle();
        for answer in world.pods[0].answers() {
            let (client, address) = (answer.client(), answer.address());
            if answer.kind() == OFFER {
                world.pods[0]
                    .receive(&Message::select(client, address).option(12, format!("worker-{client:030}").as_bytes()));
                continue;
            }
            longest = longest.max(world.time() - (start + TICK * ((client - first) / per_tick as u32)));
            if release {
                world.pods[0].receive(&Message::release(client, address));
            }
            acks.push(answer);
        }
        world.skip(TICK);
    }
    (longest, acks)
}

#[test]
fn a_thousand_guests_that_boot_together_are_leased_before_any_asks_again() {
    for (shards, per_tick) in [(4, 1000), (4, 2), (40, 2)] {
        let mut world = World::new(config(250 * shards as u32), shards, 1);
        let (longest, acks) = storm(&mut world, 0..1000, per_tick, false);
        let addresses: BTreeSet<_> = acks.iter().filter(|ack| ack.kind() == ACK).map(Answer::address).collect();
        assert_eq!(addresses.len(), 1000);
        assert!(!world.pods[0].context.engine.lock().is_throttled);
        assert!(longest < Duration::from_secs(2), "{longest:?} of simulated time");
        assert!(world.api.lock().shards.iter().all(|blob| blob.bytes.len() < 20_000));
    }
}

#[test]
fn five_minutes_of_churn_stay_within_the_budget_and_still_grant() {
    let mut world = World::new(config(500), 2, 1);
    let (_, acks) = storm(&mut world, 0..15_000, 1, true);
    assert!(world.pods[0].context.engine.lock().is_throttled);
    let api = world.api.lock();
    assert!(api.bytes + 1200 * api.writes < 3_100_000, "{} bytes in {} writes", api.bytes, api.writes);
    assert_eq!(acks.iter().filter(|ack| ack.kind() == ACK).count(), 15_000);
    drop(api);
    world.run(31);
    assert!(!world.pods[0].context.engine.lock().is_throttled);
}

#[test]
fn a_decline_that_waited_for_the_ledger_does_not_undo_what_followed_it() {
    let mut world = world(9, 2, 1);
    let declined = world.lease(0, 1).unwrap();
    restart(&mut world, false);
    world.pods[0].receive(&Message::decline(1, declined));
    while !world.pods[0].context.engine.lock().has_tried_store() {
        world.pods[0].poll();
    }
    assert_eq!(world.pods[0].health(), Health::Syncing);
    assert_eq!(world.lease(0, 1), Some(ip(101)));
}

#[test]
fn an_unwritten_release_does_not_outrank_the_next_lease_of_its_address() {
    let mut world = World::new(config(2), 2, 1);
    world.run(1);
    world.pods[0].receive(&Message::select(1, ip(100)));
    world.ask(0, Message::select(2, ip(101))).unwrap();
    assert_eq!(stored(&world), [2, 0]);
    world.reload(|config, _| config.lease_time = Duration::from_secs(SHORT));
    world.pods[0].receive(&Message::release(1, ip(100)));
    assert_eq!(world.lease(0, 3), Some(ip(100)));
    restart(&mut world, false);
    assert_eq!(world.ask(0, Message::reboot(3, ip(100))), Some((ACK, ip(100))));
}

#[test]
fn a_standby_with_an_old_copy_does_not_confirm_a_lease_that_has_expired() {
    let mut world = world(1, 1, 2);
    let address = world.lease(0, 1).unwrap();
    world.run(3);
    let standby = world.pods.pop().unwrap();
    world.run(SHORT);
    assert_eq!(world.lease(0, 2), Some(address));
    world.api.lock().is_down = true;
    standby.set_active(true);
    world.pods = vec![standby];
    assert_eq!(world.ask(0, Message::reboot(1, address)), None);
}

#[test]
fn the_pools_use_is_not_reported_until_the_ledger_has_been_read() {
    let mut world = world(9, 1, 1);
    let used = |world: &World| world.pods[0].context.engine.lock().pool_use().map(|pool| pool.used);
    world.lease(0, 1).unwrap();
    world.api.lock().is_down = true;
    restart(&mut world, false);
    world.run(2);
    assert_eq!(used(&world), None);
    world.api.lock().is_down = false;
    world.run(2);
    assert_eq!(used(&world), Some(1));
}

#[test]
fn a_standbys_old_copy_of_a_lost_shard_does_not_displace_the_holder() {
    let mut world = world(1, 1, 2);
    let address = world.lease(0, 1).unwrap();
    world.run(3);
    let standby = world.pods.pop().unwrap();
    world.ask(0, Message::release(1, address));
    assert_eq!(world.lease(0, 2), Some(address));
    world.api.lock().set(0, Vec::new());
    standby.set_active(true);
    world.pods = vec![standby];
    assert_eq!(world.lease(0, 1), None);
    assert_eq!(world.ask(0, Message::renew(2, address)), Some((ACK, address)));
}

#[test]
fn an_address_that_a_peer_beyond_a_split_still_renews_goes_to_no_other_card() {
    let mut world = world(1, 1, 2);
    let address = world.lease(0, 1).unwrap();
    world.run(3);
    // Its store gets no turn, as if it could not reach the API.
    let cut_off = world.pods.pop().unwrap();
    cut_off.set_active(true);
    world.pods[0].set_peer_stands_by(false);
    for _ in 0..6 {
        cut_off.receive(&Message::renew(1, address));
        assert_eq!(cut_off.answers().pop().unwrap().summary(), (ACK, address));
        world.run(SHORT / 2);
        assert_eq!(world.lease(0, 2), None);
    }

    world.pods[0].set_peer_stands_by(true);
    world.run(SHORT - 3);
    assert_eq!(world.lease(0, 2), None);
    world.run(3);
    assert_eq!(world.lease(0, 2), Some(address));
}

#[test]
fn a_released_address_that_a_peer_beyond_a_split_would_give_back_goes_to_no_other_card() {
    let mut world = world(1, 1, 2);
    let address = world.lease(0, 1).unwrap();
    let cut_off = world.pods.remove(0);
    world.pods[0].set_peer_stands_by(false);
    world.pods[0].set_active(true);
    world.run(1);
    world.ask(0, Message::release(1, address));
    assert_eq!(world.lease(0, 2), None);

    cut_off.receive(&Message::discover(1));
    assert_eq!(cut_off.answers().pop().unwrap().summary(), (OFFER, address));
}
