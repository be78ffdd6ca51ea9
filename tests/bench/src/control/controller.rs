//! How long a controller that starts among new Infras takes to write all that they need.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tombolo_lab::layout::{ADMIN_CERT, ADMIN_KEY, API_SERVER, CA_CERT};
use tombolo_lab::{INFRA_API, Snapshot, api, api_server_pid};

use super::operator::{self, Component};
use super::server::{self, Requests};
use super::{fleet, plain};
use crate::samples::{alternate, median};
use crate::table::figure;
use crate::{Goal, Row, Setting, usage};

const PEER: &str = "curl";

#[derive(Default)]
struct Round {
    seconds: f64,
    /// The client's own. The controller's counts until it is idle.
    cpu_seconds: f64,
    reconciles: f64,
    /// This and the rest are the API server's own account.
    server_cpu_seconds: f64,
    writes: f64,
    reads: f64,
}

pub fn measure(setting: &Setting) -> Result<Vec<Row>> {
    let (few, many, rounds) = setting.pick((100, 1000, 3), (10, 100, 1));
    operator::install()?;
    fleet::install_kubevirt()?;

    let start = grow(0..few)?;
    let small = (0..rounds).map(|_| round(&start, || run_controller(few))).collect::<Result<Vec<_>>>()?;
    start.restore()?;

    let start = grow(few..many)?;
    let mut script = None;
    let [ours, theirs] = alternate(rounds, [true, false], |&is_ours| {
        if is_ours {
            return round(&start, || run_controller(many));
        }
        let script = match &script {
            Some(script) => script,
            None => script.insert(plain::imitate_controller()?),
        };
        round(&start, || {
            let before = cpu_of_ended_children()?;
            let seconds = script.time_all()?.as_secs_f64();
            Ok(Round { seconds, cpu_seconds: cpu_of_ended_children()? - before, ..Round::default() })
        })
    })?;

    let (at_many, at_few) = (format!("Controller, {} Infras", figure(many as f64)), format!("{few} Infras"));
    let row =
        |what: &str, unit, of: &dyn Fn(&Round) -> f64| Row::new(format!("{at_many}: {what}"), unit, median(&ours, of));
    let beside_peer = |what, unit, of: &dyn Fn(&Round) -> f64| row(what, unit, of).beside(PEER, median(&theirs, of));
    let growth = |what, of: &dyn Fn(&Round) -> f64| {
        row(what, "s", of).beside(&at_few, median(&small, of)).goal(Goal::RatioAtMost(12.0))
    };
    let each = |count: f64| count / many as f64;
    Ok(vec![
        beside_peer("time", "s", &|round| round.seconds).goal(Goal::RatioAtMost(1.5)),
        beside_peer("its own CPU", "s", &|round| round.cpu_seconds),
        beside_peer("the API server's CPU", "s", &|round| round.server_cpu_seconds),
        beside_peer("writes", "per Infra", &|round| each(round.writes)),
        row("reads", "per Infra", &|round| each(round.reads)),
        row("reconciles", "per Infra", &|round| each(round.reconciles)),
        growth("growth of time", &|round| round.seconds),
        growth("growth of CPU", &|round| round.cpu_seconds),
    ])
}

fn cpu_of_ended_children() -> Result<f64> {
    let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6)
}

fn grow(tenants: Range<usize>) -> Result<Snapshot> {
    eprintln!("adding Infras, up to {}", tenants.end);
    fleet::prepare(tenants.clone())?;
    fleet::add_vms(tenants.clone())?;
    let webhook = Component::Webhook.start()?;
    fleet::add_infras(tenants)?;
    drop(webhook);
    Snapshot::take()
}

fn round(start: &Snapshot, work: impl FnOnce() -> Result<Round>) -> Result<Round> {
    start.restore()?;
    // The API server sets a custom kind up when it is first asked for it.
    for path in [format!("{INFRA_API}/infras"), "/apis/k8s.cni.cncf.io/v1/network-attachment-definitions".to_owned()] {
        api::list(&format!("{path}?limit=1"))?;
    }
    server::wait_until_quiet()?;
    let (before, cpu) = (Requests::so_far()?, usage::cpu(api_server_pid()?)?);
    let round = work()?;
    let server_cpu_seconds = (usage::cpu(api_server_pid()?)? - cpu).as_secs_f64();
    let after = Requests::so_far()?;
    let (writes, reads) = (after.writes() - before.writes(), after.reads() - before.reads());
    eprintln!("{:.1} s for {writes} writes", round.seconds);
    Ok(Round { server_cpu_seconds, writes, reads, ..round })
}

fn run_controller(infras: usize) -> Result<Round> {
    let command = Component::Controller.command()?;
    let list = api::get(&format!("{INFRA_API}/infras?limit=1"))?;
    let started = Instant::now();
    let controller = command.spawn()?;
    wait_for_statuses(infras, api::text(&list, "/metadata/resourceVersion")).with_context(|| controller.printed())?;
    let seconds = started.elapsed().as_secs_f64();
    server::wait_until_idle(controller.pid())?;
    let cpu_seconds = usage::cpu(controller.pid())?.as_secs_f64();
    let reconciles = Component::Controller.counter("tombolo_controller_reconciles_total")?;
    Ok(Round { seconds, cpu_seconds, reconciles, ..Round::default() })
}

/// The status is the controller's last write, and this one says that it applied everything. It watches, since asking
/// again and again would load the API server.
fn wait_for_statuses(infras: usize, since: &str) -> Result<()> {
    let mut watch = Command::new("curl")
        .args(["--disable", "--silent", "--no-buffer", "--max-time", "600"])
        .args(["--cacert", CA_CERT, "--cert", ADMIN_CERT, "--key", ADMIN_KEY])
        .arg(format!("{API_SERVER}{INFRA_API}/infras?watch=true&resourceVersion={since}"))
        .stdout(Stdio::piped())
        .spawn()?;
    let events = BufReader::new(watch.stdout.take().context("curl has no output")?).lines().map_while(Result::ok);
    let mut done = HashSet::new();
    for event in events.filter(|event| event.contains("waiting for a pod to be created")) {
        done.extend(event.split_once(r#""uid":"#).and_then(|(_, rest)| rest.split('"').nth(1)).map(str::to_owned));
        if done.len() == infras {
            break;
        }
    }
    watch.kill()?;
    watch.wait()?;
    ensure!(done.len() == infras, "only {} of {infras} Infras got their objects", done.len());
    Ok(())
}
