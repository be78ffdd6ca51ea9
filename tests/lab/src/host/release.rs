//! The programs that try a release, kept in the cache. A lab has no network, so the first calls must come before one starts.

use std::path::PathBuf;

use anyhow::Result;

use super::{conda_environment, debian, unpack_debian};

/// The folder whose `helm` is Helm 3.
pub fn helm_3() -> Result<PathBuf> {
    Ok(conda_environment("helm-3", &["kubernetes-helm=3"])?.join("bin"))
}

/// The prefix of buildah, and of the helper without which it does not start.
pub fn buildah() -> Result<PathBuf> {
    conda_environment("buildah", &["buildah", "netavark"])
}

/// The SPDX project's own. One of its libraries does not load in Python 3.15.
pub fn spdx_validator() -> Result<PathBuf> {
    Ok(conda_environment("spdx-tools", &["python=3.13", "spdx-tools"])?.join("bin/pyspdxtools"))
}

/// Debian 13's, which is static. It is only unpacked: installing it would register it with the host's kernel.
pub fn qemu_aarch64() -> Result<PathBuf> {
    Ok(debian::cached("qemu-user", "trixie", crate::image::architecture(), &["qemu-user"])?
        .join("usr/bin/qemu-aarch64"))
}

/// The folders of QEMU, and of a kernel and BusyBox for arm64.
pub fn arm64_machine() -> Result<[PathBuf; 2]> {
    let guest = debian::cached("linux-arm64", "bookworm", "arm64", &["busybox-static", "linux-image-cloud-arm64"])?;
    Ok([unpack_debian(&["qemu-system-arm"].into())?, guest])
}
