//! What `cargo xtask soak` runs inside a lab. `docs/soak.md` describes the method.

mod actions;
mod chart;
mod checkpoint;
mod checks;
mod evidence;
mod fixture;
mod guests;
mod history;
mod node;
mod plan;
mod record;
mod run;
mod topology;
mod traffic;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use tombolo_api::value::parse_duration;

use crate::fixture::Fixture;
use crate::plan::Plan;

#[derive(Parser)]
#[command(about)]
struct Options {
    #[arg(long)]
    seed: u64,
    #[arg(long)]
    duration: String,
    #[arg(long)]
    logs: Option<PathBuf>,
    /// Print the plan, which needs no lab
    #[arg(long)]
    plan: bool,
}

fn main() -> ExitCode {
    match soak(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn soak(options: &Options) -> Result<()> {
    let Options { seed, duration, .. } = options;
    let length = parse_duration(duration).map_err(|why| anyhow::anyhow!("--duration {duration}: {why}"))?;
    let (least, most) = (Duration::from_secs(30), Duration::from_secs(7 * 86_400));
    ensure!((least..=most).contains(&length), "--duration {duration}: it must be from 30s to 7d");
    let plan = Plan::new(*seed, length);
    if options.plan {
        // The reader may be `head`.
        let _ = write!(std::io::stdout(), "{plan}");
        return Ok(());
    }

    let fixture = Fixture::build()?;
    fixture.record.say(format!("seed {seed}: {} steps in {duration}", plan.steps.len()));
    let footprints = run::run(&fixture, &plan, *seed)?;
    if let Some(folder) = &options.logs {
        evidence::save(&fixture, &footprints, folder)?;
    }
    let findings = fixture.record.findings();
    let again = format!("cargo xtask soak --seed {seed} --duration {duration} --logs target/soak");
    ensure!(findings.is_empty(), "the soak failed:\n{}\nTo run the same plan again: {again}", findings.join("\n"));
    fixture.record.say(format!("seed {seed} passed"));
    Ok(())
}
