//! A lab is one program run several times over, each stage the parent of the next:
//!
//! | stage | runs | job |
//! | --- | --- | --- |
//! | `supervise` | on the host, as root | makes the cgroups, and removes them whatever happens |
//! | `init` | as PID 1 of the lab | makes the namespaces and reaps orphans; when it ends, the kernel ends the rest |
//! | `node` | in the lab | boots the cluster and runs the user's command |
//! | `machine-init` | as PID 1 of a second node or a worker | what `init` does for the lab |
//! | `machine` | in that machine | starts its container runtime and its kubelet |
//! | `policies` | on each management node | enforces NetworkPolicy |
//!
//! The container runtime also calls the program, under the names of the CNI plugins that it stands in for.

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{cni, host, multus, network_policy, node, ovn};

pub(crate) const MARKER: &str = "--lab-stage";

/// The running program, even after a build has replaced its file.
pub(crate) const THIS_PROGRAM: &str = "/proc/self/exe";

/// Call this first in the `main` of a program that launches labs. It returns `None` unless the lab called the program.
pub fn run_stage_if_asked() -> Option<ExitCode> {
    let args: Vec<String> = env::args_os().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let outcome = match args.as_slice() {
        [program] if Path::new(program).ends_with("multus") => return Some(cni::serve(multus::add, multus::delete)),
        [program] if Path::new(program).ends_with(ovn::PLUGIN) => return Some(cni::serve(ovn::add, ovn::delete)),
        [_, marker, stage, plan] if marker == MARKER => run(stage, plan),
        _ => return None,
    };
    Some(match outcome {
        Ok(code) => u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from),
        Err(error) => {
            eprintln!("lab: {error:#}");
            ExitCode::FAILURE
        }
    })
}

fn run(stage: &str, plan: &str) -> Result<i32> {
    match stage {
        "supervise" => host::supervise(parse(plan)?),
        "init" => node::init(&parse(plan)?),
        "node" => node::run(&parse(plan)?),
        "machine-init" => node::machine::init(&parse(plan)?),
        "machine" => node::machine::run(&parse(plan)?),
        "policies" => network_policy::enforce(),
        other => bail!("no stage is called {other}"),
    }
}

fn parse<T: DeserializeOwned>(plan: &str) -> Result<T> {
    serde_json::from_str(plan).context("reading the stage's plan")
}

pub(crate) fn command(mut program: Command, stage: &str, plan: &impl Serialize) -> Result<Command> {
    program.args([MARKER, stage, &serde_json::to_string(plan)?]);
    Ok(program)
}
