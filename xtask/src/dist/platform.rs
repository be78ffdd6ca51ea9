//! What a release has for one architecture: an image, the command line and an SBOM.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde_json::Value;
use tempfile::TempDir;
use tombolo_lab::api::text;
use tombolo_lab::host::debian;
use tombolo_lab::image::{self, Root};
use tombolo_lab::oci::{Compression, Layout};

use super::crates::{self, Crate};
use super::elf::{Architecture, Elf};
use super::libraries::{self, Libraries};
use super::{VERSION, copy, cross, notices, sbom, tarball, write};
use crate::{Product, cargo};

pub struct Platform {
    pub architecture: Architecture,
    pub crates: Vec<Crate>,
    pub libraries: Libraries,
    /// Copies, by their names in the image, since a build may replace the originals.
    programs: BTreeMap<&'static str, PathBuf>,
    _scratch: TempDir,
}

/// The name of one of a platform's files, without its extension.
pub fn stem(architecture: &str) -> String {
    format!("tombolo-{VERSION}-linux-{architecture}")
}

/// Each architecture to ship, with its binary if one was given.
pub fn choose(named: &[Architecture], binaries: &[PathBuf]) -> Result<BTreeMap<Architecture, Option<PathBuf>>> {
    let mut chosen = BTreeMap::new();
    for binary in binaries {
        let architecture = Elf::read(binary)?.architecture;
        let name = architecture.name();
        ensure!(named.is_empty() || named.contains(&architecture), "{binary:?} is for {name}, which --arch leaves out");
        ensure!(chosen.insert(architecture, Some(binary.clone())).is_none(), "--binary names two programs for {name}");
    }
    let mut wanted = named.to_vec();
    if named.is_empty() && binaries.is_empty() {
        wanted.extend(Architecture::value_variants());
        if !debian::has_apt() {
            eprintln!("warning: without apt-get, only this machine's architecture is built");
            wanted.retain(|architecture| architecture.is_native());
        }
    }
    Ok(wanted.into_iter().map(|architecture| (architecture, None)).chain(chosen).collect())
}

impl Platform {
    /// Builds the programs unless `binary` is given.
    pub fn gather(architecture: Architecture, binary: Option<PathBuf>) -> Result<Self> {
        let binary = match binary {
            Some(_) => Product { release: true, binary }.build()?,
            None if architecture.is_native() => cargo::product(true)?,
            None => cross::build(architecture)?,
        };
        let (scratch, mut programs) = (tempfile::tempdir()?, BTreeMap::new());
        for (name, program) in image::programs(&binary) {
            let elf = Elf::read(&program)?;
            ensure!(elf.architecture == architecture, "{} is not for {}", program.display(), architecture.name());
            if let Some((major, minor)) = elf.glibc {
                eprintln!("{name} for {} needs glibc {major}.{minor} or later", architecture.name());
            }
            copy(&program, programs.entry(name).or_insert(scratch.path().join(name)))?;
        }
        let libraries = libraries::find(architecture, &Vec::from_iter(programs.values().cloned()), scratch.path())?;
        Ok(Self { architecture, crates: crates::linked(architecture)?, libraries, programs, _scratch: scratch })
    }

    /// Each program and library: its path in the image, and its file here.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, &Path)> {
        let programs = self.programs.iter().map(|(name, file)| (Path::new("/").join(name), file.as_path()));
        programs.chain(self.libraries.iter().map(|(inside, library)| (inside.clone(), library.file.as_path())))
    }

    /// Adds its image to `layout`, and returns that descriptor. The other files go into `folder`.
    pub fn pack(&self, layout: &mut Layout, folder: &Path) -> Result<Value> {
        let (root, stem) = (Root::for_product()?, stem(self.architecture.name()));
        self.files().try_for_each(|(inside, file)| root.add_file(file, &inside))?;
        notices::write_for_programs(&self.crates, &root.path("licenses"))?;

        let staging = tempfile::tempdir()?;
        let licences = super::files(&root.path("licenses"))?.into_iter().map(|name| Path::new("licenses").join(name));
        for name in licences.chain(["tombolo".into()]) {
            copy(&root.path(&name), &staging.path().join(&stem).join(name))?;
        }
        tarball(staging.path(), &folder.join(format!("{stem}.tar.gz")))?;

        notices::write_for_libraries(&self.libraries, &root.path("licenses"))?;
        let image =
            layout.add_image(&root.path(""), self.architecture.name(), &image::product_config(), Compression::Gzip)?;
        let sbom = sbom::document(self, text(&image, "/digest"))?;
        write(&folder.join(format!("{stem}.spdx.json")), &format!("{sbom:#}\n")).map(|()| image)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_given_binary_decides_the_architecture_and_must_agree_with_the_flag() {
        let (own, all) = (std::env::current_exe().unwrap(), Architecture::value_variants());
        let (native, other): (Vec<_>, Vec<_>) = all.iter().partition(|architecture| architecture.is_native());
        let given = std::slice::from_ref(&own);
        assert_eq!(choose(&[], given).unwrap(), [(native[0], Some(own.clone()))].into());
        assert_eq!(choose(all, given).unwrap(), [(native[0], Some(own.clone())), (other[0], None)].into());
        assert!(choose(&other, given).unwrap_err().to_string().contains("which --arch leaves out"));
        assert!(choose(&[], &[own.clone(), own]).unwrap_err().to_string().contains("two programs"));
    }
}
