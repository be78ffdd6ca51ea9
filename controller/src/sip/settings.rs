//! What the operator's admin chooses.

use tombolo_api::value::{parse_image, parse_label};

#[derive(Clone, Debug, clap::Parser)]
pub struct Settings {
    /// Namespaces from which every SIPCluster may take hosts, and so learn their BMC passwords.
    #[arg(long, env = "TOMBOLO_HOST_NAMESPACES", value_name = "NAMES", value_delimiter = ',', value_parser = namespace)]
    pub host_namespaces: Vec<String>,
    /// The pods of each load balancer.
    #[arg(long, env = "TOMBOLO_BALANCER_REPLICAS", value_name = "COUNT", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    pub balancer_replicas: u8,
    /// Give jump pods and Dex no user ID, since the platform assigns one, as OpenShift does.
    #[arg(long, env = "TOMBOLO_PLATFORM_ASSIGNS_USER", value_name = "BOOL", default_value_t = false, action = clap::ArgAction::Set)]
    pub platform_assigns_user: bool,
    /// tombolo's own image, for the load balancers and for the jump pods' power command.
    #[arg(long, env = "TOMBOLO_DATAPLANE_IMAGE", value_name = "IMAGE", value_parser = parse_image, default_value = concat!("tombolo:", env!("CARGO_PKG_VERSION")))]
    pub dataplane_image: String,
    /// When nodes pull it.
    #[arg(long, env = "TOMBOLO_DATAPLANE_PULL_POLICY", value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"], default_value = "IfNotPresent")]
    pub dataplane_pull_policy: String,
    /// Secrets to pull images with. They are looked for in each SIPCluster's own namespace.
    #[arg(long, env = "TOMBOLO_DATAPLANE_PULL_SECRETS", value_name = "NAMES", value_delimiter = ',')]
    pub dataplane_pull_secrets: Vec<String>,
}

impl Settings {
    /// Where a SIPCluster in `home` finds hosts and their Secrets, in the order of preference.
    pub(crate) fn namespaces<'a>(&'a self, home: &'a str) -> Vec<&'a str> {
        let mut all = vec![home];
        for namespace in self.host_namespaces.iter().map(String::as_str) {
            if !namespace.is_empty() && !all.contains(&namespace) {
                all.push(namespace);
            }
        }
        all
    }
}

/// An empty flag or variable, as a template leaves it, is an empty list.
fn namespace(text: &str) -> Result<String, tombolo_api::value::Malformed> {
    if text.is_empty() { Ok(String::new()) } else { parse_label(text) }
}
