//! `availability: ActiveStandby`.

use std::net::{Ipv4Addr, UdpSocket};

use anyhow::{Context, Result, ensure};
use tombolo_lab::layout::hosted_name;
use tombolo_lab::{Cmd, Lab, Signal, Site, Vlan, api};

use crate::fixtures::dhcp_relay::{RELEASE, message};
use crate::fixtures::events::wait_for_infra_events;
use crate::fixtures::infra::report;
use crate::fixtures::pair::Pair;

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
    wait_for_infra_events(&pair.site.namespace, &["Failover"])?;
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
