//! What the election promises, checked in the simulation over many seeds.

use std::{ops::Range, time::Duration};

use rand::RngExt;

use super::{
    advert::{Fitness, Ignored, Role},
    simulation::{TICK, Vlan},
};

const SEEDS: Range<u64> = 0..20;
const TAKEOVER: Duration = Duration::from_millis(2300);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Runs for a while, during which `holder` must be the only one.
#[track_caller]
fn stays(vlan: &mut Vlan, holder: usize, time: Duration) {
    vlan.run_with(time, |vlan| assert_eq!(vlan.holders(), [holder], "at {:?}", vlan.now));
}

fn replay(vlan: &mut Vlan, tape: &[Vec<u8>], frames: usize) {
    for _ in 0..frames {
        let at = vlan.rng.random_range(0..tape.len());
        vlan.inject(&tape[at]);
    }
}

#[test]
fn a_lone_pod_listens_before_it_takes_the_addresses() {
    let waited = Vlan::new(0, 1).time_until_holder(0);
    assert!((seconds(2)..TAKEOVER).contains(&waited), "{waited:?}");
}

#[test]
fn pods_that_start_together_never_both_hold() {
    for seed in SEEDS {
        let mut vlan = Vlan::new(seed, 2);
        vlan.delay = 1 + seed as u32 % 2 * 4;
        vlan.run_with(seconds(4), |vlan| assert!(vlan.holders().len() <= 1, "seed {seed}"));
        assert_eq!(vlan.holders().len(), 1, "seed {seed}");
    }
}

#[test]
fn the_standby_takes_over_from_a_holder_that_is_frozen_cut_off_deaf_or_mute() {
    let failures: [fn(&mut Vlan, usize); 4] = [
        |vlan, pod| vlan.pods[pod].frozen = true,
        |vlan, pod| vlan.cut(pod, true),
        |vlan, pod| vlan.pods[pod].deaf = true,
        |vlan, pod| vlan.pods[pod].mute = true,
    ];
    for (seed, fail) in SEEDS.zip(failures.iter().cycle()) {
        let (mut vlan, holder, standby) = Vlan::settled(seed);
        fail(&mut vlan, holder);
        let took = vlan.time_until_holder(standby);
        assert!(took < TAKEOVER, "seed {seed}: {took:?}");
        assert_eq!(vlan.arp, Some(standby));
    }
}

#[test]
fn gratuitous_arp_goes_on_for_five_seconds_and_then_slows() {
    let mut vlan = Vlan::new(0, 1);
    let takeover = vlan.time_until_holder(0);
    vlan.run(seconds(10));
    let lasted = vlan.pods[0].announced.unwrap() - takeover;
    assert!((Duration::from_millis(4800)..=seconds(5)).contains(&lasted), "{lasted:?}");
    vlan.run(seconds(10));
    assert_eq!(vlan.pods[0].announced, Some(takeover + lasted + seconds(10)));
}

#[test]
fn a_holder_that_leaves_hands_over_at_once() {
    for seed in SEEDS {
        let (mut vlan, holder, standby) = Vlan::settled(seed);
        vlan.pods[holder].able = false;
        assert!(vlan.time_until_holder(standby) <= TICK * 2, "seed {seed}");
        assert_eq!(vlan.holders(), [standby]);
    }
}

#[test]
fn a_pod_that_returns_does_not_take_the_addresses_back() {
    for seed in SEEDS {
        let (mut vlan, holder, standby) = Vlan::settled(seed);
        vlan.pods[holder].frozen = true;
        vlan.time_until_holder(standby);
        vlan.restart(holder);
        stays(&mut vlan, standby, seconds(6));
        assert_eq!(vlan.pods[holder].role, Role::Standby);
    }
}

