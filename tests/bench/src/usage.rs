//! What a process uses, and which cores it runs on.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// User and kernel time of all its threads, those that have ended included.
pub fn cpu(pid: Pid) -> Result<Duration> {
    let time = clock_getcpuclockid(pid).and_then(|clock| clock.now());
    Ok(time.with_context(|| format!("reading the CPU time of process {pid}"))?.into())
}

/// Resident memory in MiB, with the pages of the program and its libraries.
pub fn rss(pid: Pid) -> Result<f64> {
    memory(pid, "VmRSS")
}

/// A line of `/proc/PID/status` in MiB, such as `VmHWM` or `RssAnon`.
pub fn memory(pid: Pid, field: &str) -> Result<f64> {
    let path = format!("/proc/{pid}/status");
    let status = fs::read_to_string(&path).with_context(|| format!("reading {path}"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
    Ok(kib.with_context(|| format!("{path} has no {field}"))?.trim().parse::<f64>()? / 1024.0)
}

/// One core for the server under test, and another for its load.
#[derive(Clone, Copy)]
pub struct Cores {
    pub server: usize,
    pub load: usize,
}

impl Cores {
    /// The first and the last that this thread may use. Neighbours are often two threads of one core.
    pub fn choose() -> Result<Self> {
        let allowed = sched_getaffinity(Pid::from_raw(0))?;
        let mut cores = (0..CpuSet::count()).filter(|core| allowed.is_set(*core).unwrap_or(false));
        let (Some(load), Some(server)) = (cores.next(), cores.next_back()) else {
            bail!("the benchmarks need two cores: one for the server, and one for its load");
        };
        Ok(Self { server, load })
    }
}

/// Keeps this thread on one core, and with it the threads and processes that it starts from now on.
pub fn pin(core: usize) -> Result<()> {
    let mut cores = CpuSet::new();
    cores.set(core)?;
    sched_setaffinity(Pid::from_raw(0), &cores).with_context(|| format!("moving to core {core}"))
}
