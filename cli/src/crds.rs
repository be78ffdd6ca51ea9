use clap::builder::PossibleValuesParser;

use crate::{
    options::KINDS,
    output::{Format, print_objects},
};

#[derive(clap::Args)]
pub struct Args {
    /// An optional kind, whose definition to print in place of Infra's.
    #[arg(value_parser = PossibleValuesParser::new(KINDS.iter().map(|kind| kind.name)))]
    option: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let optional = KINDS.iter().find(|kind| args.option.as_deref() == Some(kind.name));
    let crd = optional.map_or_else(tombolo_api::infra::crd, |kind| (kind.crd)());
    print_objects(std::slice::from_ref(crd), Format::Yaml)
}
