//! An OverlayNetwork at work: a real worker on it, and nodes and agents that come and go.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tombolo_lab::api::text;
use tombolo_lab::layout::{NODE_NAME, repository};
use tombolo_lab::{
    CHART_NAMESPACE, HostedCluster, Lab, Pod, Publishing, SecondNode, Signal, Worker, api, kubectl, manual,
};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::denial::wait_for_denial;
use crate::fixtures::events::wait_for_event;
use crate::fixtures::infra::infra;
use crate::fixtures::nodes::{Nodes, mark_not_ready, node_of};
use crate::fixtures::overlay::{
    AGENT_NAMESPACE, Endpoint, Overlay, PORT, agents, ensure_carries, ip, manifest, node, send, socket_in, switch_on,
    traces,
};

const SECOND: &str = SecondNode::NAME;

/// The nodes' own network has this MTU until it is dropped.
struct UnderlayMtu;

impl UnderlayMtu {
    fn set(mtu: u32) -> Result<Self> {
        ip(&node(NODE_NAME), &format!("link set node0 mtu {mtu}\nlink set {SECOND} mtu {mtu}"))?;
        ip(&node(SECOND), &format!("link set node0 mtu {mtu}")).map(|()| Self)
    }
}

impl Drop for UnderlayMtu {
    fn drop(&mut self) {
        Self::set(1500).map(std::mem::forget).unwrap();
    }
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_worker_joins_through_a_data_plane_on_the_other_node_with_the_measured_mtu() -> Result<()> {
    drop(Lab::with_hypershift()?);
    let lab = Lab::exclusive()?;
    let (home, _underlay) = (lab.namespace("overlay-join")?, UnderlayMtu::set(1400)?);
    switch_on(&lab)?;
    let example =
        || home.kubectl(["apply", "--output=json", "--filename"]).arg(repository("examples/overlay-network.yaml"));
    home.wait_for("the nodes to be measured", || {
        let spec = example().arg("--dry-run=server").json()?["spec"].take();
        ensure!(spec["mtu"] == 1350, "{spec}");
        Ok(())
    })?;
    let spec = example().json()?["spec"].take();
    let selector = json!({"kubernetes.io/os": "linux"});
    assert_eq!(
        spec,
        json!({"vxlanPort": 4789, "vni": spec["vni"].as_u64().unwrap(), "mtu": 1350, "nodeSelector": selector})
    );
    let overlay = Overlay::named(&home, "tenant-a");
    overlay.wait_for_nodes(2)?;

    let infra = manual::blocks("docs/overlay-network.md")?.into_iter().find(|block| block.text.contains("kind: Infra"));
    let mut infra: serde_json::Value = serde_saphyr::from_str(&infra.context("the manual has no Infra")?.text)?;
    infra["spec"]["pod"] = json!({"nodeSelector": {"kubernetes.io/hostname": SECOND}});
    home.apply(infra)?;
    let mut cluster = HostedCluster::new(&home, "a", Publishing::LoadBalancerName);
    cluster.attachment = format!("{}/tenant-a", cluster.vm_namespace());
    cluster.create(&json!({"infra": "tenant-a"}))?;
    let hosted = cluster.start_real_control_plane()?;
    // The copy that the manual has for Multus's namespace isolation.
    let config = serde_json::from_str(text(&home.get("network-attachment-definition", "tenant-a")?, "/spec/config"))?;
    hosted.namespace.attachment("tenant-a", &config)?;
    home.wait_ready("tenant-a")?;
    assert_eq!(node_of(&home.pod("tenant-a-dataplane-0"))?, SECOND);

    let worker = Worker::create(&cluster, "worker")?;
    let lease = worker.boot()?;
    assert_eq!(lease.variables["mtu"], "1350");
    worker.vm.ip("link set eth0 mtu 1350").run()?;
    let _node = hosted.join(&worker.vm, &worker.name, &lease)?;
    hosted.ask_from_a_pod(None)?;
    for condition in ["Isolated", "MTUFits", "AddressesUnique", "NeighborsReachable"] {
        home.wait_condition("tenant-a", condition, "True", None)?;
    }
    let (far, nodes) = (overlay.endpoint(SECOND, 50)?, [NODE_NAME, SECOND].map(node));
    ensure_carries(1350, &worker.vm.netns(), &far, &nodes)?;
    assert_contains(
        &format!("{:#}", ensure_carries(1351, &worker.vm.netns(), &far, &nodes).unwrap_err()),
        &["1351 bytes"],
    );
    Ok(())
}

/// Sends datagrams one after another while `disturb` runs, and fails if one is lost. Returns how many there were.
fn without_loss(from: &Endpoint, to: &Endpoint, disturb: impl FnOnce() -> Result<()> + Send) -> Result<u32> {
    let is_over = AtomicBool::new(false);
    let socket = to.receiver.0.try_clone()?;
    let timeout = socket.read_timeout()?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    let sent = thread::scope(|scope| {
        let stream = scope.spawn(|| {
            let mut sent = 0_u32;
            while !is_over.load(Ordering::Relaxed) {
                // Broadcasts need the list of peers, and the others what has been learned.
                let address = if sent.is_multiple_of(2) { to.address } else { [192, 168, 100, 255].into() };
                let mut number = [0; 4];
                send(&from.netns, (address, PORT), &sent.to_be_bytes())?;
                socket.recv(&mut number).with_context(|| format!("datagram {sent} was lost"))?;
                ensure!(number == sent.to_be_bytes(), "datagram {sent} came out of turn");
                sent += 1;
                thread::sleep(Duration::from_millis(1));
            }
            Ok(sent)
        });
        let outcome = disturb();
        is_over.store(true, Ordering::Relaxed);
        outcome.and(stream.join().unwrap())
    });
    socket.set_read_timeout(timeout)?;
    sent
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_status_follows_nodes_that_shrink_leave_and_join_and_restarting_the_agents_drops_no_packet() -> Result<()> {
    let lab = Lab::exclusive()?;
    switch_on(&lab)?;
    let (nodes, home) = (Nodes::take(&lab)?, lab.namespace("overlay-nodes")?);
    let overlay = Overlay::serve(&home, "kept", json!({}))?;
    overlay.wait_for_nodes(2)?;
    let (near, far) = (overlay.endpoint(NODE_NAME, 10)?, overlay.endpoint(SECOND, 11)?);
    restarts_drop_no_packet(&overlay, &near, &far)?;
    only_floods_are_limited(&overlay, &near, &far)?;
    an_agent_that_fails_keeps_its_tunnels_while_its_rules_are_there(&overlay, &near, &far)?;
    a_smaller_mtu_shows(&overlay)?;
    a_node_that_was_cut_off_removes_what_was_deleted(&overlay, &nodes)?;

    nodes.second.lose()?;
    mark_not_ready(SECOND)?;
    overlay.wait_for_node(SECOND, "NodeLost")?;
    let peers = || node(NODE_NAME).command("bridge").args(["fdb", "show", "br"]).arg(overlay.bridge()?).run();
    assert_contains(&peers()?, &["dst 10.250.0.2"]);
    home.kubectl(["delete", "pod", "kept-lab2", "--force"]).run()?;
    kubectl(["delete", "node", SECOND]).run()?;
    overlay.wait_for_nodes(1)?;
    assert!(!peers()?.contains("10.250.0.2"), "{}", peers()?);

    nodes.second.bring_back()?;
    overlay.wait_for_nodes(2)?;
    let far = overlay.endpoint(SECOND, 12)?;
    assert!(near.reaches(&far)? && far.reaches(&near)?);
    Ok(())
}

fn restarts_drop_no_packet(overlay: &Overlay, near: &Endpoint, far: &Endpoint) -> Result<()> {
    // A network that the new agents have to make shows that they have done a round.
    let prove_round = |name| {
        Overlay::serve(overlay.home, name, json!({}))?.wait_for_nodes(2)?;
        overlay.home.kubectl(["delete", "overlaynetwork", name]).run().map(drop)
    };
    let sent = without_loss(near, far, || {
        agents()?.iter().try_for_each(|agent| agent.signal(Signal::SIGKILL))?;
        prove_round("after-kill")?;
        kubectl(["--namespace", AGENT_NAMESPACE, "delete", "pods", "--all"]).run()?;
        prove_round("after-replacement")
    })?;
    println!("{sent} datagrams passed while the agents restarted");
    assert!(sent > 100);

    let tunnel = overlay.bridge()?.replace("tbo", "tvx");
    // A kernel that uses the range's last port would otherwise lose one flow in 3,617.
    assert_contains(
        &node(SECOND).command("ip").args(["-details", "link", "show", &tunnel]).run()?,
        &["srcport 16384 19999"],
    );
    let lost = without_loss(near, far, || {
        ip(&node(SECOND), &format!("link delete {tunnel}"))?;
        overlay.home.wait_for("the agent to make it again", || ip(&node(SECOND), &format!("link show {tunnel}")))
    });
    assert_contains(&format!("{:#}", lost.unwrap_err()), &["was lost"]);
    assert!(near.reaches(far)?);
    Ok(())
}

fn only_floods_are_limited(overlay: &Overlay, near: &Endpoint, far: &Endpoint) -> Result<()> {
    const BURST: u64 = 6000;
    let (tunnel, socket) = (overlay.bridge()?.replace("tbo", "tvx"), socket_in(&near.netns)?);
    let count = || {
        let link = node(NODE_NAME).command("ip").args(["-json", "-statistics", "link", "show", &tunnel]).json()?;
        link[0]["stats64"]["tx"]["packets"].as_u64().context("it has no counter")
    };
    // To a port on which nobody listens, so that nothing is left in a socket.
    let carried = |to: Ipv4Addr| -> Result<u64> {
        let before = count()?;
        (0..BURST).try_for_each(|_| socket.send_to(&[0; 1400], (to, 9)).map(drop))?;
        Ok(count()? - before)
    };
    ip(&near.netns, "neighbour add 192.168.100.77 lladdr 02:00:00:00:00:77 dev net1")?;
    for (to, is_limited) in
        [([192, 168, 100, 255].into(), true), ([192, 168, 100, 77].into(), true), (far.address, false)]
    {
        overlay.home.wait_for(&format!("a burst to {to} to be limited: {is_limited}"), || {
            let carried = carried(to)?;
            ensure!(
                if is_limited { (1..BURST * 3 / 4).contains(&carried) } else { carried >= BURST },
                "{carried} passed"
            );
            Ok(())
        })?;
    }
    Ok(())
}

fn an_agent_that_fails_keeps_its_tunnels_while_its_rules_are_there(
    overlay: &Overlay,
    near: &Endpoint,
    far: &Endpoint,
) -> Result<()> {
    let has_tunnel = || anyhow::Ok(traces(&node(SECOND), &overlay.bridge()?)?.iter().any(|it| it.starts_with("tvx")));
    without_loss(near, far, || {
        ip(&node(SECOND), "address add 10.250.0.2/32 dev lo")?;
        assert_contains(&overlay.wait_for_node(SECOND, "SegmentFailed")?, &["its MTU is unknown"]);
        Ok(())
    })?;
    assert!(has_tunnel()? && near.reaches(far)?);
    node(SECOND).command("nft").arg("flush table inet tombolo-overlay").run()?;
    overlay.home.wait_for("the unguarded tunnel to go", || {
        ensure!(!has_tunnel()?);
        Ok(())
    })?;
    ip(&node(SECOND), "address delete 10.250.0.2/32 dev lo")?;
    overlay.wait_for_nodes(2)
}

fn a_smaller_mtu_shows(overlay: &Overlay) -> Result<()> {
    ip(
        &node(SECOND),
        "link add wan up mtu 1400 type veth peer name wan-end\nlink set wan-end up\nroute add default dev wan",
    )?;
    assert_contains(&overlay.wait_for_node(SECOND, "MTUTooSmall")?, &["its MTU is 1400", "raise it to 1500"]);
    assert_contains(&overlay.wait_for_reason("MTUTooSmall")?, &["node lab2"]);
    wait_for_event(overlay.home, "reason=MTUTooSmall", "node lab2")?;
    let controller = Pod::matching(CHART_NAMESPACE, "app.kubernetes.io/component=overlay-network")?.remove(0);
    overlay.home.wait_for("the metrics to show it", || {
        let (metrics, ours) =
            (controller.metrics()?, format!("overlay_namespace=\"{}\",overlay=\"kept\"", overlay.home));
        let series = [
            "nodes{state=\"desired\",",
            "nodes{state=\"ready\",",
            "condition{type=\"Degraded\",reason=\"MTUTooSmall\",",
        ];
        let found = series.map(|start| metrics.find(&format!("tombolo_overlay_{start}{ours}}}")));
        ensure!(found == [Some(2.0), Some(1.0), Some(1.0)], "{metrics}");
        Ok(())
    })?;
    assert_eq!(overlay.get()?["spec"]["mtu"], 1450, "it is measured once");
    ip(&node(SECOND), "link delete wan")?;
    overlay.wait_for_nodes(2)
}

fn a_node_that_was_cut_off_removes_what_was_deleted(kept: &Overlay, nodes: &Nodes) -> Result<()> {
    let home = kept.home;
    let deleted = Overlay::serve(home, "deleted", json!({"vni": 5}))?;
    deleted.wait_for_nodes(2)?;
    let bridge = deleted.bridge()?;
    let cut = nodes.second.cut_kubelet_from_api()?;
    mark_not_ready(SECOND)?;
    kept.wait_for_node(SECOND, "NodeLost")?;
    let conditions = kept.get()?["status"]["conditions"].take();
    assert_eq!([text(&conditions, "/0/status"), text(&conditions, "/1/status")], ["True"; 2], "Ready and Degraded");
    home.kubectl(["delete", "overlaynetwork", "deleted"]).run()?;
    assert_eq!(traces(&node(NODE_NAME), &bridge)?, [""; 0]);
    assert_eq!(traces(&node(SECOND), &bridge)?.len(), 5, "a bridge with two tables, and a tunnel with one");

    // The node still sends with that VNI.
    home.apply(manifest("heir", json!({"vni": 5})))?;
    let heir = Overlay::named(home, "heir");
    heir.wait_for_reason("Conflict")?;
    drop(cut);
    heir.wait_for_nodes(2)?;
    assert_eq!(traces(&node(SECOND), &bridge)?, [""; 0]);
    api::delete(&heir.path())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_infra_that_is_applied_before_its_overlay_gets_the_measured_mtu_too() -> Result<()> {
    let lab = Lab::shared()?;
    switch_on(&lab)?;
    let home = lab.namespace("overlay-order")?;
    home.apply(format!("{}\n{}", infra("a", "net", json!({"dhcp": {}})), manifest("net", json!({}))))?;
    assert_eq!(home.wait_ready("a")?["status"]["applied"]["networkConfig"]["mtu"], 1450);
    let delete = || home.kubectl(["delete", "overlaynetwork/net"]);
    wait_for_denial(&home, "deleting it while it is in use", delete)?;
    home.kubectl(["delete", "infra/a"]).run()?;
    home.wait_for("the deletion to need no token", || delete().run()).map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_firewall_that_drops_the_tunnels_packets_shows_in_the_status() -> Result<()> {
    let lab = Lab::shared()?;
    switch_on(&lab)?;
    let (home, nft) = (lab.namespace("overlay-firewall")?, |line: &str| node(SECOND).command("nft").arg(line).run());
    nft("table inet firewall { chain input { type filter hook input priority 10; udp dport 4801 drop; }; }")?;
    home.apply(manifest("a", json!({"vxlanPort": 4801})))?;
    let overlay = Overlay::named(&home, "a");
    assert_contains(&overlay.wait_for_node(SECOND, "PeerUnreachable")?, &["from node lab ", "open UDP port 4801"]);
    assert_eq!(overlay.get()?["status"]["readyNodes"], 1, "the other way is open");
    nft("delete table inet firewall")?;
    overlay.wait_for_nodes(2)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_pod_waits_for_the_agents_bridge_and_keeps_it_when_its_node_is_no_longer_chosen() -> Result<()> {
    let lab = Lab::shared()?;
    switch_on(&lab)?;
    let home = lab.namespace("overlay-early")?;
    let only_first = json!({"nodeSelector": {"kubernetes.io/hostname": NODE_NAME}});
    let overlay = Overlay::serve(&home, "a", only_first.clone())?;
    let (bridge, early) = (overlay.bridge()?, overlay.add_pod(SECOND)?);
    wait_for_event(&home, "reason=FailedCreatePodSandBox", "failed to create bridge")?;
    assert_eq!(traces(&node(SECOND), &bridge)?, [""; 0]);

    home.apply(manifest("a", json!({})))?;
    let (far, near) = (Endpoint::of(&early, 11)?, overlay.endpoint(NODE_NAME, 10)?);
    overlay.wait_for_nodes(2)?;
    assert!(near.reaches(&far)?);

    overlay.wait_for("be in use", |status| status["inUse"] == true)?;
    without_loss(&near, &far, || {
        home.apply(manifest("a", only_first))?;
        overlay.wait_for_nodes(2)
    })?;
    let link = node(SECOND).command("ip").args(["link", "show", &bridge]).run()?;
    assert!(!link.contains("altname ov:"), "new pods can still join: {link}");
    drop(far);
    early.delete()?;
    overlay.wait_for_nodes(1)?;
    assert_eq!(traces(&node(SECOND), &bridge)?, [""; 0]);
    Ok(())
}
