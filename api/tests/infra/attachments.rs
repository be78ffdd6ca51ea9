//! Attachments that cannot put the data plane's pod on their network.

use serde_json::{Value, json};

use crate::fixture::*;

fn localnet(changes: Value) -> Value {
    let mut config = json!({"name": "vms", "type": "ovn-k8s-cni-overlay", "topology": "localnet", "netAttachDefName": "clusters/vlan"});
    json_patch::merge(&mut config, &changes);
    config
}

fn world(config: Value) -> World {
    World::default().with("clusters", "vlan", config)
}

#[test]
fn denies_each_with_its_cause() {
    for (config, reason) in [
        (localnet(json!({"subnets": "192.168.100.0/24"})), "remove `subnets`"),
        (localnet(json!({"topology": "layer3", "subnets": "10.0.0.0/16/24"})), "ipam.mode: Disabled"),
        (localnet(json!({"topology": null})), "localnet or layer2"),
        (localnet(json!({"ipam": {"type": "static"}})), "`ipam` block"),
        (localnet(json!({"name": null})), "needs a `name`"),
        (localnet(json!({"netAttachDefName": "default/vlan"})), "is \"clusters/vlan\""),
        (json!({"name": "vms", "plugins": [localnet(json!({})), {"type": "tuning"}]}), "refuses a chain"),
        (json!({"type": "macvtap"}), "no interface"),
        (json!({"plugins": [{"type": "tuning"}, {"type": "bridge"}]}), "no interface"),
        (json!({"type": "ipvlan", "mode": "l3s"}), "no broadcast"),
        (json!("bridge"), "not a JSON object"),
    ] {
        assert_denied(&world(config).create(&infra(json!({}))), "networkAttachmentDefinition", reason);
    }
}

#[test]
fn admits_those_that_work() {
    for config in [
        localnet(json!({"subnets": "", "ipam": {}})),
        localnet(json!({"topology": "layer2", "role": "secondary"})),
        json!({"name": "vms", "plugins": [localnet(json!({"name": null}))]}),
        json!({"type": "sriov"}),
        json!({"type": "a-vendors-own"}),
    ] {
        spec(&world(config).create(&infra(json!({"availability": "ActiveStandby"}))));
    }
}

#[test]
fn an_attachment_that_was_spoiled_later_does_not_lock_its_infra() {
    let stored = world(localnet(json!({}))).served(&infra(json!({})));
    let mut edited = stored.clone();
    edited["spec"]["infraComponents"]["dhcp"]["leaseTime"] = json!("2h");
    let admission = world(localnet(json!({"subnets": "192.168.100.0/24"}))).update(&stored, &edited);
    assert_warned(&admission, "networkAttachmentDefinition", "`subnets`");
}
