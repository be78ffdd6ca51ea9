//! The programs of a site's hosts and VMs, kept in the cache. A lab has no network, so the first calls must come before
//! one starts. Each returns the folder in which Debian's packages are unpacked.

use std::path::PathBuf;

use anyhow::Result;

use super::install;

/// chrony, dnsmasq and tinyproxy.
pub(crate) fn small_programs() -> Result<PathBuf> {
    install::unpack_debian(&["chrony", "dnsmasq-base", "tinyproxy-bin"].into())
}

/// An image registry, and NetworkManager with its message bus.
pub fn large_programs() -> Result<PathBuf> {
    install::unpack_debian(&["dbus-daemon", "docker-registry", "network-manager"].into())
}
