//! Whether the kernel routes the packets that arrive on an interface.

use std::fs;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forwarding {
    pub ipv4: bool,
    /// We serve no IPv6, but a VM can route by way of the host's link-local address.
    ipv6: bool,
}

impl Forwarding {
    pub fn read(interface: &str) -> Self {
        let is_on = |family: &str, device: &str, name: &str| {
            let value = fs::read_to_string(format!("/proc/sys/net/{family}/conf/{device}/{name}"));
            value.ok().map(|value| value.trim() != "0")
        };
        // An interface's own `forwarding` does not decide for IPv6.
        let routes_ipv6 = [is_on("ipv6", "all", "forwarding"), is_on("ipv6", interface, "force_forwarding")];
        Self {
            // If the kernel does not say, assume the worse.
            ipv4: is_on("ipv4", interface, "forwarding").unwrap_or(true),
            ipv6: routes_ipv6.contains(&Some(true)) && is_on("ipv6", interface, "disable_ipv6") == Some(false),
        }
    }

    /// For an admin: what is wrong and how to fix it. `None` if nothing is forwarded.
    pub fn explain(self, interface: &str) -> Option<String> {
        // sysctl takes a dot for a separator, and a slash for a dot.
        let key = interface.replace('.', "/");
        let ipv4 = self.ipv4.then(|| format!(" net.ipv4.conf.{key}.forwarding=0"));
        let ipv6 = self.ipv6.then(|| format!(" net.ipv6.conf.{key}.disable_ipv6=1"));
        let settings: String = ipv4.into_iter().chain(ipv6).collect();
        (!settings.is_empty()).then(|| {
            format!(
                "{interface} forwards IP packets, so VMs can use this host as a router; stop that with \
                `sysctl -w{settings}`, or accept it with spec.networkConfig.allowUnisolated"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_works_for_an_interface_with_a_dot_in_its_name() {
        let said = Forwarding { ipv4: true, ipv6: true }.explain("eth1.100").unwrap();
        let command = "`sysctl -w net.ipv4.conf.eth1/100.forwarding=0 net.ipv6.conf.eth1/100.disable_ipv6=1`";
        assert!(said.contains(command), "{said}");
    }
}
