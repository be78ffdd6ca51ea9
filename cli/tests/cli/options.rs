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
