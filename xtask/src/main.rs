//! Development tasks. `docs/development.md` describes them.

mod cargo;
mod demo;
mod dist;
mod lab;
mod last_release;
mod lint;
mod next_release;
mod reference;
mod soak;
mod steps;
mod test;
mod values;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::{Args, Parser};
use tombolo_lab::host::{self, Form, Tools};
use tombolo_lab::{image, layout};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Boot the lab, install the chart, and show a worker on an isolated VLAN joining its hosted cluster
    Demo {
        /// End in a shell in the lab
        #[arg(long)]
        keep: bool,
        #[command(flatten)]
        product: Product,
    },
    /// The part of the demo that runs inside the lab
    #[command(hide = true)]
    DemoSteps { shell: Option<String> },
    /// Check formatting and lints, run the unit tests, then run the end-to-end tests in the lab
    Test(test::Options),
    /// Run a command in a fresh cluster that has the image loaded: by default one node, with nothing installed
    Lab(lab::Options),
    /// The part of `lab` that runs inside it
    #[command(hide = true)]
    LabSetup(lab::Setup),
    /// Inside a lab with --second-node: lose that node, or bring it back
    Node { action: lab::NodeAction },
    /// Write the API reference, docs/api, from the CRDs, and the chart's table of values
    Reference,
    /// Measure speed and memory beside Kea, dnsmasq, Unbound, HAProxy and nginx
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Change Infras at random under traffic and faults, and check that nothing is lost, wrong or left behind
    Soak(soak::Options),
    /// Build the release binary, and print its path
    #[command(hide = true)]
    ReleaseBinary,
    /// Write a release for amd64 and arm64: image, command line, chart, install.yaml, OLM bundle, SBOMs and checksums
    Dist(dist::Options),
    /// Push a release's image, bundle and chart to their registry, and sign them and the checksums
    Publish(dist::publish::Options),
    /// Check the chart, the workflows and the dependencies' licences, as `test` does
    Lint,
    /// Check the dependencies against RustSec's advisories, which it fetches, and check their licences
    Audit {
        /// Options for `cargo deny check`, such as --disable-fetch
        #[arg(last = true)]
        options: Vec<String>,
    },
    /// Build the release image as an OCI archive, without Docker
    Image {
        /// The image's name and tag
        #[arg(long, default_value = layout::IMAGE)]
        name: String,
        /// Where to write the archive [default: target/tombolo.oci.tar]
        #[arg(long, short)]
        output: Option<PathBuf>,
        /// Pack this tombolo binary and the tombolo-dataplane beside it, and build none
        #[arg(long, value_name = "PATH")]
        binary: Option<PathBuf>,
    },
}

/// Which build of tombolo goes into the lab.
#[derive(Args)]
struct Product {
    /// Use a release build in place of the debug build
    #[arg(long)]
    release: bool,
    /// Use this tombolo binary and the tombolo-dataplane beside it, and build none
    #[arg(long, value_name = "PATH", conflicts_with = "release")]
    binary: Option<PathBuf>,
}

impl Product {
    fn build(&self) -> Result<PathBuf> {
        let Some(binary) = &self.binary else { return cargo::product(self.release) };
        if binary.exists() && image::dataplane_beside(binary).is_none() {
            eprintln!(
                "warning: there is no tombolo-dataplane beside {}, and a data plane's pod needs it",
                binary.display()
            );
        }
        Ok(binary.clone())
    }
}

fn main() -> ExitCode {
    if let Some(code) = tombolo_lab::run_stage_if_asked() {
        return code;
    }
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    // Now, because a build may replace the file, after which the kernel reports it as deleted.
    let launcher = env::current_exe()?;
    match task {
        Task::Demo { keep, product } => {
            let steps = ["xtask".to_owned(), "demo-steps".to_owned()].into_iter().chain(keep.then(shell));
            become_lab(Form::PLAIN, &launcher, &Tools::ensure()?, &product, steps.collect())
        }
        Task::DemoSteps { shell } => demo::run(shell),
        Task::Test(options) => test::run(&launcher, &options),
        Task::Lab(options) => options.run(&launcher),
        Task::LabSetup(setup) => setup.run(),
        Task::Node { action } => action.run(),
        Task::Reference => reference::write(),
        Task::Bench { args } => {
            Err(cargo::bench()?.env("XTASK", launcher).args(args).exec()).context("starting the benchmarks")
        }
        Task::Soak(options) => Err(options.command(&launcher)?.exec()).context("starting the soak"),
        Task::ReleaseBinary => cargo::product(true).map(|binary| println!("{}", binary.display())),
        Task::Dist(options) => dist::run(options),
        Task::Publish(options) => dist::publish::run(options),
        Task::Lint => lint::run(),
        Task::Audit { options } => lint::audit(&options),
        Task::Image { name, output, binary } => {
            let binary = Product { release: true, binary }.build()?;
            let output = output.unwrap_or_else(|| layout::repository("target/tombolo.oci.tar"));
            output.parent().map_or(Ok(()), fs::create_dir_all)?;
            image::product(&binary, &name, &output)?;
            println!("wrote {name} to {}", output.display());
            Ok(())
        }
    }
}

/// Replaces this process, so that signals reach the lab and its exit code reaches the caller.
fn become_lab(form: Form, launcher: &Path, tools: &Tools, product: &Product, command: Vec<String>) -> Result<()> {
    Err(host::launch_as(form, launcher, tools, &product.build()?, command)?.exec()).context("starting the lab")
}

fn shell() -> String {
    env::var("SHELL").unwrap_or_else(|_| "bash".to_owned())
}
