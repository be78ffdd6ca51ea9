//! The last release, built from the git history, for the tests that upgrade from it.

use std::fs;

use anyhow::{Context, Result};
use tombolo_lab::Cmd;
use tombolo_lab::layout::repository;

use crate::cargo::cargo;
use crate::steps::step;

const COMMIT: &str = "a373673";

/// Leaves its source in `target/last-release`, with its binary `tombolo`. Does nothing if they are there.
pub fn build() -> Result<()> {
    let folder = repository("target/last-release");
    if fs::read_to_string(folder.join("commit")).is_ok_and(|built| built == COMMIT) {
        return Ok(());
    }
    let (_, archive) = (fs::remove_dir_all(&folder), repository("target/last-release.tar"));
    fs::create_dir_all(&folder)?;
    let export = Cmd::line("git -C").arg(repository("")).args(["archive", COMMIT, "--output"]).arg(&archive);
    export.run().with_context(|| format!("the upgrade tests need commit {COMMIT}, which a shallow clone lacks"))?;
    Cmd::line("tar --extract --file").arg(&archive).arg("--directory").arg(&folder).run()?;
    let mut build = cargo("build --locked --package tombolo --target-dir target");
    build.current_dir(&folder);
    step("the last release", build)?;
    fs::rename(folder.join("target/debug/tombolo"), folder.join("tombolo"))?;
    fs::remove_dir_all(folder.join("target"))?;
    Ok(fs::write(folder.join("commit"), COMMIT)?)
}
