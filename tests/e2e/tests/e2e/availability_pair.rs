//! `availability: ActiveStandby`.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, UdpSocket};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tombolo_lab::{Cmd, Lab, Signal, Site, Vlan, Vm, api, layout::hosted_name};

use crate::dataplane_clients::{DNS, PROXY, Probe, Tenant, infra_with_echo, report};
use crate::dhcp_crowd::{RELEASE, message};

/// Two pods, and a VM that uses them all the time.
pub struct Pair {
    probe: Probe,
    tenant: Tenant,
    leased: BTreeSet<Ipv4Addr>,
    vm: Vm,
    site: Site,
}

impl Pair {
    pub fn new(lab: &Lab, attachment: fn(&Vlan) -> Value) -> Result<Self> {
        let site = Site::with(lab, lab.privileged_namespace("pair")?, attachment)?;
        let mut infra = infra_with_echo(&site)?;
        let spec = infra.get_mut("spec").and_then(Value::as_object_mut).context("no spec")?;
        spec.insert("availability".into(), json!("ActiveStandby"));
        site.serve(&infra)?;
        let vm = site.vlan.vm()?;
        let tenant = Tenant::boot(&vm)?;
        Ok(Self { probe: Probe::start(&vm), leased: [tenant.address].into(), tenant, vm, site })
    }

    fn interface(&self, pod: u8) -> Result<Value> {
        let mut list =
            self.site.dataplane(pod).netns()?.command("ip").args(["-json", "address", "show", "vlan0"]).json()?;
        list.get_mut(0).map(Value::take).context("no vlan0")
    }

    /// How many IPv4 addresses the kernel has on a pod's VLAN interface.
    fn addresses(&self, pod: u8) -> Result<usize> {
        Ok(api::items(&self.interface(pod)?, "/addr_info")
            .iter()
            .filter(|it| api::text(it, "/family") == "inet")
            .count())
    }

    fn metric(&self, pod: u8, name: &str) -> Result<u64> {
        self.site.dataplane(pod).metrics()?.get(name)
    }

    fn wait_for_addresses(&self, pod: u8, count: usize) -> Result<()> {
        let what = format!("pod {pod} to have {count} addresses");
        self.site.namespace.wait_for(&what, || {
            ensure!(self.addresses(pod)? == count);
            Ok(())
        })
    }

    /// Waits until the kernel, the pods and the VM agree on one holder and one standby, and returns the holder.
    fn settle(&self) -> Result<u8> {
        self.site.namespace.wait_for("one holder and one standby", || {
            let holder = match (self.addresses(0)?, self.addresses(1)?) {
                (3, 0) => 0,
                (0, 3) => 1,
                counts => bail!("the pods have {counts:?} addresses"),
            };
            for pod in [0, 1] {
                ensure!(self.metric(pod, "tombolo_election_peer_up")? == 1, "pod {pod} sees no peer");
                ensure!(self.metric(pod, "tombolo_dataplane_ready")? == 1, "pod {pod} is not ready");
                ensure!(report(&self.site, pod)?.get("active") == Some(&json!(pod == holder)), "pod {pod} misreports");
            }
            let (interface, cache) = (self.interface(holder)?, self.vm.ip("neighbour show").run()?);
            for address in [DNS, PROXY] {
                let entry = format!("{address} dev eth0 lladdr {}", api::text(&interface, "/address"));
                ensure!(cache.contains(&entry), "the VM's ARP cache lacks {entry}:\n{cache}");
            }
            Ok(holder)
        })
    }

    /// Prints what `event` costs the VM, then checks that no lease was lost and that new ones are granted.
    fn measure(&mut self, what: &str, event: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let (_, outage) = self.probe.outage(|| event(self))?;
        println!("measured: ActiveStandby, {what}: longest gap {outage:.2?}");
        self.tenant.renew()?;
        let coveted = self.leased.last().context("no lease")?.to_string();
        let granted = self.site.vlan.vm()?.udhcpc_with(&["-r", &coveted])?.address;
        ensure!(self.leased.insert(granted), "{granted} was leased twice after: {what}");
        Ok(())
    }

    /// Waits until the standby has read the VM's lease from the ledger, and returns the holder.
    pub fn wait_until_in_step(&self) -> Result<u8> {
        let holder = self.settle()?;
        self.site.namespace.wait_for("the standby to know the lease", || {
            ensure!(report(&self.site, 1 - holder)?.pointer("/pool/used") == Some(&json!(1)));
            Ok(holder)
        })
    }

    /// Kills the holder and checks DNS, the proxy and a renewal, all without a call to the API server.
    pub fn fail_over_from(&mut self, holder: u8) -> Result<()> {
        let (_, outage) = self.probe.outage(|| {
            self.site.dataplane(holder).signal(Signal::SIGKILL)?;
            self.wait_for_addresses(1 - holder, 3)
        })?;
        println!("measured: ActiveStandby, holder killed with no API server: longest gap {outage:.2?}");
        self.tenant.renew()
    }

