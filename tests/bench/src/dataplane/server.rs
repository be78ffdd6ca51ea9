//! Starts tombolo or a peer, with its file from `servers/`, and measures what it uses.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tombolo_lab::layout::DISK;
use tombolo_lab::{Background, Cmd, Signal};

use super::wiring::Wiring;
use crate::{Row, Setting, usage};

/// How many names each DNS server has of its own.
pub const RECORDS: u8 = 100;

pub fn record(index: u8) -> (String, Ipv4Addr) {
    (format!("host-{index:03}.example.com"), Ipv4Addr::new(10, 77, 1, index))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Tombolo,
    Kea,
    DnsmasqDhcp,
    DnsmasqDns,
    Unbound,
    HaProxy,
    /// Without splice, which may suit small messages better.
    HaProxyCopying,
    Nginx,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tombolo => "tombolo",
            Self::Kea => "Kea",
            Self::DnsmasqDhcp | Self::DnsmasqDns => "dnsmasq",
            Self::Unbound => "Unbound",
            Self::HaProxy | Self::HaProxyCopying => "HAProxy",
            Self::Nginx => "nginx",
        }
    }

    /// Starts it on the server's core, with the leases that the last server left.
    pub fn start(self, setting: &Setting, wiring: &Wiring) -> Result<Server> {
        self.start_on(&[wiring.cores.server], setting, wiring)
    }

    pub fn start_on(self, cores: &[usize], setting: &Setting, wiring: &Wiring) -> Result<Server> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let (file, state) = (env::temp_dir().join(self.name()), state());
        fs::create_dir_all(&state)?;
        fs::write(&file, self.configuration(&setting.peers)?)?;

        let cores = Vec::from_iter(cores.iter().map(usize::to_string)).join(",");
        let command = wiring.server.command("taskset").args(["--cpu-list", &cores]);
        let peer = |command: Cmd, program| setting.with_libraries(command).arg(setting.path_of(program));
        let command = match self {
            Self::Tombolo => {
                command.args(["tombolo-dataplane", "--interface=vlan", "--state-dir"]).arg(state).arg("--infra")
            }
            Self::Kea => peer(command, "kea-dhcp4")
                .env("KEA_PIDFILE_DIR", env::temp_dir())
                .env("KEA_LOCKFILE_DIR", "none")
                .arg("-c"),
            Self::DnsmasqDhcp | Self::DnsmasqDns => peer(command, "dnsmasq").arg("-C"),
            Self::Unbound => peer(command, "unbound").arg("-c"),
            Self::HaProxy | Self::HaProxyCopying => peer(command, "haproxy").arg("-f"),
            Self::Nginx => peer(command, "nginx").args(["-e", "stderr", "-c"]),
        };
        Ok(Server { program: self, process: command.arg(file).spawn()? })
    }

    fn configuration(self, peers: &Path) -> Result<String> {
        let with_records = |file: &str, line: fn(String, Ipv4Addr) -> String| {
            (0..RECORDS).map(record).fold(file.to_owned(), |file, (name, address)| file + &line(name, address) + "\n")
        };
        Ok(match self {
            Self::Tombolo => with_records(include_str!("../../servers/tombolo.yaml"), |name, address| {
                format!("        - {{name: {name}, ip: {address}}}")
            }),
            Self::Kea => include_str!("../../servers/kea.json").to_owned(),
            Self::DnsmasqDhcp => include_str!("../../servers/dnsmasq-dhcp.conf").to_owned(),
            Self::DnsmasqDns => {
                let hosts = with_records("", |name, address| format!("{address} {name}"));
                fs::write("/run/lab/dnsmasq.hosts", hosts)?;
                include_str!("../../servers/dnsmasq-dns.conf").to_owned()
            }
            Self::Unbound => with_records(include_str!("../../servers/unbound.conf"), |name, address| {
                format!("  local-data: \"{name}. 30 A {address}\"")
            }),
            Self::HaProxy => include_str!("../../servers/haproxy.cfg").to_owned(),
            Self::HaProxyCopying => Self::HaProxy.configuration(peers)?.replace("option splice", "no option splice"),
            Self::Nginx => {
                let module = peers.join("usr/lib/nginx/modules/ngx_stream_module.so");
                format!("load_module {module:?};\n{}", include_str!("../../servers/nginx.conf"))
            }
        })
    }
}

fn state() -> PathBuf {
    Path::new(DISK).join("state")
}

pub fn forget_leases() -> Result<()> {
    fs::create_dir_all(state())?;
    Ok(fs::remove_dir_all(state())?)
}

/// Dropping it kills the process.
pub struct Server {
    program: Program,
    process: Background,
}

/// What a server spent on some work.
#[derive(Clone, Copy)]
pub struct Cost {
    pub operations: f64,
    pub cpu: Duration,
    pub elapsed: Duration,
}

impl Cost {
    pub fn rate(&self) -> f64 {
        self.operations / self.elapsed.as_secs_f64()
    }

    pub fn per_cpu_second(&self) -> f64 {
        self.operations / self.cpu.as_secs_f64()
    }

    pub fn microseconds_each(&self) -> f64 {
        1e6 / self.per_cpu_second()
    }
}

impl Server {
    /// Runs `work`. If that fails, the error shows what the server printed.
    pub fn serves<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().with_context(|| format!("{} printed:\n{}\n", self.program.name(), self.process.printed()))
    }

    /// `work` returns how many operations it had the server do.
    pub fn cost(&self, work: impl FnOnce() -> Result<f64>) -> Result<Cost> {
        let (before, started) = (usage::cpu(self.process.pid())?, Instant::now());
        let operations = self.serves(work)?;
        Ok(Cost { operations, elapsed: started.elapsed(), cpu: usage::cpu(self.process.pid())? - before })
    }

    /// How many threads each did a fifth or more of `work`.
    pub fn busy_threads(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        let before = self.ticks()?;
        self.serves(work)?;
        let spent = |(thread, ticks): (_, u64)| ticks.saturating_sub(before.get(&thread).copied().unwrap_or(0));
        let spent: Vec<_> = self.ticks()?.into_iter().map(spent).collect();
        let total: u64 = spent.iter().sum();
        Ok(spent.iter().filter(|ticks| **ticks > 0 && **ticks * 5 >= total).count() as f64)
    }

    fn ticks(&self) -> Result<BTreeMap<PathBuf, u64>> {
        let of_thread = |thread: PathBuf| {
            // utime and stime are the 12th and 13th fields after the name, which may have spaces.
            let stat = fs::read_to_string(thread.join("stat")).ok()?;
            let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
            Some((thread, times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum()))
        };
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.pid()))?;
        Ok(threads.filter_map(|thread| of_thread(thread.ok()?.path())).collect())
    }

    pub fn rss(&self) -> Result<f64> {
        usage::rss(self.process.pid())
    }

    pub fn memory(&self, field: &str) -> Result<f64> {
        usage::memory(self.process.pid(), field)
    }

    pub fn kill(&mut self) -> Result<()> {
        self.process.signal(Signal::SIGKILL)
    }
}

/// A row of the medians of one figure.
pub fn compare<S>(row: &str, unit: &str, ours: &[S], peer: (Program, &[S]), figure: impl Fn(&S) -> f64) -> Row {
    let median = |samples| crate::samples::median(samples, &figure);
    Row::new(row, unit, median(ours)).beside(peer.0.name(), median(peer.1))
}
