//! `cargo xtask bench`. `docs/performance.md` has the method and the results.
//!
//! Each [`Part`] runs in a lab of its own, and returns rows.

mod chart;
mod control;
mod dataplane;
mod launch;
mod part;
mod publish;
mod row;
mod samples;
mod table;
mod usage;
mod validate;

use std::process::ExitCode;

use clap::Parser;

use part::{Part, Setting};
use row::{Goal, Row};

/// In the order in which they run.
const PARTS: &[Part] = &[
    dataplane::JOURNAL,
    dataplane::LEDGER,
    dataplane::DNS,
    dataplane::PROXY,
    dataplane::UDP,
    dataplane::STANDALONE,
    dataplane::POD,
    control::ADMISSION,
    control::FIRST_LEASE,
    control::CONTROLLER,
    validate::VALIDATE,
];

fn main() -> ExitCode {
    if let Some(code) = tombolo_lab::run_stage_if_asked() {
        return code;
    }
    let outcome = match std::env::args_os().nth(1) {
        Some(first) if first == part::MARKER => Setting::parse_from(std::env::args_os().skip(1)).measure(),
        Some(first) if first == dataplane::floor::MARKER => {
            dataplane::floor::serve(&std::env::args().nth(2).unwrap_or_default())
        }
        _ => launch::run(&launch::Options::parse()),
    };
    if let Err(error) = &outcome {
        eprintln!("error: {error:#}");
    }
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
