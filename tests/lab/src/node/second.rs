//! The management cluster's second node, which can be lost and brought back.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::kubelet::{Node, Role};
use super::machine::Machine;
use crate::api::{items, text};
use crate::host::Profile;
use crate::layout::{NODE_IP, read, write};
use crate::{ClusterNetwork, Cmd, Netns, OutsideHost, Vlan};

const MACHINE: Machine = Machine(SecondNode::NAME);
/// The first node's ends of its cables are in this group of links.
const CABLES: &str = "2";

/// It exists in a lab with [`Profile::second_node`], and has every [`Vlan`].
pub struct SecondNode(Profile);

impl SecondNode {
    pub const NAME: &str = "lab2";

    pub(super) fn create(profile: Profile) -> Result<()> {
        write(MACHINE.disk().join("profile"), serde_json::to_string(&profile)?)?;
        for ClusterNetwork { second_node, second_pods, .. } in ClusterNetwork::all() {
            ip(&format!("route add {second_pods} via {second_node} dev node0 onlink\n"))?;
        }
        Self(profile).bring_back()
    }

    pub fn find() -> Result<Self> {
        let profile = read(MACHINE.disk().join("profile")).context("this lab was started without --second-node")?;
        Ok(Self(serde_json::from_str(&profile)?))
    }

    /// Pulls its cables and then its plug, so that nothing on it says goodbye.
    pub fn lose(&self) -> Result<()> {
        ensure!(MACHINE.is_on(), "{} is lost already", Self::NAME);
        Cmd::line(&format!("ip link set group {CABLES} down")).run()?;
        MACHINE.power_off()?;
        // A dead pod's links and routes would linger, so the next boot gets a fresh network namespace.
        ip(&format!("link delete group {CABLES}\nnetns delete {}\n", Self::NAME))
    }

    /// Boots it with the disk that it had, and waits until it is Ready.
    pub fn bring_back(&self) -> Result<()> {
        ensure!(!MACHINE.is_on(), "{} is running", Self::NAME);
        let name = Self::NAME;
        ip(&format!("netns add {name}\n"))?;
        Self::netns().enter(super::kubelet::set_network_defaults)?;
        ip(&format!("link add {name} up group {CABLES} master node0 type veth peer name node0 netns {name}\n"))?;
        let (networks, mut script) = (ClusterNetwork::all(), "link set lo up\nlink set node0 up\n".to_owned());
        for network @ ClusterNetwork { node, pods, second_node, .. } in &networks {
            script += &format!("{}route add {pods} via {node}\n", network.node_setup(*second_node));
            if node.is_ipv4() {
                script += &format!("route add {} via {NODE_IP}\n", OutsideHost::NETWORKS);
            }
        }
        Self::netns().command("ip").args(["-batch", "-"]).stdin(script).run()?;
        for bridge in items(&Cmd::line("ip -json link show type bridge").json()?, "") {
            if text(bridge, "/ifalias") == Vlan::ALIAS {
                Self::trunk(text(bridge, "/ifname"))?;
            }
        }
        MACHINE.boot(&Node {
            name: name.to_owned(),
            ips: networks.iter().map(|network| network.second_node).collect(),
            pod_cidrs: networks.iter().map(|network| network.second_pods.to_owned()).collect(),
            role: Role::Management(self.0),
        })
    }

    /// Its kubelet no longer reaches the API server over IPv4. All else does.
    pub fn cut_kubelet_from_api(&self) -> Result<Cut> {
        Cut::from_api("kubelet", &ClusterNetwork::IPV4.second_node.to_string())
    }

    pub fn cut_pods_from_api(&self) -> Result<Cut> {
        Cut::from_api("pods", ClusterNetwork::IPV4.second_pods)
    }

    pub fn cut_from_vlan(&self, vlan: &Vlan) -> Result<Cut> {
        Cut::cables(&format!("{}.2", vlan.name()))
    }

    /// Pulls all its cables, and leaves it running.
    pub fn partition(&self) -> Result<Cut> {
        Cut::cables(&format!("group {CABLES}"))
    }

    pub fn is_on(&self) -> bool {
        MACHINE.is_on()
    }

    /// Its network, while it runs.
    pub(crate) fn running() -> Option<Netns> {
        fs::exists(format!("/run/netns/{}", Self::NAME)).unwrap_or_default().then(Self::netns)
    }

    /// Its file system, while it runs.
    pub fn root() -> Option<PathBuf> {
        MACHINE.root().ok()
    }

    /// Gives it a bridge of this name and with the settings of the first node's, and then a cable to that.
    pub(crate) fn trunk(bridge: &str) -> Result<()> {
        ip(&format!(
            "link add {bridge}.2 up group {CABLES} master {bridge} type veth peer name {bridge}.1 netns {}\n",
            Self::NAME
        ))?;
        let inside = |script: String| Self::netns().command("ip").args(["-batch", "-"]).stdin(script).run().map(drop);
        inside(format!("link add {bridge} up type bridge mcast_snooping 0\n"))?;
        Self::copy_settings(bridge)?;
        inside(format!("link set {bridge}.1 master {bridge}\nlink set {bridge}.1 up\n"))
    }

    /// A real node gets them from `sysctl.d` at each boot.
    fn copy_settings(bridge: &str) -> Result<()> {
        for (family, name) in [("ipv4", "forwarding"), ("ipv4", "rp_filter"), ("ipv6", "disable_ipv6")] {
            let path = format!("/proc/sys/net/{family}/conf/{bridge}/{name}");
            if let Ok(value) = read(&path) {
                Self::netns().enter(|| write(&path, value))?;
            }
        }
        Ok(())
    }

    fn netns() -> Netns {
        Netns::at(format!("/run/netns/{}", Self::NAME))
    }
}

/// A fault of the second node's network. It is mended when this is dropped.
#[must_use]
pub struct Cut {
    mend: String,
}

impl Cut {
    fn from_api(name: &str, source: &str) -> Result<Self> {
        let chain = format!("type filter hook input priority 0; ip saddr {source} tcp dport 6443 drop;");
        // Both ways, or a watch would still deliver the next few events.
        let back = format!("type filter hook output priority 0; ip daddr {source} tcp sport 6443 drop;");
        let table = format!("table ip cut_{name} {{\nchain input {{ {chain} }}\nchain output {{ {back} }}\n}}\n");
        Cmd::line("nft -f -").stdin(table).run()?;
        Ok(Self { mend: format!("nft delete table ip cut_{name}") })
    }

    fn cables(links: &str) -> Result<Self> {
        Cmd::line(&format!("ip link set {links} down")).run()?;
        Ok(Self { mend: format!("ip link set {links} up") })
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        if let Err(error) = Cmd::line(&self.mend).run() {
            eprintln!("the network was not mended: {error:#}");
        }
    }
}

fn ip(script: &str) -> Result<()> {
    Cmd::line("ip -batch -").stdin(script).run().map(drop)
}
