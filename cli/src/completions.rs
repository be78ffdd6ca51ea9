//! `tombolo completions`.

use clap_complete::{Shell, generate};

#[derive(clap::Args)]
pub struct Args {
    /// The shell to print a script for.
    shell: Shell,
}

pub fn run(args: &Args, mut command: clap::Command) -> anyhow::Result<()> {
    let mut script = Vec::new();
    generate(args.shell, &mut command, "tombolo", &mut script);
    crate::output::print(&String::from_utf8_lossy(&script))
}
