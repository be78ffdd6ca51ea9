//! `tombolo render`: what the controller would apply, or what an edit would change.

mod change;
mod objects;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use tombolo_api::value::parse_label;

use crate::{
    inputs::Inputs,
    output::{self, Format, tell},
    validate::{INVALID, UNUSABLE},
};

#[derive(clap::Args)]
pub struct Args {
    /// A YAML or JSON file, a folder of them, or - for standard input. May be repeated. Attachments, Services,
    /// NetworkPolicies and Pods among them stand in for the cluster.
    #[arg(short = 'f', long, alias = "filename", env = "TOMBOLO_CONFIG", value_name = "FILE", required = true, num_args = 1..)]
    config: Vec<PathBuf>,
    /// The manifests in force. Prints the change from them as a diff, and says whether it is safe.
    #[arg(long, env = "TOMBOLO_PREVIOUS", value_name = "FILE", num_args = 1..)]
    previous: Vec<PathBuf>,
    /// Write to this file, not to standard output. After an error it is left as it was.
    #[arg(long, env = "TOMBOLO_OUT", value_name = "FILE")]
    out: Option<PathBuf>,
    /// The format of the objects.
    #[arg(short, long, env = "TOMBOLO_OUTPUT", value_enum, default_value = "yaml", conflicts_with = "previous")]
    output: Format,
    /// The namespace of objects that name none.
    #[arg(short, long, env = "TOMBOLO_NAMESPACE", value_parser = parse_label, default_value = "default")]
    namespace: String,
    #[command(flatten)]
    settings: crate::settings::Args,
}

pub fn run(args: Args) -> ExitCode {
    match render(args) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => INVALID.into(),
        Err(error) => output::fail(&error, UNUSABLE.into()),
    }
}

/// Whether everything is valid and safe.
fn render(args: Args) -> anyhow::Result<bool> {
    let (new, old) = (Inputs::read(&args.config), Inputs::read(&args.previous));
    if let Some(out) = &args.out {
        ensure!(!new.includes(out) && !old.includes(out), "--out {} is one of the inputs", out.display());
    }
    let failures = [new.failures, old.failures].concat();
    failures.iter().for_each(tell);
    ensure!(failures.is_empty(), "nothing was rendered");

    let previous = (!args.previous.is_empty()).then_some(old.documents.as_slice());
    // A pipe from a command that failed is empty, and against nothing every edit would pass as new.
    ensure!(previous.is_none_or(|documents| !documents.is_empty()), "found nothing in --previous");
    let Ok(all) = objects::render(&args.namespace, &new.documents, previous, &args.settings.into()) else {
        return Ok(false);
    };
    if all.is_empty() {
        bail!("found no Infra, nor an optional kind, among {} objects", new.documents.len());
    }
    let text = match previous {
        Some(_) => all.iter().map(|it| change::diff(&it.before, &it.after)).collect::<Result<_, _>>()?,
        None => output::objects_text(&all.iter().flat_map(|it| it.after.clone()).collect::<Vec<_>>(), args.output)?,
    };
    match &args.out {
        Some(path) => write(path, &text).with_context(|| format!("cannot write {}", path.display()))?,
        None => output::print(&text)?,
    }
    Ok(all.iter().all(|it| it.is_safe))
}

/// A full disk must not leave half a file. Devices and pipes are written as they are.
fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let (Ok(file), Ok(metadata)) = (fs::canonicalize(path), fs::metadata(path)) else {
        return Ok(fs::write(path, text)?);
    };
    let Some(folder) = file.parent().filter(|_| metadata.is_file()) else { return Ok(fs::write(path, text)?) };
    let mut next = tempfile::NamedTempFile::new_in(folder)?;
    next.write_all(text.as_bytes())?;
    next.as_file().set_permissions(metadata.permissions())?;
    next.persist(&file)?;
    Ok(())
}
