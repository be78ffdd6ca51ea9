//! The steps that `cargo xtask demo` takes inside the lab. It checks each claim that it makes.

mod output;

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tombolo_lab::layout::repository;
use tombolo_lab::{
    CHART_NAMESPACE, Cmd, HostedCluster, HostedNode, Lab, Lease, Namespace, Publishing, RealControlPlane, Sink, Vlan,
    Worker, api, objects_of,
};

use self::output::{Headings, quote, say, show, show_refused};

const CLUSTER: &str = "my-cluster";
const DATAPLANE: &str = "my-cluster-dataplane-0";
const PROXY: &str = "192.168.100.4";

struct Demo {
    clusters: Namespace,
    cluster: HostedCluster,
    _vlans: [Vlan; 2],
}

/// What runs at the end of the demo.
struct Joined {
    _node: HostedNode,
    worker: Worker,
    hosted: RealControlPlane,
}

/// With a shell, the demo ends in it.
pub fn run(shell: Option<String>) -> Result<()> {
    let _lab = Lab::without_chart()?;
    std::env::set_current_dir(repository(""))?;
    let mut headings = Headings::new();

    headings.print("Install the operator");
    install()?;
    headings.print("Prepare the VLANs");
    let demo = Demo::prepare()?;
    let outcome = demo.run_steps(&mut headings);
    if outcome.is_err() {
        eprintln!("{}", demo.clusters.diagnostics());
    }
    let Some(shell) = shell else { return outcome.map(drop) };

    println!("\nThis shell is in the lab, and leaving it ends the lab. Try:");
    say(&format!("tombolo status {CLUSTER} -n clusters"));
    match &outcome {
        Ok(Joined { hosted, worker, .. }) => {
            say(&format!("kubectl --kubeconfig {} get nodes", hosted.kubeconfig));
            say(&format!("ip netns exec {} dig api.{}", worker.vm.name(), demo.cluster.domain()));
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

impl Demo {
    fn prepare() -> Result<Self> {
        say("Two VLANs that lead nowhere: bridges on the node, with the settings that the manual gives.");
        let vlans = [Vlan::create("vlan100")?, Vlan::create("vlan200")?];
        vlans.iter().try_for_each(Vlan::isolate_nodes)?;
        let clusters = Namespace::create("clusters", "restricted")?;
        show(Cmd::line("kubectl apply -f examples/attachments.yaml"))?;
        say("The kinds of HyperShift and KubeVirt. The lab plays their controllers.");
        tombolo_lab::install_open_crds()?;
        let mut cluster = HostedCluster::new(&clusters, CLUSTER, Publishing::LoadBalancerName);
        cluster.attachment = "default/vlan100".to_owned();
        Ok(Self { clusters, cluster, _vlans: vlans })
    }

    fn run_steps(&self, headings: &mut Headings) -> Result<Joined> {
        headings.print("A mistake is refused, with the field and a way out");
        let refusal = show_refused(Cmd::line("kubectl apply -f examples/refused/dns-inside-range.yaml"))?;
        ensure!(refusal.contains("spec.infraComponents.dns.serverIP") && refusal.contains("192.168.100.3"));

        headings.print("A minimal spec is stored with every default explicit");
        self.defaults()?;
        headings.print("Deleting that Infra leaves nothing behind");
        self.delete()?;
        headings.print("A HostedCluster gets an Infra, under the restricted Pod Security level");
        let hosted = self.host()?;
        headings.print("A VM gets its address and its control plane's names");
        let worker = Worker::create(&self.cluster, "worker")?;
        let lease = self.boot(&worker)?;
        headings.print("The VM reaches nothing else, even with the data plane as its gateway");
        self.isolation(&worker, &lease)?;
        headings.print("The controller counts its work");
        metrics()?;
        headings.print("The VM joins its cluster");
        say("It fetches its credentials from the ignition server, and starts containerd, a kubelet and kube-proxy.");
        let node = hosted.join(&worker.vm, &worker.name, &lease)?;
        hosted.ask_from_a_pod(None)?;
        say("A pod on it has called its `kubernetes` Service. In the hosted cluster:");
        ensure!(show(hosted.kubectl(["get", "nodes"]))?.split_whitespace().any(|word| word == "Ready"));
        Ok(Joined { _node: node, worker, hosted })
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

    fn host(&self) -> Result<RealControlPlane> {
        show(Cmd::line("grep densityops examples/hostedcluster.yaml"))?;
        show(Cmd::line("kubectl apply -f examples/hostedcluster.yaml"))?;
        say("As HyperShift would, the lab publishes its names and starts its control plane.");
        self.cluster.publish()?;
        let hosted = self.cluster.start_real_control_plane()?;
        show(Cmd::line(&format!("kubectl get pods,services -n {}", hosted.namespace)))?;
        show(Cmd::line(&format!("kubectl wait infra/{CLUSTER} -n clusters --for=condition=Ready --timeout=2m")))?;
        show(Cmd::line("kubectl get infra -n clusters"))?;
        show(Cmd::line("kubectl get namespace clusters -L pod-security.kubernetes.io/enforce"))?;
        Ok(hosted)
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
            ensure!(sink.receives(&dataplane.netns()?, address)?, "the data plane itself should reach {target}");
            ensure!(!sink.receives(&vm.netns(), address)?, "the VM reached {target}");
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
        quote(&objects_of(&infra)?.join("\n"));
        show(Cmd::line("kubectl delete -f examples/minimal.yaml"))?;
        self.clusters.wait_for("its objects to go", || {
            let objects = objects_of(&infra)?;
            ensure!(objects.is_empty(), "{objects:?}");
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
