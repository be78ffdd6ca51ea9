//! Who gets which VNI and port, and what an OverlayNetwork in use refuses.

use std::collections::BTreeSet;
use std::thread;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::layout::{NODE_IP, NODE_NAME, SECOND_NODE_IP};
use tombolo_lab::{CHART_NAMESPACE, INFRA_API, Lab, Namespace, SecondNode, api, kubectl, toolbox_pod};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::denial::{permit, wait_for_denial};
use crate::fixtures::overlay::{
    AGENT_NAMESPACE, Outer, Overlay, Receiver, VXLAN_PORT, ip, manifest, node, switch_on, traces, tunnelled,
};
use crate::fixtures::rbac::grant;
use crate::fixtures::webhooks::set_object_selector;

const SECOND: &str = SecondNode::NAME;

/// The webhooks do not see an object with this label.
fn unreviewed(home: &Namespace, name: &str, spec: Value) -> Result<Value> {
    let labelled = |name, spec| {
        let mut object = manifest(name, spec);
        object["metadata"]["labels"] = json!({"unreviewed": "true"});
        object
    };
    let selector = json!({"matchExpressions": [{"key": "unreviewed", "operator": "DoesNotExist"}]});
    set_object_selector("overlaynetworks.hostedcluster.densityops.com", selector)?;
    home.wait_for("the webhooks to be out of the way", || {
        home.applying(labelled("invalid", json!({"vni": 0}))).arg("--dry-run=server").run()
    })?;
    Ok(labelled(name, spec))
}

