use serde_json::{Value, json};

use crate::fixture::*;

fn one_worker(selector: Value) -> Value {
    let mut cluster = edited("/nodes", json!({"ControlPlane": null}));
    cluster["spec"]["nodes"]["Worker"] = json!({"labelSelector": selector, "count": {"active": 1}});
    cluster
}

fn at(address: &str) -> String {
    json!({"networks": [{"id": "oam-ipv4", "ip_address": address}]}).to_string()
}

#[test]
fn the_flat_form_selects_and_its_topology_key_holds() {
    let hosts = [("a", "big", "1"), ("b", "small", "1"), ("c", "small", "1"), ("d", "small", "2")];
    let hosts =
        hosts.map(|(name, size, rack)| host(name, json!({"size": size, "rack": rack}), &at("192.0.2.1"))).concat();
    let mut cluster = one_worker(json!({"size": "small", "topologyKey": "rack"}));
    cluster["spec"]["nodes"]["Worker"]["count"]["standby"] = 1.into();
    let objects = render(&cluster, &hosts).unwrap();
    let chosen = objects.iter().filter(|it| it["kind"] == "BareMetalHost").map(|it| &it["metadata"]["name"]);
    assert_eq!(chosen.collect::<Vec<_>>(), ["b", "d"]);

    cluster["spec"]["nodes"]["Worker"]["count"]["standby"] = 2.into();
    let refusal = render(&cluster, &hosts).unwrap_err();
    assert!(
        refusal.ends_with("needs 3, holds 0 and can get 2 more (free hosts that match: 3; sharing a value of rack: 1)"),
        "{refusal}"
    );
}

#[test]
fn a_host_that_is_in_use_lacks_the_topology_label_or_has_vast_network_data_is_skipped() {
    let mut cluster = one_worker(json!({"a": "b"}));
    cluster["spec"]["nodes"]["Worker"]["topologyKey"] = "rack".into();
    let (racked, data) = (json!({"a": "b", "rack": "1"}), at("192.0.2.1"));
    let mut in_use = host("h", racked.clone(), &data);
    assert!(render(&cluster, &in_use).is_ok());
    let mut installed = in_use.clone();
    installed[0]["spec"]["externallyProvisioned"] = true.into();
    in_use[0]["spec"]["consumerRef"] = json!({"kind": "Metal3Machine", "name": "m"});
    let unlabelled = host("h", json!({"a": "b"}), &data);
    for unfit in [in_use, installed, unlabelled, host("h", racked, &(data + &" ".repeat(64 << 10)))] {
        let refusal = render(&cluster, &unfit).unwrap_err();
        assert!(refusal.ends_with("status.skippedHosts explains: 1)"), "{refusal}");
    }
}

#[test]
fn only_an_address_that_a_host_can_have_is_used() {
    let balanced = |data: &str| {
        let objects = render(&one_worker(json!({"a": "b"})), &host("h", json!({"a": "b"}), data)).ok()?;
        let config = named(&objects, "ConfigMap", "tenant-worker-0")["data"]["config.json"].as_str().unwrap();
        Some(serde_json::from_str::<Value>(config).unwrap()["hosts"].take())
    };
    assert_eq!(balanced(&at("192.0.2.1/24")), Some(json!(["192.0.2.1"])));
    assert_eq!(balanced("networks:\n- id: oam-ipv4\n  ip_address: 2001:DB8::1\n"), Some(json!(["2001:db8::1"])));
    let addresses =
        ["", "0.0.0.0", "127.0.0.1", "::ffff:127.0.0.1", "169.254.0.1", "224.0.0.1", "192.0.2.1 evil\n", "a.example"];
    for data in addresses.map(at).iter().map(String::as_str).chain(["[", "7", "networks: [7]", "{\"networks\": {}}"]) {
        assert_eq!(balanced(data), None, "{data}");
    }
}

