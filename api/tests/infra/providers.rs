//! Kamaji and k0smotron, and what clusters that share an Infra cannot take from each other.

use serde_json::{Value, json};
use tombolo_api::{
    hosted::{HostedCluster, Incumbents, InfraRequest, JoinProblem, Joined, join, provisioned_for},
    infra::{ClusterStatus, Plan},
    meta,
    value::ObjectKey,
};

use crate::fixture::*;

const PROXY: &str = "192.168.100.4";

fn cluster(api_version: &str, kind: &str, name: &str, mut content: Value) -> HostedCluster {
    let annotations = json!({"hostedcluster.densityops.com/infra": "tenant"});
    json_patch::merge(
        &mut content,
        &json!({"apiVersion": api_version, "kind": kind, "metadata": {"annotations": annotations}}),
    );
    HostedCluster::read(ObjectKey::new("clusters", name), &content).unwrap()
}

fn kamaji(name: &str, spec: Value) -> HostedCluster {
    let status = json!({"controlPlaneEndpoint": "10.96.0.9:6443"});
    cluster("kamaji.clastix.io/v1alpha1", "TenantControlPlane", name, json!({"spec": spec, "status": status}))
}

fn k0smotron(name: &str, spec: Value) -> HostedCluster {
    cluster("k0smotron.io/v1beta2", "Cluster", name, json!({"spec": spec}))
}

fn on_the_proxy(port: u16) -> Value {
    json!({"networkProfile": {"advertiseAddress": PROXY, "port": port}, "addons": {"konnectivity": {}}})
}

/// `before` were served by themselves.
fn joined(spec: Value, before: &[HostedCluster], now: &[HostedCluster]) -> (Plan, Vec<Joined>) {
    let plan = World::default().create(&infra(spec)).plan().unwrap().clone();
    let line = |(cluster, joined): (&HostedCluster, Joined)| ClusterStatus {
        kind: cluster.stated_kind(),
        namespace: cluster.key.namespace.clone(),
        name: cluster.key.name.clone(),
        names: joined.names,
        default_ports: Some(joined.default_ports.into_iter().map(i32::from).collect()),
        ..ClusterStatus::default()
    };
    let lines: Vec<_> = before.iter().zip(join(&plan, before, Incumbents::default(), false).1).map(line).collect();
    join(&plan, now, Incumbents::of(&lines, now), false)
}

fn alone(cluster: HostedCluster) -> Joined {
    joined(json!({}), &[], &[cluster]).1.remove(0)
}

fn problems(joined: &Joined) -> Vec<JoinProblem> {
    joined.problems.iter().map(|(problem, _)| *problem).collect()
}

#[test]
fn kamajis_nodes_dial_its_host_name_and_its_pods_its_address() {
    let with = |front: Value| {
        let mut spec = on_the_proxy(6443);
        spec["controlPlane"] = front;
        alone(kamaji("a", spec)).names.join(" ").replace(PROXY, "@")
    };
    assert_eq!(with(json!({})), "@:6443 @:8132");
    assert_eq!(with(json!({"ingress": {"hostname": "a.test:443"}})), "@:6443 a.test:443 @:8132");
    assert_eq!(with(json!({"gateway": {"hostname": "a.test"}})), "@:6443 a.test:6443 a.test:8132");
}

#[test]
fn k0smotrons_service_and_hosts_follow_its_spec() {
    let served = |name: &str, spec| {
        let Joined { names, services, .. } = alone(k0smotron(name, spec));
        format!("{} -> {}:{}", names.join(" ").replace(PROXY, "@"), services[1].0.name, services[1].1)
    };
    assert_eq!(served("a", json!({"externalAddress": PROXY})), "@:30443 @:30132 -> kmc-a:30132");
    let balanced = json!({"externalAddress": "a.test", "service": {"type": "LoadBalancer", "konnectivityPort": 8132}});
    assert_eq!(served("a", balanced), "a.test:30443 a.test:8132 -> kmc-a-lb:8132");
    let ingress =
        json!({"ingress": {"apiHost": "a.test", "konnectivityHost": "k.test"}, "service": {"type": "NodePort"}});
    assert_eq!(served("a", ingress.clone()), "a.test:443 k.test:443 -> kmc-a-nodeport:30132");
    assert!(served(&"a".repeat(51), ingress).ends_with(&format!("kmc-{}-n-f1045:30132", "a".repeat(51))));
}

