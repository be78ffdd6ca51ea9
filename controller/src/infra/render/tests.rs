use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json};
use tombolo_api::{
    attachment::Attachment,
    infra::{Offline, SubmittedInfra, readmit},
    kinds,
};
use tombolo_runtime::cluster::Projection;

use super::*;
use crate::settings::PodSettings;

fn owner() -> Owner {
    Owner::new(kinds::INFRA, ObjectKey::new("clusters", "tenant"), "the-uid")
}

fn plan(changes: Value) -> Plan {
    let mut spec = json!({
        "networkConfig": {"cidr": "192.168.100.0/24", "gateway": "192.168.100.1", "networkAttachmentDefinition": "nets/vlan"},
        "infraComponents": {"dhcp": {}, "dns": {"baseDomain": "example.com"}, "proxy": {}},
    });
    json_patch::merge(&mut spec, &changes);
    let infra = SubmittedInfra::read(&json!({"metadata": {"name": "tenant"}, "spec": spec}), "clusters");
    readmit(&infra, &Offline).plan().unwrap().clone()
}

fn link(plan: &Plan, config: &str, tuning: Tuning) -> Result<Link, String> {
    let attachment = Attachment::read(ObjectKey::new("nets", "vlan"), &json!({"spec": {"config": config}}));
    Link::new(&owner(), plan, &attachment, tuning)
}

const BRIDGE: &str = r#"{"cniVersion": "0.4.0", "name": "vms", "type": "bridge", "bridge": "br0", "vlan": 100}"#;

fn rendered(plan: &Plan, inputs: &RenderInputs) -> Rendering {
    rendered_with(plan, inputs, PodSettings::default())
}

fn rendered_with(plan: &Plan, inputs: &RenderInputs, pod: PodSettings) -> Rendering {
    let settings = Settings {
        image: "tombolo:test".to_owned(),
        pull_policy: "IfNotPresent".to_owned(),
        metrics_namespaces: vec!["monitoring".to_owned()],
        pod,
        ..Settings::default()
    };
    render(&owner(), plan, &link(plan, BRIDGE, Tuning::FULL).unwrap(), inputs, &settings)
}

fn find(rendering: &Rendering, kind: ResourceKind) -> &Value {
    &rendering.objects.iter().find(|object| object.kind == kind).unwrap().object
}

#[test]
fn a_single_data_plane_with_one_isolated_backend() {
    let key = ObjectKey::new("clusters-tenant", "ignition-server-proxy");
    let ports = json!([{"port": 443, "targetPort": 8443, "protocol": "TCP"}]);
    let service = json!({"spec": {"clusterIPs": ["10.96.0.7"], "selector": {"app": "ignition"}, "ports": ports}});
    let selector = LabelSelector::deserialize(json!({"matchLabels": {"app": "ignition"}})).unwrap();
    let inputs = RenderInputs {
        services: [(key.clone(), Arc::new(Service::read(&key, &service).unwrap()))].into(),
        isolated: [(key, vec![selector])].into(),
        ..RenderInputs::default()
    };
    let rendering = rendered(&plan(json!({})), &inputs);
    assert_eq!(rendering.backend_problems.len(), 3, "{:?}", rendering.backend_problems);
    let objects: Vec<_> = rendering.objects.iter().chain(&rendering.backend_policies).map(|it| &it.object).collect();
    insta::assert_yaml_snapshot!(objects);
}

#[test]
fn an_active_standby_pair() {
    let rendering = rendered(&plan(json!({"availability": "ActiveStandby"})), &RenderInputs::default());
    insta::assert_yaml_snapshot!([kinds::ATTACHMENT, kinds::STATEFUL_SET].map(|kind| &find(&rendering, kind)["spec"]));
}

#[test]
fn only_a_change_of_address_changes_the_pod() {
    let workload = |changes| find(&rendered(&plan(changes), &RenderInputs::default()), kinds::STATEFUL_SET).clone();
    let routes = json!([{"port": 80, "target": "web:80"}]);
    let live = json!({"infraComponents": {"dhcp": {"leaseTime": "2h"}, "proxy": {"routes": routes}}});
    assert_eq!(workload(live), workload(json!({})));
    assert_ne!(workload(json!({"infraComponents": {"dns": {"serverIP": "192.168.100.9"}}})), workload(json!({})));
}

