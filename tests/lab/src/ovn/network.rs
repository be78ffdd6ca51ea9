//! An attachment as OVN-Kubernetes reads it, and what it refuses: `pkg/config/cni.go` and `pkg/util/multi_network.go`.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::PLUGIN;
use crate::api::{items, text};

/// Attachments of one name are one network, and must agree on all of this.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Network {
    pub name: String,
    pub topology: String,
    pub mtu: Option<u16>,
    #[serde(rename = "vlanID")]
    pub vlan: u16,
    pub physical_network_name: String,
    pub subnets: String,
    role: String,
}

impl Network {
    pub fn of(attachment: &Value) -> Result<Self> {
        let config: Value = serde_json::from_str(text(attachment, "/spec/config"))?;
        let plugin = match items(&config, "/plugins") {
            [] => &config,
            [only] => only,
            _ => bail!("CNI plugin chaining is not supported"),
        };
        ensure!(text(plugin, "/type") == PLUGIN, "OVN does not manage this attachment");
        let network = Self { name: text(&config, "/name").to_owned(), ..Self::deserialize(plugin)? };

        let own = format!("{}/{}", text(attachment, "/metadata/namespace"), text(attachment, "/metadata/name"));
        let stated = text(plugin, "/netAttachDefName");
        ensure!(stated == own, "netAttachDefName is {stated:?}, and the attachment is {own}");
        ensure!(!["", "default", "ovn-kubernetes"].contains(&network.name.as_str()), "the network's name is invalid");
        ensure!(text(plugin, "/ipam/type").is_empty(), "the ipam key is not supported; use subnets");
        ensure!(["localnet", "layer2"].contains(&network.topology.as_str()), "the topology is not localnet or layer2");
        ensure!(["", "secondary"].contains(&network.role.as_str()), "a pod cannot ask for a primary network");
        Ok(network)
    }

    /// The oldest attachment of a name defines its network.
    pub fn check_against(&self, attachments: &[Value]) -> Result<()> {
        let namesakes =
            attachments.iter().filter_map(|it| Some((it, Self::of(it).ok().filter(|it| it.name == self.name)?)));
        let (_, first) =
            namesakes.min_by_key(|(it, _)| text(it, "/metadata/creationTimestamp")).context("it has gone")?;
        ensure!(first == *self, "another attachment defines the network {} with other settings", self.name);
        Ok(())
    }
}
