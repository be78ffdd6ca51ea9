use std::{cell::Cell, net::IpAddr, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tombolo_api::{
    overlay::{
        Plan, SegmentId, Spec, Status,
        agent::{REPORT_ANNOTATION, Segment},
    },
    value::ObjectKey,
};
use tombolo_runtime::cluster::Projection;

use super::{
    cilium::{self, CiliumBinding, CiliumConfig},
    controller::{MAX_OVERLAYS, gather},
    observe::{Fleet, Holder},
    publish::config,
    status::{self, Outcome},
};
use crate::objects::to_json;

fn id() -> SegmentId {
    SegmentId::of(&ObjectKey::new("home", "a"))
}

fn spec(vni: usize) -> Value {
    json!({"vxlanPort": 4789, "vni": vni, "mtu": 1450, "nodeSelector": {"zone": "a"}})
}

fn plan() -> Plan {
    Plan::of(&Spec::read(&spec(7)).unwrap()).unwrap()
}

fn holder(name: &str, vni: usize, year: u32) -> Arc<Holder> {
    let metadata = json!({"creationTimestamp": format!("{year}-01-01T00:00:00Z")});
    let object = json!({"metadata": metadata, "status": {"applied": spec(vni)}});
    Holder::read(&ObjectKey::new("home", name), &object).unwrap().into()
}

/// Each node's Node, report and agent, as JSON.
struct Cluster(Vec<Value>);

impl Cluster {
    /// Its nodes n0, n1 and so on have all set up the segment.
    fn settled(count: u16) -> Self {
        let ready = json!([{"type": "Ready", "status": "True"}]);
        let node = |place: u16| {
            let addresses =
                json!([{"type": "InternalIP", "address": IpAddr::from([0x2001, 0xdb8, 1, 2, 3, 4, 5, place])}]);
            let metadata = json!({"uid": format!("{place:036}"), "labels": {"zone": "a"}});
            json!({
                "node": {"metadata": metadata, "status": {"addresses": addresses, "conditions": ready}},
                "report": {"underlay": {"mtu": 1520, "guardedPorts": [4789]}},
                "pod": {"spec": {"nodeName": format!("n{place}")}, "status": {"conditions": ready}},
            })
        };
        let mut cluster = Self((0..count).map(node).collect());
        for node in cluster.fleet().nodes {
            cluster.0[node.name.trim_start_matches('n').parse::<usize>().unwrap()]["report"]["epoch"] =
                node.epoch.into();
        }
        let links = json!({"vni": 7, "revision": cluster.segment().revision(&cluster.fleet().nodes), "isOpen": true});
        cluster.0.iter_mut().for_each(|it| it["report"]["segments"] = links_of(links.clone()));
        cluster
    }

    fn with(mut self, place: usize, patch: Value) -> Self {
        json_patch::merge(&mut self.0[place], &patch);
        self
    }

    fn fleet(&self) -> Fleet {
        fn read<T: Projection>(all: &[Value], object: impl Fn(&Value) -> Value) -> Vec<(ObjectKey, Arc<T>)> {
            let keyed = all.iter().enumerate().map(|(place, it)| (ObjectKey::new("", format!("n{place}")), object(it)));
            keyed.filter_map(|(key, it)| Some((key.clone(), T::read(&key, &it)?.into()))).collect()
        }
        let lease = |it: &Value| json!({"metadata": {"annotations": {REPORT_ANNOTATION: it["report"].to_string()}}});
        Fleet::new(read(&self.0, |it| it["node"].clone()), read(&self.0, lease), read(&self.0, |it| it["pod"].clone()))
    }

    fn segment(&self) -> Segment {
        self.fleet().segment(&id(), &plan())
    }

    fn status(&self) -> Status {
        let outcome = Outcome { spec: Spec::read(&spec(7)).unwrap(), is_applied: true, problem: None };
        outcome.into_status(&id(), &self.fleet(), &Status::default(), None)
    }
}

/// A node's report that it does not hear n0.
fn unheard(is_overdue: bool) -> Value {
    json!({"report": {"unheard": [{"peer": "[2001:db8:1:2:3:4:5:0]:4789", "isOverdue": is_overdue}]}})
}

#[test]
fn a_node_is_not_blamed_for_a_peer_whose_agent_is_down() {
    let status = Cluster::settled(2).with(1, unheard(true)).with(0, json!({"pod": null})).status();
    assert_eq!(Vec::from_iter(status.nodes.iter().flatten().map(|node| &*node.name)), ["n0"]);
}

/// `ranges` has the `node-port-range` of each namespace, and `bound` is where Cilium's ServiceAccount is.
fn leaks(ranges: &[(&str, &str)], bound: Option<&str>, runs_cilium: bool) -> bool {
    let read = |(namespace, range): &(&str, &str)| {
        let key = ObjectKey::new(*namespace, "cilium-config");
        (key.clone(), CiliumConfig::read(&key, &json!({"data": {"node-port-range": range}})).unwrap().into())
    };
    let binding = bound.map(|namespace| {
        let subjects = json!([{"kind": "ServiceAccount", "name": "cilium", "namespace": namespace}]);
        CiliumBinding::read(&ObjectKey::new("", "cilium"), &json!({"subjects": subjects})).unwrap()
    });
    cilium::leak(&Vec::from_iter(ranges.iter().map(read)), binding.as_ref(), runs_cilium).is_some()
}

#[test]
fn a_tenants_cilium_config_neither_closes_the_tunnels_nor_hides_a_leak() {
    for (home, bound) in [("cilium", Some("cilium")), ("kube-system", Some("kube-system")), ("kube-system", None)] {
        assert!(!leaks(&[("a-tenant", "1,2"), (home, "")], bound, true));
        assert!(leaks(&[("a-tenant", ""), (home, "1,2")], bound, true));
        assert!(!leaks(&[(home, "1,2")], bound, false));
    }
    assert!(leaks(&[("kube-system", ""), ("cilium", "1,2")], Some("cilium"), true));
    assert!(leaks(&[("a-tenant", ""), ("cilium", "1,2")], None, true));
}

#[test]
fn cilium_shares_the_tunnels_source_ports_only_if_its_node_ports_end_below_the_last() {
    let is_shared = |range| leaks(&[("kube-system", range)], None, true);
    assert_eq!(["30000,32767", "1,19999", "", "1,19998", "80 443"].map(is_shared), [false, false, false, true, true]);
}

fn links_of(links: Value) -> Value {
    json!({serde_json::to_value(id()).unwrap().as_str().unwrap(): links})
}

#[test]
fn the_status_names_each_node_that_lacks_the_segment_and_why() {
    let settled = Cluster::settled(2).status();
    assert_eq!((&*status::ready(&settled).unwrap().reason, &settled.nodes), ("Ready", &None));
    assert_eq!([settled.ready_nodes, settled.measured_mtu], [Some(2), Some(1450)]);
    let crashing = json!([{"name": "agent", "state": {"waiting": {"reason": "ErrImagePull"}}}]);
    for (patch, reason, ready) in [
        (json!({"node": {"status": {"conditions": []}}}), "NodeLost", "Ready"),
        (json!({"node": {"status": {"addresses": []}}}), "NoAddress", "NoAddress"),
        (
            json!({"pod": {"status": {"conditions": [], "containerStatuses": crashing}}}),
            "AgentNotReady",
            "AgentNotReady",
        ),
        (unheard(false), "Progressing", "Progressing"),
        (unheard(true), "PeerUnreachable", "PeerUnreachable"),
        (json!({"pod": null}), "Progressing", "Progressing"),
        (json!({"report": {"underlay": {"mtu": 1519}}}), "MTUTooSmall", "MTUTooSmall"),
        (json!({"report": {"underlay": {"busyPorts": [4789]}}}), "PortInUse", "PortInUse"),
        (json!({"report": {"segments": links_of(json!({"isBlocked": true}))}}), "FramesDropped", "FramesDropped"),
        (json!({"report": {"error": "no nftables"}}), "SegmentFailed", "SegmentFailed"),
        (json!({"report": {"segments": links_of(json!({"error": "no VXLAN"}))}}), "SegmentFailed", "SegmentFailed"),
        (json!({"report": {"segments": links_of(json!({"revision": "old"}))}}), "Progressing", "Progressing"),
        (json!({"report": {"segments": links_of(json!({"isOpen": false}))}}), "Progressing", "Progressing"),
    ] {
        let now = Cluster::settled(2).with(1, patch).status();
        let listed = now.nodes.iter().flatten().find(|node| node.name == "n1").map(|node| &*node.reason);
        assert_eq!((listed, &*status::ready(&now).unwrap().reason), (Some(reason), ready));
        let events = Vec::from_iter(status::events(&settled, &now).into_iter().map(|event| event.reason));
        assert_eq!(events, Vec::from_iter((reason != "Progressing").then_some(reason)));
        assert!(status::events(&now, &now).is_empty());
    }
}

#[test]
fn a_status_lists_twenty_nodes_with_the_stuck_first_and_counts_them_all() {
    let status =
        Cluster::settled(50).with(9, json!({"report": {"underlay": {"guardedPorts": []}, "error": "no"}})).status();
    let nodes = status.nodes.as_ref().unwrap();
    assert_eq!(
        (nodes.len(), &*nodes[0].name, &*nodes[1].reason, status.ready_nodes),
        (20, "n9", "Progressing", Some(0))
    );
    assert_eq!(status::ready(&status).unwrap().message, "node n9: no; 50 nodes in all, see status.nodes");
}

#[tokio::test]
async fn changes_during_the_pause_wake_nobody_until_it_is_over() {
    for (pause, wanted) in [(Duration::from_secs(3600), 1), (Duration::ZERO, 2)] {
        let (changed, woken) = (Notify::new(), Cell::new(0));
        let mut gathering = pin!(gather(&changed, || woken.set(woken.get() + 1), || pause));
        changed.notify_one();
        gathering.as_mut().now_or_never();
        (0..100).for_each(|_| changed.notify_one());
        tokio::time::sleep(Duration::from_millis(2)).await;
        gathering.as_mut().now_or_never();
        assert_eq!(woken.get(), wanted);
    }
}

#[test]
fn a_node_that_lists_no_address_keeps_its_last_until_it_boots_or_another_has_it() {
    let last = "2001:db8:1:2:3:4:5:1";
    let bare =
        || Cluster::settled(2).with(1, json!({"node": {"status": {"addresses": []}}, "report": {"address": last}}));
    assert_eq!(bare().fleet().nodes, Cluster::settled(2).fleet().nodes);
    let booted = bare().with(1, json!({"node": {"status": {"nodeInfo": {"bootID": "new"}}}}));
    let taken = bare().with(0, json!({"node": {"status": {"addresses": [{"type": "InternalIP", "address": last}]}}}));
    let made_up = bare().with(1, json!({"report": {"address": "2001:db8::9"}}));
    assert_eq!([booted, taken, made_up].map(|cluster| cluster.fleet().nodes[1].address), [None; 3]);
}

#[test]
fn a_node_is_no_peer_until_it_guards_the_port_since_its_last_boot() {
    let peers = |cluster: Cluster| cluster.segment().peers(&cluster.fleet().nodes).len();
    assert_eq!(peers(Cluster::settled(2)), 2);
    assert_eq!(peers(Cluster::settled(2).with(1, json!({"report": {"underlay": {"guardedPorts": [4790]}}}))), 1);
    assert_eq!(peers(Cluster::settled(2).with(1, json!({"node": {"status": {"nodeInfo": {"bootID": "new"}}}}))), 1);
}

#[test]
fn a_node_that_stops_matching_stays_a_member_while_a_pod_is_on_it() {
    let unchosen = || Cluster::settled(2).with(1, json!({"node": {"metadata": {"labels": {"zone": "b"}}}}));
    let state = |segment: Segment| (segment.chosen.contains(1), segment.members.contains(1));
    assert_eq!(state(unchosen().segment()), (false, false));
    let in_use = unchosen().with(1, json!({"report": {"segments": links_of(json!({"isInUse": true}))}}));
    assert_eq!((state(in_use.segment()), in_use.status().in_use), ((false, true), Some(true)));
}

#[test]
fn a_vni_that_a_lost_node_still_has_is_taken_for_other_networks() {
    let fleet = Cluster::settled(1).with(0, json!({"node": {"status": {"conditions": []}}})).fleet();
    assert_eq!(fleet.vnis_of_others(&id()).count(), 0);
    assert_eq!(Vec::from_iter(fleet.vnis_of_others(&SegmentId::of(&ObjectKey::new("home", "b")))), [7]);
}

#[test]
fn of_two_restored_with_one_vni_only_the_older_reaches_the_nodes() {
    let holders = [holder("b", 7, 2021), holder("a", 7, 2020), holder("c", 8, 2022)];
    let segments = config(&holders, &Cluster::settled(1).fleet(), 4789).segments;
    assert_eq!(Vec::from_iter(segments.into_iter().map(|it| it.id)), [id(), holders[2].id.clone()]);
}

#[test]
fn the_largest_config_fits_a_config_map() {
    let cluster = Cluster::settled(1500).with(999, json!({"report": {"boundPorts": Vec::from_iter(10000..20000)}}));
    let mut config = config(&[holder("a", 16_777_215, 2020)], &cluster.fleet(), 4789);
    assert_eq!(config.bound_ports.get(&10000), Some(&1499));
    config.nodes.iter_mut().for_each(|node| node.name = "n".repeat(63));
    config.segments = vec![config.segments[0].clone(); MAX_OVERLAYS];
    assert!(to_json(&config).len() < 1 << 20, "{}", to_json(&config).len());
}
