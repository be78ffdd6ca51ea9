//! The sysctls that OpenShift lets the `tuning` plugin set. A pod that asks for another does not start.

use kube::Client;
use regex_lite::Regex;
use serde_json::Value;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::cluster::{Projection, Watch, kinds};

use super::render::FORWARDING_SYSCTL;

#[derive(Debug, PartialEq)]
pub struct Allowlist {
    pub allows_forwarding: bool,
}

impl Allowlist {
    pub fn key() -> ObjectKey {
        ObjectKey::new("openshift-multus", "cni-sysctl-allowlist")
    }

    pub fn watch(client: &Client) -> Watch {
        let ObjectKey { namespace, name } = Self::key();
        Watch::new(client, kinds::CONFIG_MAP).within(&namespace).named(&name)
    }
}

impl Projection for Allowlist {
    type Source = Value;

    /// Each line is a regular expression. The plugin gives up at the first that is malformed.
    fn project(_: &ObjectKey, object: &Value) -> Option<Self> {
        let lines = object["data"]["allowlist.conf"].as_str()?.lines().map(str::trim).filter(|line| !line.is_empty());
        let mut patterns = lines.map_while(|line| Regex::new(line).ok());
        Some(Self { allows_forwarding: patterns.any(|pattern| pattern.is_match(FORWARDING_SYSCTL)) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_the_list_as_the_plugin_does() {
        for (list, allowed) in [
            ("^net.ipv4.conf.IFNAME.forwarding$\n\n", false),
            ("^net.ipv4.conf.IFNAME.arp_accept$\r\n  ^net.ipv4.ip_forward$\r\n", true),
            ("forward", true),
            ("(\nforward", false),
        ] {
            let read = Allowlist::read(&Allowlist::key(), &json!({"data": {"allowlist.conf": list}})).unwrap();
            assert_eq!(read.allows_forwarding, allowed, "{list}");
        }
    }
}
