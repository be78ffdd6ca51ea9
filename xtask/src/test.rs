//! `cargo xtask test`: every check, quickest first.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tombolo_lab::chart_path;
use tombolo_lab::host::{self, Tools};

use crate::cargo::{self, cargo};
use crate::{Product, soak};

#[derive(Args)]
pub struct Options {
    /// Run only the end-to-end tests
    #[arg(long)]
    lab_only: bool,
    #[command(flatten)]
    product: Product,
    /// How many end-to-end tests run at once
    #[arg(long, default_value_t = 4)]
    jobs: u8,
    /// Run only the end-to-end tests whose names contain one of these
    #[arg(requires = "lab_only")]
    filters: Vec<String>,
    /// Arguments for the end-to-end tests' harness, such as --nocapture
    #[arg(last = true)]
    harness: Vec<String>,
}

pub fn run(launcher: &Path, options: &Options) -> Result<()> {
    let tools = Tools::ensure()?.with_prometheus()?;
    if !options.lab_only {
        step("formatting", &mut cargo("fmt --all --check"))?;
        step("the chart's lint", Command::new(tools.path("helm")?).args(["lint", "--strict", &chart_path()]))?;
        step("clippy", &mut cargo("clippy --workspace --all-targets --locked -- -D warnings"))?;
        step("unit tests", &mut cargo("test --workspace --locked"))?;
    }

    let binary = options.product.build()?;
    let artifacts = cargo::build("--workspace --test e2e --test lifecycle --test readme")?;
    let tests = artifacts.executable("e2e", true)?;
    let mut command = vec![tests.to_string_lossy().into_owned(), "--include-ignored".to_owned()];
    command.extend(options.filters.iter().chain(&options.harness).cloned());
    let listed = tombolo_lab::Cmd::new(&tests).args(command.iter().skip(1)).arg("--list").run()?;
    ensure!(listed.contains(": test"), "no end-to-end test matches {:?}", options.filters);
    command.push(format!("--test-threads={}", options.jobs));
    step("end-to-end tests", &mut host::launch(launcher, &tools, &binary, command)?)?;

    // These start labs of their own, so they run outside one.
    if options.filters.is_empty() {
        step("a short soak", &mut soak::Options::short(&binary).command(launcher)?)?;
        // The figures of a debug build mean nothing. This shows that the peers still start and the answers are right.
        step("a short benchmark", cargo::bench()?.args(["dns", "standalone", "--quick", "--binary"]).arg(&binary))?;
        for (name, target) in [("the demo and the lab's clean-up", "lifecycle"), ("the README", "readme")] {
            let mut tests = host::as_root("env")?;
            tests.arg(format!("LAB_BINARY={}", binary.display())).arg(artifacts.executable(target, true)?);
            step(name, tests.args(["--include-ignored", "--test-threads=2"]))?;
        }
    }
    Ok(())
}

fn step(name: &str, command: &mut Command) -> Result<()> {
    eprintln!("==> {name}");
    let started = Instant::now();
    let status = command.status().with_context(|| format!("starting {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    eprintln!("==> {name}: passed in {} s", started.elapsed().as_secs());
    Ok(())
}
