//! Defaults from the attachment, and what an update carries forward.

use serde_json::{Value, json};

use crate::fixture::*;

fn bridge(mtu: u16) -> Value {
    json!({"type": "bridge", "bridge": "br0", "mtu": mtu})
}

fn namespace_and_mtu(spec: &Value) -> Value {
    json!([spec["networkConfig"]["networkAttachmentNamespace"], spec["networkConfig"]["mtu"]])
}

/// What `kubectl apply` sends: the stored object with a change, and an owner for the changed fields only.
fn merged(old: &Value, changes: Value) -> Value {
    fn owned(fields: &Value) -> Value {
        fields.as_object().into_iter().flatten().map(|(name, value)| (format!("f:{name}"), owned(value))).collect()
    }
    let mut new = old.clone();
    json_patch::merge(&mut new["spec"], &changes);
    new["metadata"]["managedFields"] = json!([{"fieldsV1": {"f:spec": owned(&changes)}}]);
    new
}

#[test]
fn looks_for_the_attachment_at_home_then_in_default_and_takes_its_mtu() {
    let found = |world: &World| namespace_and_mtu(&spec(&world.create(&infra(json!({})))));
    let world = World::default();
    assert_eq!(found(&world), json!([null, null]));
    let world = world.with("default", "vlan", bridge(1400));
    assert_eq!(found(&world), json!(["default", 1400]));
    assert_eq!(found(&world.with("clusters", "vlan", bridge(9000))), json!(["clusters", 9000]));
}

#[test]
fn keeps_the_mtu_and_namespace_until_the_attachment_is_another() {
    let old = World::default().with("default", "vlan", bridge(1400)).stored(&infra(json!({})));
    let later = World::default().with("default", "vlan", bridge(1300)).with("clusters", "vlan", bridge(9000));
    assert_eq!(namespace_and_mtu(&spec(&later.update(&old, &infra(json!({}))))), json!(["default", 1400]));

    let moved = merged(&old, net(json!({"networkAttachmentDefinition": "other"})));
    assert_eq!(namespace_and_mtu(&spec(&later.update(&old, &moved))), json!([null, null]));
    let later = later.with("clusters", "other", bridge(2000));
    assert_eq!(namespace_and_mtu(&spec(&later.update(&old, &moved))), json!(["clusters", 2000]));
}

#[test]
fn filling_in_what_the_controller_resolved_is_no_change() {
    let mut old = World::default().stored(&infra(json!({})));
    old["status"] = World::default().with("default", "vlan", json!({"type": "bridge"})).served(&old)["status"].clone();
    let later = World::default().with("default", "vlan", bridge(1400)).with("clusters", "vlan", bridge(9000));
    let edited = merged(&old, part("dhcp", json!({"leaseTime": "2h"})));
    assert_eq!(namespace_and_mtu(&spec(&later.update(&old, &edited))), json!(["default", null]));
}

#[test]
fn a_new_cidr_moves_earlier_defaults_but_never_what_a_manager_owns() {
    let world = World::default();
    let old = world.stored(&infra(json!({})));
    let subnet = net(json!({"cidr": "10.20.0.0/24", "gateway": "10.20.0.1"}));
    let moved = spec(&world.update(&old, &merged(&old, subnet.clone())));
    assert_eq!(moved["infraComponents"]["dns"]["serverIP"], "10.20.0.3");
    assert_eq!(moved["infraComponents"]["dhcp"]["rangeStart"], "10.20.0.128");

    let pinned = part("dns", json!({"serverIP": "192.168.100.3"}));
    assert_denied(
        &world.update(&old, &merged(&old, both(subnet.clone(), pinned.clone()))),
        "dns.serverIP",
        "outside the CIDR",
    );
    let mut in_file = merged(&old, subnet);
    let file = json!({"spec": pinned}).to_string();
    in_file["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": file});
    assert_denied(&world.update(&old, &in_file), "dns.serverIP", "outside the CIDR");
}

