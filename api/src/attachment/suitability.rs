//! Attachments that cannot give the data plane's pod an interface with its own addresses on the VMs' link.

use serde_json::Value;

use super::cni::{CniConfig, OVN, Plugin};
use crate::value::ObjectKey;

const USE_ANOTHER: &str = "name a bridge or an OVN localnet on the same VLAN";

/// Plugins that cannot come first in the pod's chain, and what they do.
const UNSUITABLE: [(&[&str], &str); 4] = [
    (&["userspace", "vhostuser"], "gives a pod a socket and no interface"),
    (&["macvtap", "tap"], "hands the VLAN's frames to a VM, and gives a pod no interface that receives them"),
    (&["dummy", "loopback", "ptp"], "gives a pod no interface on a shared link"),
    (
        &["bandwidth", "cnv-tuning", "firewall", "portmap", "route-override", "sbr", "tuning", "vrf"],
        "only adjusts another plugin's work, and makes no interface",
    ),
];

pub(super) const VFIO: &str = "its SR-IOV functions are on vfio-pci, which gives a pod no interface; name an \
                               attachment on the same VLAN whose SriovNetworkNodePolicy has deviceType: netdevice";

/// The cause and its remedy.
pub(super) fn fault(key: &ObjectKey, config: &CniConfig) -> Option<String> {
    let (name, first, rest) = match config {
        CniConfig::OnNode => return None,
        CniConfig::Unreadable(why) => return Some(format!("correct its spec.config: {why}")),
        CniConfig::Chain { name, first, rest, .. } => (name.as_deref(), first, rest),
    };
    match text(first, "type") {
        OVN => ovn_fault(key, name, first, rest),
        "ipvlan" if text(first, "mode").starts_with("l3") => {
            Some("in that mode ipvlan passes no broadcast, so no DHCP; set its mode to l2".to_owned())
        }
        plugin => {
            let (_, effect) = UNSUITABLE.iter().find(|(plugins, _)| plugins.contains(&plugin))?;
            Some(format!("the {plugin} plugin {effect}; {USE_ANOTHER}"))
        }
    }
}

/// What OVN-Kubernetes refuses, of an attachment or of a pod that asks for addresses on it.
fn ovn_fault(key: &ObjectKey, name: Option<&str>, plugin: &Plugin, chained: &[Plugin]) -> Option<String> {
    let has_ipam = plugin.get("ipam").is_some_and(|ipam| ipam["type"].as_str().is_some_and(|it| !it.is_empty()));
    let fault = if !text(plugin, "subnets").is_empty() {
        "it has `subnets`, so OVN-Kubernetes gives out the addresses, and refuses those of the data plane; remove \
         `subnets`, or create its (Cluster)UserDefinedNetwork again with ipam.mode: Disabled"
    } else if !matches!(text(plugin, "topology"), "localnet" | "layer2") || text(plugin, "role") == "primary" {
        "only a secondary OVN network lets a pod choose its addresses; use one whose topology is localnet or layer2"
    } else if !chained.is_empty() {
        "OVN-Kubernetes refuses a chain of plugins; remove all but the first"
    } else if has_ipam {
        "OVN-Kubernetes refuses an `ipam` block; remove it"
    } else if matches!(name.unwrap_or_default(), "" | "default" | "ovn-kubernetes") {
        "OVN-Kubernetes needs a `name` of its own for the network; put one in its spec.config"
    } else if text(plugin, "netAttachDefName") != key.to_string() {
        return Some(format!("OVN-Kubernetes ignores it unless its netAttachDefName is \"{key}\"; set that"));
    } else {
        return None;
    };
    Some(fault.to_owned())
}

fn text<'a>(plugin: &'a Plugin, name: &str) -> &'a str {
    plugin.get(name).and_then(Value::as_str).unwrap_or_default()
}
