//! Answers from a server's own names and from its cache, under dnsperf.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{setsockopt, sockopt};
use tombolo_lab::poll;

use super::server::Program::{self, DnsmasqDns as Dnsmasq, Tombolo, Unbound};
use super::server::{Cost, RECORDS, Server, compare, record};
use super::wiring::{BEHIND, DNS, wired};
use crate::samples::{alternate, median, percentile};
use crate::{Goal, Row, Setting};

const CACHED: u16 = 1000;
/// Queries in flight. Many more would overflow the receive buffer that dnsmasq leaves at its default.
const WINDOW: &str = "-q 128";
/// A rate that leaves every server idle between queries.
const PACE: &str = "-Q 5000";

/// Names, each with its right answer.
struct Names(Vec<(String, Ipv4Addr)>);

struct Round {
    local: Cost,
    cached: Cost,
    paced: Cost,
    p99: f64,
    loaded_p99: f64,
    rss: f64,
}

pub fn measure(setting: &Setting) -> Result<Vec<Row>> {
    let programs = [Tombolo, Unbound, Dnsmasq];
    let [ours, unbound, dnsmasq] = alternate(setting.pick(5, 1), programs, |program| round(setting, *program))?;
    let peers = [(Unbound, &unbound[..]), (Dnsmasq, &dnsmasq[..])];
    let mut rows = Vec::new();
    let local: fn(&Round) -> Cost = |round| round.local;
    for (kind, cost) in [("local", local), ("cached", |round| round.cached)] {
        let efficiency = |round: &Round| cost(round).per_cpu_second();
        let [mut best, mut other] = peers;
        if median(best.1, efficiency) < median(other.1, efficiency) {
            (best, other) = (other, best);
        }
        let name = format!("DNS, {kind}: efficiency");
        rows.extend([
            compare(&name, "queries/CPU s", &ours, best, efficiency).goal(Goal::RatioAtLeast(1.5)),
            compare(&name, "queries/CPU s", &ours, other, efficiency),
            compare(&format!("DNS, {kind}: rate"), "queries/s", &ours, best, |round| cost(round).rate()),
        ]);
    }
    for peer in peers {
        rows.extend([
            compare("DNS, cached: p99", "µs", &ours, peer, |it| it.loaded_p99),
            compare("DNS, cached, 5,000 a second: CPU", "µs/query", &ours, peer, |it| it.paced.microseconds_each()),
            compare("DNS, cached, 5,000 a second: p99", "µs", &ours, peer, |it| it.p99),
            compare("DNS: memory", "MiB", &ours, peer, |it| it.rss),
        ]);
    }
    rows.push(Row::new("DNS, given two cores: busy threads", "threads", spread(setting)?).goal(Goal::AtLeast(2.0)));
    Ok(rows)
}

fn round(setting: &Setting, program: Program) -> Result<Round> {
    let (local, cached) = (Names::local(), Names::remote());
    wired(|wiring| {
        with_upstream(|asked| {
            let server = program.start(setting, wiring)?;
            wait_for(&server)?;
            server.serves(|| local.check().and_then(|()| cached.check()))?;
            let misses = asked.load(Ordering::Relaxed);
            ensure!(misses >= CACHED.into(), "{} asked its upstream only {misses} times", program.name());

            // A virtual machine pays for the first use of each page, so each server has a short run that does not count.
            server.serves(|| local.ask(setting, &format!("{WINDOW} -l 0.3")))?;
            let load = format!("{WINDOW} -l {}", setting.pick(2, 1));
            let local = server.cost(|| answers(&local.ask(setting, &load)?))?;
            let mut report = String::new();
            let paced = server.cost(|| {
                report = cached.ask(setting, &format!("{PACE} -l 1 -v"))?;
                answers(&report)
            })?;
            let (p99, loaded_p99) = (p99(&report), p99(&cached.ask(setting, &format!("{WINDOW} -l 0.5 -v"))?));
            let cached = server.cost(|| answers(&cached.ask(setting, &load)?))?;

            let more = asked.load(Ordering::Relaxed) - misses;
            ensure!(more == 0, "{} forwarded {more} queries whose answers it should have had", program.name());
            Ok(Round { local, cached, paced, p99, loaded_p99, rss: server.rss()? })
        })
    })
}

/// dnsperf is slower than one thread of ours, so this asks in bursts that a thread cannot take at once.
fn spread(setting: &Setting) -> Result<f64> {
    wired(|wiring| {
        let server = Tombolo.start_on(&[wiring.cores.load, wiring.cores.server], setting, wiring)?;
        wait_for(&server)?;
        let (name, address) = record(0);
        let (socket, query) = (connect()?, query(&name));
        // Segmentation makes one send into 64 datagrams.
        setsockopt(&socket, sockopt::UdpGsoSegment, &(query.len() as i32))?;
        setsockopt(&socket, sockopt::RcvBufForce, &(4 << 20))?;
        let (burst, mut reply) = (query.repeat(64), [0; 512]);
        server.busy_threads(|| {
            for _ in 0..setting.pick(1000, 400) {
                // Few enough for the receive buffer that most kernels allow.
                (0..6).try_for_each(|_| socket.send(&burst).map(drop))?;
                for _ in 0..6 * 64 {
                    let length = socket.recv(&mut reply).context("a query of a burst got no answer")?;
                    ensure!(is_answer(reply.get(..length), address), "a query of a burst got a wrong answer");
                }
            }
            Ok(())
        })
    })
}

