//! The story that `cargo xtask demo` tells inside the lab. It checks each claim that it makes.

mod narrator;

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tombolo_lab::layout::repository;
use tombolo_lab::{
    CHART_NAMESPACE, Cmd, Guest, GuestNode, HostedCluster, Lab, Lease, Namespace, Publishing, Sink, Vlan, Worker, api,
    traces_of,
};

use self::narrator::{Narrator, quote, say, show, show_refused};

const CLUSTER: &str = "my-cluster";
const DATAPLANE: &str = "my-cluster-dataplane-0";
const PROXY: &str = "192.168.100.4";

struct Scene {
    clusters: Namespace,
    cluster: HostedCluster,
    _vlans: [Vlan; 2],
}

/// What runs at the end of the story.
struct Joined {
    _node: GuestNode,
    worker: Worker,
    guest: Guest,
}

/// With a shell, the story ends in it.
pub fn tell(shell: Option<String>) -> Result<()> {
    let _lab = Lab::without_chart()?;
    std::env::set_current_dir(repository(""))?;
    let mut narrator = Narrator::new();

    narrator.chapter("Install the operator");
    install()?;
    narrator.chapter("Set the scene");
    let scene = Scene::set()?;
    let outcome = scene.play(&mut narrator);
    if outcome.is_err() {
        eprintln!("{}", scene.clusters.diagnostics());
    }
    let Some(shell) = shell else { return outcome.map(drop) };

    println!("\nThis shell is in the lab, and leaving it ends the lab. Try:");
    say(&format!("tombolo status {CLUSTER} -n clusters"));
    match &outcome {
        Ok(Joined { guest, worker, .. }) => {
            say(&format!("kubectl --kubeconfig {} get nodes", guest.kubeconfig));
            say(&format!("ip netns exec {} dig api.{}", worker.vm.name(), scene.cluster.domain()));
        }
        Err(error) => eprintln!("error: {error:#}"),
    }
    Err(Command::new(&shell).exec()).with_context(|| format!("starting {shell}"))
}

fn install() -> Result<()> {
    let helm =
        format!("helm install tombolo charts/tombolo -n {CHART_NAMESPACE} --create-namespace --wait --hide-notes");
    show(Cmd::line(&helm))?;
    tombolo_lab::refresh_garbage_collector()?;
    show(Cmd::line(&format!("kubectl get pods -n {CHART_NAMESPACE}"))).map(drop)
}

impl Scene {
    fn set() -> Result<Self> {
        say("Two VLANs that lead nowhere: bridges on the node, with the settings that the manual gives.");
        let vlans = [Vlan::create("vlan100")?, Vlan::create("vlan200")?];
        vlans.iter().try_for_each(Vlan::close_nodes)?;
        let clusters = Namespace::create("clusters", "restricted")?;
        show(Cmd::line("kubectl apply -f examples/attachments.yaml"))?;
        say("The kinds of HyperShift and KubeVirt. The lab plays their controllers.");
        tombolo_lab::install_open_crds()?;
        let mut cluster = HostedCluster::new(&clusters, CLUSTER, Publishing::LoadBalancerName);
        cluster.attachment = "default/vlan100".to_owned();
        Ok(Self { clusters, cluster, _vlans: vlans })
    }

    fn play(&self, narrator: &mut Narrator) -> Result<Joined> {
        narrator.chapter("A mistake is refused, with the field and a way out");
        let refusal = show_refused(Cmd::line("kubectl apply -f examples/refused/dns-inside-range.yaml"))?;
        ensure!(refusal.contains("spec.infraComponents.dns.serverIP") && refusal.contains("192.168.100.3"));

        narrator.chapter("A minimal spec is stored with every default explicit");
        self.defaults()?;
        narrator.chapter("Deleting that Infra leaves nothing behind");
        self.delete()?;
        narrator.chapter("A HostedCluster gets an Infra, under the restricted Pod Security level");
        let guest = self.host()?;
        narrator.chapter("A VM gets its address and its control plane's names");
        let worker = Worker::create(&self.cluster, "worker")?;
        let lease = self.boot(&worker)?;
        narrator.chapter("The VM reaches nothing else, even with the data plane as its gateway");
        self.isolation(&worker, &lease)?;
        narrator.chapter("The controller counts its work");
        metrics()?;
        narrator.chapter("The VM joins its cluster");
        say("It fetches its credentials from the ignition server, and starts containerd, a kubelet and kube-proxy.");
        let node = guest.join(&worker.vm, &worker.name, &lease)?;
        guest.ask_from_a_pod(None)?;
        say("A pod on it has called its `kubernetes` Service. In the hosted cluster:");
        ensure!(show(guest.kubectl(["get", "nodes"]))?.split_whitespace().any(|word| word == "Ready"));
        Ok(Joined { _node: node, worker, guest })
    }

