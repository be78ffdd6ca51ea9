//! One run from start to end: the watchers, the clients, the plan's steps, and the last checks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Result, ensure};
use tombolo_lab::api;

use crate::act::Actor;
use crate::cast::{STEADY_PAIR, Slot};
use crate::checks::coverage::{self, Tally};
use crate::checks::crashes;
use crate::checks::footprint::{Footprint, pool_descriptors};
use crate::node::Node;
use crate::plan::{Action, Plan};
use crate::record::Check;
use crate::scene::Scene;
use crate::{checkpoint, traffic};

/// What it finds is in the scene's record.
pub fn run(scene: &Scene, plan: &Plan, seed: u64) -> Result<()> {
    let (record, mut exits) = (&scene.record, Node::follow_exits()?);
    let is_over = AtomicBool::new(false);
    let has_ended = || is_over.load(Ordering::Relaxed);
    let is_whole = thread::scope(|scope| {
        scope.spawn(|| {
            while !has_ended() {
                scene.node.look(record.now());
                sleep(Duration::from_secs(1));
            }
        });
        for segment in scene.segments() {
            scope.spawn(move || record.note(traffic::watch_addresses(scene, segment, has_ended)));
        }
        let outcome = under_traffic(scene, plan, seed).and_then(|()| {
            weigh_witnesses(scene);
            checkpoint::rest(scene)?;
            checkpoint::clear(scene)
        });
        let is_whole = outcome.is_ok();
        if !is_whole {
            println!("{}", scene.home.diagnostics());
        }
        record.note(outcome);
        is_over.store(true, Ordering::Relaxed);
        is_whole
    });

    scene.node.look(record.now());
    ensure!(exits.is_running(), "the watch on containers ended: {}", exits.printed());
    let (ended, crashes) = crashes::judge_exits(&exits.printed(), |container| scene.node.pod_of_container(container));
    record.add(Tally::ExitSeen, ended);
    let panics = scene.node.logs().into_iter().filter_map(|(pod, log)| crashes::judge_log(&pod, &log).err());
    let killings = api::list("/api/v1/events?fieldSelector=reason=Killing")?;
    let hangs = killings.iter().filter_map(|event| crashes::judge_killing(event).err());
    let gaps = if is_whole { coverage::judge(&record.tallies(), plan.rounds) } else { Vec::new() };
    crashes.into_iter().chain(panics).chain(hangs).chain(gaps).for_each(|finding| record.find(finding));
    let tallies: Vec<_> = record.tallies().iter().map(|(tally, count)| format!("{tally:?} {count}")).collect();
    record.say(tallies.join(", "));
    Ok(())
}

/// An error ends the run, since later steps would only fail for the same cause.
fn under_traffic(scene: &Scene, plan: &Plan, seed: u64) -> Result<()> {
    thread::scope(|scope| {
        traffic::start(scene, scope, seed);
        let outcome = follow(scene, plan, &mut Actor::new(scene, scope));
        scene.end_traffic();
        outcome
    })
}

fn follow(scene: &Scene, plan: &Plan, actor: &mut Actor<'_, '_>) -> Result<()> {
    plan.opening.iter().try_for_each(|action| actor.perform(action))?;
    actor.choose_witnesses()?;
    let mut due = scene.record.now();
    for step in &plan.steps {
        // A run that is late catches up, and skips nothing.
        due += step.pause;
        sleep(due.saturating_sub(scene.record.now()).max(step.pause / 4));
        actor.perform(&step.action)?;
        if step.action == Action::Checkpoint {
            due += plan.allowance;
        }
    }
    Ok(())
}

fn weigh_witnesses(scene: &Scene) {
    let mut witnesses = scene.node.release_witnesses();
    let mut pair = witnesses.iter_mut().filter(|(pod, ..)| Slot::of_pod(pod) == Some(STEADY_PAIR));
    if let (Some((.., one)), Some((.., other))) = (pair.next(), pair.next()) {
        pool_descriptors(one, other);
    }
    for (pod, is_running, samples) in witnesses {
        let footprint = Footprint::of(&samples);
        scene.record.say(format!("{pod}: {footprint}"));
        scene.record.note(footprint.judge(&pod).map_err(Into::into));
        if !is_running {
            scene.record.find(Check::NoCrash.fails(format!("{pod} has ended, though no step ended it")));
        }
    }
}
