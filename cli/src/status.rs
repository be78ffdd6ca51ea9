//! `tombolo status`.

use std::{
    io::{IsTerminal, stdout},
    process::ExitCode,
};

use serde_json::json;

use crate::{
    diagnosis::{
        Reader, State, gather, gather_fleet, judge, judge_fleet,
        print::{self, Palette, printable},
        without_infra,
    },
    output::{self, Format, tell},
};

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 all is well, 1 a link is broken, 2 no diagnosis could be made, 3 a link could \
                        not be checked, 4 there are only warnings.")]
pub struct Args {
    /// The Infra. With none, a line for each.
    name: Option<String>,
    /// List the Infras of every namespace.
    #[arg(short = 'A', long, env = "TOMBOLO_ALL_NAMESPACES", conflicts_with = "name")]
    all_namespaces: bool,
    /// Print data rather than text.
    #[arg(short, long, env = "TOMBOLO_OUTPUT", value_enum)]
    output: Option<Format>,
    /// When to use colour. With auto: on a terminal, unless NO_COLOR is set.
    #[arg(long, env = "TOMBOLO_COLOR", value_name = "WHEN", value_enum, default_value_t)]
    color: clap::ColorChoice,
    #[command(flatten)]
    cluster: crate::cluster::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (reader, palette) = (Reader(args.cluster.connect().await?), palette(args.color));
    let (state, data, text) = match &args.name {
        Some(name) => {
            let diagnosis = match gather(&reader, name).await {
                Ok(evidence) => judge(&evidence),
                Err(error) => without_infra(&reader, name).await.ok_or(error)?,
            };
            (diagnosis.state, json!(diagnosis), print::diagnosis(&diagnosis, palette))
        }
        None => {
            let fleet = judge_fleet(&gather_fleet(&reader, args.all_namespaces).await?);
            if fleet.controller.state != State::Ok {
                tell(format_args!("warning: {}", printable(&fleet.controller.message)));
            }
            if fleet.items.is_empty() && !args.all_namespaces {
                tell(format_args!("no Infra in namespace {}; -A lists every namespace", reader.namespace()));
            }
            (fleet.state, json!(fleet), print::fleet(&fleet, args.all_namespaces, palette))
        }
    };
    match args.output {
        Some(format) => output::print_objects(&[data], format)?,
        None => output::print(&text)?,
    }
    Ok(ExitCode::from(match state {
        State::Off | State::Ok => 0,
        State::Broken => 1,
        State::Unknown => 3,
        State::Warning => 4,
    }))
}

fn palette(choice: clap::ColorChoice) -> Palette {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    let colour = match choice {
        clap::ColorChoice::Always => true,
        clap::ColorChoice::Never => false,
        clap::ColorChoice::Auto => {
            stdout().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
        }
    };
    Palette { colour }
}
