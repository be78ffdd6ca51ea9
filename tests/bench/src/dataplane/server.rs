//! A server that runs, and what it uses.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tombolo_lab::{Background, Signal};

use crate::usage;

/// Dropping it kills the process.
pub struct Server {
    name: &'static str,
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

    pub fn microseconds_each(&self) -> f64 {
        1e6 * self.cpu.as_secs_f64() / self.operations
    }
}

impl Server {
    pub fn new(name: &'static str, process: Background) -> Self {
        Self { name, process }
    }

    /// Runs `work`. If that fails, the error shows what the server printed.
    pub fn serves<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().with_context(|| format!("{} printed:\n{}\n", self.name, self.process.printed()))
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