#[test]
fn a_range_that_we_chose_grows_with_its_subnet_and_keeps_every_address() {
    let world = World::default();
    let range = |admission: &_| {
        let dhcp = &spec(admission)["infraComponents"]["dhcp"];
        format!("{}-{}", dhcp["rangeStart"].as_str().unwrap(), dhcp["rangeEnd"].as_str().unwrap())
    };
    let (small, wide) = (net(json!({"cidr": "192.168.100.0/28"})), net(json!({"cidr": "192.168.100.0/24"})));
    let old = world.stored(&infra(small.clone()));
    for new in [infra(wide.clone()), merged(&old, wide.clone())] {
        let grown = world.update(&old, &new);
        assert_eq!(range(&grown), "192.168.100.8-192.168.100.254");
        assert_eq!(spec(&grown)["infraComponents"]["dns"], old["spec"]["infraComponents"]["dns"]);
    }
    assert_eq!(range(&world.update(&old, &infra(small))), "192.168.100.8-192.168.100.14");
    let written = part("dhcp", json!({"rangeStart": "192.168.100.8", "rangeEnd": "192.168.100.14"}));
    assert_eq!(range(&world.update(&old, &merged(&old, both(wide.clone(), written)))), "192.168.100.8-192.168.100.14");
    let host = part("dns", json!({"records": [{"name": "nas.example.com", "ip": "192.168.100.200"}]}));
    assert_eq!(range(&world.update(&old, &infra(both(wide.clone(), host)))), "192.168.100.8-192.168.100.199");

    let dropped = part("dhcp", json!({"rangeStart": "192.168.100.8", "rangeEnd": "192.168.100.10"}));
    let dropped = world.stored(&infra(both(net(json!({"cidr": "192.168.100.0/28"})), dropped)));
    assert_eq!(range(&world.update(&dropped, &infra(wide.clone()))), "192.168.100.8-192.168.100.10");

    let top = world.stored(&infra(net(json!({"cidr": "192.168.100.240/28", "gateway": "192.168.100.241"}))));
    assert_warned(&world.update(&top, &merged(&top, wide)), "rangeEnd", "gains none of the new addresses");
}

#[test]
fn a_field_that_is_taken_out_goes_back_to_its_default_unless_vms_depend_on_it() {
    let world = World::default();
    let chosen = json!({
        "availability": "ActiveStandby",
        "networkConfig": {"mtu": 1400},
        "infraComponents": {
            "dhcp": {"clients": "KnownVMs", "leaseTime": "30s", "rangeStart": "192.168.100.50", "rangeEnd": "192.168.100.60"},
            "dns": {"serverIP": "192.168.100.9", "clusterName": "blue"},
            "proxy": {"apiServerService": "api", "controlPlaneNamespace": "elsewhere"},
        },
    });
    let old = world.served(&infra(chosen));
    let mut expected = old["spec"].clone();
    let defaults = json!({
        "availability": "Single",
        "infraComponents": {
            "dhcp": {"clients": "Any", "leaseTime": "1h"},
            "proxy": {"apiServerService": "kube-apiserver", "controlPlaneNamespace": "clusters-blue"},
        },
    });
    json_patch::merge(&mut expected, &defaults);
    assert_eq!(spec(&world.update(&old, &infra(json!({})))), expected);
}

#[test]
fn the_control_plane_namespace_follows_a_new_cluster_name_only() {
    let world = World::default();
    let old = world.stored(&infra(part("dns", json!({"clusterName": "One.Two"}))));
    let after = |changes| {
        spec(&world.update(&old, &merged(&old, changes)))["infraComponents"]["proxy"]["controlPlaneNamespace"].clone()
    };
    assert_eq!(after(part("dns", json!({"clusterName": "three"}))), "clusters-three");
    assert_eq!(after(part("dns", Value::Null)), "clusters-one-two");
}

#[test]
fn one_written_range_end_is_completed_from_the_old_range() {
    let world = World::default();
    let old = world.stored(&infra(json!({})));
    let dhcp = &spec(&world.update(&old, &infra(part("dhcp", json!({"rangeEnd": "192.168.100.200"})))))["infraComponents"]
        ["dhcp"];
    assert_eq!((&dhcp["rangeStart"], &dhcp["rangeEnd"]), (&json!("192.168.100.128"), &json!("192.168.100.200")));
}

#[test]
fn removing_a_wrong_stored_value_fixes_the_object() {
    let old = infra(json!({"infraComponents": {"dhcp": {"leaseTime": "soon"}, "dns": {"serverIP": "192.168.100.1"}}}));
    let fixed = spec(&World::default().update(&old, &infra(json!({}))));
    assert_eq!(fixed["infraComponents"]["dhcp"]["leaseTime"], "1h");
    assert_eq!(fixed["infraComponents"]["dns"]["serverIP"], "192.168.100.3");
}
