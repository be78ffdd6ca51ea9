use std::{fs, net::Ipv4Addr};

use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags, sys::socket::LinkAddr};
use tombolo_api::value::Mac;

/// A network interface as it was at one moment.
#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    /// Up, and with a carrier.
    pub running: bool,
    pub addresses: Vec<Ipv4Addr>,
    pub(super) link: Option<LinkAddr>,
}

impl Interface {
    /// The error is worded for an admin.
    pub fn read(name: &str) -> Result<Self, String> {
        let entries: Vec<_> = getifaddrs().map_err(|error| format!("cannot list the interfaces: {error}"))?.collect();
        // An address with a label is listed as `eth0:label`.
        let ours: Vec<_> = entries.iter().filter(|entry| device(&entry.interface_name) == name).collect();
        let Some(first) = ours.first() else {
            let mut names: Vec<_> = entries.iter().map(|entry| device(&entry.interface_name)).collect();
            names.sort_unstable();
            names.dedup();
            return Err(format!("there is no interface named {name:?}, only {}", names.join(", ")));
        };
        let addresses = || ours.iter().filter_map(|entry| entry.address.as_ref());
        Ok(Self {
            name: name.to_owned(),
            running: first.flags.contains(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING),
            addresses: addresses().filter_map(|address| Some(address.as_sockaddr_in()?.ip())).collect(),
            link: addresses().find_map(|address| address.as_link_addr().copied()),
        })
    }

    pub fn check_link(&self) -> Result<(), String> {
        if self.running {
            Ok(())
        } else {
            Err(format!("{} has no link; check the node's connection to the VLAN", self.name))
        }
    }

    pub fn index(&self) -> Option<usize> {
        self.link.map(|link| link.ifindex())
    }

    pub fn mac(&self) -> Option<Mac> {
        self.link.filter(|link| link.halen() == 6)?.addr().map(Mac)
    }

    /// How many frames it has received by now, or zero if the kernel does not say.
    pub fn frames_received(&self) -> u64 {
        let table = fs::read_to_string("/proc/thread-self/net/dev").unwrap_or_default();
        frames_in(&table, &self.name).unwrap_or(0)
    }
}

fn device(label: &str) -> &str {
    label.split_once(':').map_or(label, |(device, _)| device)
}

fn frames_in(table: &str, name: &str) -> Option<u64> {
    let (_, counters) =
        table.lines().filter_map(|line| line.split_once(':')).find(|(device, _)| device.trim() == name)?;
    counters.split_whitespace().nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_loopback_address() {
        assert!(Interface::read("lo").unwrap().addresses.contains(&Ipv4Addr::LOCALHOST));
    }

    #[test]
    fn lists_the_interfaces_when_one_is_missing() {
        let error = Interface::read("absent0").unwrap_err();
        let others = error.strip_prefix("there is no interface named \"absent0\", only ").unwrap();
        assert!(others.split(", ").any(|name| name == "lo"), "{error}");
    }

    #[test]
    fn counts_the_frames_of_the_named_interface_only() {
        let table = "Inter-|   Receive\n face |bytes packets\nxvlan0: 900 9 0\n vlan0:12345678901 42 0\n";
        assert_eq!(frames_in(table, "vlan0"), Some(42));
        assert_eq!(frames_in(table, "eth0"), None);
    }
}
