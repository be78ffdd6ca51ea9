//! `cargo xtask soak`: builds `tests/soak`, and runs it in a lab of its own.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use clap::Args;
use tombolo_lab::host::{self, Form, Profile, Tools};
use tombolo_lab::{Cmd, Families};

use crate::{Product, cargo};

#[derive(Args)]
pub struct Options {
    /// The same seed and duration give the same plan
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long the plan is, from 30s to 7d
    #[arg(long, default_value = "30m")]
    duration: String,
    /// Keep the log of every pod in this folder
    #[arg(long, value_name = "DIR")]
    logs: Option<String>,
    /// Print the plan, and run nothing
    #[arg(long)]
    plan: bool,
    #[command(flatten)]
    product: Product,
}

impl Options {
    /// One round, for every change.
    pub fn short(binary: &Path) -> Self {
        let product = Product { release: false, binary: Some(binary.to_owned()) };
        Self { seed: 1, duration: "60s".to_owned(), logs: None, plan: false, product }
    }

    pub fn command(&self, launcher: &Path) -> Result<Command> {
        let soak = cargo::build("--workspace --bin tombolo-soak --examples")?.executable("tombolo-soak", false)?;
        let mut args = vec![format!("--seed={}", self.seed), format!("--duration={}", self.duration)];
        if self.plan {
            let mut command = Command::new(soak);
            command.args(args).arg("--plan");
            return Ok(command);
        }
        // A bad duration should not cost a build and a boot.
        Cmd::new(&soak).args(&args).arg("--plan").run()?;
        args.insert(0, soak.to_string_lossy().into_owned());
        args.extend(self.logs.iter().map(|folder| format!("--logs={folder}")));
        let form = Form::Whole(Profile { second_node: true, families: Families::Dual, ..Profile::PLAIN });
        host::launch_as(form, launcher, &Tools::ensure()?.with_site()?, &self.product.build()?, args)
    }
}
