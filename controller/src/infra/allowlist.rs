//! The sysctls that OpenShift lets the `tuning` plugin set. A pod that asks for another does not start.

use kube::Client;
use regex_lite::Regex;
use serde_json::Value;
use tombolo_api::value::ObjectKey;
use tombolo_cluster::{Digest, Watch, kinds};

use super::render::FORWARDING_SYSCTLS;

/// Those of [`FORWARDING_SYSCTLS`] that are on the list.
#[derive(Debug, PartialEq)]
pub struct Allowlist(Vec<&'static str>);

impl Allowlist {
    pub fn key() -> ObjectKey {
        ObjectKey::new("openshift-multus", "cni-sysctl-allowlist")
    }

    pub fn watch(client: &Client) -> Watch {
        let ObjectKey { namespace, name } = Self::key();
        Watch::new(client, kinds::CONFIG_MAP).within(&namespace).named(&name)
    }

    pub fn allows(&self, sysctl: &str) -> bool {
        self.0.contains(&sysctl)
    }
}

impl Digest for Allowlist {
    /// Each line is a regular expression. The plugin gives up at the first that is malformed.
    fn read(_: &ObjectKey, object: &Value) -> Option<Self> {
        let lines = object["data"]["allowlist.conf"].as_str()?.lines().map(str::trim).filter(|line| !line.is_empty());
        let patterns: Vec<_> = lines.map_while(|line| Regex::new(line).ok()).collect();
        let is_listed = |sysctl: &&str| patterns.iter().any(|pattern| pattern.is_match(sysctl));
        Some(Self(FORWARDING_SYSCTLS.into_iter().filter(is_listed).collect()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_the_list_as_the_plugin_does() {
        for (list, allowed) in [
            ("^net.ipv4.conf.IFNAME.accept_redirects$\n\n", [false, false]),
            ("^net.ipv4.conf.IFNAME.arp_accept$\r\n  ^net.ipv4.conf.IFNAME.forwarding$\r\n", [true, false]),
            (r"^net\.ipv4\.conf\.IFNAME\.[a-z_]*$", [true, false]),
            ("forward", [true, true]),
            ("(\nforward", [false, false]),
        ] {
            let read = Allowlist::read(&Allowlist::key(), &json!({"data": {"allowlist.conf": list}})).unwrap();
            assert_eq!(FORWARDING_SYSCTLS.map(|sysctl| read.allows(sysctl)), allowed, "{list}");
        }
    }
}
