use std::{path::PathBuf, process::ExitCode};

use tombolo_api::{
    field::FieldPath,
    manifest::{Batch, Checked, Document},
    value::parse_label,
};
use tombolo_controller::KINDS;

use crate::{
    inputs::Inputs,
    output::{self, Format, tell},
};

pub const INVALID: u8 = 1;
pub const UNUSABLE: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// A YAML or JSON file, a folder of them, or - for standard input. May be repeated. Other kinds are skipped.
    #[arg(short, long = "filename", env = "TOMBOLO_FILENAME", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// The stored objects, to check the files as updates of them: `kubectl get infra -o yaml`.
    #[arg(long, env = "TOMBOLO_OLD", value_name = "FILE")]
    old: Vec<PathBuf>,
    /// Print the objects with their defaults, if all are valid.
    #[arg(short, long, env = "TOMBOLO_OUTPUT", value_enum)]
    output: Option<Format>,
    /// The namespace of objects that name none.
    #[arg(short, long, env = "TOMBOLO_NAMESPACE", value_parser = parse_label, default_value = "default")]
    namespace: String,
}

pub fn run(args: &Args) -> ExitCode {
    let (new, old) = (Inputs::read(&args.files), Inputs::read(&args.old));
    let mut failures = [new.failures, old.failures].concat();
    let mut batch = Batch::new(&args.namespace, &new.documents, &old.documents);
    let is_ours = |(_, document): &(_, Document)| KINDS.iter().any(|kind| document.is_meant_as(*kind));
    if failures.is_empty() && !args.old.is_empty() && !old.documents.iter().any(is_ours) {
        failures.push("error: found no Infra, nor an optional kind, in --old".to_owned());
    }
    let mut checked: Vec<_> = KINDS.iter().flat_map(|kind| batch.check(*kind)).collect();
    checked.extend(batch.check_clusters());
    if failures.is_empty() && checked.is_empty() {
        failures.push(format!(
            "error: found no Infra, annotated HostedCluster or optional kind among {} objects",
            new.documents.len()
        ));
    }
    checked.iter().for_each(report);
    failures.iter().for_each(tell);

    if !failures.is_empty() {
        return UNUSABLE.into();
    }
    if checked.iter().any(|it| !it.findings.errors.is_empty()) {
        return INVALID.into();
    }
    let Some(format) = args.output else { return ExitCode::SUCCESS };
    let objects: Vec<_> = checked.into_iter().map(|it| it.defaulted).filter(|it| !it.is_null()).collect();
    output::print_objects(&objects, format)
        .map_or_else(|error| output::fail(&error, UNUSABLE.into()), |()| ExitCode::SUCCESS)
}

fn report(checked: &Checked<'_>) {
    report_findings(checked);
    let Checked { file, document, kind, key, findings, .. } = checked;
    if findings.errors.is_empty() {
        tell(format_args!("{file}:{}: {kind} {key} is valid", document.line(&FieldPath::ROOT)));
    }
}

pub fn report_findings(Checked { file, document, kind, key, findings, .. }: &Checked<'_>) {
    let say = |path: &FieldPath, level: &str, text: String| {
        tell(format_args!("{file}:{}: {level}: {kind} {key}: {text}", document.line(path)));
    };
    findings.errors.iter().for_each(|error| say(&error.path, "error", error.to_string()));
    findings.warnings.iter().for_each(|warning| say(&warning.path, "warning", warning.to_string()));
}
