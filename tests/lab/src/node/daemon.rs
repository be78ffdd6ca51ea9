//! The cluster's long-running programs. Their arguments are kept on file, so that a test can stop and start them.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::layout::{BIN, LOGS, NODE_STATE, read, write};
use crate::poll;

#[derive(Clone, Copy)]
pub(crate) struct Daemon(pub &'static str);

pub(crate) const ETCD: Daemon = Daemon("etcd");
pub(crate) const API_SERVER: Daemon = Daemon("kube-apiserver");
pub(crate) const API_PROXY: Daemon = Daemon("kubectl");
pub(crate) const CONTROLLER_MANAGER: Daemon = Daemon("kube-controller-manager");
pub(crate) const SCHEDULER: Daemon = Daemon("kube-scheduler");
pub(crate) const CONTAINERD: Daemon = Daemon("containerd");
pub(crate) const KUBELET: Daemon = Daemon("kubelet");
pub(crate) const KUBE_PROXY: Daemon = Daemon("kube-proxy");
pub(crate) const POLICIES: Daemon = Daemon("network-policy");

impl Daemon {
    /// Starts it for the first time. The arguments are split at white space.
    pub fn launch(self, args: &str) -> Result<()> {
        self.launch_as(&format!("{} {args}", self.0))
    }

    /// The same, for one whose program is not its namesake.
    pub fn launch_as(self, line: &str) -> Result<()> {
        write(self.file("command"), line)?;
        self.start()
    }

    pub fn start(self) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.log())?;
        let line = read(self.file("command"))?;
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir("/");
        // Memory is cheaper than the CPU that Go's collector would take from the tests.
        command.env_clear().env("PATH", format!("{BIN}:/usr/sbin:/usr/bin:/sbin:/bin")).env("GOGC", "200");
        // A group of its own keeps the terminal's Ctrl-C away from it.
        command.process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let mut child = command.spawn().with_context(|| format!("starting {}", self.0))?;
        write(self.file("pid"), child.id().to_string())?;
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    pub fn stop(self) -> Result<()> {
        if self.is_running() {
            // With its children, as a container ends. An `nft` that outlived kube-proxy would write behind its successor.
            killpg(self.pid()?, Signal::SIGKILL)?;
        }
        poll(&format!("{} to end", self.0), || {
            ensure!(!self.is_running(), "it is still running");
            Ok(())
        })
    }

    pub fn restart(self) -> Result<()> {
        self.stop().and_then(|()| self.start())
    }

    /// Waits for `check` to pass, but not for a program that has ended.
    pub fn wait_until<T>(self, what: &str, check: impl FnMut() -> Result<T>) -> Result<()> {
        wait_while_running(&[self], what, check)
    }

    pub fn is_running(self) -> bool {
        self.pid().is_ok_and(|pid| kill(pid, None).is_ok())
    }

    pub fn pid(self) -> Result<Pid> {
        Ok(Pid::from_raw(read(self.file("pid"))?.parse()?))
    }

    fn file(self, extension: &str) -> PathBuf {
        Path::new(NODE_STATE).join(format!("daemons/{}.{extension}", self.0))
    }

    fn log(self) -> PathBuf {
        Path::new(LOGS).join(format!("{}.log", self.0))
    }
}

/// Waits for `check` to pass, but not once any of these programs has ended.
pub(super) fn wait_while_running<T>(
    daemons: &[Daemon],
    what: &str,
    mut check: impl FnMut() -> Result<T>,
) -> Result<()> {
    poll(what, || if daemons.iter().all(|daemon| daemon.is_running()) { check().map(drop) } else { Ok(()) })?;
    for daemon in daemons {
        ensure!(daemon.is_running(), "{} has ended", daemon.0);
    }
    Ok(())
}

/// The end of each program's log.
pub(super) fn recent_logs() -> String {
    [ETCD, API_SERVER, API_PROXY, CONTROLLER_MANAGER, SCHEDULER, CONTAINERD, KUBELET, KUBE_PROXY, POLICIES]
        .into_iter()
        .filter_map(|daemon| tail(&daemon.log()))
        .collect()
}

pub(super) fn tail(file: &Path) -> Option<String> {
    let log = fs::read_to_string(file).ok()?;
    let lines: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(12)).collect();
    Some(format!("--- {}\n{}\n", file.display(), lines.join("\n")))
}
