//! A `Single` data plane whose node is lost, cut off, or back.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::text;
use tombolo_lab::layout::NODE_NAME;
use tombolo_lab::{Lab, Namespace, Pod, SecondNode, Site, Vlan, api, poll};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::clients::{Probe, infra_with_echo};
use crate::fixtures::dhcp_relay::{REQUEST, message};
use crate::fixtures::events::wait_for_infra_events;
use crate::fixtures::infra::{infras, wait_for_infra_deletion};
use crate::fixtures::leases::{LeaseHolder, ensure_leases_kept};
use crate::fixtures::nodes::{Nodes, mark_not_ready, node_of};

const DHCP: Ipv4Addr = Ipv4Addr::new(192, 168, 100, 2);

/// A data plane on the second node, and a VM on the first.
struct Served {
    holder: LeaseHolder,
    pod: Pod,
    uid: String,
    site: Site,
}

impl Served {
    fn start<const N: usize>(lab: &Lab, nodes: &Nodes, availabilities: [&str; N]) -> Result<[Self; N]> {
        let apply = |availability: &&str| {
            let is_pair = *availability == "ActiveStandby";
            let namespace = if is_pair { lab.privileged_namespace("node")? } else { lab.namespace("node")? };
            let site = Site::with(lab, namespace, Vlan::bridge)?;
            let mut infra = infra_with_echo(&site)?;
            infra["spec"]["availability"] = json!(availability);
            site.namespace.apply(infra).map(|_| site)
        };
        let wait = |site: Site| {
            site.namespace.wait_ready(Site::INFRA)?;
            let pod = site.dataplane(0);
            make_strict(&pod)?;
            Ok(Self { holder: LeaseHolder::boot(&site.vlan)?, uid: pod.uid()?, pod, site })
        };
        let all: Vec<_> = nodes.only_on(SecondNode::NAME, || {
            availabilities.iter().map(apply).collect::<Result<Vec<_>>>()?.into_iter().map(wait).collect()
        })?;
        all.try_into().map_err(|_| unreachable!())
    }

    /// Waits for the status to say so, and fails unless the pod is the one that it was.
    fn stays(&self, reason: &str, words: &str) -> Result<()> {
        self.site.namespace.wait_for(words, || {
            let infra = self.site.namespace.infra(Site::INFRA)?;
            let ready = api::condition(&infra, "Ready")?;
            ensure!(ready["reason"] == reason && text(ready, "/message").contains(words), "{ready}");
            Ok(())
        })?;
        ensure_untouched(&self.pod, &self.uid)
    }

    fn moves(&self) -> Result<()> {
        wait_until_moved(&self.site.namespace, &self.pod, &self.uid)?;
        self.site.namespace.wait_ready(Site::INFRA)?;
        make_strict(&self.pod)?;
        ensure_leases_kept(&[&self.holder], &self.site.vlan)
    }
}

/// As on RHEL: the pod then ignores ARP from outside its subnet.
fn make_strict(pod: &Pod) -> Result<()> {
    pod.netns()?.enter(|| Ok(std::fs::write("/proc/sys/net/ipv4/conf/all/rp_filter", "1")?))
}

fn ensure_untouched(pod: &Pod, uid: &str) -> Result<()> {
    let metadata = &pod.get()?["metadata"];
    ensure!(metadata["uid"] == uid && metadata["deletionTimestamp"].is_null(), "it was deleted: {metadata}");
    Ok(())
}

fn wait_until_moved(home: &Namespace, pod: &Pod, uid: &str) -> Result<()> {
    home.wait_for("a new pod on the first node", || {
        ensure!(pod.uid()? != uid && node_of(pod)? == NODE_NAME);
        Ok(())
    })?;
    wait_for_infra_events(home, &["NodeLost", "LostPodDeleted"])
}

fn wait_for_no_witness(home: &Namespace) -> Result<()> {
    home.wait_for("the witness to go", || {
        let pods = home.kubectl(["get", "pods", "--output=name"]).run()?;
        ensure!(!pods.contains("witness"), "{pods}");
        Ok(())
    })
}

/// A VM with a lease, whose packets for the DHCP address go to one pod's card, whatever ARP says.
struct Pinned(LeaseHolder);

