//! The flags that say which references take a right. The webhook and the controller must be given the same.

use anyhow::Context;
use ipnet::IpNet;

#[derive(clap::Args)]
pub struct Boundaries {
    /// Namespaces whose attachments anyone may use.
    #[arg(
        long,
        env = "TOMBOLO_SHARED_ATTACHMENT_NAMESPACES",
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "default"
    )]
    shared_attachment_namespaces: Vec<String>,
    /// The cluster's own ranges, beyond those that its API shows. No VLAN may overlap them, and an upstream in them
    /// needs the right use-external.
    #[arg(long, env = "TOMBOLO_CLUSTER_RANGES", value_name = "CIDRS", value_delimiter = ',')]
    cluster_ranges: Vec<String>,
}

impl Boundaries {
    pub fn shared_attachment_namespaces(&self) -> Vec<String> {
        crate::non_empty(self.shared_attachment_namespaces.clone())
    }

    pub fn ranges(&self) -> anyhow::Result<Vec<IpNet>> {
        let parse =
            |range: &String| range.parse().with_context(|| format!("--cluster-ranges: {range:?} is not a CIDR"));
        crate::non_empty(self.cluster_ranges.clone()).iter().map(parse).collect()
    }
}