#[test]
fn a_holder_hands_over_to_a_standby_that_stays_fitter_and_does_not_take_the_addresses_back() {
    use Fitness::{Healthy, Hung, Isolated};
    for (seed, fitness) in (0..9).zip([(Isolated, Healthy), (Hung, Healthy), (Hung, Isolated)].into_iter().cycle()) {
        let (mut vlan, holder, standby) = Vlan::settled(seed);
        vlan.delay = 1 + seed as u32;
        (vlan.pods[holder].fitness, vlan.pods[standby].fitness) = fitness;
        stays(&mut vlan, holder, seconds(9));
        vlan.run_with(seconds(2), |vlan| assert!(vlan.holders().len() <= 1, "seed {seed}"));
        stays(&mut vlan, standby, seconds(12));
        assert_eq!((vlan.arp, vlan.pods[holder].role), (Some(standby), Role::Standby));
        (vlan.pods[holder].fitness, vlan.pods[standby].fitness) = (Healthy, Healthy);
        stays(&mut vlan, standby, seconds(12));
    }
}

#[test]
fn outages_of_the_api_server_that_the_pods_see_at_different_times_cause_no_failover() {
    let (mut vlan, holder, standby) = Vlan::settled(0);
    let outage = [(holder, Fitness::Isolated, 8), (standby, Fitness::Isolated, 15), (standby, Fitness::Healthy, 8)];
    for (pod, fitness, time) in [&outage[..], &[(holder, Fitness::Healthy, 1)]].concat().repeat(2) {
        vlan.pods[pod].fitness = fitness;
        stays(&mut vlan, holder, seconds(time));
    }
}

#[test]
fn an_unfit_holder_stays_while_no_standby_could_take_over() {
    let failures: [fn(&mut Vlan, usize); 2] =
        [|vlan, pod| vlan.pods[pod].frozen = true, |vlan, pod| vlan.pods[pod].able = false];
    for fail in failures {
        let (mut vlan, holder, standby) = Vlan::settled(0);
        vlan.pods[holder].fitness = Fitness::Isolated;
        fail(&mut vlan, standby);
        stays(&mut vlan, holder, seconds(15));
    }
}

#[test]
fn no_freeze_of_either_pod_ever_makes_two_holders() {
    for (seed, ticks) in (100..400).step_by(3).enumerate() {
        let (mut vlan, holder, standby) = Vlan::settled(seed as u64);
        let victim = if seed % 3 == 0 { standby } else { holder };
        for (frozen, time) in [(true, TICK * ticks), (false, seconds(3))] {
            vlan.pods[victim].frozen = frozen;
            vlan.run_with(time, |vlan| assert!(vlan.holders().len() <= 1, "frozen for {ticks} ticks"));
        }
        assert_eq!(vlan.holders(), [vlan.arp.unwrap()], "frozen for {ticks} ticks");
        if victim == standby || ticks < 180 {
            assert_eq!(vlan.holders(), [holder], "frozen for {ticks} ticks");
        }
    }
}

#[test]
fn after_a_partition_the_pod_that_had_the_vms_stays_and_announces_itself() {
    for seed in SEEDS {
        let (mut vlan, holder, standby) = Vlan::settled(seed);
        let (lost, reached) = if seed % 2 == 0 { (holder, standby) } else { (standby, holder) };
        vlan.busy = true;
        vlan.cut(lost, true);
        vlan.run(seconds(9));
        assert_eq!(vlan.holders().len(), 2);

        vlan.cut(lost, false);
        let healed = vlan.now;
        vlan.run(Duration::from_millis(300));
        stays(&mut vlan, reached, seconds(1));
        assert_eq!(vlan.pods[reached].takeovers, 1, "seed {seed}");
        assert!(vlan.pods[reached].announced > Some(healed) && vlan.arp == Some(reached), "seed {seed}");
    }
}

#[test]
fn after_a_partition_of_a_quiet_vlan_the_later_holder_stays() {
    for seed in SEEDS {
        let (mut vlan, holder, standby) = Vlan::settled(seed);
        vlan.cut(holder, true);
        vlan.run(seconds(4));
        vlan.cut(holder, false);
        vlan.run(Duration::from_millis(300));
        stays(&mut vlan, standby, seconds(1));
    }
}