impl Pinned {
    fn to(pod: &Pod, vlan: &Vlan) -> Result<Self> {
        let holder = LeaseHolder::boot(vlan)?;
        let link = pod.netns()?.command("ip").args(["-json", "link", "show", "vlan0"]).json()?;
        holder.vm.ip(&format!("neighbour replace {DHCP} dev eth0 lladdr {}", text(&link, "/0/address"))).run()?;
        Ok(Self(holder))
    }

    fn holds_address(&self) -> Result<bool> {
        Ok(self.0.vm.command("busybox").args(["ping", "-c1", "-W1", &DHCP.to_string()]).output()?.success())
    }

    fn answers_dhcp(&self) -> Result<bool> {
        let LeaseHolder { vm, address, .. } = &self.0;
        let mut request = message(REQUEST, 0, *address);
        let mac: Result<Vec<_>, _> = vm.mac()?.split(':').map(|byte| u8::from_str_radix(byte, 16)).collect();
        request[28..34].copy_from_slice(&mac?);
        let socket = vm.enter(|| Ok(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 68))?))?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        socket.send_to(&request, (DHCP, 67))?;
        Ok(socket.recv(&mut [0; 1500]).is_ok())
    }

    /// Waits until the pod ignores three renewals in a row, though it has the address.
    fn wait_until_dhcp_is_silent(&self) -> Result<Instant> {
        poll("the old pod to ignore renewals", || {
            let began = Instant::now();
            (0..3).try_for_each(|_| {
                ensure!(self.holds_address()?, "it answers no ping");
                ensure!(!self.answers_dhcp()?, "it answers DHCP");
                Ok(())
            })?;
            Ok(began)
        })
    }
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_successor_of_a_lost_pod_with_ipv6_gets_a_new_card_and_passes_it_on() -> Result<()> {
    let lab = Lab::exclusive()?;
    let (nodes, site) = (Nodes::take(&lab)?, Site::with(&lab, lab.namespace("card")?, Vlan::bridge)?);
    let (home, pod) = (&site.namespace, site.dataplane(0));
    // Not from its network namespace, since the lost pod runs on under the same name.
    let card = || {
        let stored = pod.get()?;
        let networks = text(&stored, "/metadata/annotations/k8s.v1.cni.cncf.io~1network-status");
        let vlan = serde_json::from_str::<Vec<Value>>(networks)?.into_iter().find(|it| it["interface"] == "vlan0");
        anyhow::Ok(text(&vlan.context("it is not on the VLAN")?, "/mac").to_owned())
    };
    nodes.only_on(SecondNode::NAME, || site.serve(&site.dual_stack_infra()))?;
    let (_holder, uid, first) = (LeaseHolder::boot(&site.vlan)?, pod.uid()?, card()?);
    let _cuts = [nodes.second.cut_kubelet_from_api()?, nodes.second.cut_from_vlan(&site.vlan)?];
    mark_not_ready(SecondNode::NAME)?;
    wait_until_moved(home, &pod, &uid)?;
    home.wait_ready(Site::INFRA)?;
    let second = card()?;
    assert_ne!(second, first);
    pod.delete()?;
    pod.wait_ready()?;
    assert_eq!(card()?, second);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn of_two_pods_on_a_node_that_is_not_ready_only_the_silent_one_is_replaced() -> Result<()> {
    let lab = Lab::exclusive()?;
    let nodes = Nodes::take(&lab)?;
    let [answering, silent] = Served::start(&lab, &nodes, ["Single"; 2])?;
    let _cuts = [nodes.second.cut_kubelet_from_api()?, nodes.second.cut_from_vlan(&silent.site.vlan)?];
    mark_not_ready(SecondNode::NAME)?;
    silent.moves()?;
    wait_for_no_witness(&silent.site.namespace)?;
    answering.stays("NodeCutOff", "still answer on the VLAN")?;
    answering.holder.renew()
}

mod slow {
    use tombolo_lab::{ALLOW_DISRUPTION, HostedCluster, Publishing, poll_within, token_in, toolbox_pod};

    use super::*;
    use crate::fixtures::clients::{ECHO_PORT, echo_route};
    use crate::fixtures::hypershift::{SHARED, attaching, namespace_with_vlan, shared_infra};
    use crate::fixtures::joined_cluster::JoinedCluster;
    use crate::fixtures::nodes::restart_chart_pods_on;

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn whatever_waits_for_a_lost_pod_goes_on_and_one_that_returns_answers_no_dhcp() -> Result<()> {
        let lab = Lab::exclusive()?;
        let nodes = Nodes::take(&lab)?;
        let [evicted, edited, deleted, paused, unheard, pair, live_pair] = Served::start(
            &lab,
            &nodes,
            ["Single", "Single", "Single", "Single", "Single", "ActiveStandby", "ActiveStandby"],
        )?;
        for it in [&pair, &live_pair] {
            it.site.dataplane(1).wait_ready()?;
            assert_eq!(node_of(&it.site.dataplane(1))?, SecondNode::NAME);
        }
        let with_successor = Pinned::to(&evicted.pod, &evicted.site.vlan)?;
        let with_none = Pinned::to(&deleted.pod, &deleted.site.vlan)?;
        let pause = |value: Option<&str>| {
            let annotations = json!({"hostedcluster.densityops.com/paused": value});
            paused.site.namespace.patch_infra(Site::INFRA, &json!({"metadata": {"annotations": annotations}}))
        };
        pause(Some("true"))?;
        unheard.holder.vm.ip("link set eth0 arp off").run()?;

        let second = &nodes.second;
        let (_kubelet, pods) = (second.cut_kubelet_from_api()?, second.cut_pods_from_api()?);
        let cut = [&evicted, &edited, &deleted, &paused, &unheard, &pair].map(|it| second.cut_from_vlan(&it.site.vlan));
        let cut = cut.into_iter().collect::<Result<Vec<_>>>()?;
        mark_not_ready(SecondNode::NAME)?;
        evicted.site.namespace.kubectl(["delete", "pod", evicted.pod.name(), "--wait=false"]).run()?;
        // A pod with another address can start only when this one has gone.
        let mut edit = json!({"spec": {"infraComponents": {"proxy": {"serverIP": "192.168.100.9"}}}});
        let denial = edited.site.namespace.patch_infra(Site::INFRA, &edit).unwrap_err();
        edit["metadata"] = json!({"annotations": {ALLOW_DISRUPTION: token_in(&format!("{denial:#}"))?}});
        edited.site.namespace.patch_infra(Site::INFRA, &edit)?;
        api::delete(&format!("{}/{}", infras(&deleted.site.namespace), Site::INFRA))?;

        [&evicted, &edited, &pair].into_iter().try_for_each(Served::moves)?;
        wait_for_infra_deletion(&deleted.site.namespace, Site::INFRA)?;
        live_pair.stays("NodeCutOff", "still answer on the VLAN")?;
        paused.stays("NodeLost", "while the Infra is paused")?;
        unheard.stays("NodeLost", "it hears no host at all")?;
        pause(None)?;
        unheard.holder.vm.ip("link set eth0 arp on").run()?;
        [&paused, &unheard].into_iter().try_for_each(Served::moves)?;

        // The kubelet still knows nothing, so the old pods run on.
        drop(cut);
        let mended = Instant::now();
        let silent = with_successor.wait_until_dhcp_is_silent()? - mended;
        println!("measured: Single, old pod back on the VLAN only: answers no DHCP after {silent:.1?}");
        assert!(with_none.answers_dhcp()?);
        drop(pods);
        let mended = Instant::now();
        let silent = with_none.wait_until_dhcp_is_silent()? - mended;
        println!("measured: Single, old pod reaches the API server: answers no DHCP after {silent:.1?}");
        Ok(())
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn with_ipv6_only_silent_pods_are_replaced_and_one_that_returns_hears_its_successor() -> Result<()> {
        let lab = Lab::exclusive()?;
        let nodes = Nodes::take(&lab)?;
        let start = |(availability, infra): (&str, fn(&Site) -> serde_json::Value)| {
            let site = Site::with(&lab, lab.privileged_namespace("node6")?, Vlan::bridge)?;
            let mut infra = infra(&site);
            infra["spec"]["availability"] = json!(availability);
            site.serve(&infra)?;
            let vm = site.vlan.vm()?;
            Ok((vm.dhclient6()?, vm, site.dataplane(0).uid()?, site))
        };
        let forms: [(_, fn(&Site) -> _); 3] =
            [("Single", Site::ipv6_infra), ("ActiveStandby", Site::ipv6_infra), ("Single", Site::dual_stack_infra)];
        let all: Vec<_> = nodes.only_on(SecondNode::NAME, || forms.into_iter().map(start).collect::<Result<_>>())?;
        let (_, vm, _, single) = &all[0];
        let old = single.dataplane(0).netns()?;
        let second = &nodes.second;
        let _cuts = [second.cut_kubelet_from_api()?, second.cut_pods_from_api()?];
        mark_not_ready(SecondNode::NAME)?;
        for (_, _, uid, site) in &all {
            site.namespace.wait_not_ready(Site::INFRA, "NodeCutOff")?;
            ensure_untouched(&site.dataplane(0), uid)?;
        }

        let cut = all.iter().map(|(.., site)| second.cut_from_vlan(&site.vlan)).collect::<Result<Vec<_>>>()?;
        for (address, vm, uid, site) in &all {
            wait_until_moved(&site.namespace, &site.dataplane(0), uid)?;
            assert_eq!(vm.dhclient6()?, *address);
        }
        drop(cut);
        poll("the old pod to close its DHCPv6 port", || {
            let sockets = old.command("ss").args(["--udp", "--all", "--numeric"]).run()?;
            ensure!(sockets.contains(":53 ") && !sockets.contains(":547 "), "{sockets}");
            Ok(())
        })?;
        vm.dhclient6().map(drop)
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn nothing_moves_while_the_api_server_is_down_nor_when_a_node_is_late_to_return() -> Result<()> {
        let lab = Lab::exclusive()?;
        let nodes = Nodes::take(&lab)?;
        let [served] = Served::start(&lab, &nodes, ["Single"])?;
        let (probe, process) = (Probe::start(&served.holder.vm), served.pod.pid()?);
        let (_, gap) = probe.outage(|| {
            let (outage, late, began) = (lab.stop_api_server()?, nodes.second.cut_kubelet_from_api()?, Instant::now());
            poll("renewals for longer than a node's grace period", || {
                served.holder.renew()?;
                ensure!(began.elapsed() > Duration::from_secs(50));
                Ok(())
            })?;
            outage.end()?;
            served.stays("NodeCutOff", "still answer on the VLAN")?;
            drop(late);
            served.site.namespace.wait_ready(Site::INFRA).map(drop)
        })?;
        println!("measured: Single, API server down for 50 s and its node late to return: longest gap {gap:.2?}");
        wait_for_no_witness(&served.site.namespace)?;
        assert_eq!(served.pod.pid()?, process);
        ensure_untouched(&served.pod, &served.uid)
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_pod_is_replaced_though_the_controller_is_lost_with_it() -> Result<()> {
        let lab = Lab::exclusive()?;
        let nodes = Nodes::take(&lab)?;
        nodes.only_on(SecondNode::NAME, || restart_chart_pods_on(NODE_NAME))?;
        let [served] = Served::start(&lab, &nodes, ["Single"])?;
        let mut not_ready = Instant::now();
        let (began, gap) = Probe::start(&served.holder.vm).outage(|| {
            nodes.second.lose()?;
            nodes.wait_until_not_ready().map(|time| not_ready = time)
        })?;
        let after = began + gap - not_ready;
        println!("measured: Single, node lost with the controller: gap {gap:.1?}, {after:.1?} of it after NotReady");
        served.moves()
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_worker_ends_ready_and_no_lease_is_given_twice_whatever_befalls_the_node() -> Result<()> {
        drop(Lab::with_hypershift()?);
        let lab = Lab::exclusive()?;
        let nodes = Nodes::take(&lab)?;
        let (home, vlan) = namespace_with_vlan(&lab, "node")?;
        let mut infra = shared_infra(json!({}));
        infra["spec"]["infraComponents"]["proxy"]["routes"] = json!([echo_route(ECHO_PORT)?]);
        nodes.only_on(SecondNode::NAME, || home.apply(infra).and_then(|_| home.wait_ready(SHARED)))?;
        let cluster = HostedCluster::new(&home, Site::INFRA, Publishing::LoadBalancerName);
        cluster.create(&attaching())?;
        let JoinedCluster { node, hosted, .. } = &JoinedCluster::start(cluster)?;
        let (pod, second) = (home.pod(&format!("{SHARED}-dataplane-0")), &nodes.second);
        let client = LeaseHolder::boot(&vlan)?;
        let probe = Probe::start(&client.vm);

        let mut holders = vec![LeaseHolder::paused(&vlan)?];
        let mut ensure_all_is_well = || {
            home.wait_ready(SHARED)?;
            let heartbeat = hosted.last_heartbeat(node)?;
            home.wait_for("the worker to be Ready, with a new heartbeat", || {
                ensure!(hosted.last_heartbeat(node)? > heartbeat);
                hosted.ready_condition(node)
            })?;
            // The last one was leased by the pod before, and answers no ARP.
            ensure_leases_kept(&Vec::from_iter(holders.iter().chain([&client])), &vlan)?;
            holders.push(LeaseHolder::paused(&vlan)?);
            wait_for_no_witness(&home)
        };
        let measure_move = |what: &str, fault: &mut dyn FnMut() -> Result<()>| {
            let (uid, mut not_ready) = (pod.uid()?, Instant::now());
            assert_eq!(node_of(&pod)?, SecondNode::NAME);
            let (began, gap) = probe.outage(|| {
                fault()?;
                nodes.wait_until_not_ready().map(|time| not_ready = time)
            })?;
            println!("measured: Single, {what}: gap {gap:.1?}, {:.1?} of it after NotReady", began + gap - not_ready);
            wait_until_moved(&home, &pod, &uid)
        };

        // Cut from the API server, until Kubernetes has evicted an ordinary pod.
        let (uid, ready_since) = (pod.uid()?, hosted.ready_condition(node)?["lastTransitionTime"].clone());
        let mut ordinary = toolbox_pod("ordinary", &[]);
        ordinary["spec"]["nodeName"] = json!(SecondNode::NAME);
        home.apply(ordinary)?;
        let (_, gap) = probe.outage(|| {
            let cuts = [second.cut_kubelet_from_api()?, second.cut_pods_from_api()?];
            assert_contains(&home.wait_not_ready(SHARED, "NodeCutOff")?, &["on node lab2"]);
            poll_within(Duration::from_secs(400), "the eviction", || {
                ensure!(!home.pod("ordinary").get()?["metadata"]["deletionTimestamp"].is_null());
                Ok(())
            })?;
            client.renew()?;
            drop(cuts);
            nodes.wait_until_ready()?;
            home.wait_for_deletion(&format!("/api/v1/namespaces/{home}/pods/ordinary"))
        })?;
        println!("measured: Single, node cut from the API server for 6 minutes, and back: longest gap {gap:.2?}");
        ensure_all_is_well()?;
        ensure_untouched(&pod, &uid)?;
        assert_eq!(hosted.ready_condition(node)?["lastTransitionTime"], ready_since);

        // A partition, behind which the old pod runs on.
        let (old, mut partition) = (Pinned::to(&pod, &vlan)?, None);
        measure_move("node partitioned", &mut || second.partition().map(|cut| partition = Some(cut)))?;
        ensure_all_is_well()?;
        let (_, gap) = probe.outage(|| {
            drop(partition);
            let (mended, mut answered) = (Instant::now(), Duration::ZERO);
            poll("the old pod to be heard", || {
                ensure!(old.holds_address()?);
                Ok(())
            })?;
            let held = poll("the old pod to go", || {
                if old.answers_dhcp()? {
                    answered = mended.elapsed();
                }
                let held = mended.elapsed();
                ensure!(!old.holds_address()? && !old.holds_address()?);
                Ok(held)
            })?;
            println!("measured: Single, partition mended: two pods held one address for {held:.1?}");
            println!("measured: Single, partition mended: the old pod renewed leases for {answered:.1?}");
            nodes.wait_until_ready()
        })?;
        println!("measured: Single, partition mended: longest gap {gap:.2?}");
        ensure_all_is_well()?;

        // A power cut.
        nodes.only_on(SecondNode::NAME, || pod.delete().and_then(|()| pod.wait_ready()))?;
        ensure_all_is_well()?;
        let old = Pinned::to(&pod, &vlan)?;
        measure_move("node lost", &mut || second.lose())?;
        ensure_all_is_well()?;
        let (_, gap) = probe.outage(|| second.bring_back())?;
        assert!(!old.holds_address()?);
        println!("measured: Single, node booted again: longest gap {gap:.2?}");
        ensure_all_is_well()?;
        hosted.ask_from_a_pod(None).map(drop)
    }
}
