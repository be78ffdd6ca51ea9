//! What the tests with a real worker share.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::{Guest, GuestNode, HostedCluster, Lab, Namespace, Sink, Vm, Worker};

use crate::dataplane_clients::PROXY;
use crate::story_policies::{admits_only, stranger};

/// A hosted cluster of real programs, and one VM that has joined it.
pub struct Joined {
    pub node: GuestNode,
    pub worker: Worker,
    pub guest: Guest,
    pub cluster: HostedCluster,
}

impl Joined {
    /// For a cluster that has been created, and that an Infra serves or is about to.
    pub fn start(cluster: HostedCluster) -> Result<Self> {
        let guest = cluster.start_guest()?;
        let worker = Worker::create(&cluster, "worker")?;
        let node = guest.join(&worker.vm, &worker.name, &worker.boot()?)?;
        Ok(Self { node, worker, guest, cluster })
    }

    /// Fails unless the cluster's own Infra leads from the VLAN to nothing else, and takes nothing from a stranger's pod.
    pub fn is_fenced(&self, lab: &Lab, home: &Namespace) -> Result<()> {
        let infra = &self.cluster.name;
        let elsewhere = lab.namespace("stranger")?;
        let (dataplane, own) = (home.pod(&format!("{infra}-dataplane-0")), self.guest.namespace.pod("control-plane"));
        admits_only(home, &dataplane, &own, &stranger(&elsewhere, "stranger", &json!({}))?)?;
        home.wait_condition(infra, "Isolated", "True", None)?;
        ensure!(!leaks(&self.worker.vm, &Sink::create(&elsewhere)?)?, "the data plane forwards the VM's packets");
        Ok(())
    }
}

/// Whether a VM that routes through the data plane gets a datagram to a pod or to a Service.
pub fn leaks(vm: &Vm, sink: &Sink) -> Result<bool> {
    let targets = [sink.pod_ip, sink.service_ip];
    targets.iter().try_for_each(|target| vm.ip(&format!("route replace {target} via {PROXY}")).run().map(drop))?;
    Ok(sink.hears(&vm.netns(), sink.pod_ip)? || sink.hears(&vm.netns(), sink.service_ip)?)
}
