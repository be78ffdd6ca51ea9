//! One run from start to end: the watchers, the clients, the plan's steps, and the last checks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Result, ensure};
use tombolo_lab::api;

use crate::actions::Executor;
use crate::checks::coverage::{self, Counter};
use crate::checks::crashes;
use crate::checks::footprint::{Footprint, pool_descriptors};
use crate::fixture::Fixture;
use crate::node::Node;
use crate::plan::{Action, Plan};
use crate::record::Check;
use crate::topology::{STEADY_PAIR, Slot};
use crate::{checkpoint, traffic};

/// What it finds is in the fixture's record.
pub fn run(fixture: &Fixture, plan: &Plan, seed: u64) -> Result<()> {
    let (record, mut exits) = (&fixture.record, Node::follow_exits()?);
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
            scope.spawn(move || record.note(traffic::watch_addresses(fixture, segment, has_ended)));
        }
        let outcome = under_traffic(fixture, plan, seed).and_then(|()| {
            check_footprints(fixture);
            checkpoint::rest(fixture)?;
            checkpoint::clear(fixture)
        });
        let is_whole = outcome.is_ok();
        if !is_whole {
            println!("{}", fixture.home.diagnostics());
        }
        record.note(outcome);
        is_over.store(true, Ordering::Relaxed);
        is_whole
    });

    fixture.node.look(record.now());
    ensure!(exits.is_running(), "the watch on containers ended: {}", exits.printed());
    let (ended, crashes) =
        crashes::evaluate_exits(&exits.printed(), |container| fixture.node.pod_of_container(container));
    record.add(Counter::ExitSeen, ended);
    let panics = fixture.node.logs().into_iter().filter_map(|(pod, log)| crashes::evaluate_log(&pod, &log).err());
    let killings = api::list("/api/v1/events?fieldSelector=reason=Killing")?;
    let hangs = killings.iter().filter_map(|event| crashes::evaluate_killing(event).err());
    let gaps = if is_whole { coverage::evaluate(&record.counters(), plan.rounds) } else { Vec::new() };
    crashes.into_iter().chain(panics).chain(hangs).chain(gaps).for_each(|finding| record.find(finding));
    let counters: Vec<_> = record.counters().iter().map(|(counter, count)| format!("{counter:?} {count}")).collect();
    record.say(counters.join(", "));
    Ok(())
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

fn check_footprints(fixture: &Fixture) {
    let mut long_lived = fixture.node.release_long_lived();
    let mut pair = long_lived.iter_mut().filter(|(pod, ..)| Slot::of_pod(pod) == Some(STEADY_PAIR));
    if let (Some((.., one)), Some((.., other))) = (pair.next(), pair.next()) {
        pool_descriptors(one, other);
    }
    for (pod, is_running, samples) in long_lived {
        let footprint = Footprint::of(&samples);
        fixture.record.say(format!("{pod}: {footprint}"));
        fixture.record.note(footprint.evaluate(&pod).map_err(Into::into));
        if !is_running {
            fixture.record.find(Check::NoCrash.fails(format!("{pod} has ended, though no step ended it")));
        }
    }
}