    fn defaults(&self) -> Result<()> {
        show(Cmd::line("tail -n 9 examples/minimal.yaml"))?;
        show(Cmd::line("kubectl apply -f examples/minimal.yaml"))?;
        say("The spec as stored:");
        let stored = self.clusters.kubectl(["get", "infra", "minimal", "--output=yaml"]).run()?;
        let spec = stored.split_once("\nspec:").and_then(|(_, rest)| rest.split("\nstatus:").next());
        let spec = spec.context("the Infra has no spec")?;
        quote(&format!("spec:{spec}"));
        ensure!(spec.contains("rangeStart: 192.168.200.128") && spec.contains("serverIP: 192.168.200.4"));
        show(Cmd::line("kubectl wait -f examples/minimal.yaml --for=condition=Ready --timeout=2m")).map(drop)
    }

    fn host(&self) -> Result<Guest> {
        show(Cmd::line("grep densityops examples/hostedcluster.yaml"))?;
        show(Cmd::line("kubectl apply -f examples/hostedcluster.yaml"))?;
        say("As HyperShift would, the lab publishes its names and starts its control plane.");
        self.cluster.publish()?;
        let guest = self.cluster.start_guest()?;
        show(Cmd::line(&format!("kubectl get pods,services -n {}", guest.namespace)))?;
        show(Cmd::line(&format!("kubectl wait infra/{CLUSTER} -n clusters --for=condition=Ready --timeout=2m")))?;
        show(Cmd::line("kubectl get infra -n clusters"))?;
        show(Cmd::line("kubectl get namespace clusters -L pod-security.kubernetes.io/enforce"))?;
        Ok(guest)
    }

    fn boot(&self, worker: &Worker) -> Result<Lease> {
        say("The VM is a network namespace whose only link is the VLAN. BusyBox's DHCP client, in it:");
        let lease = worker.boot()?;
        quote(&lease.log);
        let [(api, _), _, (ignition, _), _] = self.cluster.endpoints();
        for name in [api, ignition] {
            ensure!(show(worker.vm.command("dig").args(["+short", &name]))? == PROXY);
        }
        Ok(lease)
    }

    fn isolation(&self, Worker { vm, .. }: &Worker, lease: &Lease) -> Result<()> {
        let sink = Sink::create(&self.clusters)?;
        let dataplane = self.clusters.pod(DATAPLANE);
        show(vm.command("ip").args(["route", "replace", "default", "via", PROXY]))?;
        say("UDP to a listening pod, watched at that pod:");
        for (target, address) in [("the pod", sink.pod_ip), ("its Service", sink.service_ip)] {
            ensure!(sink.hears(&dataplane.netns()?, address)?, "the data plane itself should reach {target}");
            ensure!(!sink.hears(&vm.netns(), address)?, "the VM reached {target}");
            quote(&format!("to {target}, {address}: arrives from the data plane, and never from the VM"));
        }
        say("The data plane's metrics, on its VLAN address and on its pod address:");
        for address in [PROXY.to_owned(), dataplane.ip()?.to_string()] {
            show_refused(vm.command("curl").args(["-sS", "-m", "5", &format!("http://{address}:9090/metrics")]))?;
        }
        let gateway = lease.routers.first().context("the lease has no gateway")?;
        vm.ip(&format!("route replace default via {gateway}")).run().map(drop)
    }

    fn delete(&self) -> Result<()> {
        let infra = self.clusters.infra("minimal")?;
        say("What exists because of it, of every kind and in every namespace:");
        quote(&traces_of(&infra)?.join("\n"));
        show(Cmd::line("kubectl delete -f examples/minimal.yaml"))?;
        self.clusters.wait_for("its objects to go", || {
            let traces = traces_of(&infra)?;
            ensure!(traces.is_empty(), "{traces:?}");
            Ok(())
        })?;
        say("The same search now finds nothing.");
        Ok(())
    }
}

fn metrics() -> Result<()> {
    let service = api::get(&format!("/api/v1/namespaces/{CHART_NAMESPACE}/services/tombolo-controller-metrics"))?;
    let url = format!("http://{}:8080/metrics", api::text(&service, "/spec/clusterIP"));
    say(&format!("From {url}:"));
    let metrics = Cmd::line("curl -sS --fail").arg(url).run()?;
    let is_count =
        |line: &&str| line.starts_with("tombolo_") && line.contains("reconcile") && !line.contains("_bucket");
    let counts: Vec<_> = metrics.lines().filter(is_count).collect();
    quote(&counts.join("\n"));
    ensure!(counts.iter().any(|line| !line.ends_with(" 0")), "no reconcile was counted");
    Ok(())
}