#[test]
fn an_address_that_the_vlan_cannot_reach_gets_the_field_and_the_value_to_set() {
    for (cluster, said) in [
        (
            kamaji("a", json!({})),
            "10.96.0.9, which DNS cannot redirect; set spec.networkProfile.advertiseAddress to 192.168.100.4",
        ),
        (k0smotron("a", json!({"externalAddress": "10.0.0.7"})), "set spec.externalAddress to kmc-a.clusters.svc"),
        (k0smotron("a", json!({})), "set spec.externalAddress to kmc-a.clusters.svc"),
        (
            k0smotron("a", json!({"externalAddress": PROXY, "remoteHostCluster": {"kubeconfigRef": {}}})),
            "another cluster",
        ),
        (
            k0smotron(
                "a",
                json!({"externalAddress": "a.test", "k0sConfig": {"spec": {"network": {"nodeLocalLoadBalancing": {"enabled": true}}}}}),
            ),
            "nodeLocalLoadBalancing.enabled to false",
        ),
    ] {
        let Joined { problems, services, .. } = alone(cluster);
        assert!(problems[0].0 == JoinProblem::AddressPublished && problems[0].1.contains(said), "{problems:?}");
        assert_eq!(services, []);
    }
}

#[test]
fn k0smotrons_pods_need_the_proxys_address_beside_its_name() {
    let with = |flags: &[&str], advertised: Option<&str>| {
        let config = json!({"spec": {"api": {"extraArgs": {"advertise-address": advertised}}}});
        alone(k0smotron("a", json!({"externalAddress": "a.test", "controlPlaneFlags": flags, "k0sConfig": config})))
    };
    let off = ["--disable-components=helm,endpoint-reconciler"];
    for (joined, said) in [
        (with(&[], Some(PROXY)), "to hold --disable-components=endpoint-reconciler, and"),
        (with(&["--disable-components=helm"], None), "set spec.controlPlaneFlags"),
        (with(&off, None), "set spec.k0sConfig.spec.api.extraArgs.advertise-address to 192.168.100.4"),
        (with(&off, Some("10.0.0.7")), "set spec.k0sConfig.spec.api.extraArgs.advertise-address to 192.168.100.4"),
    ] {
        assert_eq!(problems(&joined), [JoinProblem::AddressPublished]);
        assert!(joined.problems[0].1.contains(said), "{joined:?}");
    }
    let config = json!({"spec": {"api": {"extraArgs": {"advertise-address": PROXY}}}});
    let spec = json!({"externalAddress": "a.test", "controllerPlaneFlags": off, "k0sConfig": config});
    let older = alone(cluster("k0smotron.io/v1beta1", "Cluster", "a", json!({"spec": spec})));
    for joined in [with(&off, Some(PROXY)), with(&["--disable-components", "endpoint-reconciler"], Some(PROXY)), older]
    {
        assert_eq!(problems(&joined), []);
        assert_eq!(joined.names, ["a.test:30443", "a.test:30132", "192.168.100.4:30443"]);
    }
}

#[test]
fn clusters_whose_clients_all_send_a_name_share_its_port_with_no_known_member() {
    let hosts =
        |name| json!({"ingress": {"apiHost": format!("{name}.test"), "konnectivityHost": format!("k.{name}.test")}});
    let mut fronted = on_the_proxy(7443);
    fronted["controlPlane"] = json!({"ingress": {"hostname": "c.test:443"}});
    let clusters = [k0smotron("a", hosts("a")), k0smotron("b", hosts("b")), kamaji("c", fronted)];
    for joined in joined(json!({}), &[], &clusters).1 {
        assert!(joined.problems.is_empty() && !joined.default_ports.contains(&443), "{joined:?}");
    }
}

#[test]
fn warns_of_what_lets_workers_join_but_leaves_the_cluster_half_working() {
    let warned = |api_version, kind, spec: Value| {
        let object = json!({"apiVersion": api_version, "kind": kind, "spec": spec});
        cluster(api_version, kind, "a", object.clone()).warnings(&object).warnings.len()
    };
    let kamaji = |spec| warned("kamaji.clastix.io/v1alpha1", "TenantControlPlane", spec);
    assert_eq!([kamaji(json!({})), kamaji(on_the_proxy(6443))], [1, 0]);
    let k0smotron = |host| warned("k0smotron.io/v1beta2", "Cluster", json!({"externalAddress": host}));
    assert_eq!([k0smotron(PROXY), k0smotron("a.test")], [1, 0]);
}

#[test]
fn namesakes_of_two_kinds_share_a_port_by_source_and_the_first_keeps_the_strangers() {
    let clusters = [
        kamaji("a", on_the_proxy(6443)),
        k0smotron("a", json!({"externalAddress": PROXY, "service": {"apiPort": 8132}})),
    ];
    let (plan, all) = joined(json!({}), &[], &clusters);
    assert_eq!([problems(&all[0]), problems(&all[1])], [vec![], vec![JoinProblem::NodesUnknown]]);
    let on_port = plan.routes().iter().filter(|route| route.port == 8132);
    let mut routes: Vec<_> = on_port.map(|it| (it.cluster.clone(), it.target.to_string())).collect();
    routes.sort();
    routes.dedup();
    let [konnectivity, api] = ["a.clusters.svc:8132", "kmc-a.clusters.svc:8132"].map(str::to_owned);
    assert_eq!(
        routes,
        [(None, konnectivity.clone()), (Some(clusters[1].id()), api), (Some(clusters[0].id()), konnectivity)]
    );
}

