//! OpenSSH and a Redfish emulator, kept in the cache. A lab has no network, so the first calls must come before one starts.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::install;

const SUSHY: &str = "sushy-tools==2.2.0";

/// The folder in which Debian's packages are unpacked.
pub(crate) fn openssh() -> Result<PathBuf> {
    install::unpack_debian(&["openssh-client", "openssh-server"].into())
}

/// The `bin` of a Python environment with sushy-tools, which Debian 12 lacks.
pub(crate) fn sushy() -> Result<PathBuf> {
    let folder = install::cache()?.join(SUSHY.replace("==", "-"));
    let (bin, receipt) = (folder.join("bin"), folder.join("installed"));
    if receipt.exists() {
        return Ok(bin);
    }
    let _turn = install::wait_for_turn()?;
    if !receipt.exists() {
        eprintln!("lab: installing with pip into {}: {SUSHY}", folder.display());
        let create = |python| install::run(Command::new(python).args(["-m", "venv", "--clear"]).arg(&folder));
        create("python3")
            .or_else(|_| install::debian(&["python3-venv"].into()).and_then(|()| create("/usr/bin/python3")))?;
        install::run(Command::new(bin.join("pip")).args(["install", "--quiet", "--disable-pip-version-check", SUSHY]))?;
        fs::write(receipt, "")?;
    }
    Ok(bin)
}
