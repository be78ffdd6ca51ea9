//! One run from start to end: the watchers, the clients, the plan's steps, and the last checks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use tombolo_lab::Container;

use crate::actions::Executor;
use crate::checks::coverage::{self, Counter};
use crate::checks::crashes;
use crate::checks::footprint::{Footprint, Sample, pool_descriptors};
use crate::fixture::Fixture;
use crate::node::Role;
use crate::plan::{Action, Plan};
use crate::record::Check;
use crate::topology::{LONG_LIVED, Slot};
use crate::{checkpoint, traffic};

/// What it finds is in the fixture's record. Returns every sample of the long-lived processes, as a table.
pub fn run(fixture: &Fixture, plan: &Plan, seed: u64) -> Result<String> {
    let (record, mut footprints) = (&fixture.record, String::new());
    Container::roots().try_for_each(|root| fixture.node.follow_exits(&root))?;
    let is_over = AtomicBool::new(false);
    let has_ended = || is_over.load(Ordering::Relaxed);
    let is_whole = thread::scope(|scope| {
        scope.spawn(|| {
            while !has_ended() {
                fixture.node.look(record.now());
                sleep(Duration::from_secs(1));
            }
        });
        for segment in fixture.segments() {
            for &family in segment.families() {
                scope.spawn(move || record.note(traffic::watch_addresses(fixture, segment, family, has_ended)));
            }
        }
        let outcome = under_traffic(fixture, plan, seed);
        footprints = check_footprints(fixture);
        let outcome = outcome.and_then(|()| checkpoint::rest(fixture)).and_then(|()| checkpoint::clear(fixture));
        let is_whole = outcome.is_ok();
        if !is_whole {
            println!("{}", fixture.home.diagnostics());
        }
        record.note(outcome);
        is_over.store(true, Ordering::Relaxed);
        is_whole
    });

    fixture.node.look(record.now());
    let pods = fixture.node.pods_by_container();
    let (ended, crashes) = crashes::evaluate_exits(&fixture.node.exits()?, |container| pods.get(container).cloned());
    record.add(Counter::ExitSeen, ended);
    for (role, counter) in [(Role::Trial, Counter::TrialRun), (Role::Witness, Counter::WitnessRun)] {
        record.add(counter, pods.values().filter(|pod| Role::of(pod) == role).count() as u64);
    }
    let panics = fixture.node.logs().into_iter().filter_map(|(pod, log)| crashes::evaluate_log(&pod, &log).err());
    let gaps = if is_whole { coverage::evaluate(&record.counters(), plan) } else { Vec::new() };
    crashes.into_iter().chain(panics).chain(gaps).for_each(|finding| record.find(finding));
    record.say(coverage::summary(&record.counters()));
    Ok(footprints)
}

/// An error ends the run, since later steps would only fail for the same cause.
fn under_traffic(fixture: &Fixture, plan: &Plan, seed: u64) -> Result<()> {
    thread::scope(|scope| {
        traffic::start(fixture, scope, seed);
        let outcome = follow(fixture, plan, &mut Executor::new(fixture, scope));
        fixture.end_traffic();
        outcome
    })
}

fn follow(fixture: &Fixture, plan: &Plan, executor: &mut Executor<'_, '_>) -> Result<()> {
    plan.opening.iter().try_for_each(|action| executor.perform(action))?;
    executor.choose_long_lived()?;
    let mut due = fixture.record.now();
    for step in &plan.steps {
        // A run that is late catches up, and skips nothing.
        due += step.pause;
        sleep(due.saturating_sub(fixture.record.now()).max(step.pause / 4));
        executor.perform(&step.action)?;
        if step.action == Action::Checkpoint {
            due += plan.allowance;
        }
    }
    Ok(())
}

fn check_footprints(fixture: &Fixture) -> String {
    let (mut long_lived, mut table) =
        (fixture.node.release_long_lived(), "pod\tseconds\tKiB\tdescriptors\n".to_owned());
    for (pod, _, samples) in &long_lived {
        let row = |it: &Sample| format!("{pod}\t{}\t{}\t{}\n", it.at.as_secs(), it.memory_kib, it.descriptors);
        table.extend(samples.iter().map(row));
    }
    for slot in LONG_LIVED {
        let mut pair = long_lived.iter_mut().filter(|(pod, ..)| Slot::of_pod(pod) == Some(slot));
        if let (Some((.., one)), Some((.., other))) = (pair.next(), pair.next()) {
            pool_descriptors(one, other);
        }
    }
    for (pod, is_running, samples) in long_lived {
        let footprint = Footprint::of(&pod, &samples);
        fixture.record.say(&footprint);
        fixture.record.note(footprint.evaluate().map_err(Into::into));
        if !is_running {
            fixture.record.find(Check::NoCrash.fails(format!("{pod} has ended, though no step ended it")));
        }
    }
    table
}
