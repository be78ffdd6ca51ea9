//! OVN and Open vSwitch, kept in the cache. A lab has no network, so the first call must come before one starts.

use std::path::PathBuf;

use anyhow::Result;

use super::install;

/// The folder in which Debian's packages are unpacked.
pub(crate) fn unpacked() -> Result<PathBuf> {
    let packages = ["openvswitch-common", "openvswitch-switch", "ovn-central", "ovn-common", "ovn-host"];
    install::unpack_debian(&packages.into())
}
