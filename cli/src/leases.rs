//! `tombolo leases`.

use std::{path::PathBuf, process::ExitCode};

use jiff::Timestamp;
use serde_json::json;

use crate::{
    diagnosis::{Reader, leases, print},
    output::{self, Format, tell},
};

#[derive(clap::Args)]
#[command(after_help = "Renewals are written lazily, so a + after an expiry means that or later.\n\n\
                        Exit codes: 0 the list is whole, 1 a part of the ledger is unreadable, 2 nothing could be read.")]
pub struct Args {
    /// The Infra.
    #[arg(required_unless_present = "state_dir")]
    name: Option<String>,
    /// Read a standalone server's leases instead. It may be running.
    #[arg(long, env = "TOMBOLO_STATE_DIR", value_name = "DIR", conflicts_with = "name")]
    #[arg(value_hint = clap::ValueHint::DirPath)]
    state_dir: Option<PathBuf>,
    /// Print data rather than a table.
    #[arg(short, long, env = "TOMBOLO_OUTPUT", value_enum)]
    output: Option<Format>,
    #[command(flatten)]
    cluster: crate::cluster::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let now = Timestamp::now();
    let found = match &args.state_dir {
        Some(dir) => leases::of_state_dir(dir, now)?,
        None => leases::of_infra(&Reader(args.cluster.connect().await?), &args.name.unwrap_or_default(), now).await?,
    };
    match args.output {
        Some(format) => output::print_objects(&[json!(found)], format)?,
        None => output::print(&print::leases(&found, now))?,
    }
    found.unreadable.iter().for_each(|why| tell(format_args!("warning: {why}")));
    Ok(if found.unreadable.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
