//! Packages of a Debian release and an architecture that need not be this machine's. It takes apt, and no root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::install::{self, run};
use super::tools::on_path;

const KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";

pub fn has_apt() -> bool {
    on_path("apt-get").next().is_some()
}

/// Unpacks packages into `root`, with every dependency down to the C library. Their files stay in `downloads`.
pub fn unpack(
    suite: &str,
    architecture: &str,
    packages: &[&str],
    downloads: &Path,
    root: &Path,
) -> Result<Vec<PathBuf>> {
    let list = packages.join(" ");
    ensure!(has_apt(), "this needs apt-get, to fetch these packages of Debian {suite}: {list}");
    eprintln!("lab: fetching from Debian {suite} for {architecture}: {list}");
    let (state, keyring) = (tempfile::tempdir()?, keyring(suite)?);
    let source =
        |path, suite| format!("deb [signed-by={}] http://deb.debian.org/{path} {suite} main\n", keyring.display());
    let sources = source("debian", suite.to_owned()) + &source("debian-security", format!("{suite}-security"));
    fs::write(state.path().join("sources.list"), sources)?;
    // apt is told that nothing is installed.
    fs::write(state.path().join("status"), "")?;
    fs::create_dir_all(state.path().join("lists/partial"))?;
    fs::create_dir_all(downloads.join("partial"))?;

    let own = [("Etc::sourcelist", "sources.list"), ("State::status", "status"), ("State::lists", "lists")];
    let mut options =
        Vec::from(own.map(|(option, file)| format!("Dir::{option}={}", state.path().join(file).display())));
    options.push(format!("Dir::Cache::archives={}", downloads.display()));
    options.extend(["Architecture", "Architectures"].map(|option| format!("APT::{option}={architecture}")));
    let none =
        ["Dir::Etc::sourceparts=-", "Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache=", "APT::Sandbox::User=root"];
    options.extend(none.map(str::to_owned));
    let apt = || {
        let mut command = Command::new("apt-get");
        command.arg("-qq").args(options.iter().flat_map(|option| ["-o", option]));
        command
    };
    run(apt().args(["update", "--error-on=any"]))?;
    run(apt().args(["install", "--yes", "--no-install-recommends", "--download-only"]).args(packages))?;
    install::extract(downloads, root)
}

/// The same, once, into a folder of the cache.
pub(super) fn cached(folder: &str, suite: &str, architecture: &str, packages: &[&str]) -> Result<PathBuf> {
    let root = install::cache()?.join(folder);
    if !root.exists() {
        let (downloads, draft) = (tempfile::tempdir()?, install::draft()?);
        unpack(suite, architecture, packages, downloads.path(), draft.path())?;
        install::keep(draft, &root)?;
    }
    Ok(root)
}

/// This machine's, unless it is older than the suite.
fn keyring(suite: &str) -> Result<PathBuf> {
    let knows_suite = |root: &Path| root.join(KEYRING.replace("keyring.gpg", &format!("{suite}-stable.gpg"))).exists();
    let known = [PathBuf::from("/"), install::cache()?.join("debian")].into_iter().find(|root| knows_suite(root));
    Ok(known.map_or_else(|| install::unpack_debian(&["debian-archive-keyring"].into()), Ok)?.join(KEYRING))
}
