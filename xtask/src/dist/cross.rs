//! Builds the product for another architecture than this machine's, with tools that it fetches into the cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tombolo_lab::{Cmd, host};

use super::elf::Architecture;
use super::{copy, files};
use crate::cargo::{self, cargo, rustc};
use crate::steps::step;

/// What the programs are linked against, and so the oldest that runs them: RHEL 8's.
const GLIBC: &str = "2.28";

pub fn build(architecture: Architecture) -> Result<PathBuf> {
    let platform = match architecture {
        Architecture::Amd64 => "linux-64",
        Architecture::Arm64 => "linux-aarch64",
    };
    let packages = [format!("gcc_impl_{platform}=14"), format!("sysroot_{platform}={GLIBC}")];
    let prefix =
        host::conda_environment(&format!("gcc-{}", architecture.name()), &packages.each_ref().map(String::as_str))?;
    let tool = |name| prefix.join(format!("bin/{}-conda-linux-gnu-{name}", architecture.machine()));
    // conda's specs would have the programs load libraries from this folder, on any machine. GCC has its own.
    let specs = PathBuf::from(Cmd::new(tool("gcc")).arg("-print-file-name=specs").run()?);
    if specs.is_absolute() {
        fs::remove_file(specs)?;
    }
    let target = architecture.rust_target();
    let setting = |name| format!("CARGO_TARGET_{}_{name}", target.to_uppercase().replace('-', "_"));
    let for_target = |mut command: Command| {
        command.args(["--locked", "--target", &target]).env(setting("LINKER"), tool("gcc"));
        command.env(format!("CC_{target}"), tool("gcc")).env(format!("AR_{target}"), tool("ar"));
        command
    };

    let mut product = for_target(cargo::building("--release --package tombolo"));
    if let Some(sysroot) = standard_library(&target, for_target)? {
        let flags = serde_json::json!(["--sysroot", sysroot]);
        product.arg("--config").arg(format!("target.{target}.rustflags={flags}"));
    }
    cargo::Artifacts::of(product)?.executable("tombolo", false)
}

/// rustup's if it can be had. Otherwise it is built from the compiler's source, and the result is its sysroot.
fn standard_library(target: &str, for_target: impl Fn(Command) -> Command) -> Result<Option<PathBuf>> {
    if Path::new(&rustc(&format!("--print target-libdir --target {target}"))?).exists() {
        return Ok(None);
    }
    let version = cargo::rust_version()?;
    let sysroot = host::cache()?.join(format!("rust-std-{version}-{target}"));
    if sysroot.exists() {
        return Ok(Some(sysroot));
    }
    match Cmd::line("rustup target add").arg(target).run() {
        Ok(_) => return Ok(None),
        Err(error) => eprintln!("{error:#}\nbuilding the standard library from its source instead"),
    }

    let source = host::conda_environment(&format!("rust-src-{version}"), &[&format!("rust-src={version}")]);
    let source = source.with_context(|| format!("install Rust's standard library for {target}, then try again"))?;
    let (work, draft) = (host::draft()?, host::draft()?);
    let mut build = for_target(cargo("build --profile dist --package std --features backtrace,panic-unwind"));
    build.arg("--manifest-path").arg(source.join("lib/rustlib/src/rust/library/Cargo.toml"));
    build.arg("--target-dir").arg(work.path());
    // As in Rust's own build. The product is still compiled as stable Rust.
    build.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", "-Zforce-unstable-if-unmarked");
    step("the standard library", build)?;
    let (built, kept) = (work.path().join(target).join("dist/deps"), draft.path().join("lib/rustlib").join(target));
    for name in files(&built)?.iter().filter(|name| name.extension().is_some_and(|it| it == "rlib")) {
        copy(&built.join(name), &kept.join("lib").join(name))?;
    }
    host::keep(draft, &sysroot).map(|()| Some(sysroot))
}
