//! `tombolo dataplane` as a binary of its own. A data plane's pod runs this one, since most of its memory is the
//! program's pages, and here the controller and the webhook take up none.

use std::process::ExitCode;

use clap::Parser;
use tombolo_runtime::process::{Logging, tell};

/// Serve one VLAN, in a pod or standalone. The same as `tombolo dataplane`.
#[derive(Parser)]
#[command(name = "tombolo-dataplane", version)]
struct Cli {
    #[command(flatten)]
    args: tombolo_dataplane::Args,
    #[command(flatten)]
    logging: Logging,
}

fn main() -> ExitCode {
    let Cli { args, logging } = Cli::parse();
    match tombolo_dataplane::main(args, &logging) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tell(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
