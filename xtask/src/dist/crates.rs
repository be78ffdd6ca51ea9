//! The crates of others that are linked into the product: none that only its build or its tests use.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use tombolo_lab::api::{items, text};
use tombolo_lab::layout::repository;

use super::elf::Architecture;
use crate::cargo::{cargo, printed_by};

pub struct Crate {
    pub name: String,
    pub version: String,
    /// An SPDX expression.
    pub licence: String,
    /// Of its file on crates.io.
    pub sha256: String,
    pub folder: PathBuf,
}

pub fn linked(architecture: Architecture) -> Result<Vec<Crate>> {
    let target = architecture.rust_target();
    // `cargo metadata` alone would count the features of the whole workspace.
    let tree = format!("tree --locked --package tombolo --target {target} --edges normal,no-proc-macro --prefix none");
    let tree = printed_by(cargo(&format!("{tree} --color never")))?;
    let wanted: BTreeSet<_> = tree.lines().filter_map(name_and_version).collect();
    let metadata = printed_by(cargo(&format!("metadata --locked --format-version 1 --filter-platform {target}")))?;
    let (metadata, lock): (Value, _) =
        (serde_json::from_str(&metadata)?, fs::read_to_string(repository("Cargo.lock"))?);

    let mut crates = Vec::new();
    for (name, version) in wanted {
        let is_it = |it: &&Value| (text(it, "/name"), text(it, "/version")) == (name, version);
        let package =
            items(&metadata, "/packages").iter().find(is_it).with_context(|| format!("cargo knows no {name}"))?;
        if text(package, "/source").is_empty() {
            continue;
        }
        crates.push(Crate {
            name: name.to_owned(),
            version: version.to_owned(),
            // An older way to write a choice.
            licence: text(package, "/license").replace('/', " OR "),
            sha256: checksum(&lock, name, version).with_context(|| format!("{name} is not from crates.io"))?.to_owned(),
            folder: Path::new(text(package, "/manifest_path")).with_file_name(""),
        });
    }
    Ok(crates)
}

fn name_and_version(line: &str) -> Option<(&str, &str)> {
    let mut words = line.split(' ');
    Some((words.next()?, words.next()?.strip_prefix('v')?))
}

fn checksum<'a>(lock: &'a str, name: &str, version: &str) -> Option<&'a str> {
    let (_, rest) = lock.split_once(&format!("\nname = \"{name}\"\nversion = \"{version}\"\n"))?;
    let mut entry = rest.lines().take_while(|line| !line.is_empty());
    entry.find_map(|line| line.strip_prefix("checksum = \"")?.strip_suffix('"'))
}

#[cfg(test)]
mod tests {
    use super::checksum;

    #[test]
    fn a_crate_gets_no_other_versions_checksum() {
        let lock = "[[package]]\nname = \"a\"\nversion = \"1.0.0\"\n\n\
                    [[package]]\nname = \"a\"\nversion = \"2.0.0\"\nsource = \"x\"\nchecksum = \"22\"\n";
        assert_eq!([checksum(lock, "a", "1.0.0"), checksum(lock, "a", "2.0.0")], [None, Some("22")]);
    }
}
