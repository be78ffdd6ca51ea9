//! The checks of all that is not Rust: the chart, the workflows, and the dependencies' licences and advisories.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tombolo_lab::chart_path;
use tombolo_lab::host::{Tools, release};
use tombolo_lab::layout::repository;

use crate::steps::step;

/// Those whose result depends on the checkout alone.
pub fn run() -> Result<()> {
    let lint = ["lint", "--strict", &chart_path()];
    step("the chart's lint", command(&Tools::only("helm")?, &lint))?;
    step("the chart's lint in Helm 3", command(&release::helm_3()?.join("helm"), &lint))?;
    let shellcheck = Tools::only("shellcheck")?;
    step("the CI script's lint", command(&shellcheck, &[".ci/run"]))?;
    let mut actionlint = command(&Tools::only("actionlint")?, &["-shellcheck"]);
    actionlint.arg(shellcheck);
    for workflow in repository(".github/workflows").read_dir()? {
        actionlint.arg(workflow?.path());
    }
    step("the workflows' lint", actionlint)?;
    step("the dependencies' licences", cargo_deny(&["licenses", "sources"])?)
}

/// `options` are those of `cargo deny check`.
pub fn audit(options: &[String]) -> Result<()> {
    let mut check = cargo_deny(&["advisories", "licenses", "sources"])?;
    check.args(options);
    step("the dependencies' advisories and licences", check)
}

fn cargo_deny(checks: &[&str]) -> Result<Command> {
    let check = ["--locked", "--workspace", "check", "--hide-inclusion-graph"];
    Ok(command(&Tools::only("cargo-deny")?, &[&check, checks].concat()))
}

fn command(program: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(args).current_dir(repository(""));
    command
}