    /// Changes the node's end of a pod's link, with `ip link set`.
    fn set_port(&self, pod: u8, change: &str) -> Result<()> {
        let (interface, links) = (self.interface(pod)?, Cmd::line("ip -json link show").json()?);
        let port = api::items(&links, "").iter().find(|link| link.get("ifindex") == interface.get("link_index"));
        Cmd::line(&format!("ip link set {} {change}", api::text(port.context("no port")?, "/ifname"))).run().map(drop)
    }
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_standby_takes_over_from_a_pod_that_is_frozen_or_cut_off() -> Result<()> {
    let lab = Lab::shared()?;
    let mut pair = Pair::new(&lab, Vlan::bridge)?;
    let rejoin = format!("master {}", pair.site.vlan.name());

    let frozen = pair.settle()?;
    pair.measure("holder frozen", |pair| {
        pair.site.dataplane(frozen).signal(Signal::SIGSTOP)?;
        pair.wait_for_addresses(1 - frozen, 3)?;
        pair.wait_for_addresses(frozen, 0)
    })?;
    pair.measure("old holder thawed", |pair| {
        pair.site.dataplane(frozen).signal(Signal::SIGCONT)?;
        ensure!(pair.settle()? != frozen, "the thawed pod took the addresses back");
        Ok(())
    })?;

    let unplugged = pair.settle()?;
    crate::diagnosis_scene::wait_for_events(&pair.site.namespace, &["Failover"])?;
    pair.measure("holder's link down", |pair| {
        pair.set_port(unplugged, "down")?;
        pair.wait_for_addresses(unplugged, 0)
    })?;
    pair.site.namespace.wait_for("the unplugged pod to say so", || {
        let report = report(&pair.site, unplugged)?;
        ensure!(api::text(&report, "/faults/0/message").contains("vlan0 has no link"), "{report}");
        Ok(())
    })?;
    pair.set_port(unplugged, "up")?;
    let holder = pair.settle()?;
    assert_ne!(holder, unplugged);

    // The link stays up, so a pod that is cut off cannot tell, and both are holders until the partition heals.
    let survivor = 1 - holder;
    for (role, cut) in [("holder", holder), ("standby", holder)] {
        pair.measure(&format!("{role} partitioned"), |pair| {
            pair.set_port(cut, "nomaster")?;
            [0, 1].into_iter().try_for_each(|pod| pair.wait_for_addresses(pod, 3))
        })?;
        pair.measure("partition healed", |pair| {
            pair.set_port(cut, &rejoin)?;
            ensure!(pair.settle()? == survivor, "the {role} that was cut off has the addresses");
            Ok(())
        })?;
    }

    let service = api::get("/api/v1/namespaces/default/services/kubernetes")?;
    pair.measure("holder cut from the API server", |pair| {
        let ip = pair.site.dataplane(survivor).netns()?.command("ip");
        ip.args(["route", "add", "unreachable", api::text(&service, "/spec/clusterIP")]).run()?;
        pair.wait_for_addresses(1 - survivor, 3)?;
        pair.wait_for_addresses(survivor, 0)
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_address_comes_free_only_while_the_holder_hears_its_standby() -> Result<()> {
    let lab = Lab::shared()?;
    let pair = Pair::new(&lab, Vlan::bridge)?;
    let (holder, vm) = (pair.settle()?, pair.site.vlan.vm()?);
    let release = |address: Ipv4Addr, server: Ipv4Addr| {
        let mut packet = message(RELEASE, 1, address);
        packet.push(255);
        vm.enter(|| Ok(UdpSocket::bind((address, 0))?.send_to(&packet, (server, 67))?))
    };
    let wait_for = |series: &str, value| {
        pair.site.namespace.wait_for(series, || {
            ensure!(pair.metric(holder, series)? == value);
            Ok(())
        })
    };
    vm.set_mac("02:77:00:00:00:01")?;
    let lease = vm.udhcpc()?;
    wait_for("tombolo_dhcp_pool_used", 2)?;

    pair.site.dataplane(1 - holder).signal(Signal::SIGSTOP)?;
    wait_for("tombolo_election_peer_up", 0)?;
    // A whole exchange, by which time the DHCP server has had that news too.
    pair.site.vlan.vm()?.udhcpc()?;
    release(lease.address, lease.server)?;
    pair.site.vlan.vm()?.udhcpc()?;
    wait_for("tombolo_dhcp_pool_used", 4)?;

    pair.site.dataplane(1 - holder).signal(Signal::SIGCONT)?;
    pair.site.namespace.wait_for("a release to count", || {
        release(lease.address, lease.server)?;
        ensure!(pair.metric(pair.settle()?, "tombolo_dhcp_pool_used")? == 3);
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn service_goes_on_through_a_rolling_upgrade_and_a_kill() -> Result<()> {
    let lab = Lab::shared()?;
    let mut pair = Pair::new(&lab, Vlan::macvlan)?;

    let standby = pair.site.dataplane(1 - pair.settle()?).ip()?;
    let ask = Cmd::line("dig -r +short").arg(format!("@{standby}")).arg(hosted_name("api")).run()?;
    ask.parse::<Ipv4Addr>().with_context(|| format!("the standby answered {ask:?} on the pod network"))?;
    let oauth = hosted_name("oauth");
    let fetch = Cmd::line("curl --disable --silent --show-error --cacert").arg(tombolo_lab::layout::CA_CERT);
    let fetch = fetch.args(["--resolve", &format!("{oauth}:443:{standby}"), &format!("https://{oauth}/")]);
    assert_eq!(fetch.run()?, "oauth-openshift");

    pair.measure("rolling upgrade", |pair| {
        let pods = [0, 1].map(|pod| pair.site.dataplane(pod));
        let before = pods.iter().map(|pod| pod.uid()).collect::<Result<Vec<_>>>()?;
        pair.site.namespace.kubectl(["rollout", "restart", "statefulset"]).run()?;
        for pod in &pods {
            pair.site.namespace.wait_for("a new pod", || {
                ensure!(!before.contains(&pod.uid()?));
                Ok(())
            })?;
        }
        pair.settle().map(drop)
    })?;

    let killed = pair.settle()?;
    pair.measure("holder killed", |pair| {
        pair.site.dataplane(killed).signal(Signal::SIGKILL)?;
        pair.wait_for_addresses(1 - killed, 3)
    })?;
    assert_ne!(pair.settle()?, killed);
    pair.site.namespace.wait_ready(Site::INFRA).map(drop)
}
