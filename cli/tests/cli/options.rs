//! Optional kinds in `validate` and `render`.

use crate::run::Folder;

fn config(spec: &str) -> String {
    format!(
        "apiVersion: networkaddonsoperator.network.kubevirt.io/v1\nkind: NetworkAddonsConfig\nmetadata: {{name: cluster}}\nspec:\n  {spec}\n"
    )
}

#[test]
fn validate_gives_the_line_of_a_mistake_and_does_not_skip_a_mistyped_kind() {
    let validate = |manifest: &str| Folder::new().pipe("validate -f -", manifest);
    validate(&config("ovs: {}")).says(0, "<stdin>:1: NetworkAddonsConfig cluster is valid");
    validate(&config("ovs:")).says(0, "<stdin>:5: warning: NetworkAddonsConfig cluster: spec.ovs: has no value");
    validate(&config("macvtap: {}")).says(1, "<stdin>:5: error: NetworkAddonsConfig cluster: spec.macvtap");
    validate(&config("ovs: {}").replace("AddonsConfig", "AddonConfig")).says(1, "must be NetworkAddonsConfig");
    validate(&config("ovs: {}").replace("/v1", "/v2")).says(1, "/v1 or networkaddonsoperator");
    validate(&[config("ovs: {}"), config("multus: {}")].join("---\n")).says(1, "also defined at <stdin>:1");
}

#[test]
fn render_carries_a_random_range_into_the_change_and_refuses_a_new_one() {
    let folder = Folder::new().with("old.yaml", config("kubeMacPool: {}"));
    let change = |spec: &str| folder.pipe("render -f - --previous old.yaml", &config(spec));
    assert_eq!(change("kubeMacPool: {}").says(0, "NetworkAddonsConfig cluster: no change").stdout, "");
    let added = change("{kubeMacPool: {}, ovs: {}}");
    assert!(added.says(0, "allowed").stdout.contains("+kind: DaemonSet") && !added.stdout.contains("RANGE_END"));
    change(r#"kubeMacPool: {rangeStart: "06:00:00:00:00:00", rangeEnd: "06:00:00:00:00:09"}"#).says(1, "unsafe");
}

#[test]
fn render_shows_a_placement_apis_new_configuration_and_refuses_another_database() {
    let placement = |spec: &str| {
        format!(
            "apiVersion: placement.openstack.org/v1beta1\nkind: PlacementAPI\nmetadata: {{name: a}}\nspec: {{secret: s, {spec}}}\n"
        )
    };
    let folder = Folder::new().with("old.yaml", placement("databaseInstance: one"));
    let change = |spec: &str| folder.pipe("render -f - --previous old.yaml", &placement(spec));
    assert_eq!(change("databaseInstance: one").says(0, "PlacementAPI default/a: no change").stdout, "");
    let tuned = change(r#"databaseInstance: one, customServiceConfig: "[DEFAULT]\ndebug = true""#);
    assert!(tuned.says(0, "allowed").stdout.contains("debug = true"));
    change("databaseInstance: two").says(1, "from instance one to instance two is unsafe");
}

fn overlay(name: &str, spec: &str) -> String {
    format!(
        "apiVersion: hostedcluster.densityops.com/v1alpha1\nkind: OverlayNetwork\nmetadata: {{name: {name}}}\nspec: {spec}\n"
    )
}

#[test]
fn the_charts_crd_of_overlay_networks_is_current() {
    let chart = include_str!("../../../charts/tombolo/files/overlay-network.yaml");
    assert!(Folder::new().run("crds overlay-network").stdout == chart, "see CONTRIBUTING.md");
}

#[test]
fn validate_finds_two_overlay_networks_with_one_vni() {
    let validate =
        |[a, b]: [&str; 2]| Folder::new().pipe("validate -f -", &[overlay("a", a), overlay("b", b)].join("---\n"));
    validate(["{}", "{vni: 7}"]).says(0, "OverlayNetwork default/b is valid");
    validate(["{vni: 7}", "{vni: 7}"]).says(1, "<stdin>:9: error: OverlayNetwork default/b: spec.vni");
}

#[test]
fn render_shows_an_overlay_networks_attachment_and_refuses_another_mtu() {
    let folder = Folder::new().with("old.yaml", overlay("a", "{mtu: 1400}"));
    assert!(folder.run("render -f old.yaml").stdout.contains("kind: NetworkAttachmentDefinition"));
    folder.pipe("render -f -", &overlay("a", "{}")).says(0, "the MTU is measured on the nodes");
    let change = |spec: &str| folder.pipe("render -f - --previous old.yaml", &overlay("a", spec));
    assert_eq!(change("{}").says(0, "OverlayNetwork default/a: no change").stdout, "");
    change("{mtu: 1300}").says(1, "changing it from 1400 to 1300 while it is in use is unsafe");
}

#[test]
fn an_overlay_network_among_the_inputs_is_an_infras_attachment() {
    let with_infra = |overlay_spec: &str| {
        let spec =
            "{networkConfig: {cidr: 192.168.100.0/24, networkAttachmentDefinition: a}, infraComponents: {dhcp: {}}}";
        overlay("vlan", spec).replace("OverlayNetwork", "Infra") + "---\n" + &overlay("a", overlay_spec)
    };
    let validated = Folder::new().pipe("validate -n team -f - -o json", &with_infra("{mtu: 1400}"));
    let all: serde_json::Value = serde_json::from_str(&validated.says(0, "Infra team/vlan is valid").stdout).unwrap();
    let network = &all["items"][0]["spec"]["networkConfig"];
    assert_eq!((&network["mtu"], &network["networkAttachmentNamespace"]), (&1400.into(), &"team".into()));

    let rendered = Folder::new().pipe("render -f -", &with_infra("{}"));
    assert!(!rendered.stderr.contains("not among the inputs"), "{}", rendered.stderr);
    assert_eq!(rendered.stdout.matches("ov:").count(), 3, "the overlay's attachment, the pod's and its probe's");
}
