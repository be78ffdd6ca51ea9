//! Installs the programs that the machine lacks.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::as_root;
use super::tools::on_path;

/// Outside the checkout, so that every clone shares it.
pub fn cache() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = variable("LAB_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("tombolo-lab")))
        .or_else(|| Some(env::home_dir()?.join(".cache/tombolo-lab")))
        .context("no home folder: set LAB_CACHE to a folder for the lab's programs")?;
    Ok(std::path::absolute(folder)?)
}

/// Keeps two labs that start together from installing at once, until the file is dropped.
pub(super) fn wait_for_turn() -> Result<File> {
    let cache = cache()?;
    fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
    let folder = File::open(&cache)?;
    folder.lock()?;
    Ok(folder)
}

/// A folder to fill without a turn, and then to [`keep`].
pub fn draft() -> Result<TempDir> {
    fs::create_dir_all(cache()?)?;
    Ok(tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir_in(cache()?)?)
}

/// Puts a draft into place in one step, unless another process has been quicker.
pub fn keep(draft: TempDir, folder: &Path) -> Result<()> {
    let moved = fs::rename(draft.path(), folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) });
    moved.with_context(|| format!("creating {}", folder.display()))
}

pub(super) fn debian(packages: &BTreeSet<&str>) -> Result<()> {
    let list = spaced(packages);
    if on_path("apt-get").next().is_none() {
        bail!("install your distribution's equivalents of these Debian packages, then try again: {list}");
    }
    eprintln!("lab: installing with apt-get: {list}");
    apt_install(&["--no-remove"], packages).with_context(|| format!("install these packages, then try again: {list}"))
}

/// Unpacks Debian packages, and those of their dependencies that the machine lacks, into the folder that it returns.
///
/// Installing a server's package would start it on the host's network.
pub fn unpack_debian(packages: &BTreeSet<&str>) -> Result<PathBuf> {
    let root = cache()?.join("debian");
    let _turn = wait_for_turn()?;
    let receipt = |package: &str| root.join(format!("{package}.unpacked"));
    let missing: BTreeSet<_> = packages.iter().copied().filter(|package| !receipt(package).exists()).collect();
    if missing.is_empty() {
        return Ok(root);
    }
    unpack(&missing, &[], &root)?;
    missing.into_iter().try_for_each(|package| fs::write(receipt(package), ""))?;
    Ok(root)
}

/// `options` are apt's.
pub(super) fn unpack(packages: &BTreeSet<&str>, options: &[&str], root: &Path) -> Result<()> {
    let list = spaced(packages);
    ensure!(on_path("apt-get").next().is_some(), "this needs apt-get, to fetch these Debian packages: {list}");
    eprintln!("lab: unpacking into {}: {list}", root.display());
    let downloads = tempfile::tempdir_in(cache()?)?;
    fs::create_dir(downloads.path().join("partial"))?;
    let archives = format!("Dir::Cache::archives={}", downloads.path().display());
    // apt's own user may not enter the cache. A download removes nothing, so a package may conflict with an installed one.
    let download = ["--download-only", "--reinstall", "-o", &archives, "-o", "APT::Sandbox::User=root"];
    apt_install(&[&download, options].concat(), packages)?;
    extract(downloads.path(), root).map(drop)
}

/// Returns the packages' files.
pub(super) fn extract(downloads: &Path, root: &Path) -> Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(downloads)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
    files.iter().try_for_each(|file| run(Command::new("dpkg-deb").arg("--extract").arg(file).arg(root)))?;
    Ok(files)
}

fn apt_install(options: &[&str], packages: &BTreeSet<&str>) -> Result<()> {
    let apt = |args: &[&str]| {
        let mut command = as_root("env")?;
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=120"]).args(args);
        anyhow::Ok(command)
    };
    // One broken source fails the update, though the others may well have the packages.
    if let Err(error) = run(&mut apt(&["update"])?) {
        eprintln!("lab: {error:#}; trying with the package lists at hand");
    }
    run(apt(&["install", "--yes", "--no-install-recommends"])?.args(options).args(packages))
}

/// The prefix of packages that cannot share the lab's, in the cache's folder `name`.
pub fn conda_environment(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let (prefix, wanted) = (cache()?.join(name), packages.join(" "));
    let is_installed = || fs::read_to_string(prefix.join("installed")).is_ok_and(|installed| installed == wanted);
    if !is_installed() {
        let _turn = wait_for_turn()?;
        conda_forge(&packages.iter().copied().collect(), &prefix)?;
        fs::write(prefix.join("installed"), &wanted)?;
    }
    Ok(prefix)
}

pub(super) fn conda_forge(packages: &BTreeSet<&str>, prefix: &Path) -> Result<()> {
    let list = spaced(packages);
    let Some(installer) = ["micromamba", "mamba", "conda"].into_iter().flat_map(on_path).next() else {
        bail!("install micromamba, mamba or conda, or put the programs of these conda-forge packages on PATH: {list}");
    };
    eprintln!("lab: installing from conda-forge into {}: {list}", prefix.display());
    let verb = if prefix.join("conda-meta").is_dir() { "install" } else { "create" };
    let mut command = Command::new(installer);
    command.args([verb, "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    run(command.arg(prefix).args(packages))
}

/// With all that it prints on standard error.
pub fn run(command: &mut Command) -> Result<()> {
    // Standard output belongs to the command that the user runs in the lab.
    let status = command.stdout(std::io::stderr()).status().with_context(|| format!("starting {command:?}"))?;
    ensure!(status.success(), "{command:?} failed with {status}");
    Ok(())
}

fn spaced(packages: &BTreeSet<&str>) -> String {
    Vec::from_iter(packages.iter().copied()).join(" ")
}
