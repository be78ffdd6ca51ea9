//! New leases through the journal, and what `kill -9` costs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use tombolo_lab::layout::DISK;

use super::relay_agent::{self, RelayAgent};
use super::server::Program::{self, DnsmasqDhcp as Dnsmasq, Kea, Tombolo};
use super::server::{Cost, Server, compare, forget_leases};
use super::wiring::{DHCP, Wiring, wired};
use crate::samples::{alternate, percentile};
use crate::table::figure;
use crate::{Goal, Row, Setting};

/// Clients in mid-exchange. More would overflow the receive buffer that Kea leaves at its default.
const WINDOW: usize = 100;
/// New clients a second, which Kea serves with no drops.
const PACE: usize = 1000;

struct Burst {
    cost: Cost,
    p99: f64,
    rss: f64,
    /// KiB for each lease.
    growth: f64,
}

pub fn measure(setting: &Setting) -> Result<Vec<Row>> {
    ensure!(statfs(DISK)?.filesystem_type() != TMPFS_MAGIC, "/var/tmp is in memory, where a sync costs nothing");
    let rounds = setting.pick(5, 1);
    let [ours, kea] = alternate(rounds, [Tombolo, Kea], |program| burst(setting, *program, 10_000, WINDOW))?;
    let (name, kea) = ("DHCP, 10,000 new leases", (Kea, &kea[..]));
    let mut rows = vec![
        compare(&format!("{name}: rate"), "leases/s", &ours, kea, |it| it.cost.rate()).goal(Goal::RatioAtLeast(2.0)),
        compare(&format!("{name}: CPU"), "µs/lease", &ours, kea, |it| it.cost.microseconds_each())
            .goal(Goal::RatioAtMost(0.5)),
        compare(&format!("{name}: p99"), "ms", &ours, kea, |it| it.p99),
        compare(&format!("{name}: memory"), "MiB", &ours, kea, |it| it.rss),
        compare(&format!("{name}: added memory"), "KiB/lease", &ours, kea, |it| it.growth),
    ];

    let [ours, kea] = alternate(rounds, [Tombolo, Kea], |program| burst(setting, *program, 1000, WINDOW))?;
    let (name, kea) = ("DHCP, 1,000 new leases", (Kea, &kea[..]));
    rows.extend([
        compare(&format!("{name}: CPU"), "µs/lease", &ours, kea, |it| it.cost.microseconds_each()),
        compare(&format!("{name}: memory"), "MiB", &ours, kea, |it| it.rss),
        compare(&format!("{name}: added memory"), "KiB/lease", &ours, kea, |it| it.growth),
    ]);

    // dnsmasq can take only this load: it does not set an offered address aside, so clients that overlap get NAKs.
    let programs = [Tombolo, Kea, Dnsmasq];
    let [ours, kea, dnsmasq] = alternate(setting.pick(3, 1), programs, |program| burst(setting, *program, 500, 1))?;
    let name = "DHCP, 500 new leases, one at a time";
    for peer in [(Kea, &kea[..]), (Dnsmasq, &dnsmasq[..])] {
        rows.extend([
            compare(&format!("{name}: rate"), "leases/s", &ours, peer, |it| it.cost.rate()),
            compare(&format!("{name}: CPU"), "µs/lease", &ours, peer, |it| it.cost.microseconds_each()),
            compare(&format!("{name}: memory"), "MiB", &ours, peer, |it| it.rss),
        ]);
    }

    let [ours, kea] = alternate(setting.pick(3, 1), [Tombolo, Kea], |program| paced(setting, *program))?;
    let name = format!("DHCP, perfdhcp at {} a second: CPU", figure(PACE as f64));
    rows.push(compare(&name, "µs/lease", &ours, (Kea, &kea), Cost::microseconds_each));

    let kills = setting.pick(100, 10);
    let (ours, kea) = (lost_to_kills(setting, Tombolo, kills)?, lost_to_kills(setting, Kea, kills)?);
    let name = format!("DHCP, {kills} × `kill -9` under load: acknowledged leases lost");
    rows.push(Row::new(name, "leases", ours).beside(Kea.name(), kea).goal(Goal::AtMost(0.0)));
    Ok(rows)
}

