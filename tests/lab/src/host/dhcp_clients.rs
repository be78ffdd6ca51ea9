//! A small Debian 13 with DHCPv6 clients and relays, kept in the cache. In Debian 12, neither NetworkManager nor
//! systemd-networkd can release an IPv6 lease.

use std::path::PathBuf;

use anyhow::Result;

const PACKAGES: &str = "dhcpcd-base isc-dhcp-client network-manager dbus-daemon systemd dnsmasq-base isc-dhcp-relay \
                        base-files coreutils dash debianutils grep sed";

/// Its root folder. A lab has no network, so the first call must come before one starts.
pub fn dhcp_clients() -> Result<PathBuf> {
    super::debian::cached(
        "dhcp-clients",
        "trixie",
        crate::image::architecture(),
        &Vec::from_iter(PACKAGES.split_whitespace()),
    )
}
