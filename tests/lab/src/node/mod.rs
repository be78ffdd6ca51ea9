//! The inside of a lab: its namespaces, and the cluster that runs in them.

mod control_plane;
pub(crate) mod daemon;
mod isolation;
pub(crate) mod pki;
pub(crate) mod worker;

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitStatus, wait};

pub(crate) use control_plane::{start_storage_again, wait_for_api_server};

use crate::command::exit_code;
use crate::host::{Form, Plan};
use crate::layout::{BIN, CNI_BIN, DISK, KUBECONFIG, LOGS, NODE_IP, SERVICE_CIDR, state, write};
use crate::{Cmd, stage};

/// PID 1. It only reaps, which would steal the exit codes of any other children that it had.
pub(crate) fn init(plan: &Plan) -> Result<i32> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    SigSet::all().thread_unblock()?;
    isolation::enter(&plan.cgroups)?;
    gather_programs(plan)?;
    plan.disk.iter().try_for_each(|folder| symlink(folder, DISK))?;

    let mut node = stage::command(Command::new(state("bin/xtask")), "node", plan)?;
    for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
        node.env_remove(proxy).env_remove(proxy.to_uppercase());
    }
    node.env("PATH", format!("{BIN}:{}", env::var("PATH").unwrap_or_default())).env("KUBECONFIG", KUBECONFIG);
    for (variable, folder) in [
        ("TMPDIR", "tmp"),
        ("KUBECACHEDIR", "kubectl"),
        ("HELM_CACHE_HOME", "helm/cache"),
        ("HELM_CONFIG_HOME", "helm/config"),
        ("HELM_DATA_HOME", "helm/data"),
    ] {
        fs::create_dir_all(state(folder))?;
        node.env(variable, state(folder));
    }
    let node = node.spawn()?.id().cast_signed();
    loop {
        match wait()? {
            WaitStatus::Exited(pid, code) if pid.as_raw() == node => return Ok(code),
            WaitStatus::Signaled(pid, signal, _) if pid.as_raw() == node => return Ok(128 + signal as i32),
            _ => {}
        }
    }
}

/// Boots the cluster and runs the user's command.
pub(crate) fn run(plan: &Plan) -> Result<i32> {
    let started = Instant::now();
    let version = if plan.cgroups.iter().any(|cgroup| cgroup.is_v2()) { 2 } else { 1 };
    match plan.form {
        Form::Whole => eprintln!("lab: booting a one-node cluster (cgroup v{version})"),
        Form::ApiOnly => eprintln!("lab: booting an API server"),
        Form::Bare => {}
    }
    boot(plan).inspect_err(|_| eprintln!("{}", daemon::recent_logs()))?;
    eprintln!("lab: ready after {:.1} s", started.elapsed().as_secs_f32());

    let (program, args) = plan.command.split_first().context("no command to run")?;
    let status = Command::new(program).args(args).status().with_context(|| format!("starting {program}"))?;
    Ok(exit_code(status))
}

fn boot(plan: &Plan) -> Result<()> {
    network()?;
    if plan.form == Form::Bare {
        return Ok(());
    }
    pki::create()?;
    if plan.form == Form::ApiOnly {
        return control_plane::start_api_server();
    }
    thread::scope(|scope| {
        let runtime = scope.spawn(|| worker::start_runtime(plan));
        control_plane::start_api_server()?;
        control_plane::start_controllers()?;
        runtime.join().map_err(|_| anyhow!("starting the container runtime panicked"))?
    })?;
    worker::join_cluster()
}

/// There is no default route, and no link to the host: nothing in the lab can reach outside.
fn network() -> Result<()> {
    let script = format!(
        "link set lo up\nlink add node0 type bridge\naddress add {NODE_IP}/24 dev node0\nlink set node0 up\n\
         route add {SERVICE_CIDR} dev node0\n"
    );
    Cmd::line("ip -batch -").stdin(script).run()?;
    write("/proc/sys/net/ipv4/ip_forward", "1")?;
    // The host's setting would be inherited, and could drop a leaked packet that a test of isolation must see.
    write("/proc/sys/net/ipv4/conf/all/rp_filter", "0")?;
    write("/proc/sys/net/ipv4/conf/default/rp_filter", "0")?;
    // A VLAN is a switch. With this on, kube-proxy's rules would rewrite the frames that cross it.
    let bridge_filter = Path::new("/proc/sys/net/bridge/bridge-nf-call-iptables");
    if bridge_filter.exists() { write(bridge_filter, "0") } else { Ok(()) }
}

fn gather_programs(plan: &Plan) -> Result<()> {
    let (bin, cni_bin) = (Path::new(BIN), Path::new(CNI_BIN));
    [BIN, CNI_BIN, LOGS].into_iter().try_for_each(fs::create_dir_all)?;
    for (name, path) in plan.tools.programs() {
        symlink(path, bin.join(name))?;
    }
    // Copies, so that a build on the host changes nothing in a running lab.
    fs::copy(stage::THIS_PROGRAM, bin.join("xtask")).context("copying the launcher")?;
    fs::copy(&plan.binary, bin.join("tombolo")).with_context(|| format!("copying {}", plan.binary.display()))?;

    symlink(plan.multus.clone().unwrap_or_else(|| bin.join("xtask")), cni_bin.join("multus"))?;
    for plugin in fs::read_dir(plan.tools.cni_plugins()?)? {
        let plugin = plugin?;
        if plugin.file_name() != "multus" {
            symlink(plugin.path(), cni_bin.join(plugin.file_name()))?;
        }
    }
    Ok(())
}
