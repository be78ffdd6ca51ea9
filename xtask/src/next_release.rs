//! What the tests of a release try: the files of `dist`, and what `cargo install` makes of the last commit.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tombolo_lab::host::{Tools, release, site};
use tombolo_lab::layout::repository;
use tombolo_lab::{Cmd, host};

use crate::cargo::{self, cargo};
use crate::steps::side_by_side;

const FOLDER: &str = "target/next-release";

/// Builds and fetches what these tests need. `binary` stands in for the build of its architecture.
pub fn prepare(launcher: &Path, tests: &[String], binary: Option<&Path>) -> Result<()> {
    let has = |module: &str| tests.iter().any(|test| test.starts_with(module));
    if has("release_containerfile::") {
        release::buildah()?;
    }
    if has("chart_helm_3::") {
        release::helm_3()?;
    }
    let mut builds = Vec::new();
    if has("release_files::") {
        release::spdx_validator()?;
        release::qemu_aarch64()?;
        release::arm64_machine()?;
        site::large_programs()?;
        Tools::only("cosign")?;
        // First, so that the other builds can start from it.
        let binary = binary.map_or_else(|| cargo::product(true), |given| Ok(given.to_owned()))?;
        let mut dist = Command::new(launcher);
        dist.args(["dist", "--pin", "--arch=amd64,arm64", "--image=registry.example.com/tombolo", "--binary"]);
        dist.arg(binary).arg("--output").arg(repository(FOLDER).join("dist"));
        builds.push(("a release", dist));
    }
    let outside = has("release_cargo_install::").then(host::draft).transpose()?;
    if let Some(outside) = &outside {
        builds.push(("cargo install", install(outside.path())?));
    }
    // Each spends half its time in one thread.
    side_by_side(2, builds)
}

/// It starts from a copy of the dependencies that a release build has compiled, and from none of our own crates.
fn install(outside: &Path) -> Result<Command> {
    let built = repository("target/release");
    if built.exists() {
        Cmd::line("cp --archive --reflink=auto").arg(built).arg(outside).run()?;
        for entry in outside.join("release/.fingerprint").read_dir().into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with("tombolo") {
                fs::remove_dir_all(entry.path())?;
            }
        }
    }
    let mut install = cargo("install --locked tombolo --git");
    install.arg(format!("file://{}", fs::canonicalize(repository(""))?.display())).current_dir(outside);
    install.arg("--target-dir").arg(outside).arg("--root").arg(repository(FOLDER).join("installed"));
    Ok(install)
}
