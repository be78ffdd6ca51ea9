//! Writing to the terminal. `println!` would panic when the reader has gone, as in `tombolo crds | head`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Context;
use serde_json::{Value, json};
pub use tombolo_runtime::process::tell;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

/// Several objects are YAML documents, or one JSON `List`.
pub fn objects_text(objects: &[Value], format: Format) -> anyhow::Result<String> {
    Ok(match (format, objects) {
        (Format::Yaml, _) => objects.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?.join("---\n"),
        (Format::Json, [only]) => format!("{only:#}\n"),
        (Format::Json, _) => format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": objects})),
    })
}

pub fn print_objects(objects: &[Value], format: Format) -> anyhow::Result<()> {
    print(&objects_text(objects, format)?)
}

pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn fail(error: &anyhow::Error, code: ExitCode) -> ExitCode {
    tell(format_args!("error: {error:#}"));
    code
}
