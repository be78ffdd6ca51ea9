//! The part of the lab that runs on the host: finding its programs, starting it and cleaning up after it.

pub(crate) mod cgroups;
pub mod debian;
mod dhcp_clients;
mod install;
mod openstack;
pub(crate) mod ovn;
mod qemu;
pub mod release;
pub(crate) mod sip;
pub mod site;
mod supervisor;
mod tools;

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

pub use dhcp_clients::dhcp_clients;
pub use install::{cache, conda_environment, draft, keep, run, unpack_debian};
pub use openstack::openstack_archive;
pub use qemu::qemu;
pub(crate) use supervisor::supervise;
pub use tools::Tools;

use crate::{Families, stage};

/// The folder in which real DNS resolvers are unpacked. A lab has no network, so the first call must come before one starts.
pub fn resolvers() -> Result<PathBuf> {
    unpack_debian(&["musl-dev", "systemd-resolved", "unbound"].into())
}

/// How much of a cluster a lab runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    Whole(Profile),
    /// etcd and the API server. Objects are stored, and nothing acts on them.
    ApiOnly,
    /// No cluster. This form alone has [`crate::layout::DISK`].
    Bare,
}

impl Form {
    pub const PLAIN: Self = Self::Whole(Profile::PLAIN);
}

/// What sort of cluster it is. The default is one node of plain Kubernetes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// With [`crate::SecondNode`].
    pub second_node: bool,
    /// With OpenShift's rules for attachments, sysctls, user ids and forwarding.
    pub openshift: bool,
    /// Those of the node, the pods and the Services. OVN needs IPv4 alone.
    pub families: Families,
}

impl Profile {
    pub const PLAIN: Self = Self { second_node: false, openshift: false, families: Families::Ipv4 };
}

/// What each stage of a lab is told.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub form: Form,
    pub tools: Tools,
    pub binary: PathBuf,
    pub multus: Option<PathBuf>,
    pub command: Vec<String>,
    /// The process that asked for the lab.
    pub launcher_pid: u32,
    /// Filled in once they exist.
    pub cgroups: Vec<cgroups::Cgroup>,
    pub disk: Option<PathBuf>,
}

/// A command that boots a lab with `binary` as the product, runs `command` in it and exits with that command's code.
///
/// `launcher` is the file of the running program, which must call [`crate::run_stage_if_asked`].
pub fn launch_as(form: Form, launcher: &Path, tools: &Tools, binary: &Path, command: Vec<String>) -> Result<Command> {
    let existing = |path: &Path| path.canonicalize().with_context(|| format!("cannot find {}", path.display()));
    let multus = env::var_os("LAB_MULTUS").filter(|path| !path.is_empty());
    let multus = multus.map(|path| existing(path.as_ref()).context("LAB_MULTUS")).transpose()?;
    let plan = Plan {
        form,
        tools: tools.clone(),
        binary: existing(binary)?,
        multus,
        command,
        launcher_pid: std::process::id(),
        cgroups: Vec::new(),
        disk: None,
    };
    let program = if geteuid().is_root() { Command::new(stage::THIS_PROGRAM) } else { as_root(launcher)? };
    stage::command(program, "supervise", &plan)
}

/// A command that runs as root, through sudo if need be, and keeps the variables that the lab and its tests read.
pub fn as_root(program: impl AsRef<OsStr>) -> Result<Command> {
    if geteuid().is_root() {
        return Ok(Command::new(program));
    }
    let name = program.as_ref().display();
    ensure!(tools::on_path("sudo").next().is_some(), "{name} must run as root, and sudo is not installed");
    let kept = |name: &str| {
        ["PATH", "SHELL", "CI", "CARGO_HOME"].contains(&name)
            || ["LAB_", "RUST_", "RUSTUP_", "TOMBOLO_"].iter().any(|p| name.starts_with(p))
    };
    let mut command = Command::new("sudo");
    command.args(["--prompt", "The lab needs root. Password for %p: ", "env"]);
    // Root has another home, and must find the programs that were installed for the user.
    command.arg(format!("LAB_CACHE={}", install::cache()?.display()));
    for (name, value) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(kept)) {
        command.arg(format!("{}={}", name.display(), value.display()));
    }
    command.arg(program);
    Ok(command)
}
