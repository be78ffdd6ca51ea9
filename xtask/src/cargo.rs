//! Builds with one set of features, that of `cargo test --workspace`, so that no task recompiles what another built.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tombolo_lab::api::text;
use tombolo_lab::layout::repository;

/// cargo, in the root of the checkout. The arguments are split at spaces.
pub fn cargo(args: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(args.split(' ')).current_dir(repository(""));
    // `cargo run` set these for xtask. Some build scripts watch them, and would run again.
    let is_ours = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        command.env_remove(name);
    }
    command
}

/// Builds the `tombolo` binary, and `tombolo-dataplane` beside it.
pub fn product(release: bool) -> Result<PathBuf> {
    // Asking for examples makes cargo count the features of dev-dependencies in, as a build of tests does.
    let targets = if release {
        "--release --locked --package tombolo"
    } else {
        "--workspace --bin tombolo --bin tombolo-dataplane --examples"
    };
    build(targets)?.executable("tombolo", false)
}

/// Builds the benchmarks' program.
pub fn bench() -> Result<Command> {
    Ok(Command::new(build("--workspace --bin tombolo-bench --examples")?.executable("tombolo-bench", false)?))
}

/// What a build produced.
pub struct Artifacts(Vec<Value>);

pub fn build(targets: &str) -> Result<Artifacts> {
    Artifacts::of(building(targets))
}

/// A build to add to, and to hand to [`Artifacts::of`].
pub fn building(targets: &str) -> Command {
    cargo(&format!("build --message-format=json-render-diagnostics {targets}"))
}

/// Standard output, with no deadline. Standard error is the user's.
pub fn printed_by(mut command: Command) -> Result<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ");
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("starting `{line}`"))?;
    ensure!(output.status.success(), "`{line}` failed");
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
}

/// What the compiler that cargo uses prints for these arguments.
pub fn rustc(args: &str) -> Result<String> {
    let mut command = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    command.args(args.split(' ')).current_dir(repository(""));
    printed_by(command)
}

pub fn rust_version() -> Result<String> {
    Ok(rustc("--version")?.split(' ').nth(1).context("rustc printed no version")?.to_owned())
}

impl Artifacts {
    pub fn of(build: Command) -> Result<Self> {
        let printed = printed_by(build)?;
        let messages = serde_json::Deserializer::from_str(&printed).into_iter();
        Ok(Self(messages.collect::<Result<_, _>>().context("reading cargo's messages")?))
    }

    pub fn executable(&self, target: &str, is_test: bool) -> Result<PathBuf> {
        let is_wanted = |message: &&Value| {
            text(message, "/target/name") == target && message.pointer("/profile/test") == Some(&is_test.into())
        };
        let mut paths = self.0.iter().filter(is_wanted).map(|message| text(message, "/executable"));
        paths.find(|path| !path.is_empty()).map(PathBuf::from).with_context(|| format!("cargo built no {target}"))
    }
}
