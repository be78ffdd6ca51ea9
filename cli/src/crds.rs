use clap::builder::PossibleValuesParser;
use tombolo_controller::KINDS;

use crate::output::{Format, print_objects};

#[derive(clap::Args)]
pub struct Args {
    /// The kind whose definition to print.
    #[arg(value_parser = PossibleValuesParser::new(KINDS.iter().map(|kind| kind.name())), default_value = "infra")]
    kind: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let crds: Vec<_> = KINDS.iter().filter(|kind| kind.name() == args.kind).map(|kind| kind.crd().clone()).collect();
    print_objects(&crds, Format::Yaml)
}