/// Creates twenty like `model` at once, and waits until each is Ready or in conflict. Returns the VNIs in force.
fn twenty(home: &Namespace, model: &Value) -> Result<Vec<u64>> {
    let collection = format!("{INFRA_API}/namespaces/{home}/overlaynetworks");
    let create = |number| {
        let mut object = model.clone();
        object["metadata"]["name"] = format!("{}-{number}", api::text(model, "/metadata/name")).into();
        api::create(&collection, &object)
    };
    let created = thread::scope(|scope| {
        let threads = Vec::from_iter((0..20).map(|number| scope.spawn(move || create(number))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;
    let mut vnis = Vec::new();
    for object in created {
        let overlay = Overlay::named(home, api::text(&object, "/metadata/name"));
        let status =
            overlay.wait_for("settle", |it| matches!(api::text(it, "/conditions/0/reason"), "Ready" | "Conflict"))?;
        let vni = status["applied"]["vni"].as_u64();
        assert_eq!(vni.is_some(), home.get("network-attachment-definition", &overlay.name).is_ok(), "{status}");
        assert!(vni.is_none() || overlay.get()?["spec"] == status["applied"], "the defaults are in the object");
        vnis.extend(vni);
    }
    Ok(vnis)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn of_twenty_made_at_once_no_two_share_a_vni_with_or_without_the_webhook() -> Result<()> {
    let lab = Lab::shared()?;
    switch_on(&lab)?;
    let home = lab.namespace("overlay-vnis")?;
    let mut vnis = twenty(&home, &manifest("plain", json!({})))?;
    vnis.extend(twenty(&home, &unreviewed(&home, "unseen", json!({}))?)?);
    assert_eq!(BTreeSet::from_iter(&vnis).len(), 40);
    assert_eq!(twenty(&home, &unreviewed(&home, "rival", json!({"vni": 77}))?)?, [77]);
    for name in [NODE_NAME, SECOND] {
        let tunnels = node(name).command("ip").args(["-details", "-oneline", "link", "show", "type", "vxlan"]).run()?;
        assert!(
            vnis.iter().chain(&[77]).all(|vni| tunnels.matches(&format!("vxlan id {vni} ")).count() == 1),
            "{tunnels}"
        );
    }
    assert_contains(&home.applying(manifest("late", json!({"vni": 77}))).refused()?, &["spec.vni: Invalid value: 77"]);

    // As when the webhook gives two the same default in one moment.
    let default =
        home.applying(manifest("second", json!({}))).args(["--dry-run=server", "--output=json"]).json()?["spec"].take();
    let first = Overlay::serve(&home, "first", default.clone())?;
    home.apply(unreviewed(&home, "second", default)?)?;
    let second = Overlay::named(&home, "second");
    second.wait_for_reason("Ready")?;
    assert_ne!(first.vni()?, second.vni()?);
    assert_eq!(second.get()?["spec"]["vni"], second.vni()?);
    home.kubectl(["delete", "overlaynetworks", "--all"]).run().map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn one_in_use_is_changed_or_deleted_only_with_a_token_and_then_leaves_no_link() -> Result<()> {
    let lab = Lab::shared()?;
    switch_on(&lab)?;
    let home = lab.namespace("overlay-in-use")?;
    let overlay = Overlay::serve(&home, "a", json!({}))?;
    let patch = |spec: Value| {
        home.kubectl(["patch", "overlaynetwork/a", "--type=merge", "--patch"]).arg(json!({"spec": spec}).to_string())
    };
    patch(json!({"mtu": 1400})).run()?;
    overlay.wait_for_nodes(2)?;
    let (near, far) = (overlay.endpoint(NODE_NAME, 10)?, overlay.endpoint(SECOND, 11)?);

    let change = json!({"vni": 88, "vxlanPort": 4799, "mtu": 1300});
    let denial = wait_for_denial(&home, "is unsafe", || patch(change.clone()))?;
    assert_contains(&denial, &["spec.vni: Forbidden", "spec.vxlanPort: Forbidden", "spec.mtu: Forbidden"]);
    permit(&home, "overlaynetwork/a", &denial)?;
    patch(change).run()?;
    overlay.wait_for_nodes(2)?;
    let bridge = overlay.bridge()?;
    let tunnel = node(SECOND).command("ip").args(["-details", "link", "show", &bridge.replace("tbo", "tvx")]).run()?;
    assert_contains(&tunnel, &["mtu 1300", "vxlan id 88 ", "dstport 4799"]);
    assert!(near.reaches(&far)?, "the pods stay connected");

    home.kubectl(["label", "overlaynetwork/a", "unreviewed=true"]).run()?;
    home.apply(unreviewed(&home, "a", json!({"vni": 89}))?)?;
    overlay.wait_for_reason("UnsafeChange")?;
    assert!(overlay.vni()? == 88 && near.reaches(&far)?);
    home.kubectl(["label", "overlaynetwork/a", "unreviewed-"]).run()?;

    let delete = || home.kubectl(["delete", "overlaynetwork/a"]);
    permit(&home, "overlaynetwork/a", &wait_for_denial(&home, "deleting it while it is in use", delete)?)?;
    delete().run()?;
    for name in [NODE_NAME, SECOND] {
        assert_eq!(traces(&node(name), &bridge)?, [""; 0]);
    }
    assert_contains(&home.kubectl(["get", "network-attachment-definition/a"]).refused()?, &["not found"]);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_tenant_takes_no_port_and_nobody_takes_that_of_the_clusters_network() -> Result<()> {
    let lab = Lab::shared()?;
    switch_on(&lab)?;
    let home = lab.namespace("overlay-ports")?;
    grant(&home, "tenant", &["*"], "hostedcluster.densityops.com", "overlaynetworks")?;
    let as_tenant = |spec| home.applying(manifest("a", spec)).args(["--as=tenant", "--dry-run=server"]);
    home.wait_for("the tenant's rights", || as_tenant(json!({})).run())?;
    assert_contains(&as_tenant(json!({"vxlanPort": 53})).refused()?, &["spec.vxlanPort: Forbidden", "use-port"]);
    home.apply(unreviewed(&home, "sneaked", json!({"vxlanPort": 53}))?)?;
    let sneaked = Overlay::named(&home, "sneaked");
    sneaked.wait_for_reason("RefNotPermitted")?;
    assert!(sneaked.vni().is_err());

    // The cluster's network starts after the agent, as it may when a node boots.
    let overlay = Overlay::serve(&home, "a", json!({"vxlanPort": 8472}))?;
    let rules = || node(SECOND).command("nft").arg("list ruleset").run();
    assert_contains(&rules()?, &["udp dport 8472"]);
    ip(&node(SECOND), "link add flannel.1 up type vxlan id 1 dstport 8472")?;
    overlay.wait_for_node(SECOND, "PortInUse")?;
    assert!(!rules()?.contains("dport 8472") && traces(&node(SECOND), &overlay.bridge()?)?.is_empty());
    wait_for_denial(&home, "node lab2 uses it", || home.applying(manifest("b", json!({"vxlanPort": 8472}))))?;
    ip(&node(SECOND), "link delete flannel.1")?;
    overlay.wait_for_nodes(2)?;

    // Nor does one that lost its finalizer stay on the nodes.
    let bridge = overlay.bridge()?;
    api::delete(&overlay.path())?;
    drop(api::merge_patch(&overlay.path(), &json!({"metadata": {"finalizers": null}})));
    home.wait_for("its links and rules to go", || {
        ensure!(traces(&node(SECOND), &bridge)?.is_empty() && !rules()?.contains("dport 8472"));
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn no_network_gets_a_programs_port_and_no_pod_or_service_gets_the_tunnels() -> Result<()> {
    let lab = Lab::shared()?;
    switch_on(&lab)?;
    let (home, _wireguard) = (lab.namespace("overlay-host-ports")?, Receiver::at(&node(SECOND), 51820)?);
    let pod = |list: &str, port: u16, protocol: &str| {
        let mut pod = toolbox_pod("a", &[]);
        let mut container = pod["spec"]["containers"][0].clone();
        container["name"] = "other".into();
        container["ports"] =
            json!([{"containerPort": 1}, {"containerPort": 2, "hostPort": port, "protocol": protocol}]);
        pod["spec"][list] = json!([container]);
        pod
    };
    let service = |external: &[&str]| {
        let spec = json!({"externalIPs": external, "ports": [{"port": VXLAN_PORT, "protocol": "UDP"}]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}, "spec": spec})
    };
    let privileged = lab.privileged_namespace("overlay-host-ports")?;
    for object in
        [pod("containers", VXLAN_PORT, "UDP"), pod("initContainers", VXLAN_PORT, "UDP"), service(&["10.250.0.2"])]
    {
        wait_for_denial(&privileged, "tunnels have UDP port 4789", || privileged.applying(object.clone()))?;
    }
    for object in [pod("containers", VXLAN_PORT, "TCP"), pod("containers", 4790, "UDP"), service(&[])] {
        privileged.applying(object).arg("--dry-run=server").run()?;
    }
    wait_for_denial(&home, "node lab2 uses it", || home.applying(manifest("a", json!({"vxlanPort": 51820})))).map(drop)
}

fn cilium_config(node_ports: &str) -> Value {
    let data = json!({"node-port-range": node_ports});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cilium-config"}, "data": data})
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_tunnels_are_closed_while_cilium_can_give_pods_their_source_ports() -> Result<()> {
    let lab = Lab::exclusive()?;
    switch_on(&lab)?;
    let home = lab.namespace("overlay-cilium")?;
    let overlay = Overlay::serve(&home, "a", json!({}))?;
    let [here, there] = [overlay.endpoint(NODE_NAME, 10)?, overlay.endpoint(SECOND, 11)?];
    assert!(here.reaches(&there)?);
    // The tenant's is older, and first by name.
    let cilium = lab.namespace("pod-network")?;
    for namespace in [&home, &cilium] {
        namespace.apply(cilium_config("8000,9000"))?;
    }
    let binding = |verb| kubectl([verb, "clusterrolebinding", "cilium"]);
    binding("create").args(["--clusterrole=cilium", &format!("--serviceaccount={cilium}:cilium")]).run()?;
    ip(&node(SECOND), "link add cilium_host type bridge")?;
    let message = overlay.wait_for_reason("SourcePortsShared");
    // With a peer's address and a tunnel's source port, a packet is all that Cilium would make of a pod's.
    let forged = |message: &[u8]| {
        let packet = tunnelled(overlay.vni()?, &here, message);
        Outer::like_a_tunnels(SECOND_NODE_IP).send(&node(SECOND), (NODE_IP, VXLAN_PORT), &packet)
    };
    let closed = home.wait_for("the tunnels to close", || {
        ensure!(!here.receiver.hears(forged)? && !here.reaches(&there)?, "they are open");
        Ok(())
    });
    cilium.apply(cilium_config("30000,32767"))?;
    let opened = overlay.wait_for_reason("Ready");
    ip(&node(SECOND), "link delete cilium_host")?;
    binding("delete").run()?;
    closed?;
    assert_contains(&message?, &["end at 9000", &format!("{cilium}/cilium-config")]);
    opened?;
    assert!(here.reaches(&there)? && here.receiver.hears(forged)?);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_agent_reads_its_config_and_writes_reports_and_no_more() -> Result<()> {
    let lab = Lab::shared()?;
    switch_on(&lab)?;
    for (namespace, what, is_allowed) in [
        (CHART_NAMESPACE, "watch configmap/tombolo-overlay", true),
        (AGENT_NAMESPACE, "patch leases", true),
        (CHART_NAMESPACE, "patch configmap/tombolo-overlay", false),
        (CHART_NAMESPACE, "list configmaps", false),
        (CHART_NAMESPACE, "patch leases", false),
        (AGENT_NAMESPACE, "patch pods", false),
        (AGENT_NAMESPACE, "get nodes", false),
    ] {
        let agent = format!("--as=system:serviceaccount:{AGENT_NAMESPACE}:tombolo-overlay-agent");
        let answer = kubectl(["auth", "can-i", "--namespace", namespace, &agent]).args(what.split(' ')).output()?;
        assert_eq!(answer.success(), is_allowed, "{what} in {namespace}");
    }
    Ok(())
}
