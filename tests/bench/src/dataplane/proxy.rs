//! Connections routed by their server name: new ones, idle ones, and bulk data.

use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};

use super::callers::Callers;
use super::server::Program::{self, HaProxy, HaProxyCopying, Nginx, Tombolo};
use super::server::{Cost, Server, compare};
use super::wiring::wired;
use crate::samples::{alternate, percentile};
use crate::{Goal, Row, Setting};

const BATCH: u8 = 32;
/// Several batches are under way, so that the proxy has work while one waits.
const THREADS: usize = 4;
/// Both ends are in this process, and each proxy has two sockets for each, within an open-file limit of 20,000.
const IDLE: usize = 8000;

struct Round {
    batches: Cost,
    singly: Cost,
    p99: f64,
    /// In GB.
    bulk: Cost,
    idle: f64,
    /// KiB for each idle connection.
    growth: f64,
}

pub fn measure(setting: &Setting) -> Result<Vec<Row>> {
    let programs = [Tombolo, HaProxy, Nginx];
    let [ours, haproxy, nginx] = alternate(setting.pick(5, 1), programs, |program| round(setting, *program))?;
    let mut rows = Vec::new();
    let mut add = |name: &str, unit, goal: Option<Goal>, figure: fn(&Round) -> f64| {
        let row = compare(name, unit, &ours, (HaProxy, &haproxy), figure);
        rows.push(goal.into_iter().fold(row, Row::goal));
        rows.extend(goal.map(|_| compare(name, unit, &ours, (Nginx, &nginx), figure)));
    };
    add("Proxy, bulk: CPU", "s/GB", Some(Goal::RatioAtMost(1.0)), |it| 1.0 / it.bulk.per_cpu_second());
    add("Proxy, bulk: rate", "Gbit/s", None, |it| it.bulk.rate() * 8.0);
    let goal = Some(Goal::RatioAtLeast(1.2));
    add("Proxy, new connections: efficiency", "connections/CPU s", goal, |it| it.batches.per_cpu_second());
    add("Proxy, new connections: rate", "connections/s", None, |it| it.batches.rate());
    add("Proxy, one connection at a time: CPU", "µs/connection", None, |it| it.singly.microseconds_each());
    add("Proxy, one connection at a time: p99", "µs", None, |it| it.p99);
    add("Proxy, 8,000 idle connections: memory", "MiB", Some(Goal::RatioAtMost(0.5)), |it| it.idle);
    add("Proxy, 8,000 idle connections: added memory", "KiB/connection", Some(Goal::RatioAtMost(0.5)), |it| it.growth);
    rows.push(Row::new("Proxy, given two cores: busy threads", "threads", spread(setting)?).goal(Goal::AtLeast(2.0)));
    Ok(rows)
}

fn round(setting: &Setting, program: Program) -> Result<Round> {
    let (batches, singly, p99) = connections(setting, if program == HaProxy { HaProxyCopying } else { program })?;
    let bulk = serving(setting, program, |server, callers| {
        server.serves(|| callers.open(1)?.download(512))?;
        server.cost(|| Ok(callers.open(1)?.download(setting.pick(4096, 1024))? as f64 / 1e9))
    })?;
    let (idle, growth) = serving(setting, program, |server, callers| {
        let empty = server.rss()?;
        let open = || (0..IDLE / usize::from(BATCH)).map(|_| callers.open(BATCH)).collect::<Result<Vec<_>>>();
        let _calls = server.serves(open)?;
        let idle = server.rss()?;
        Ok((idle, (idle - empty) * 1024.0 / IDLE as f64))
    })?;
    Ok(Round { batches, singly, p99, bulk, idle, growth })
}

/// In batches, then one at a time, with the p99 of that.
///
/// Each leaves a port in TIME_WAIT. Past 14,000, half of its range, the kernel takes milliseconds to find the next, and
/// that would be all that is measured.
fn connections(setting: &Setting, program: Program) -> Result<(Cost, Cost, f64)> {
    serving(setting, program, |server, callers| {
        // A virtual machine pays for the first use of each page, so each server has a short run that does not count.
        server.serves(|| churn(callers, 10))?;
        let batches = server.cost(|| churn(callers, setting.pick(70, 50)))?;
        let mut latencies = Vec::new();
        let singly = server.cost(|| {
            for _ in 0..2000 {
                let started = Instant::now();
                let call = callers.open(1)?;
                latencies.push(started.elapsed().as_secs_f64() * 1e6);
                call.close()?;
            }
            Ok(latencies.len() as f64)
        })?;
        Ok((batches, singly, percentile(latencies, 99)))
    })
}

fn serving<T: Send>(
    setting: &Setting,
    program: Program,
    work: impl FnOnce(&Server, &Callers) -> Result<T> + Send,
) -> Result<T> {
    wired(|wiring| {
        let (server, callers) = (program.start(setting, wiring)?, Callers::new()?);
        server.serves(|| callers.wait_for_proxy())?;
        work(&server, &callers)
    })
}

fn churn(callers: &Callers, batches: u32) -> Result<f64> {
    let work = || (0..batches).try_for_each(|_| callers.open(BATCH)?.close());
    thread::scope(|scope| {
        let threads = [(); THREADS].map(|()| scope.spawn(work));
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a caller panicked"))?)
    })?;
    Ok(f64::from(batches) * f64::from(BATCH) * THREADS as f64)
}

fn spread(setting: &Setting) -> Result<f64> {
    wired(|wiring| {
        let server = Tombolo.start_on(&[wiring.cores.load, wiring.cores.server], setting, wiring)?;
        let callers = Callers::new()?;
        server.serves(|| callers.wait_for_proxy())?;
        server.busy_threads(|| churn(&callers, 80).map(drop))
    })
}