#[test]
fn the_holder_wins_the_vms_back_from_a_standby_that_went_deaf() {
    for seed in SEEDS {
        let (mut vlan, holder, standby) = Vlan::settled(seed);
        vlan.pods[standby].deaf = true;
        vlan.run(seconds(8));
        assert!(vlan.pods[standby].announced.is_some());
        assert_eq!(vlan.arp, Some(holder), "seed {seed}");
    }
}

#[test]
fn loss_delay_and_duplicates_cause_no_failover() {
    for seed in SEEDS {
        let (mut vlan, holder, _) = Vlan::settled(seed);
        (vlan.loss, vlan.delay) = (0.1, 10);
        stays(&mut vlan, holder, seconds(30));
    }
}

#[test]
fn a_recording_of_the_holder_does_not_put_off_a_takeover_even_after_a_restart() {
    for seed in SEEDS {
        let (mut vlan, holder, standby) = Vlan::settled(seed);
        let tape = vlan.tape.clone();
        vlan.pods[holder].frozen = true;
        if seed % 2 == 0 {
            vlan.restart(standby);
        }
        // In order and at a natural pace, so that each stamp is higher than the last.
        let mut frames = tape.iter().flat_map(|frame| [Some(frame), None, None, None, None]);
        vlan.run_with(TAKEOVER, |vlan| frames.next().flatten().into_iter().for_each(|frame| vlan.inject(frame)));
        assert_eq!(vlan.holders(), [standby], "seed {seed}");
        let why = if seed % 2 == 0 { Ignored::Unproven } else { Ignored::Replayed };
        assert!(vlan.ignored.iter().filter(|ignored| **ignored == why).count() > 10, "seed {seed}");
    }
}

#[test]
fn recordings_of_many_dead_processes_neither_depose_a_holder_nor_hide_it() {
    for seed in 0..4 {
        let mut vlan = Vlan::new(seed, 2);
        // Upgrades leave farewells on the tape, and then the standby dies more often than there is room for peers.
        for pod in [0, 1, 0, 1, 1, 1, 1, 1, 1, 1] {
            vlan.run(seconds(3));
            vlan.pods[pod].able = false;
            vlan.tick();
            vlan.restart(pod);
        }
        let tape = vlan.tape.clone();
        vlan.run_with(seconds(6), |vlan| {
            replay(vlan, &tape, 5);
            assert_eq!(vlan.holders(), [0], "seed {seed}");
        });
        assert!(vlan.pods[0].election.sees(Role::Standby) && vlan.pods[1].election.sees(Role::Active));
    }
}

#[test]
fn any_run_of_mishaps_ends_with_one_holder_that_the_vms_know() {
    for seed in 0..60 {
        let mut vlan = Vlan::new(seed, 2 + usize::from(seed % 4 == 0));
        for _ in 0..20 {
            let (pod, on) = (vlan.rng.random_range(0..vlan.pods.len()), vlan.rng.random_bool(0.4));
            match vlan.rng.random_range(0..8) {
                0 => vlan.restart(pod),
                1 => vlan.pods[pod].frozen = on,
                2 => vlan.pods[pod].able = !on,
                3 => vlan.pods[pod].deaf = on,
                4 => vlan.pods[pod].mute = on,
                5 => vlan.cut(pod, on),
                6 => vlan.busy = on,
                _ => (vlan.loss, vlan.delay) = if on { (0.5, 40) } else { (0.0, 1) },
            }
            let ticks = vlan.rng.random_range(1..300);
            vlan.run(TICK * ticks);
            let tape = std::mem::take(&mut vlan.tape);
            replay(&mut vlan, &tape, tape.len().min(10));
            vlan.tape = tape;
        }
        (vlan.loss, vlan.delay) = (0.0, 1);
        for pod in &mut vlan.pods {
            (pod.able, pod.frozen, pod.deaf, pod.mute) = (true, false, false, false);
        }
        vlan.run(seconds(3));
        let [holder] = vlan.holders()[..] else { panic!("seed {seed}: holders {:?}", vlan.holders()) };
        stays(&mut vlan, holder, seconds(8));
        assert_eq!(vlan.arp, Some(holder), "seed {seed}");
    }
}