fn start(setting: &Setting, wiring: &Wiring, program: Program, agent: &RelayAgent) -> Result<Server> {
    let server = program.start(setting, wiring)?;
    server.serves(|| agent.wait_for_server())?;
    Ok(server)
}

fn burst(setting: &Setting, program: Program, leases: usize, window: usize) -> Result<Burst> {
    wired(|wiring| {
        forget_leases()?;
        let mut agent = RelayAgent::open()?;
        let server = start(setting, wiring, program, &agent)?;
        // The first lease pays for starting up. Giving it back leaves room for 10,000.
        server.serves(|| agent.lease(1, 1).and_then(|()| agent.release_oldest(1)))?;
        let empty = server.rss()?;
        let mut elapsed = Duration::ZERO;
        let cost = server.cost(|| {
            let started = Instant::now();
            agent.lease(leases, window)?;
            elapsed = started.elapsed();
            // tombolo tells its DNS server of new hosts five times a second, and that CPU and memory count too.
            sleep(Duration::from_millis(300));
            Ok(leases as f64)
        })?;
        let cost = Cost { elapsed, ..cost };
        let rss = server.rss()?;
        Ok(Burst { cost, p99: percentile(agent.latencies, 99), rss, growth: (rss - empty) * 1024.0 / leases as f64 })
    })
}

/// At a steady pace few leases share a sync, which is the journal's worst case.
fn paced(setting: &Setting, program: Program) -> Result<Cost> {
    wired(|wiring| {
        forget_leases()?;
        let server = start(setting, wiring, program, &RelayAgent::open()?)?;
        let (seconds, relay) = (setting.pick(3, 1), relay_agent::ADDRESS);
        // It takes its clients in turn, so with more of them than exchanges each lease is new.
        let options = format!("-4 -g single -l {relay} -r {PACE} -R 10000 -p {seconds} -W 200000 -u {DHCP}");
        server.cost(|| {
            let report = setting.program("perfdhcp").args(options.split(' ')).output()?;
            let acks = report.stdout.split_once("REQUEST-ACK").and_then(|(_, acks)| {
                let count = |label| acks.lines().find_map(|line| line.strip_prefix(label)?.trim().parse::<f64>().ok());
                count("received packets:").filter(|_| count("non unique addresses:") == Some(0.0))
            });
            acks.filter(|acks| *acks > 0.0).with_context(|| format!("perfdhcp got no leases, or some twice: {report}"))
        })
    })
}

fn lost_to_kills(setting: &Setting, program: Program, kills: usize) -> Result<f64> {
    wired(|wiring| {
        forget_leases()?;
        let mut agent = RelayAgent::open()?;
        let mut server = start(setting, wiring, program, &agent)?;
        let mut lost = 0;
        for kill in 0..kills {
            let (first, enough) = (agent.leases.len(), 1 + kill * 17 % 60);
            let leased = server.serves(|| agent.try_lease(usize::MAX, 32, enough))?;
            ensure!(leased == enough, "{} stopped granting leases", program.name());
            server.kill()?;
            drop(server);
            agent.drain()?;
            server = start(setting, wiring, program, &agent)?;
            lost += agent.count_lost(first)?;
        }
        // A later crash may have cost an earlier lease.
        lost = lost.max(agent.count_lost(0)?);

        drop(server);
        forget_leases()?;
        let _server = start(setting, wiring, program, &agent)?;
        let seen = agent.count_lost(agent.leases.len().saturating_sub(10))?;
        ensure!(seen == 10, "{} confirms leases that it never stored, so no loss would show", program.name());
        Ok(lost as f64)
    })
}
