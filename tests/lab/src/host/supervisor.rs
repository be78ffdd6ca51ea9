//! Starts the lab's first process, and cleans up after it.

use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal};

use super::cgroups::Claim;
use super::{Form, Plan};
use crate::command::exit_code;
use crate::stage;

pub(crate) fn supervise(mut plan: Plan) -> Result<i32> {
    let signals =
        SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGCHLD]);
    signals.thread_block()?;
    // A launcher that waits for the lab, in place of becoming it, must not leave it running.
    if plan.launcher_pid != std::process::id() {
        nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
    }

    let claim = Claim::new().context("making the lab's cgroups")?;
    plan.cgroups = claim.cgroups();
    // Not in /tmp, which is often in memory.
    let disk =
        (plan.form == Form::Bare).then(|| tempfile::Builder::new().prefix("tombolo-lab-").tempdir_in("/var/tmp"));
    let disk = disk.transpose().context("making a folder in /var/tmp")?;
    plan.disk = disk.as_ref().map(|folder| folder.path().to_owned());
    unshare(CloneFlags::CLONE_NEWPID).context("making a PID namespace (in a container, the lab needs privileges)")?;
    let mut init = stage::command(Command::new(stage::THIS_PROGRAM), "init", &plan)?.spawn()?;

    loop {
        match signals.wait()? {
            Signal::SIGCHLD => {
                if let Some(status) = init.try_wait()? {
                    return Ok(exit_code(status));
                }
            }
            signal => {
                end(&mut init, &claim)?;
                return Ok(128 + signal as i32);
            }
        }
    }
}

/// The kernel kills the rest of a PID namespace with its first process, and reports that one last.
fn end(init: &mut Child, claim: &Claim) -> Result<()> {
    init.kill()?;
    while init.try_wait()?.is_none() {
        claim.thaw();
        sleep(Duration::from_millis(20));
    }
    Ok(())
}