#[test]
fn an_earlier_cluster_cannot_edit_its_way_into_anothers_name_wildcard_or_port() {
    let named = |name, host: &str, port: u16| {
        let spec = json!({
            "externalAddress": host,
            "service": {"apiPort": port, "konnectivityPort": port + 1},
            "controlPlaneFlags": ["--disable-components=endpoint-reconciler"],
            "k0sConfig": {"spec": {"api": {"extraArgs": {"advertise-address": PROXY}}}},
        });
        k0smotron(name, spec)
    };
    let mut victim = named("b", "b.test", 7000);
    victim.control_plane.ingress.set("apps.b.test".parse().ok(), None, None);
    let before = [named("a", "a.test", 5000), victim.clone()];
    for (thief, problem) in [
        (named("a", "b.test", 7000), JoinProblem::NameConflict),
        (named("a", "console.apps.b.test", 443), JoinProblem::NameConflict),
        (named("a", PROXY, 7000), JoinProblem::NodesUnknown),
    ] {
        let (_, all) = joined(json!({}), &before, &[thief, victim.clone()]);
        assert_eq!(problems(&all[0])[0], problem);
        assert_eq!(all[1], joined(json!({}), &[], &before).1[1]);
    }
    assert_eq!(problems(&joined(json!({}), &before, &[named("a", "b.test", 7000)]).1[0]), []);
}

#[test]
fn no_cluster_gets_a_name_of_the_infras_own_control_plane_or_one_that_every_pod_sends() {
    let plan = World::default().create(&infra(json!({}))).plan().unwrap().clone();
    for host in ["api.tenant.example.com", "kubernetes.default.svc"] {
        let mut spec = on_the_proxy(7443);
        spec["controlPlane"] = json!({"ingress": {"hostname": format!("{host}:6443")}});
        assert_eq!(
            problems(&join(&plan, &[kamaji("a", spec)], Incumbents::default(), true).1[0])[0],
            JoinProblem::NameConflict
        );
    }
}

#[test]
fn a_control_plane_keeps_its_ports_when_another_object_attaches_it() {
    let plan = World::default().create(&infra(json!({}))).plan().unwrap().clone();
    let attachment =
        json!({"uid": "1", "generation": 1, "controlPlane": "TenantControlPlane clusters/a", "externalPort": 20001});
    let line = json!({
        "kind": "InfraClusterAttachment", "namespace": "clusters", "name": "x", "attachment": attachment,
        "defaultPorts": [6443, 8132], "names": [], "ready": true, "reason": "", "message": "", "vms": 0,
    });
    let clusters = [kamaji("b", on_the_proxy(20001)), kamaji("a", on_the_proxy(6443))];
    let (_, all) = join(&plan, &clusters, Incumbents::of(&[serde_json::from_value(line).unwrap()], &clusters), false);
    assert_eq!(problems(&all[0]), [JoinProblem::PortConflict, JoinProblem::NodesUnknown]);
    assert_eq!(all[1].default_ports, [6443, 8132].into());
}

#[test]
fn a_port_that_the_spec_relays_is_no_clusters() {
    let registry = part("proxy", json!({"routes": [{"port": 5000, "target": "registry:5000"}]}));
    let (plan, all) = joined(registry, &[], &[kamaji("a", on_the_proxy(5000))]);
    assert_eq!(problems(&all[0]), [JoinProblem::PortConflict]);
    assert_eq!(plan.routes().iter().filter(|route| route.port == 5000).count(), 1);
}

#[test]
fn an_infra_that_is_made_for_one_is_valid_and_says_for_which_kind() {
    let ours = |name| format!("hostedcluster.densityops.com/{name}");
    let asked = json!({ours("cidr"): "10.1.0.0/24", ours("gateway"): "10.1.0.1", ours("network-attachment"): "vlan"});
    let cluster = cluster("k0smotron.io/v1beta1", "Cluster", "a", json!({"metadata": {"annotations": asked}}));
    let InfraRequest::Provision(manifest) = &cluster.request else { panic!() };
    assert_eq!(World::default().create(&manifest.value()).findings.errors, []);
    assert_eq!(provisioned_for(&meta::of(&manifest.value())), Some(cluster.kind));
}
