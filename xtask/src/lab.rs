//! `cargo xtask lab`: a cluster to try things in.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use serde_json::json;
use tombolo_lab::host::{Form, Profile, Tools};
use tombolo_lab::{
    Families, HostedCluster, HostedNode, Lab, Localnet, Namespace, Publishing, RealControlPlane, SecondNode, Vlan,
    Worker,
};

use crate::{Product, become_lab, shell};

const ATTACHMENT: &str = "default/vlan100";

#[derive(Args)]
pub struct Options {
    /// Add a second node. In the lab, `xtask node lose` and `xtask node bring-back` act on it
    #[arg(long, conflicts_with = "ovn")]
    second_node: bool,
    /// Apply OpenShift's rules: Multus's for namespaces, the sysctl allow-list, and assigned user ids
    #[arg(long)]
    openshift: bool,
    /// Give the node, the pods and the Services IPv6: in place of IPv4, or beside it
    #[arg(long, conflicts_with = "ovn")]
    family: Option<Family>,
    #[command(flatten)]
    product: Product,
    #[command(flatten)]
    setup: Setup,
}

/// What is set up once the cluster runs.
#[derive(Args)]
pub struct Setup {
    /// Run OVN, with VLAN 100 as the localnet attachment default/vlan100
    #[arg(long)]
    ovn: bool,
    /// Install the chart, host a cluster, and join a worker to it over default/vlan100. $GUEST is its kubeconfig
    #[arg(long)]
    worker: bool,
    /// The command to run [default: a shell]
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Family {
    Ipv6,
    Dual,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum NodeAction {
    Lose,
    BringBack,
}

impl Options {
    pub fn run(self, launcher: &Path) -> Result<()> {
        let Setup { ovn, worker, command } = self.setup;
        let tools = Tools::ensure()?.with_prometheus()?.with_openstack()?.with_sip()?.with_site()?;
        let tools = if ovn { tools.with_ovn()? } else { tools };
        let flags = [ovn.then_some("--ovn"), worker.then_some("--worker")].into_iter().flatten();
        let setup = ["xtask", "lab-setup"].into_iter().chain(flags).chain(["--"]).map(str::to_owned);
        let families = match self.family {
            None => Families::Ipv4,
            Some(Family::Ipv6) => Families::Ipv6,
            Some(Family::Dual) => Families::Dual,
        };
        let form = Form::Whole(Profile { second_node: self.second_node, openshift: self.openshift, families });
        become_lab(form, launcher, &tools, &self.product, setup.chain(command).collect())
    }
}

impl Setup {
    /// The command takes this process's place, so nothing that was set up is dropped.
    pub fn run(self) -> Result<()> {
        let mut words = self.command.into_iter();
        let mut command = Command::new(words.next().unwrap_or_else(shell));
        command.args(words);
        let _lab = if self.worker { Lab::shared() } else { Lab::without_chart() }?;
        let vlan = (self.worker && !self.ovn).then(|| Vlan::create("vlan100")).transpose()?;
        vlan.iter().try_for_each(Vlan::isolate_nodes)?;
        let localnet = self.ovn.then(|| Localnet::create(100)).transpose()?;
        if let Some(config) = vlan.as_ref().map(Vlan::bridge).or(localnet.map(|it| it.config(ATTACHMENT))) {
            tombolo_lab::put_attachment(ATTACHMENT, &config)?;
        }
        let joined = self.worker.then(join).transpose()?;
        command.envs(joined.iter().map(|(hosted, ..)| ("GUEST", &hosted.kubeconfig)));
        Err(command.exec()).with_context(|| format!("starting {}", command.get_program().display()))
    }
}

fn join() -> Result<(RealControlPlane, HostedNode, Worker, HostedCluster, Namespace)> {
    eprintln!("lab: hosting clusters/my-cluster, and joining a worker to it");
    tombolo_lab::install_open_crds()?;
    let clusters = Namespace::create("clusters", "restricted")?;
    let mut cluster = HostedCluster::new(&clusters, "my-cluster", Publishing::LoadBalancerName);
    cluster.attachment = ATTACHMENT.to_owned();
    cluster
        .create(&json!({"cidr": "192.168.100.0/24", "gateway": "192.168.100.1", "network-attachment": ATTACHMENT}))?;
    let hosted = cluster.start_real_control_plane()?;
    let worker = Worker::create(&cluster, "worker")?;
    let node = hosted.join(&worker.vm, &worker.name, &worker.boot()?)?;
    eprintln!("lab: try `kubectl --kubeconfig $GUEST get nodes`, or `ip netns exec {} ...`", worker.vm.name());
    Ok((hosted, node, worker, cluster, clusters))
}

impl NodeAction {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Lose => SecondNode::find()?.lose(),
            Self::BringBack => SecondNode::find()?.bring_back(),
        }
    }
}