#[test]
fn the_admins_pod_settings_add_to_what_a_pair_needs() {
    let preferred = "preferredDuringSchedulingIgnoredDuringExecution";
    let affinity = json!({"podAntiAffinity": {preferred: [{"weight": 5, "podAffinityTerm": {"topologyKey": "zone"}}]}});
    let settings = PodSettings {
        resources: r#"{"limits": {"cpu": 0.05, "memory": "1Gi"}}"#.parse().unwrap(),
        node_selector: r#"{"vlans": ""}"#.parse().unwrap(),
        affinity: affinity.to_string().parse().unwrap(),
        ..PodSettings::default()
    };
    let rendering = rendered_with(&plan(json!({"availability": "ActiveStandby"})), &RenderInputs::default(), settings);
    let pod = &find(&rendering, kinds::STATEFUL_SET)["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["resources"]["requests"], json!({"cpu": "0.05", "memory": "32Mi"}));
    assert_eq!(pod["nodeSelector"], json!({"kubernetes.io/os": "linux", "vlans": ""}));
    let terms = &pod["affinity"]["podAntiAffinity"][preferred];
    assert_eq!([&terms[0]["weight"], &terms[1]["weight"]], [5, 100]);
}

#[test]
fn the_memory_limit_is_the_admins_or_else_covers_the_budgets_and_the_request() {
    for (resources, limit) in [
        (r#"{"requests": {"memory": "64Mi"}}"#, "1Gi"),
        (r#"{"requests": {"memory": "2Gi"}}"#, "2Gi"),
        (r#"{"limits": {"memory": "128Mi"}}"#, "128Mi"),
    ] {
        let settings = PodSettings { resources: resources.parse().unwrap(), ..PodSettings::default() };
        let rendering = rendered_with(&plan(json!({})), &RenderInputs::default(), settings);
        let pod = &find(&rendering, kinds::STATEFUL_SET)["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["resources"]["limits"], json!({"memory": limit}));
    }
}

#[test]
fn no_pod_starts_while_one_on_another_link_is_left() {
    let inputs = RenderInputs { links: vec!["another".to_owned()], ..RenderInputs::default() };
    assert_eq!(find(&rendered(&plan(json!({})), &inputs), kinds::STATEFUL_SET)["spec"]["replicas"], 0);
}

#[test]
fn the_ledger_grows_with_the_pool_and_never_shrinks() {
    let shards = |changes, had| {
        let ledger_shards = tombolo_api::value::PerFamily { ipv4: Some(had), ipv6: None };
        let rendering = rendered(&plan(changes), &RenderInputs { ledger_shards, ..RenderInputs::default() });
        rendering.objects.iter().filter(|object| object.key.name.contains("ledger")).count()
    };
    let no_dhcp = json!({"infraComponents": {"dhcp": null}});
    assert_eq!(shards(json!({"networkConfig": {"cidr": "10.0.0.0/8", "gateway": "10.0.0.1"}}), 0), 40);
    assert_eq!([shards(json!({}), 0), shards(no_dhcp.clone(), 0), shards(no_dhcp, 3)], [1, 0, 3]);
}

#[test]
fn the_ipv6_ledger_starts_as_a_slash_24s_and_grows_ahead_of_use() {
    let shards = |range_end: Option<&str>, leased_ipv6| {
        let dhcp = json!({"rangeStartIPv6": "fd00::8000", "rangeEndIPv6": range_end.unwrap_or("fd00::ffff")});
        let plan = plan(json!({"networkConfig": {"ipv6": {"cidr": "fd00::/64"}}, "infraComponents": {"dhcp": dhcp}}));
        let rendering = rendered(&plan, &RenderInputs { leased_ipv6, ..RenderInputs::default() });
        let names = &find(&rendering, kinds::ROLE)["rules"][2]["resourceNames"];
        assert_eq!(*names, Value::from_iter(rendering.ledger.keys().map(|key| key.name.clone())));
        rendering.ledger.keys().filter(|key| key.name.contains("ledger6")).count()
    };
    assert_eq!([0, 167, 168, 500, 2000, u64::MAX].map(|leased| shards(None, leased)), [1, 1, 2, 4, 16, 40]);
    assert_eq!(shards(Some("fd00::81f3"), 500), 3);
}

#[test]
fn an_ipv4_only_infra_on_a_dual_stack_cluster_has_ipv6_only_where_an_older_pod_ignores_it() {
    let key = base_key(&owner().key);
    let config = |cluster_ips: &[&str]| {
        let service = Service::read(&key, &json!({"spec": {"clusterIPs": cluster_ips}})).unwrap();
        let nodes = ["fd00::1", "192.0.2.1"].map(|node| node.parse().unwrap()).into();
        let inputs = RenderInputs { services: [(key.clone(), service.into())].into(), nodes, ..Default::default() };
        let objects = rendered(&plan(json!({})), &inputs).objects;
        serde_json::from_str::<Value>(objects.iter().find_map(|it| it.object["data"][CONFIG_KEY].as_str()).unwrap())
            .unwrap()
    };
    let dual = config(&["fd02::7", "10.96.0.7"]);
    assert_eq!([&dual["nodes"], &dual["nodesIpv6"]], [&json!(["192.0.2.1"]), &json!(["fd00::1"])]);
    assert_eq!(dual["dns"]["records"][0]["podNetwork"], "10.96.0.7");
    assert_eq!(config(&["fd02::7"])["dns"]["records"][0]["podNetwork"], "fd02::7");
}

#[test]
fn a_service_whose_cluster_ip_is_on_the_vlan_is_not_dialled() {
    let key = ObjectKey::new("clusters-tenant", "kube-apiserver");
    for address in ["192.168.100.77", "fd00::77"] {
        let service = json!({"spec": {"clusterIPs": [address], "ports": [{"port": 6443}]}});
        let services = [(key.clone(), Arc::new(Service::read(&key, &service).unwrap()))].into();
        let plan = plan(json!({"networkConfig": {"ipv6": {"cidr": "fd00::/64"}}}));
        let problems = rendered(&plan, &RenderInputs { services, ..RenderInputs::default() }).backend_problems;
        assert!(problems.iter().any(|it| it.contains("a VM would get its connections")), "{problems:?}");
    }
}

#[test]
fn no_rule_is_left_without_names_or_sources_since_it_would_allow_everything() {
    let rendering =
        rendered(&plan(json!({"infraComponents": {"dhcp": null, "proxy": null}})), &RenderInputs::default());
    let rules = find(&rendering, kinds::ROLE)["rules"].as_array().unwrap();
    assert!(rules.len() == 2 && rules.iter().all(|rule| rule["resourceNames"][0].is_string()));
    let ingress = &find(&rendering, kinds::NETWORK_POLICY)["spec"]["ingress"];
    assert_eq!(json!([ingress[0]["ports"], ingress[1]]), json!([[{"port": 9090, "protocol": "TCP"}], null]));
}

#[test]
fn the_derived_attachment_has_static_addresses_and_no_route_through_the_node() {
    let config = r#"{"plugins": [{"type": "bridge", "isGateway": true, "ipMasq": true, "ipam": {"type": "whereabouts"}}, {"type": "bandwidth"}]}"#;
    let derived = link(&plan(json!({})), config, Tuning::FULL.without(Part::Everything)).unwrap();
    let [chain] = &configs(&derived)[..] else { panic!() };
    let first = json!({"type": "bridge", "capabilities": {"ips": true}, "ipam": {"type": "static"}});
    assert_eq!(chain["plugins"], json!([first, {"type": "bandwidth"}]));
}

#[test]
fn only_a_single_pod_that_may_tune_it_gets_a_probe_interface_and_before_its_link() {
    let interfaces = |spec, config: &str, tuning| {
        let selection: Vec<Value> =
            serde_json::from_str(&link(&plan(spec), config, tuning).unwrap().selection).unwrap();
        selection
            .iter()
            .filter_map(|it| it["interface"].as_str())
            .filter(|it| *it != "default")
            .collect::<Vec<_>>()
            .join(" ")
    };
    for config in [BRIDGE, r#"{"type": "macvlan", "master": "eth1"}"#] {
        assert_eq!(interfaces(json!({}), config, Tuning::FULL), "probe0 vlan0");
    }
    for config in [r#"{"type": "macvlan", "mode": "passthru"}"#, r#"{"type": "sriov"}"#, ""] {
        assert_eq!(interfaces(json!({}), config, Tuning::FULL), "vlan0");
    }
    for tuning in
        [Tuning::FULL.without(Part::Checks), Tuning::FULL.without(Part::Everything), Tuning::listed(|_| false)]
    {
        assert_eq!(interfaces(json!({}), BRIDGE, tuning), "vlan0");
    }
    assert_eq!(interfaces(json!({"availability": "ActiveStandby"}), BRIDGE, Tuning::FULL), "vlan0");
}

fn configs(link: &Link) -> Vec<Value> {
    link.derived.iter().map(|(_, it)| serde_json::from_str(&it.spec.config).unwrap()).collect()
}

#[test]
fn the_derived_attachment_drops_what_would_cut_the_pod_off() {
    let pair = plan(json!({"availability": "ActiveStandby"}));
    let mac = "02:00:00:00:00:01";
    for (plugins, derived) in [
        (
            json!([{"type": "bridge", "portIsolation": true, "macspoofchk": true}]),
            json!([{"macspoofchk": true, "type": "bridge"}]),
        ),
        (json!([{"type": "macvlan", "mode": "private", "mac": mac}]), json!([{"type": "macvlan"}])),
        (
            json!([{"type": "macvlan", "mode": "vepa"}, {"type": "sbr"}, {"type": "vrf"}]),
            json!([{"mode": "vepa", "type": "macvlan"}]),
        ),
        (
            json!([{"type": "bridge", "args": {"cni": {"mac": mac}}}, {"type": "tuning", "mac": mac}]),
            json!([{"type": "bridge"}, {"type": "tuning"}]),
        ),
    ] {
        let link = link(&pair, &json!({"plugins": plugins}).to_string(), Tuning::listed(|_| false)).unwrap();
        assert_eq!(configs(&link)[0]["plugins"], derived);
    }
}

#[test]
fn an_ovn_attachment_is_copied_and_nothing_is_chained_onto_it() {
    let ovn = |own: &str| json!({"cniVersion": "0.4.0", "name": "vms", "type": "ovn-k8s-cni-overlay", "vlanID": 7, "netAttachDefName": own});
    let networks = |link: &Link| {
        let selection: Vec<Value> = serde_json::from_str(&link.selection).unwrap();
        selection.iter().map(|it| format!("{}/{}", it["namespace"], it["name"]).replace('"', "")).collect::<Vec<_>>()
    };
    for plan in [plan(json!({})), plan(json!({"availability": "ActiveStandby"}))] {
        let copied = link(&plan, &ovn("nets/vlan").to_string(), Tuning::FULL).unwrap();
        let [copy, isolation] = &configs(&copied)[..] else { panic!() };
        assert_eq!(*copy, ovn("clusters/tenant-dataplane"));
        let sysctls = &isolation["plugins"][1]["sysctl"];
        assert_eq!([FORWARDING_SYSCTL, IPV6_FORWARDING_SYSCTL, ROUTER_SYSCTLS[0]].map(|it| &sysctls[it]), ["0"; 3]);
        assert_eq!(networks(&copied), ["clusters/tenant-dataplane-isolation", "clusters/tenant-dataplane"]);
    }
}

#[test]
fn an_attachment_that_is_a_file_on_the_node_is_used_as_it_is_by_a_single_pod_only() {
    let used = link(&plan(json!({})), "", Tuning::FULL.without(Part::Everything)).unwrap();
    assert!(used.derived.is_empty() && used.selection.contains(r#""name":"vlan","namespace":"nets""#));
    assert!(link(&plan(json!({"availability": "ActiveStandby"})), "", Tuning::FULL).unwrap_err().contains("is empty"));
}

#[test]
fn a_named_target_port_opens_its_numbers_and_with_none_known_opens_nothing() {
    let key = ObjectKey::new("clusters-tenant", "kube-apiserver");
    let ports = json!([{"port": 6443, "targetPort": "client", "protocol": "TCP"}]);
    let service = json!({"spec": {"clusterIPs": ["10.96.0.7"], "selector": {"app": "api"}, "ports": ports}});
    let opened = |numbers: &[u16]| {
        let inputs = RenderInputs {
            services: [(key.clone(), Arc::new(Service::read(&key, &service).unwrap()))].into(),
            named_ports: [((key.clone(), 6443), numbers.iter().copied().collect())].into(),
            isolated: [(key.clone(), vec![LabelSelector::default()])].into(),
            ..RenderInputs::default()
        };
        let policies = rendered(&plan(json!({})), &inputs).backend_policies;
        policies.iter().map(|policy| policy.object["spec"]["ingress"][0]["ports"].clone()).collect::<Value>()
    };
    assert_eq!(opened(&[7443, 443]), json!([[{"port": 443, "protocol": "TCP"}, {"port": 7443, "protocol": "TCP"}]]));
    assert_eq!(opened(&[]), json!([]));
}

#[test]
fn every_infra_name_gives_a_distinct_name_that_suits_a_service() {
    let long = "a".repeat(252);
    let infras = ["a.b", "a-b", "1st", &"a".repeat(42), &"a".repeat(43), &format!("{long}x"), &format!("{long}y")];
    let bases: std::collections::BTreeSet<_> =
        infras.iter().map(|name| names(&ObjectKey::new("n", *name)).base).collect();
    assert_eq!(bases.len(), infras.len());
    for base in bases {
        assert!(base.len() <= 52 && base.starts_with(char::is_alphabetic) && !base.contains('.'), "{base}");
    }
}

#[test]
fn the_data_planes_own_service_is_no_backend() {
    let proxy = json!({"controlPlaneNamespace": "clusters", "apiServerService": "tenant-dataplane"});
    let rendering = rendered(&plan(json!({"infraComponents": {"proxy": proxy}})), &RenderInputs::default());
    assert!(rendering.backend_problems[0].contains("would loop"), "{:?}", rendering.backend_problems);
}

#[test]
fn a_service_whose_address_is_on_the_vlan_is_never_dialled() {
    let key = ObjectKey::new("clusters-tenant", "kube-apiserver");
    let ports = json!([{"port": 6443, "targetPort": 6443, "protocol": "TCP"}]);
    let service = Service::read(&key, &json!({"spec": {"clusterIPs": ["192.168.100.200"], "ports": ports}})).unwrap();
    let rendering = rendered(
        &plan(json!({})),
        &RenderInputs { services: [(key, Arc::new(service))].into(), ..RenderInputs::default() },
    );
    assert!(
        rendering.backend_problems[0].contains("a VM would get its connections"),
        "{:?}",
        rendering.backend_problems
    );
    assert!(rendering.objects.iter().all(|it| !it.object.to_string().contains("192.168.100.200")));
}

#[test]
fn a_witness_asks_for_the_lost_pods_own_addresses_and_has_none_of_them() {
    let template = |changes| {
        let rendering = rendered(&plan(changes), &RenderInputs::default());
        find(&rendering, kinds::STATEFUL_SET)["spec"]["template"].clone()
    };
    let mut lost = template(json!({}));
    lost["spec"]["nodeName"] = json!("lost");
    lost["metadata"]["annotations"]["k8s.ovn.org/pod-networks"] = json!("192.168.100.2");
    let witness = |lost: &Value, template: Option<Value>| {
        let (lost, template) = (Deserialize::deserialize(lost).unwrap(), template.map(serde_json::from_value));
        let (key, template) = (ObjectKey::new("clusters", "witness"), template.transpose().unwrap());
        let witness =
            Witness { key, lost: &lost, template: template.as_ref(), config: None, hosts: vec![], avoided: vec![] };
        let settings = Settings { image: "untried".to_owned(), ..Settings::default() };
        let pod = json!(witness.render(&owner(), &settings).unwrap().pod);
        let (metadata, container) = (pod["metadata"].to_string(), &pod["spec"]["containers"][0]);
        assert_eq!(metadata.matches("192.168.100.").count(), 1, "{metadata}");
        assert!(metadata.contains("192.168.100.0/32") && pod["spec"]["nodeName"].is_null(), "{pod}");
        let args = container["args"].as_array().unwrap();
        assert_eq!(args[0], "--name=tenant-dataplane");
        assert_eq!(args.last().unwrap(), "--witness=192.168.100.2,192.168.100.3,192.168.100.4");
        container["image"].clone()
    };
    let edited = template(json!({"infraComponents": {"proxy": {"serverIP": "192.168.100.9"}}}));
    assert_eq!(witness(&lost, Some(edited)), "tombolo:test");
    assert_eq!(witness(&lost, None), "tombolo:test");

    // An image with no binary for the data plane has no witness either.
    let container = &mut lost["spec"]["containers"][0];
    container["command"] = Value::Null;
    container["args"].as_array_mut().unwrap().insert(0, json!("dataplane"));
    assert_eq!(witness(&lost, None), "untried");
}

fn dual_stack(ipv6: Value) -> Plan {
    let mut changes = json!({"networkConfig": {"ipv6": {"cidr": "fd00:100::/64"}}});
    json_patch::merge(&mut changes["networkConfig"]["ipv6"], &ipv6);
    plan(changes)
}

fn template_of(plan: &Plan) -> Value {
    find(&rendered(plan, &RenderInputs::default()), kinds::STATEFUL_SET)["spec"]["template"].clone()
}

#[test]
fn a_single_pod_is_given_both_families_and_the_card_of_the_pod_before_it() {
    let vlan = |config, tuning| {
        let link = link(&dual_stack(json!({})), config, tuning).unwrap();
        serde_json::from_str::<Vec<Value>>(&link.selection).unwrap().pop().unwrap()
    };
    let ips = [
        "192.168.100.2/24",
        "192.168.100.3/24",
        "192.168.100.4/24",
        "fd00:100::2/64",
        "fd00:100::3/64",
        "fd00:100::4/64",
    ];
    assert_eq!(vlan(BRIDGE, Tuning::FULL)["ips"], json!(ips));
    let listed = Tuning::listed(|name| ROUTER_SYSCTLS.contains(&name));
    let mac = vlan(BRIDGE, listed)["mac"].clone();
    assert_eq!([BRIDGE, r#"{"type": "macvlan"}"#].map(|it| vlan(it, Tuning::FULL)["mac"] == mac), [true; 2]);
    assert_eq!(serde_json::from_value::<tombolo_api::value::Mac>(mac).unwrap().0[0], 2);
    assert!(vlan(r#"{"type": "sriov"}"#, Tuning::FULL)["mac"].is_null());
}

#[test]
fn router_advertisements_give_a_single_pod_one_capability_and_a_link_that_is_tried_first() {
    let [quiet, advertising] = [false, true].map(|it| dual_stack(json!({"routerAdvertisements": it})));
    let privileges = |plan| {
        let spec = &template_of(plan)["spec"];
        json!([spec["securityContext"]["runAsUser"], spec["containers"][0]["securityContext"]["capabilities"]["add"]])
    };
    assert_eq!([privileges(&quiet), privileges(&advertising)], [json!([null, null]), json!([0, ["NET_RAW"]])]);
    let hash = |plan| link(plan, r#"{"type": "sriov"}"#, Tuning::listed(|_| false)).unwrap().hash;
    assert_ne!(hash(&quiet), hash(&advertising));
}

#[test]
fn only_an_image_that_is_too_old_for_ipv6_keeps_its_link_when_the_infra_gains_it() {
    let mut template = template_of(&plan(json!({})));
    let keeps = |template: &Value, plan: &Plan| {
        let link = link(plan, BRIDGE, Tuning::FULL).unwrap();
        has_addresses_of(&Deserialize::deserialize(template).unwrap(), &owner(), &link)
    };
    let dual = dual_stack(json!({}));
    assert!(!keeps(&template, &dual));
    template["metadata"]["annotations"].as_object_mut().unwrap().retain(|name, _| !name.ends_with("serves-ipv6"));
    assert!(keeps(&template, &dual));
    assert!(!keeps(&template, &Plan { availability: tombolo_api::infra::Availability::ActiveStandby, ..dual }));
}

#[test]
fn a_witness_asks_in_each_family_that_the_lost_pod_has() {
    let witness = |plan: &Plan, hosts: &[&str]| {
        let (lost, hosts) = (Deserialize::deserialize(template_of(plan)).unwrap(), hosts.iter());
        let (key, hosts) = (ObjectKey::new("clusters", "witness"), hosts.map(|it| it.parse().unwrap()).collect());
        let witness = Witness { key, lost: &lost, template: None, config: None, hosts, avoided: vec![] };
        Some(json!(witness.render(&owner(), &Settings::default())?.pod))
    };
    let pod = witness(&dual_stack(json!({})), &["fe80::1"]).unwrap();
    let asked = "--witness=192.168.100.2,192.168.100.3,192.168.100.4,fd00:100::2,fd00:100::3,fd00:100::4";
    assert!(pod["spec"].to_string().contains(&format!(r#""{asked}","--witness-hosts=fe80::1""#)), "{pod}");
    assert!(!pod["metadata"].to_string().contains("fd00"), "{pod}");
    assert_eq!(witness(&plan(json!({})), &["fe80::1"]), None);
}
