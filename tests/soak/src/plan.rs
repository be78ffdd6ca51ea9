//! From a seed and a duration to a list of steps. Nothing that happens during a run changes it.
//!
//! A run is a series of rounds. Each deals a whole deck of actions in a new order, and ends in a checkpoint.

use std::fmt;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::act::{CHILDREN, Child, Damage, EDITS, Edit, LOSSES, Loss};
use crate::cast::{
    ALWAYS_IN_RANGE, CLUSTERS, RIVAL, SHARING, SOLO, STEADY, STEADY_PAIR, Seat, Settings, Shape, Slot, WITNESSES, host,
};

const ROUND: Duration = Duration::from_secs(150);
/// The part of a round that is left for its checkpoint and for the API server's restart.
const SLACK: f64 = 0.2;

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
pub enum Victim {
    Controller,
    Webhook,
    DataPlane(Pick),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wish {
    Provision,
    Join(Slot),
    Nothing,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Creates or changes an Infra, with the token if the change is unsafe.
    Put(Slot, Shape, Settings),
    /// The same while its attachment is missing, so that only the controller can see a conflict.
    Sneak(Slot, Shape, Settings),
    /// Changes what reloads live, if the Infra exists.
    Tune(Slot, Settings),
    /// Sends what the webhook must refuse.
    Offend(Offence),
    Delete(Slot),
    /// Deletes an Infra, and takes away its finalizer.
    Abandon(Slot),
    Annotate(Slot, Wish),
    DeleteCluster(Slot),
    Kill(Victim),
    Evict(Victim),
    Freeze(Victim, Duration),
    /// Kills these while it is down.
    RestartApi(Vec<Victim>, Duration),
    Remove(Child, Pick),
    Alter(Edit, Pick),
    Spoil(Damage, Pick),
    /// Puts the ledger of [`SOLO`] back to what it was when this was last done, and replaces the pods that know better.
    Restore,
    Drop(Loss, Pick, Duration),
    Checkpoint,
    /// From here on, the controller's process is a witness too.
    SpareController,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offence {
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
        let mut dealer = Dealer(Xoshiro256PlusPlus::seed_from_u64(seed));
        let rounds = (duration.div_duration_f64(ROUND) as u32).max(1);
        let (opening, mut steps) = (dealer.opening(), Vec::new());
        let spared_from = rounds - rounds / 2;
        for round in 0..rounds {
            if round == spared_from {
                steps.push(Step { pause: Duration::ZERO, action: Action::SpareController });
            }
            let deck = dealer.deck(round < spared_from, round % 2 == 0);
            steps.extend(dealer.spread(deck, (duration / rounds).mul_f64(1.0 - SLACK)));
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

struct Dealer(Xoshiro256PlusPlus);

impl Dealer {
    fn opening(&mut self) -> Vec<Action> {
        let ([red, ..], [east, west]) = (SHARING, CLUSTERS);
        vec![
            Action::Put(STEADY, Shape::PLAIN, self.settings(STEADY)),
            Action::Put(STEADY_PAIR, Shape { is_pair: true, ..Shape::PLAIN }, self.settings(STEADY_PAIR)),
            Action::Put(SOLO, self.shape(SOLO), self.settings(SOLO)),
            Action::Put(red, Shape::PLAIN, self.settings(red)),
            Action::Annotate(east, Wish::Provision),
            Action::Annotate(west, Wish::Join(STEADY)),
            Action::Checkpoint,
        ]
    }

    /// The actions of one card stay together.
    fn deck(&mut self, may_end_controller: bool, restarts_api: bool) -> Vec<Vec<Action>> {
        let mut deck = [self.changes(), self.tampering(), self.failures()].concat();
        if may_end_controller {
            deck.extend([Action::Kill, Action::Kill, Action::Evict].map(|end| vec![end(Victim::Controller)]));
        }
        if restarts_api {
            let mut victims = vec![self.data_plane(), self.data_plane(), Victim::Webhook, Victim::Controller];
            victims.retain(|victim| self.0.random() && (may_end_controller || *victim != Victim::Controller));
            deck.push(vec![Action::RestartApi(victims, self.seconds(1, 8))]);
        }
        deck.shuffle(&mut self.0);
        deck
    }

    fn changes(&mut self) -> Vec<Vec<Action>> {
        let mut cards = Vec::new();
        for slot in [STEADY, STEADY, STEADY_PAIR, STEADY_PAIR, SOLO, self.one_of(SHARING), self.one_of(SHARING)] {
            cards.push(vec![Action::Tune(slot, self.settings(slot))]);
        }
        for slot in [SOLO, self.one_of(SHARING), self.one_of(SHARING), self.one_of(SHARING)] {
            cards.push(vec![Action::Put(slot, self.shape(slot), self.settings(slot))]);
        }
        let (sneaking, leaving) = (self.one_of(SHARING), self.one_of(SHARING));
        let [first, second] = [(); 2].map(|()| self.one_of([Action::Delete, Action::Delete, Action::Abandon]));
        let rival = Shape { is_pair: self.0.random(), ..Shape::PLAIN };
        cards.extend([
            vec![Action::Sneak(sneaking, self.shape(sneaking), self.settings(sneaking))],
            vec![first(leaving)],
            vec![second(SOLO), Action::Put(SOLO, self.shape(SOLO), self.settings(SOLO))],
            vec![
                Action::Delete(RIVAL),
                Action::Offend(Offence::Conflict),
                Action::Sneak(RIVAL, rival, self.settings(RIVAL)),
            ],
            vec![Action::Offend(Offence::Invalid)],
            vec![Action::Offend(Offence::Unsafe)],
        ]);
        let [east, west] = CLUSTERS;
        let cluster = self.one_of(CLUSTERS);
        cards.push(vec![Action::DeleteCluster(cluster), Action::Annotate(cluster, self.wish(cluster))]);
        cards.extend([east, west].map(|cluster| vec![Action::Annotate(cluster, self.wish(cluster))]));
        cards
    }

    fn tampering(&mut self) -> Vec<Vec<Action>> {
        let mut cards = Vec::new();
        for _ in 0..4 {
            cards.push(vec![Action::Remove(self.one_of(CHILDREN), self.pick())]);
            cards.push(vec![Action::Alter(self.one_of(EDITS), self.pick())]);
        }
        let damage = self.one_of([Damage::Deleted, Damage::Emptied, Damage::Garbled]);
        cards.extend([Action::Spoil(damage, self.pick()), Action::Restore, Action::Restore].map(|it| vec![it]));
        cards
    }

    fn failures(&mut self) -> Vec<Vec<Action>> {
        let mut actions = vec![
            Action::Kill(Victim::Webhook),
            Action::Freeze(Victim::Controller, self.seconds(2, 10)),
            Action::Freeze(self.data_plane(), self.seconds(1, 6)),
            Action::Evict(self.data_plane()),
        ];
        actions.extend([(); 3].map(|()| Action::Kill(self.data_plane())));
        actions.extend(LOSSES.map(|loss| Action::Drop(loss, self.pick(), self.seconds(3, 14))));
        if self.0.random_bool(0.3) {
            actions.push(Action::Evict(Victim::Webhook));
        }
        actions.into_iter().map(|action| vec![action]).collect()
    }

    /// Races are found where steps come close together, so a third of the cards follow at once.
    fn spread(&mut self, deck: Vec<Vec<Action>>, time: Duration) -> Vec<Step> {
        let weights: Vec<u32> = deck.iter().map(|_| self.one_of([0, 0, 1, 3, 5, 9])).collect();
        let unit = time / weights.iter().sum::<u32>().max(1);
        let steps = deck.into_iter().zip(weights).flat_map(|(card, weight)| {
            let pauses = std::iter::once(unit * weight).chain(std::iter::repeat(Duration::ZERO));
            card.into_iter().zip(pauses).map(|(action, pause)| Step { pause, action })
        });
        steps.collect()
    }

    fn shape(&mut self, slot: Slot) -> Shape {
        Shape { seat: self.one_of(Seat::ALL), has_dhcp: slot == SOLO || self.0.random(), is_pair: self.0.random() }
    }

    fn settings(&mut self, slot: Slot) -> Settings {
        // A pod that finds a garbled ledger waits for one lease time, which covers only leases that were no longer.
        let lease_seconds = if slot == SOLO || WITNESSES.contains(&slot) { self.one_of([16, 24]) } else { 20 };
        let (range_end, backend) = (self.one_of([ALWAYS_IN_RANGE, host(254)]), self.one_of(CLUSTERS));
        // Another backend would revoke the connection that must stay open through the run.
        let [steady_backend, _] = CLUSTERS;
        Settings { lease_seconds, range_end, backend: if slot == STEADY { steady_backend } else { backend } }
    }

    fn wish(&mut self, cluster: Slot) -> Wish {
        let ([east, west], sharing) = (CLUSTERS, self.one_of(SHARING));
        let host = self.one_of([STEADY, STEADY_PAIR, SOLO, sharing, if cluster == east { west } else { east }]);
        self.one_of([Wish::Provision, Wish::Provision, Wish::Join(host), Wish::Join(host), Wish::Nothing])
    }

    fn data_plane(&mut self) -> Victim {
        Victim::DataPlane(self.pick())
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
            Action::Kill(victim) | Action::Evict(victim) => *victim == Victim::Controller,
            Action::RestartApi(victims, _) => victims.contains(&Victim::Controller),
            _ => false,
        };
        for seed in 0..20 {
            let steps = Plan::new(seed, HALF_HOUR).steps;
            let spared = steps.iter().position(|step| step.action == Action::SpareController).unwrap();
            assert!(steps[..spared].iter().any(ends_it) && !steps[spared..].iter().any(ends_it));
        }
    }
}
