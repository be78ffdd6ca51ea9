//! `cargo xtask test`: every check, quickest first.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::Args;
use tombolo_lab::chart_path;
use tombolo_lab::host::{self, Tools};

use crate::cargo::{self, cargo};
use crate::steps::{side_by_side, step};
use crate::{Product, soak};

/// The modules with a test that takes `Lab::exclusive()`. Such a test mostly waits, and holds up its whole lab, so they
/// share one. A module that is missing here still runs, among the others.
const DISTURBING: &[&str] = &[
    "addons_",
    "certs_",
    "chart_lifecycle::",
    "chart_settings::",
    "chart_take_over::",
    "controller_bypass::",
    "controller_children::",
    "dataplane_faults::",
    "diagnosis_causes::",
    "dist_install::",
    "monitoring_secure::",
    "oooi_",
    "story_faults::",
];
/// The options that bring large images.
const OPTIONS: &[&str] = &["placement_", "sip_"];

#[derive(Args)]
pub struct Options {
    /// Run only the end-to-end tests
    #[arg(long)]
    lab_only: bool,
    #[command(flatten)]
    product: Product,
    /// How many end-to-end tests run at once in a lab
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
    let tools = Tools::ensure()?.with_prometheus()?.with_openstack()?.with_sip()?;
    if !options.lab_only {
        let mut lint = Command::new(tools.path("helm")?);
        lint.args(["lint", "--strict", &chart_path()]);
        step("formatting", cargo("fmt --all --check"))?;
        step("the chart's lint", lint)?;
        step("clippy", cargo("clippy --workspace --all-targets --locked -- -D warnings"))?;
        step("unit tests", cargo("test --workspace --locked"))?;
    }

    let binary = options.product.build()?;
    let artifacts = cargo::build("--workspace --test e2e --test lifecycle --test readme")?;
    let e2e = artifacts.executable("e2e", true)?;
    let chosen = list(&e2e, options)?;
    let lab = |tests: &[&String]| {
        let mut command = vec![e2e.to_string_lossy().into_owned(), format!("--test-threads={}", options.jobs)];
        command.extend(["--include-ignored", "--exact"].map(str::to_owned));
        command.extend(options.harness.iter().chain(tests.iter().copied()).cloned());
        host::launch(launcher, &tools, &binary, command)
    };
    if !options.filters.is_empty() {
        return step("end-to-end tests", lab(&Vec::from_iter(&chosen))?);
    }

    let is_in = |modules: &[&str], test: &str| modules.iter().any(|module| test.starts_with(module));
    let (disturbing, others): (Vec<_>, Vec<_>) = chosen.iter().partition(|test| is_in(DISTURBING, test));
    let (optional, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|test| is_in(OPTIONS, test));
    let mut steps = Vec::new();
    for (name, tests) in [("disturbing", disturbing), ("shared", others), ("options", optional)] {
        // With no name, the harness would run them all.
        if !tests.is_empty() {
            steps.push((name, lab(&tests)?));
        }
    }
    steps.push(("soak", soak::Options::short(&binary).command(launcher)?));
    // The figures of a debug build mean nothing. This shows that the peers still start and the answers are right.
    let mut bench = cargo::bench()?;
    bench.args(["dns", "standalone", "--quick", "--binary"]).arg(&binary);
    steps.push(("bench", bench));
    side_by_side(2, steps)?;

    for (name, target) in [("the demo and the lab's clean-up", "lifecycle"), ("the README", "readme")] {
        let mut tests = host::as_root("env")?;
        tests.arg(format!("LAB_BINARY={}", binary.display())).arg(artifacts.executable(target, true)?);
        tests.args(["--include-ignored", "--test-threads=2"]);
        step(name, tests)?;
    }
    Ok(())
}

/// The names of the end-to-end tests to run.
fn list(e2e: &Path, options: &Options) -> Result<Vec<String>> {
    let arguments = options.filters.iter().chain(&options.harness);
    let listed = tombolo_lab::Cmd::new(e2e).args(["--include-ignored", "--list"]).args(arguments).run()?;
    let names: Vec<_> = listed.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect();
    ensure!(!names.is_empty(), "no end-to-end test matches {:?}", options.filters);
    Ok(names)
}
