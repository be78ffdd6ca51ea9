//! From a seed and a duration to a list of steps. Nothing that happens during a run changes it.
//!
//! A run is a series of rounds. Each takes the whole set of actions in a new order, and ends in a checkpoint.

use std::fmt;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::actions::{CHILDREN, Child, Damage, EDITS, Edit, LOSSES, Loss};
use crate::checks::guests::Part;
use crate::topology::{
    ALWAYS_IN_RANGE, AddressBlock, CLUSTERS, IPV6_ONLY, ISLAND, LONG_LIVED, OVERLAY, RIVAL, SHARING, SOLO, STEADY,
    STEADY_PAIR, Settings, Shape, Slot, WITH_GUESTS,
};

const ROUND: Duration = Duration::from_secs(180);
/// The controllers are spared after half of the rounds, or after this many.
const MOST_ROUNDS_UNSPARED: u32 = 5;
/// The part of a round that is left for its checkpoint and for the API server's restart.
const SLACK: f64 = 0.3;

/// Which of the candidates that exist when the step's time comes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick(usize);

impl Pick {
    pub fn among<T>(self, candidates: Vec<T>) -> Option<T> {
        let index = self.0.checked_rem(candidates.len())?;
        candidates.into_iter().nth(index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Controller,
    Webhook,
    /// An OverlayNetwork's.
    Agent,
    DataPlane(Pick),
    /// The active pod of a long-lived pair.
    Holder(Slot),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Provision,
    Join(Slot),
    Nothing,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Creates or changes an Infra, with the token if the change is unsafe.
    Put(Slot, Shape, Settings),
    /// The same while its attachment is missing, so that only the controller can see a conflict.
    PutPastWebhook(Slot, Shape, Settings),
    /// Changes what reloads live, if the Infra exists.
    Reconfigure(Slot, Settings),
    /// Sends what the webhook must refuse.
    SendBad(BadSpec),
    Delete(Slot),
    /// Deletes an Infra, and takes away its finalizer.
    ForceDelete(Slot),
    Annotate(Slot, Request),
    DeleteCluster(Slot),
    /// Takes a part of the guests' setup away, or brings it back.
    Toggle(Slot, Part),
    /// Gives the guests their lasting load balancer, and their VMs their first leases.
    StartGuests(Slot),
    /// Restarts one of the guests' VMs with a new MAC address.
    RestartVm(Slot, usize),
    /// Creates or deletes an OverlayNetwork that nothing uses.
    ToggleOverlay,
    /// Pauses an Infra, edits it, and resumes it after this time.
    Pause(Slot, Settings, Duration),
    /// Sets the thousandths of a core in an Infra's `spec.pod`, which takes a trial and new pods.
    Resize(Slot, u8),
    /// Changes the data planes' settings in the chart. That replaces the controller too.
    Rollout,
    /// Drains the second node, and opens it again.
    Drain,
    /// Cuts the second node's power, and boots it once [`OVERLAY`] has a pod on the first.
    LoseNode,
    Kill(Target),
    Evict(Target),
    Freeze(Target, Duration),
    /// Kills these while it is down.
    RestartApi(Vec<Target>, Duration),
    Remove(Child, Pick),
    Alter(Edit, Pick),
    DamageLedger(Damage, Pick),
    /// Puts the ledger of [`SOLO`] back to what it was when this was last done, and replaces the pods that know better.
    Restore,
    Drop(Loss, Pick, Duration),
    Checkpoint,
    /// From here on, the controllers' processes are long-lived too.
    SpareControllers,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BadSpec {
    Invalid,
    Unsafe,
    Conflict,
}

#[derive(Debug, PartialEq)]
pub struct Step {
    /// How long after the step before it this one is due.
    pub pause: Duration,
    pub action: Action,
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    /// Before the clock starts.
    pub opening: Vec<Action>,
    pub steps: Vec<Step>,
    pub rounds: u32,
    /// How long each checkpoint is expected to take.
    pub allowance: Duration,
}

impl Plan {
    pub fn new(seed: u64, duration: Duration) -> Self {
        let mut generator = Generator(Xoshiro256PlusPlus::seed_from_u64(seed));
        let rounds = (duration.div_duration_f64(ROUND) as u32).max(1);
        let (opening, mut steps) = (generator.opening(), Vec::new());
        let spared_from = rounds.div_ceil(2).min(MOST_ROUNDS_UNSPARED);
        for round in 0..rounds {
            if round == spared_from {
                steps.push(Step { pause: Duration::ZERO, action: Action::SpareControllers });
            }
            let round_actions = generator.round_actions(round, round < spared_from);
            steps.extend(generator.spread(round_actions, (duration / rounds).mul_f64(1.0 - SLACK)));
            steps.push(Step { pause: Duration::ZERO, action: Action::Checkpoint });
        }
        Self { opening, steps, rounds, allowance: (duration / rounds).mul_f64(SLACK) }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.opening.iter().try_for_each(|action| writeln!(f, "{action:?}"))?;
        self.steps.iter().try_for_each(|Step { pause, action }| writeln!(f, "+{pause:.1?} {action:?}"))
    }
}

struct Generator(Xoshiro256PlusPlus);

impl Generator {
    fn opening(&mut self) -> Vec<Action> {
        let ([red, ..], [east, west]) = (SHARING, CLUSTERS);
        let pair = Shape { is_pair: true, ..Shape::PLAIN };
        let mut opening = vec![
            Action::Put(STEADY, Shape::PLAIN, self.settings(STEADY)),
            Action::Put(STEADY_PAIR, pair, self.settings(STEADY_PAIR)),
            Action::Put(ISLAND, pair, self.settings(ISLAND)),
            Action::Put(OVERLAY, Shape::PLAIN, self.settings(OVERLAY)),
            Action::Put(IPV6_ONLY, self.shape(IPV6_ONLY), self.settings(IPV6_ONLY)),
            Action::Put(SOLO, self.shape(SOLO), self.settings(SOLO)),
            Action::Put(red, Shape::PLAIN, self.settings(red)),
            Action::Annotate(east, Request::Provision),
            Action::Annotate(west, Request::Join(STEADY)),
        ];
        for slot in WITH_GUESTS {
            opening.extend(Part::ALL.map(|part| Action::Toggle(slot, part)));
            opening.push(Action::StartGuests(slot));
        }
        opening.push(Action::Checkpoint);
        opening
    }

    /// The actions of one sequence stay together.
    fn round_actions(&mut self, round: u32, may_end_controller: bool) -> Vec<Vec<Action>> {
        let mut round_actions = [self.changes(), self.features(round), self.tampering(), self.failures()].concat();
        let restarts_api = round.is_multiple_of(2);
        if may_end_controller {
            round_actions.extend([Action::Kill, Action::Kill, Action::Evict].map(|end| vec![end(Target::Controller)]));
        }
        if restarts_api {
            let mut targets = vec![self.data_plane(), self.data_plane(), Target::Webhook, Target::Controller];
            targets.retain(|target| self.0.random() && (may_end_controller || *target != Target::Controller));
            round_actions.push(vec![Action::RestartApi(targets, self.seconds(1, 8))]);
        }
        round_actions.shuffle(&mut self.0);
        // These go on for a minute or more, so they start in the first half. A node cannot boot with no API server.
        let of_node = match round % 4 {
            0 => Some(Action::Drain),
            1 => Some(Action::LoseNode),
            _ => None,
        };
        for action in of_node.into_iter().chain((may_end_controller && round % 4 != 3).then_some(Action::Rollout)) {
            round_actions.insert(self.0.random_range(0..round_actions.len() / 2), vec![action]);
        }
        round_actions
    }

    fn features(&mut self, round: u32) -> Vec<Vec<Action>> {
        let mut actions = Vec::from(Part::ALL.map(|part| Action::Toggle(self.one_of(WITH_GUESTS), part)));
        actions.extend(WITH_GUESTS.map(|slot| Action::Reconfigure(slot, self.settings(slot))));
        let paused = self.one_of([STEADY, STEADY_PAIR]);
        actions.extend([
            // Each in turn, which also renews its leases.
            Action::RestartVm(if round.is_multiple_of(2) { ISLAND } else { OVERLAY }, round as usize / 2 % 2),
            Action::ToggleOverlay,
            Action::Pause(paused, self.settings(paused), self.seconds(4, 12)),
            Action::Resize(OVERLAY, 41 + round as u8 % 4),
            Action::Resize(self.one_of([SOLO, IPV6_ONLY]), self.0.random_range(41..50)),
        ]);
        actions.into_iter().map(|action| vec![action]).collect()
    }

    fn changes(&mut self) -> Vec<Vec<Action>> {
        let mut sequences = Vec::new();
        for slot in [STEADY, STEADY, STEADY_PAIR, STEADY_PAIR, SOLO, IPV6_ONLY, self.one_of(SHARING)] {
            sequences.push(vec![Action::Reconfigure(slot, self.settings(slot))]);
        }
        let (moved, renewed) = self.one_of([(SOLO, IPV6_ONLY), (IPV6_ONLY, SOLO)]);
        for slot in [moved, self.one_of(SHARING), self.one_of(SHARING), self.one_of(SHARING)] {
            sequences.push(vec![Action::Put(slot, self.shape(slot), self.settings(slot))]);
        }
        let (unchecked, leaving) = (self.one_of(SHARING), self.one_of(SHARING));
        let [first, second] = [(); 2].map(|()| self.one_of([Action::Delete, Action::Delete, Action::ForceDelete]));
        let rival = Shape { is_pair: self.0.random(), ..Shape::PLAIN };
        sequences.extend([
            vec![Action::PutPastWebhook(unchecked, self.shape(unchecked), self.settings(unchecked))],
            vec![first(leaving)],
            vec![second(renewed), Action::Put(renewed, self.shape(renewed), self.settings(renewed))],
            vec![
                Action::Delete(RIVAL),
                Action::SendBad(BadSpec::Conflict),
                Action::PutPastWebhook(RIVAL, rival, self.settings(RIVAL)),
            ],
            vec![Action::SendBad(BadSpec::Invalid)],
            vec![Action::SendBad(BadSpec::Unsafe)],
        ]);
        let [east, west] = CLUSTERS;
        let cluster = self.one_of(CLUSTERS);
        sequences.push(vec![Action::DeleteCluster(cluster), Action::Annotate(cluster, self.request(cluster))]);
        sequences.extend([east, west].map(|cluster| vec![Action::Annotate(cluster, self.request(cluster))]));
        sequences
    }

    fn tampering(&mut self) -> Vec<Vec<Action>> {
        let mut sequences = Vec::new();
        for _ in 0..4 {
            sequences.push(vec![Action::Remove(self.one_of(CHILDREN), self.pick())]);
            sequences.push(vec![Action::Alter(self.one_of(EDITS), self.pick())]);
        }
        let damage = self.one_of([Damage::Deleted, Damage::Emptied, Damage::Garbled]);
        sequences
            .extend([Action::DamageLedger(damage, self.pick()), Action::Restore, Action::Restore].map(|it| vec![it]));
        sequences
    }

    fn failures(&mut self) -> Vec<Vec<Action>> {
        let mut actions = vec![
            Action::Kill(Target::Webhook),
            Action::Kill(Target::Agent),
            Action::Freeze(Target::Controller, self.seconds(2, 10)),
            Action::Freeze(self.data_plane(), self.seconds(1, 6)),
            Action::Evict(self.data_plane()),
        ];
        actions.extend([(); 3].map(|()| Action::Kill(self.data_plane())));
        // They take turns, so that both pods of each have warmed up early.
        actions.extend([STEADY_PAIR, ISLAND].map(|slot| Action::Freeze(Target::Holder(slot), self.seconds(4, 6))));
        actions.extend(LOSSES.map(|loss| Action::Drop(loss, self.pick(), self.seconds(3, 14))));
        if self.0.random_bool(0.3) {
            actions.push(Action::Evict(Target::Webhook));
        }
        actions.into_iter().map(|action| vec![action]).collect()
    }

    /// Races are found where steps come close together, so a third of the sequences follow at once.
    fn spread(&mut self, round_actions: Vec<Vec<Action>>, time: Duration) -> Vec<Step> {
        let weights: Vec<u32> = round_actions.iter().map(|_| self.one_of([0, 0, 1, 3, 5, 9])).collect();
        let unit = time / weights.iter().sum::<u32>().max(1);
        let steps = round_actions.into_iter().zip(weights).flat_map(|(sequence, weight)| {
            let pauses = std::iter::once(unit * weight).chain(std::iter::repeat(Duration::ZERO));
            sequence.into_iter().zip(pauses).map(|(action, pause)| Step { pause, action })
        });
        steps.collect()
    }

    fn shape(&mut self, slot: Slot) -> Shape {
        Shape {
            block: self.one_of(AddressBlock::ALL),
            has_dhcp: [SOLO, IPV6_ONLY].contains(&slot) || self.0.random(),
            is_pair: self.0.random(),
        }
    }

    fn settings(&mut self, slot: Slot) -> Settings {
        // A pod that finds a garbled ledger waits for one lease time, which covers only leases that were no longer.
        let lease_seconds = match slot {
            // A VM asks only when it boots.
            _ if slot.has_guests() => 3600,
            _ if slot == SOLO || LONG_LIVED.contains(&slot) => self.one_of([16, 24]),
            _ => 20,
        };
        let (range_end, backend) = (self.one_of([ALWAYS_IN_RANGE, 254]), self.one_of(CLUSTERS));
        // Another backend would revoke the connection that must stay open through the run, and a shorter range a
        // VM's address.
        let [east, _] = CLUSTERS;
        match slot {
            STEADY => Settings { lease_seconds, range_end, backend: east },
            _ if slot.has_guests() => Settings { lease_seconds, range_end: ALWAYS_IN_RANGE, backend: east },
            _ => Settings { lease_seconds, range_end, backend },
        }
    }

    fn request(&mut self, cluster: Slot) -> Request {
        let ([east, west], sharing) = (CLUSTERS, self.one_of(SHARING));
        let host =
            self.one_of([STEADY, STEADY_PAIR, SOLO, IPV6_ONLY, sharing, if cluster == east { west } else { east }]);
        self.one_of([
            Request::Provision,
            Request::Provision,
            Request::Join(host),
            Request::Join(host),
            Request::Nothing,
        ])
    }

    fn data_plane(&mut self) -> Target {
        Target::DataPlane(self.pick())
    }

    fn pick(&mut self) -> Pick {
        Pick(self.0.random::<u16>().into())
    }

    fn seconds(&mut self, least: u64, most: u64) -> Duration {
        Duration::from_secs(self.0.random_range(least..=most))
    }

    fn one_of<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        #[expect(clippy::indexing_slicing, reason = "the index is drawn below the length")]
        choices[self.0.random_range(0..N)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALF_HOUR: Duration = Duration::from_secs(1800);

    #[test]
    fn the_seed_alone_decides_the_plan() {
        assert_eq!(Plan::new(7, HALF_HOUR), Plan::new(7, HALF_HOUR));
        assert_ne!(Plan::new(7, HALF_HOUR), Plan::new(8, HALF_HOUR));
    }

    #[test]
    fn the_pauses_and_checkpoints_fill_the_duration() {
        for duration in [Duration::from_secs(60), Duration::from_secs(200), HALF_HOUR] {
            let plan = Plan::new(1, duration);
            let total = plan.steps.iter().map(|step| step.pause).sum::<Duration>() + plan.allowance * plan.rounds;
            assert!(total.abs_diff(duration) < Duration::from_millis(1), "{total:?}");
        }
    }

    #[test]
    fn nothing_ends_the_controller_once_it_is_spared() {
        let ends_it = |step: &Step| match &step.action {
            Action::Kill(target) | Action::Evict(target) => *target == Target::Controller,
            Action::RestartApi(targets, _) => targets.contains(&Target::Controller),
            action => *action == Action::Rollout,
        };
        for seed in 0..20 {
            let steps = Plan::new(seed, HALF_HOUR).steps;
            let spared = steps.iter().position(|step| step.action == Action::SpareControllers).unwrap();
            assert!(steps[..spared].iter().any(ends_it) && !steps[spared..].iter().any(ends_it));
        }
    }

    #[test]
    fn a_run_of_two_hours_watches_the_controllers_for_105_minutes() {
        let plan = Plan::new(1, 4 * HALF_HOUR);
        let spared = plan.steps.iter().skip_while(|step| step.action != Action::SpareControllers);
        let rounds = spared.filter(|step| step.action == Action::Checkpoint).count() as u32;
        assert_eq!(ROUND * rounds, Duration::from_secs(105 * 60));
    }
}