#[test]
fn no_password_is_printed_and_a_jump_pod_is_tied_to_its_hosts() {
    let with = |name| render(&one_worker(json!({"a": "b"})), &host(name, json!({"a": "b"}), &at("192.0.2.1"))).unwrap();
    let (one, other) = (with("h"), with("i"));
    let secret = named(&one, "Secret", "tenant-jump-0-");
    assert!(
        file(secret, "hosts.json").contains("redfish://bmc.example/s")
            && !file(secret, "hosts.json").contains("hunter2")
    );
    assert_ne!(secret["metadata"]["name"], named(&other, "Secret", "tenant-jump-0-")["metadata"]["name"]);
    let pod = &named(&one, "Deployment", "tenant-jump-0")["spec"]["template"]["spec"];
    assert_eq!(pod["hostAliases"], json!([{"ip": "192.0.2.1", "hostnames": ["h"]}]));
    assert!(items(&pod["volumes"]).iter().any(|volume| volume["secret"]["secretName"] == secret["metadata"]["name"]));
    assert_eq!(named(&one, "Deployment", "tenant-worker-0"), named(&other, "Deployment", "tenant-worker-0"));
}

#[test]
fn a_jump_pod_may_reach_its_hosts_and_their_bmcs_ports_and_dns_only_for_a_name() {
    let egress = |hosts: &[Value]| {
        let objects = render(&one_worker(json!({"a": "b"})), hosts).unwrap();
        let place = |kind| objects.iter().position(|it| it == named(&objects, kind, "tenant-jump-0"));
        assert!(place("NetworkPolicy") < place("Deployment"));
        named(&objects, "NetworkPolicy", "tenant-jump-0")["spec"]["egress"].clone()
    };
    let beyond_the_host = |bmc: &str| {
        let mut host = host("h", json!({"a": "b"}), &at("192.0.2.1"));
        host[0]["spec"]["bmc"]["address"] = bmc.into();
        let rules = egress(&host);
        assert_eq!(rules[0], json!({"to": [{"ipBlock": {"cidr": "192.0.2.1/32"}}]}));
        items(&rules)[1..].to_vec()
    };
    assert_eq!(egress(&[]), json!([]));
    for (bmc, cidr, protocol, port) in [
        ("redfish://192.0.2.9/s", "192.0.2.9/32", "TCP", 443),
        ("idrac-redfish+http://[2001:DB8::9]/s", "2001:db8::9/128", "TCP", 80),
        ("ilo5://[::ffff:192.0.2.9]:8443", "192.0.2.9/32", "TCP", 8443),
        ("192.0.2.9", "192.0.2.9/32", "UDP", 623),
        ("ipmi://192.0.2.9:6230", "192.0.2.9/32", "UDP", 6230),
    ] {
        let rule = json!({"to": [{"ipBlock": {"cidr": cidr}}], "ports": [{"protocol": protocol, "port": port}]});
        assert_eq!(beyond_the_host(bmc), [rule], "{bmc}");
    }
    for bmc in ["", "redfish://169.254.0.1/s", "redfish://0.0.0.0", "redfish://192.0.2.9:0", "redfish://a b"] {
        assert_eq!(beyond_the_host(bmc), [Value::Null; 0], "{bmc}");
    }
    let by_name = beyond_the_host("redfish://bmc.example/s");
    assert_eq!(by_name.iter().map(|rule| &rule["ports"][0]["port"]).collect::<Vec<_>>(), [53, 5353]);
    assert_eq!(by_name[0]["to"][0]["podSelector"], json!({"matchLabels": {"k8s-app": "kube-dns"}}));
}

#[test]
fn any_name_gives_services_valid_names_of_their_own() {
    let names = ["a".repeat(46), "a".repeat(47), "a".repeat(63), "9".into(), "a.b".into(), "a-b".into()];
    let mut all = std::collections::BTreeSet::new();
    for name in names {
        let mut cluster = example();
        cluster["metadata"]["name"] = name.into();
        for service in render(&cluster, &[]).unwrap().iter().filter(|it| it["kind"] == "Service") {
            let name = service["metadata"]["name"].as_str().unwrap();
            assert!(
                tombolo_api::value::parse_label(&format!("{name}5")).is_ok() && name.starts_with(char::is_alphabetic),
                "{name}"
            );
            assert!(all.insert(name.to_owned()), "{name}");
        }
    }
}
