//! A further node inside the lab: a network namespace with mounts, processes and cgroups of its own.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::kubelet::{self, Node, Role};
use super::{daemon, isolation, management, reap_until_end_of, runtime};
use crate::host::cgroups::Cgroup;
use crate::layout::{BIN, LOGS, NODE_STATE, read, state, write};
use crate::{poll, stage};

/// Written once its programs run.
const BOOTED: &str = "booted";

/// A machine by name. All that is known of it is on file, so any process of the lab can stop it.
pub(crate) struct Machine<'a>(pub &'a str);

impl Machine<'_> {
    /// Starts `node` in the network namespace of the machine's name, and waits until its programs run.
    pub fn boot(&self, node: &Node) -> Result<()> {
        let (booted, log) = (self.disk().join("node").join(BOOTED), Path::new(LOGS).join(format!("{}.log", self.0)));
        let _ = fs::remove_file(&booted);
        let mut launcher = Command::new("nsenter");
        launcher.args([&format!("--net=/run/netns/{}", self.0), "unshare", "--pid", "--fork", &format!("{BIN}/xtask")]);
        let mut launcher = stage::command(launcher, "machine-init", &(self.0, node))?;
        let output = File::create(&log)?;
        launcher.process_group(0).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let mut launcher = launcher.spawn().with_context(|| format!("starting {}", self.0))?;
        write(self.disk().join("pid"), launcher.id().to_string())?;
        let ended = thread::spawn(move || launcher.wait());
        poll(&format!("{} to boot", self.0), || {
            ensure!(booted.exists() || ended.is_finished());
            Ok(())
        })?;
        ensure!(booted.exists(), "{} did not boot:\n{}", self.0, read(log)?);
        Ok(())
    }

    /// Ends all its processes at once, as a loss of power does.
    pub fn power_off(&self) -> Result<()> {
        let launcher = Pid::from_raw(read(self.disk().join("pid"))?.parse()?);
        kill(self.first_process()?, Signal::SIGKILL)?;
        poll(&format!("{} to end", self.0), || {
            ensure!(kill(launcher, None).is_err());
            Ok(())
        })?;
        Ok(fs::remove_file(self.disk().join("pid"))?)
    }

    pub fn is_on(&self) -> bool {
        self.disk().join("pid").exists()
    }

    /// Its file system, as it sees it.
    pub fn root(&self) -> Result<PathBuf> {
        Ok(format!("/proc/{}/root", self.first_process()?).into())
    }

    /// What outlasts a reboot.
    pub fn disk(&self) -> PathBuf {
        state("machines").join(self.0)
    }

    /// The end of its kubelet's log.
    pub fn recent_logs(&self) -> String {
        daemon::tail(&Path::new(LOGS).join(self.0).join("kubelet.log")).unwrap_or_default()
    }

    fn first_process(&self) -> Result<Pid> {
        let launcher = read(self.disk().join("pid")).with_context(|| format!("{} is off", self.0))?;
        Ok(Pid::from_raw(read(format!("/proc/{launcher}/task/{launcher}/children"))?.trim().parse()?))
    }
}

/// PID 1 of a machine.
pub(crate) fn init((name, node): &(String, Node)) -> Result<i32> {
    let boot = format!("{name}-{}", read("/proc/sys/kernel/random/uuid")?.trim());
    let cgroups = Cgroup::own()?.into_iter().map(|own| own.create_child(&boot)).collect::<Result<Vec<_>>>()?;
    isolation::enter_machine(name, &node.name, &cgroups, &Machine(name).disk())?;
    reap_until_end_of(&mut stage::command(Command::new(format!("{BIN}/xtask")), "machine", node)?)
}

pub(crate) fn run(node: &Node) -> Result<i32> {
    let start = || {
        kubelet::set_network_defaults()?;
        runtime::start(node)?;
        kubelet::start(node)?;
        match node.role {
            Role::Management(_) => management::wait_until_usable(&node.name),
            Role::Worker { .. } => Ok(()),
        }
    };
    start().inspect_err(|_| eprintln!("{}", daemon::recent_logs()))?;
    write(Path::new(NODE_STATE).join(BOOTED), "")?;
    loop {
        thread::park();
    }
}
