//! The part that runs on the host: it fetches the peers, starts a lab for each part, and prints the rows.

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use tombolo_lab::host::{self, Tools};

use crate::{PARTS, Part, Row, part, publish, table};

/// Measures speed and memory beside other servers. docs/performance.md has the method.
#[derive(clap::Parser)]
#[command(bin_name = "cargo xtask bench")]
pub struct Options {
    /// What to measure [default: everything]
    #[arg(value_name = "SUITE", value_parser = PossibleValuesParser::new(names()))]
    suites: Vec<String>,
    /// Take shorter and fewer rounds
    #[arg(long)]
    quick: bool,
    /// Print a list of {row, unit, ours, peer, peerName, ratio, goal, met} in place of the table
    #[arg(long)]
    json: bool,
    /// Write the results into docs/performance.md and its chart
    #[arg(long, conflicts_with = "quick")]
    publish: bool,
    /// Measure this tombolo binary [default: a new release build]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

fn names() -> BTreeSet<&'static str> {
    PARTS.iter().flat_map(|part| [part.suite, part.name]).collect()
}

impl Options {
    fn selects(&self, part: &Part) -> bool {
        self.suites.is_empty() || self.suites.iter().any(|name| [part.suite, part.name].contains(&name.as_str()))
    }
}

pub fn run(options: &Options) -> Result<()> {
    let launcher = env::current_exe()?;
    let binary = options.binary.clone().map_or_else(release_build, Ok)?;
    let parts: Vec<_> = PARTS.iter().filter(|part| options.selects(part)).collect();
    let tools = Tools::ensure()?;
    let peers = host::unpack_debian(&parts.iter().flat_map(|part| part.packages).copied().collect())?;

    let mut results = Vec::new();
    let outcome = parts.into_iter().try_for_each(|part| {
        eprintln!("==> {}", part.name);
        let started = Instant::now();
        // A lab knows its launcher as xtask.
        let mut command = ["xtask", part::MARKER, part.name, "--peers"].map(String::from).to_vec();
        command.push(peers.display().to_string());
        command.extend(options.quick.then(|| "--quick".to_owned()));
        let mut lab = host::launch_as(part.form, &launcher, &tools, &binary, command)?;
        let output = lab.stderr(Stdio::inherit()).output().context("starting the lab")?;
        ensure!(output.status.success(), "the {} benchmark failed ({})", part.name, output.status);
        let rows: Vec<Row> = serde_json::from_slice(&output.stdout)
            .with_context(|| format!("reading the rows of the {} benchmark", part.name))?;
        eprintln!("==> {}: done in {} s", part.name, started.elapsed().as_secs());
        results.push((part.name, rows));
        Ok(())
    });

    // What was measured before a failure is worth having.
    let rows: Vec<Row> = results.iter().flat_map(|(_, rows)| rows).cloned().collect();
    if options.json {
        println!("{}", serde_json::to_string_pretty(&rows)?);
    } else if !rows.is_empty() {
        print!("{}", table::render(&rows));
    }
    if options.publish {
        publish::publish(&results)?;
    }
    outcome
}

fn release_build() -> Result<PathBuf> {
    let xtask = env::var_os("XTASK").context("run this as cargo xtask bench, or give --binary")?;
    let output = Command::new(xtask).arg("release-binary").stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the release build failed");
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}
