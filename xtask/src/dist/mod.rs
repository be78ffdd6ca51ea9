//! `cargo xtask dist`: everything that a release ships. All manifests are rendered from the packaged chart.

mod bundle;
mod chart;
mod crates;
mod cross;
mod csv;
mod elf;
mod image_name;
mod libraries;
mod notices;
mod platform;
pub mod publish;
mod sbom;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use tombolo_lab::api::text;
use tombolo_lab::{CHART_NAMESPACE, Cmd, layout, oci};

use chart::Chart;
use elf::Architecture;
use image_name::ImageName;
use platform::Platform;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CHART: &str = concat!("tombolo-", env!("CARGO_PKG_VERSION"), ".tgz");
const IMAGE: &str = concat!("tombolo-", env!("CARGO_PKG_VERSION"), ".oci.tar");
const BUNDLE_IMAGE: &str = concat!("tombolo-bundle-", env!("CARGO_PKG_VERSION"), ".oci.tar");
const CHECKSUMS: &str = "SHA256SUMS";
/// Of the checksums. `publish` adds it.
const SIGNATURE: &str = "SHA256SUMS.sigstore.json";

#[derive(Args)]
pub struct Options {
    /// The image that the manifests name: REPOSITORY[:TAG][@DIGEST]
    #[arg(long, default_value = layout::IMAGE)]
    image: ImageName,
    /// Have the manifests name the image by its digest too. Then push it whole, as `publish` does
    #[arg(long)]
    pin: bool,
    /// Stop unless this git tag is v and the version
    #[arg(long, value_parser = parse_tag)]
    tag: Option<String>,
    /// The architectures to ship [default: both; with --binary, those of the binaries]
    #[arg(long = "arch", value_name = "NAMES", value_delimiter = ',')]
    architectures: Vec<Architecture>,
    /// The folder to write, in place of an earlier run's [default: target/dist]
    #[arg(long, short, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// Pack this build of the checkout's tombolo, and the tombolo-dataplane beside it. One for each architecture
    #[arg(long = "binary", value_name = "PATH")]
    binaries: Vec<PathBuf>,
    /// Switch on these optional kinds in install.yaml and the bundle, such as placement-api
    #[arg(long = "option", value_name = "NAMES", value_delimiter = ',')]
    kinds: Vec<String>,
}

pub fn run(options: Options) -> Result<()> {
    let output = options.output.unwrap_or_else(|| layout::repository("target/dist"));
    let earlier = earlier_files(&output)?;

    // Nothing is replaced until all of it is made.
    let staging = tempfile::tempdir()?;
    let folder = staging.path();
    let mut image = options.image;
    ensure!(!options.pin || image.digest.is_empty(), "--pin finds the digest itself, so leave it out of --image");
    let mut chart = Chart::package(&image, folder)?;
    let switches = chart.switches(&options.kinds)?;
    let values = json!({"options": switches});
    // A bad name is refused before the builds, which take minutes.
    let mut install = chart.render(CHART_NAMESPACE, &values)?;

    let (mut archive, mut images) = (oci::Layout::new()?, Vec::new());
    for (architecture, binary) in platform::choose(&options.architectures, &options.binaries)? {
        images.push(Platform::gather(architecture, binary)?.pack(&mut archive, folder)?);
    }
    let index = archive.add_index(&images)?;
    if options.pin {
        image.digest = text(&index, "/digest").to_owned();
        chart = Chart::package(&image, folder)?;
        install = chart.render(CHART_NAMESPACE, &values)?;
    }
    archive.write(&image.tagged(), index, &folder.join(IMAGE))?;
    write(&folder.join("install.yaml"), &yaml(&after_namespace(install))?)?;
    let beside = bundle::write(&chart, &switches, &folder.join("bundle"))?;
    bundle::pack(
        &folder.join("bundle"),
        &format!("{}-bundle:{}", image.repository, image.tag),
        &folder.join(BUNDLE_IMAGE),
    )?;
    if !beside.is_empty() {
        write(&folder.join("bundle-prerequisites.yaml"), &yaml(&after_namespace(beside))?)?;
    }

    let names = files(folder)?;
    let sums = Cmd::new("env").arg("--chdir").arg(folder).arg("sha256sum").args(&names).run()?;
    write(&folder.join(CHECKSUMS), &format!("{sums}\n"))?;
    earlier.iter().try_for_each(|name| fs::remove_file(output.join(name)))?;
    for name in names.iter().map(PathBuf::as_path).chain([Path::new(CHECKSUMS)]) {
        let target = output.join(name);
        copy(&folder.join(name), &target)?;
        println!("{}", target.display());
    }
    Ok(())
}

fn parse_tag(tag: &str) -> Result<String> {
    ensure!(tag.strip_prefix('v') == Some(VERSION), "Cargo.toml's version is {VERSION}, so the tag must be v{VERSION}");
    Ok(tag.to_owned())
}

fn after_namespace(objects: Vec<Value>) -> Vec<Value> {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": CHART_NAMESPACE, "labels": labels}});
    [namespace].into_iter().chain(objects).collect()
}

/// The files of an earlier run. Any other file is someone's, and stops this one.
fn earlier_files(output: &Path) -> Result<Vec<PathBuf>> {
    let present = if output.exists() { files(output)? } else { Vec::new() };
    let sums = fs::read_to_string(output.join(CHECKSUMS)).unwrap_or_default();
    let ours: Vec<_> = sums.lines().filter_map(|line| line.split_once("  ")).map(|(_, name)| Path::new(name)).collect();
    for name in &present {
        let is_ours = name == Path::new(CHECKSUMS) || name == Path::new(SIGNATURE) || ours.contains(&name.as_path());
        ensure!(is_ours, "{} is not from an earlier run; choose an empty folder", output.join(name).display());
    }
    Ok(present)
}

/// Every file under a folder, relative to it and in order.
fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("reading {}", folder.display()))? {
        let entry = entry?;
        let name = PathBuf::from(entry.file_name());
        if entry.file_type()?.is_dir() {
            found.extend(files(&entry.path())?.iter().map(|inner| name.join(inner)));
        } else {
            found.push(name);
        }
    }
    found.sort();
    Ok(found)
}

fn yaml(objects: &[Value]) -> Result<String> {
    Ok(objects.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

fn write(path: &Path, content: &str) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content).with_context(|| format!("writing {}", path.display()))
}

fn copy(source: &Path, target: &Path) -> Result<()> {
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(source, target).map(drop).with_context(|| format!("copying {} to {}", source.display(), target.display()))
}

fn tarball(folder: &Path, archive: &Path) -> Result<()> {
    let plain = archive.with_extension("plain");
    oci::tar(folder, &plain)?;
    Ok(fs::rename(oci::gzip(&plain)?, archive)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_versions_own_tag_is_released() {
        assert!(parse_tag(&format!("v{VERSION}")).is_ok());
        for tag in [VERSION.to_owned(), format!("v{VERSION}-rc.1"), "v0.0.1".to_owned(), String::new()] {
            assert!(parse_tag(&tag).unwrap_err().to_string().ends_with(&format!("must be v{VERSION}")), "{tag}");
        }
    }
}
