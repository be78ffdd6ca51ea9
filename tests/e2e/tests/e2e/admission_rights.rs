//! What a user with rights in only their own namespace may refer to.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{Lab, Namespace, api, kubectl};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::infra::{infra, with_network};
use crate::fixtures::rbac::{User, grant, make_tenant};

/// A user who may write Infras in their namespace, and nothing else.
fn new_tenant(lab: &Lab) -> Result<User> {
    let home = lab.namespace("tenant")?;
    make_tenant(&home, home.name())?;
    Ok(User { home })
}

#[track_caller]
fn assert_forbidden(tenant: &User, object: &Value, field: &str, right: &str) {
    assert_contains(
        &tenant.tries(object).refused().unwrap(),
        &[&format!("{field}: Forbidden: user \"{}\"", tenant.name()), right],
    );
}

fn proxy(fields: Value) -> Value {
    infra("a", "absent", json!({"proxy": fields}))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn another_namespaces_attachment_or_services_need_a_right_there() -> Result<()> {
    let lab = Lab::shared()?;
    let (tenant, other) = (new_tenant(&lab)?, lab.namespace("victim")?);
    let (home, user) = (&tenant.home, tenant.name());

    let borrowed = infra("a", &format!("{other}/vlan"), json!({"dhcp": {}}));
    assert_forbidden(&tenant, &borrowed, "networkAttachmentDefinition", "the verb \"use\"");
    tenant.tries(&infra("a", "default/shared", json!({"dhcp": {}}))).run()?;
    let exposed = proxy(json!({"controlPlaneNamespace": other.name()}));
    assert_forbidden(&tenant, &exposed, "controlPlaneNamespace", "pods/portforward");
    let route_to =
        |target: &str| proxy(json!({"controlPlaneNamespace": user, "routes": [{"port": 80, "target": target}]}));
    let routed = route_to(&format!("db.{other}.svc:80"));
    assert_forbidden(&tenant, &routed, "routes[0].target", "pods/portforward");
    tenant.tries(&route_to("db:80")).run()?;

    // What an admin wrote stays the tenant's to edit, but not to point elsewhere or take to another network.
    home.apply(&exposed)?;
    let mut edited = exposed.clone();
    edited["spec"]["infraComponents"]["dhcp"] = json!({});
    tenant.tries(&edited).run()?;
    assert_forbidden(
        &tenant,
        &proxy(json!({"controlPlaneNamespace": other.name(), "apiServerService": "etcd"})),
        "controlPlaneNamespace",
        "pods/portforward",
    );
    assert_forbidden(
        &tenant,
        &with_network(exposed, "networkAttachmentDefinition", "mine"),
        "controlPlaneNamespace",
        "pods/portforward",
    );

    grant(&other, user, &["use"], "k8s.cni.cncf.io", "network-attachment-definitions")?;
    grant(&other, user, &["create"], "", "pods/portforward")?;
    tenant.wait_until_allowed(&borrowed)?;
    tenant.wait_until_allowed(&routed)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_control_plane_is_the_tenants_own_only_if_it_points_back() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let tenant = new_tenant(&lab)?;
    let hosted = Namespace::create(&format!("{}-a", tenant.home), "restricted")?;
    let own = proxy(json!({}));
    assert_forbidden(&tenant, &own, "controlPlaneNamespace", "HostedControlPlane");

    let belongs_to = |namespace: &str| {
        let metadata =
            json!({"name": "a", "annotations": {"hypershift.openshift.io/cluster": format!("{namespace}/a")}});
        let plane = json!({"apiVersion": "hypershift.openshift.io/v1beta1", "kind": "HostedControlPlane", "metadata": metadata});
        let path = format!("/apis/hypershift.openshift.io/v1beta1/namespaces/{hosted}/hostedcontrolplanes/a");
        api::apply(&path, &plane)
    };
    belongs_to(&format!("{}-x", tenant.home))?;
    assert_forbidden(&tenant, &own, "controlPlaneNamespace", "HostedControlPlane");
    belongs_to(tenant.name())?;
    tenant.tries(&own).run().map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_outside_target_or_an_upstream_in_the_cluster_needs_use_external() -> Result<()> {
    let lab = Lab::shared()?;
    let tenant = new_tenant(&lab)?;
    let user = tenant.name();
    let route_to = |target| proxy(json!({"controlPlaneNamespace": user, "routes": [{"port": 80, "target": target}]}));
    let upstream =
        |address: &str| with_network(infra("a", "absent", json!({"dns": {}})), "dnsServers", json!([address]));
    for target in ["192.0.2.7:80", "registry.example:80"] {
        assert_forbidden(&tenant, &route_to(target), "routes[0].target", "use-external");
    }
    let (service, nodes) = (api::get("/api/v1/namespaces/default/services/kubernetes")?, api::list("/api/v1/nodes")?);
    for address in
        [api::text(&service, "/spec/clusterIP"), api::text(&nodes[0], "/status/addresses/0/address"), "127.0.0.1"]
    {
        assert_forbidden(&tenant, &upstream(address), "dnsServers[0]", "use-external");
    }
    tenant.tries(&upstream("192.0.2.53")).run()?;

    let rules =
        json!([{"apiGroups": ["hostedcluster.densityops.com"], "resources": ["infras"], "verbs": ["use-external"]}]);
    api::create(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        &json!({"metadata": {"name": user}, "rules": rules}),
    )?;
    kubectl(["create", "clusterrolebinding", user, "--clusterrole", user, "--user", user]).run()?;
    tenant.wait_until_allowed(&route_to("192.0.2.7:80"))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_conflict_on_one_link_names_the_other_infra_only_to_those_who_may_read_it() -> Result<()> {
    let lab = Lab::shared()?;
    let (tenant, other, vlan) = (new_tenant(&lab)?, lab.namespace("holder")?, lab.vlan()?);
    other.attachment("theirs", &vlan.bridge())?;
    other.apply(infra("first", "theirs", json!({"dhcp": {}})))?;
    tenant.home.attachment("mine", &vlan.macvlan())?;
    tenant.home.attachment("tagged", &json!({"type": "bridge", "bridge": vlan.name(), "vlan": 7}))?;

    let second = infra("second", "mine", json!({"dhcp": {}}));
    let refusal = tenant.home.wait_for("the conflict to be seen", || tenant.tries(&second).refused())?;
    assert_contains(
        &refusal,
        &["spec.infraComponents.dhcp.enabled", "conflicts with another Infra", "already serves DHCP"],
    );
    ensure!(!refusal.contains(other.name()) && !refusal.contains("first"), "{refusal}");
    let as_admin = |object| {
        tenant
            .home
            .wait_for("both replicas to see it", || tenant.home.applying(&object).arg("--dry-run=server").refused())
    };
    assert_contains(&as_admin(second)?, &[&format!("conflicts with Infra {other}/first")]);
    let in_their_range = infra("second", "mine", json!({"dns": {"serverIP": "192.168.100.200"}}));
    assert_contains(&as_admin(in_their_range)?, &["dns.serverIP", "leases 192.168.100.128-192.168.100.254"]);
    tenant.tries(&infra("second", "tagged", json!({"dhcp": {}}))).run().map(drop)
}
