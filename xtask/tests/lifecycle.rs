//! However a lab ends, the host is left as it was. These tests need root, and start labs of their own.
#![cfg(test)]

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tombolo_lab::layout::STATE;
use tombolo_lab::{Background, Cmd, Output, Signal, poll, poll_within};

const RUN_A_POD: &str = "kubectl run a --image=lab-toolbox:1 && kubectl wait pod/a --for=condition=Ready --timeout=2m";

/// A running lab, watched from the host.
struct Watched {
    xtask: Background,
    temp: TempDir,
}

/// What a lab has on the host.
struct Footprint {
    cgroups: Vec<String>,
    pids: BTreeSet<String>,
}

impl Watched {
    /// Returns once the lab has printed `sign`.
    fn start(task: &str, binary: &str, rest: &[&str], sign: &str) -> Result<Self> {
        let temp = TempDir::new()?;
        let command = Cmd::new(env!("CARGO_BIN_EXE_xtask")).args([task, "--binary", binary]).args(rest);
        let mut xtask = command.env("TMPDIR", temp.path()).spawn()?;
        poll_within(Duration::from_secs(300), sign, || {
            ensure!(!xtask.is_running() || xtask.printed().contains(sign), "{}", xtask.printed());
            Ok(())
        })?;
        ensure!(xtask.is_running(), "the lab has ended:\n{}", xtask.printed());
        Ok(Self { xtask, temp })
    }

    fn booting() -> Result<Self> {
        Self::start("lab", "/bin/true", &["--", "sleep", "600"], "booting")
    }

    fn footprint(&self) -> Result<Footprint> {
        let name = format!("*/tombolo-lab-{}-*", self.xtask.pid());
        // find fails if another lab removes a cgroup meanwhile.
        let found = Cmd::line("find /sys/fs/cgroup -type d -path").arg(name).output()?.stdout;
        let cgroups: Vec<_> = found.lines().map(str::to_owned).collect();
        let members =
            cgroups.iter().filter_map(|cgroup| fs::read_to_string(Path::new(cgroup).join("cgroup.procs")).ok());
        let pids: BTreeSet<_> = members.collect::<String>().lines().map(str::to_owned).collect();
        ensure!(!pids.is_empty(), "the running lab's cgroups were not found");
        Ok(Footprint { cgroups, pids })
    }

    /// Waits for the lab to end, and checks that nothing is left.
    fn end(mut self, signal: Option<Signal>) -> Result<Output> {
        let footprint = self.footprint()?;
        signal.map_or(Ok(()), |signal| self.xtask.signal(signal))?;
        let output = self.xtask.wait()?;
        assert_eq!(footprint.programs(), [""; 0]);
        assert_eq!(footprint.cgroups_left(), [""; 0]);
        assert_eq!(fs::read_dir(self.temp.path())?.count(), 0, "temporary files are left");
        assert!(!Path::new(STATE).exists());
        assert!(!fs::read_to_string("/proc/self/mountinfo")?.contains(STATE));
        Ok(output)
    }
}

impl Footprint {
    /// The command lines of those of its processes that are alive.
    fn programs(&self) -> Vec<String> {
        let lines = self.pids.iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).ok());
        lines.filter(|line| !line.is_empty()).collect()
    }

    fn cgroups_left(&self) -> Vec<&str> {
        self.cgroups.iter().map(String::as_str).filter(|cgroup| Path::new(cgroup).exists()).collect()
    }
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_demo_runs_to_its_end_and_leaves_nothing() -> Result<()> {
    let binary = env::var("LAB_BINARY").context("LAB_BINARY must name a tombolo binary")?;
    let output = Watched::start("demo", &binary, &[], "The VM joins its cluster")?.end(None)?;
    assert!(output.success() && output.stdout.contains("The same search now finds nothing."), "{output}");
    let ending: Vec<_> =
        output.stdout.lines().rev().take(3).map(|line| Vec::from_iter(line.split_whitespace())).collect();
    assert_eq!((&ending[2][..], &ending[0][..2]), (&["$", "kubectl", "get", "nodes"][..], &["worker", "Ready"][..]));
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn ctrl_c_with_a_pod_running_leaves_nothing() -> Result<()> {
    let script = format!("{RUN_A_POD} && sleep 600");
    let lab = Watched::start("lab", "/bin/true", &["--", "sh", "-c", &script], "condition met")?;
    let programs = lab.footprint()?.programs();
    for expected in ["kubelet", "containerd-shim", "/bin/sleep"] {
        assert!(programs.iter().any(|line| line.contains(expected)), "no {expected} among {programs:?}");
    }
    assert_eq!(lab.end(Some(Signal::SIGINT))?.code, 130);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn sigterm_during_boot_leaves_nothing() -> Result<()> {
    assert_eq!(Watched::booting()?.end(Some(Signal::SIGTERM))?.code, 143);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_killed_lab_ends_and_the_next_removes_its_cgroups() -> Result<()> {
    let mut killed = Watched::booting()?;
    let footprint = killed.footprint()?;
    killed.xtask.signal(Signal::SIGKILL)?;
    poll("its processes to end", || {
        let is_empty = |cgroup: &&str| fs::read(Path::new(cgroup).join("cgroup.procs")).unwrap_or_default().is_empty();
        ensure!(footprint.programs().is_empty() && footprint.cgroups_left().iter().all(is_empty));
        Ok(())
    })?;

    let next = Watched::start("lab", "/bin/true", &["--", "sh", "-c", "exit 7"], "booting")?;
    assert_eq!(footprint.cgroups_left(), [""; 0]);
    assert_eq!(next.end(None)?.code, 7, "the command's exit code is the lab's");
    Ok(())
}