fn is_answer(reply: Option<&[u8]>, address: Ipv4Addr) -> bool {
    reply.is_some_and(|reply| reply.ends_with(&address.octets()))
}

pub fn wait_for(server: &Server) -> Result<()> {
    server.serves(|| poll("an answer", || Names(vec![record(0)]).check()))
}

impl Names {
    fn local() -> Self {
        Self((0..RECORDS).map(record).collect())
    }

    fn remote() -> Self {
        let name = |index| format!("name-{index:04}.example.net");
        Self((0..CACHED).map(name).map(|name| (name.clone(), remote_address(&query(&name)))).collect())
    }

    /// dnsperf looks only at the response code.
    fn check(&self) -> Result<()> {
        let socket = connect()?;
        for (name, address) in &self.0 {
            let mut reply = [0; 512];
            socket.send(&query(name))?;
            let length = socket.recv(&mut reply).with_context(|| format!("asking for {name}"))?;
            ensure!(is_answer(reply.get(..length), *address), "the answer for {name} is not {address}");
        }
        Ok(())
    }

    fn ask(&self, setting: &Setting, options: &str) -> Result<String> {
        let file = env::temp_dir().join("queries");
        fs::write(&file, self.0.iter().map(|(name, _)| format!("{name} A\n")).collect::<String>())?;
        let dnsperf = setting.program("dnsperf").args(["-t", "1", "-s", &DNS.to_string()]);
        dnsperf.args(options.split(' ')).arg("-d").arg(file).run()
    }
}

/// How many answers dnsperf got, if all were NOERROR.
fn answers(report: &str) -> Result<f64> {
    let codes = report.lines().find_map(|line| line.trim().strip_prefix("Response codes:")).unwrap_or_default();
    match codes.split_whitespace().collect::<Vec<_>>()[..] {
        ["NOERROR", count, "(100.00%)"] => Ok(count.parse()?),
        _ => anyhow::bail!("dnsperf got no answers, or wrong ones: {codes}"),
    }
}

/// In microseconds, from the line that `dnsperf -v` prints for each answer.
fn p99(report: &str) -> f64 {
    let seconds = report.lines().filter_map(|line| line.strip_prefix("> ")?.rsplit(' ').next()?.parse().ok());
    percentile(seconds, 99) * 1e6
}

fn connect() -> Result<UdpSocket> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    socket.connect((DNS, 53))?;
    socket.set_read_timeout(Some(Duration::from_secs(2)))?;
    Ok(socket)
}

fn query(name: &str) -> Vec<u8> {
    let mut bytes = vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.') {
        bytes.push(label.len() as u8);
        bytes.extend(label.bytes());
    }
    bytes.extend([0, 0, 1, 0, 1]);
    bytes
}

/// Made of the digits in the question, so that each name has its own.
fn remote_address(query: &[u8]) -> Ipv4Addr {
    let digits = query.iter().skip(12).filter(|byte| byte.is_ascii_digit());
    Ipv4Addr::from(
        0xc612_0000_u32.wrapping_add(digits.take(4).fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'))),
    )
}

/// Runs `work` beside an upstream that counts what it is asked.
fn with_upstream<T>(work: impl FnOnce(&AtomicUsize) -> Result<T>) -> Result<T> {
    let socket = UdpSocket::bind((BEHIND, 53))?;
    socket.set_read_timeout(Some(Duration::from_millis(200)))?;
    let (asked, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut buffer = [0; 1500];
            while !is_over.load(Ordering::Relaxed) {
                if let Ok((length, from)) = socket.recv_from(&mut buffer)
                    && let Some(reply) = buffer.get(..length).and_then(answer)
                {
                    asked.fetch_add(1, Ordering::Relaxed);
                    let _ = socket.send_to(&reply, from);
                }
            }
        });
        let outcome = work(&asked);
        is_over.store(true, Ordering::Relaxed);
        outcome
    })
}

fn answer(query: &[u8]) -> Option<Vec<u8>> {
    let (header, rest) = query.split_at_checked(12)?;
    let question = rest.get(..rest.iter().position(|byte| *byte == 0)? + 5)?;
    let (flags_and_counts, record) = ([0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0], [0xc0, 12, 0, 1, 0, 1, 0, 0, 14, 16, 0, 4]);
    Some([header.get(..2)?, &flags_and_counts, question, &record, &remote_address(query).octets()].concat())
}
