//! Under the name `kubectl-tombolo` this program is a kubectl plugin, and as `kubectl_complete-tombolo` it completes
//! that plugin's arguments.

use std::{path::Path, process::ExitCode};

use clap::{Arg, Command, FromArgMatches};

use crate::{diagnosis::find, reader::Reader};

/// The last line of a completion, in Cobra's protocol.
const NO_FILES: &str = ":4";
const FILES: &str = ":0";

pub enum Role {
    Own,
    Plugin,
    Completer,
}

pub fn role() -> Role {
    let program = std::env::args_os().next().unwrap_or_default();
    match Path::new(&program).file_stem().and_then(|name| name.to_str()) {
        Some("kubectl-tombolo" | "oc-tombolo") => Role::Plugin,
        Some("kubectl_complete-tombolo") => Role::Completer,
        _ => Role::Own,
    }
}

/// The servers still run, but nobody at kubectl is looking for them.
pub fn for_kubectl(command: Command) -> Command {
    let hide = |command: Command, name| command.mut_subcommand(name, |subcommand| subcommand.hide(true));
    ["webhook", "dataplane", "balancer", "completions"].into_iter().fold(command.bin_name("kubectl tombolo"), hide)
}

/// kubectl passes the words typed so far, the last of them unfinished.
pub async fn complete(command: Command) -> anyhow::Result<ExitCode> {
    let mut words: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let partial = words.pop().unwrap_or_default();
    let mut command = for_kubectl(command);
    command.build();
    let candidates = candidates(&command, &words, &partial).await;
    let directive = if candidates.is_some() { NO_FILES } else { FILES };
    let candidates = candidates.into_iter().flatten().filter(|word| word.starts_with(&partial));
    crate::output::print(&candidates.chain([directive.to_owned()]).map(|line| line + "\n").collect::<String>())?;
    Ok(ExitCode::SUCCESS)
}

/// `None` leaves it to the shell.
async fn candidates(command: &Command, words: &[String], partial: &str) -> Option<Vec<String>> {
    let Some(first) = words.first() else {
        return Some(command.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name().into()).collect());
    };
    let command = command.find_subcommand(first)?;
    let long = |arg: &Arg| arg.get_long().map(|name| format!("--{name}"));
    let is_last = |arg: &&Arg| [long(arg), arg.get_short().map(|it| format!("-{it}"))].contains(&words.last().cloned());
    if let Some(flag) = command.get_arguments().filter(|arg| arg.get_action().takes_values()).find(is_last) {
        let values: Vec<_> = flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        return Some(values).filter(|values| !values.is_empty());
    }
    if partial.starts_with('-') {
        return Some(command.get_arguments().filter_map(long).collect());
    }
    // Only some commands have these, and an Infra's name.
    let matches = command.clone().ignore_errors(true).try_get_matches_from(words).ok()?;
    if matches.try_contains_id("context").is_err() || matches.try_contains_id("name").ok()? {
        return None;
    }
    let cluster = crate::cluster::Args::from_arg_matches(&matches).ok()?;
    Some(async { find::names(&Reader::new(cluster.connect().await?)).await }.await.unwrap_or_default())
}
