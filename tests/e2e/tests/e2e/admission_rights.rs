//! What a user with rights in only their own namespace may refer to.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{Lab, Namespace, api, kubectl};

use crate::admission_scene::{assert_says, grant, infra, make_tenant, with_network};

/// The user is named after their namespace.
struct Tenant(Namespace);

impl Tenant {
    fn new(lab: &Lab) -> Result<Self> {
        let home = lab.namespace("tenant")?;
        make_tenant(&home, home.name())?;
        Ok(Self(home))
    }

    fn tries(&self, object: &Value) -> tombolo_lab::Cmd {
        self.0.applying(object).args(["--as", self.0.name(), "--dry-run=server"])
    }

    #[track_caller]
    fn is_refused(&self, object: &Value, field: &str, right: &str) {
        assert_says(
            &self.tries(object).refused().unwrap(),
            &[&format!("{field}: Forbidden: user \"{}\"", self.0), right],
        );
    }

    fn comes_to_be_allowed(&self, object: &Value) -> Result<()> {
        self.0.wait_for("the right to hold", || self.tries(object).run()).map(drop)
    }
}

fn proxy(fields: Value) -> Value {
    infra("a", "absent", json!({"proxy": fields}))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn another_namespaces_attachment_or_services_need_a_right_there() -> Result<()> {
    let lab = Lab::shared()?;
    let (tenant, other) = (Tenant::new(&lab)?, lab.namespace("victim")?);
    let (home, user) = (&tenant.0, tenant.0.name());

    let borrowed = infra("a", &format!("{other}/vlan"), json!({"dhcp": {}}));
    tenant.is_refused(&borrowed, "networkAttachmentDefinition", "the verb \"use\"");
    tenant.tries(&infra("a", "default/shared", json!({"dhcp": {}}))).run()?;
    let exposed = proxy(json!({"controlPlaneNamespace": other.name()}));
    tenant.is_refused(&exposed, "controlPlaneNamespace", "pods/portforward");
    let route_to =
        |target: &str| proxy(json!({"controlPlaneNamespace": user, "routes": [{"port": 80, "target": target}]}));
    let routed = route_to(&format!("db.{other}.svc:80"));
    tenant.is_refused(&routed, "routes[0].target", "pods/portforward");
    tenant.tries(&route_to("db:80")).run()?;

    // What an admin wrote stays the tenant's to edit, but not to point elsewhere or take to another network.
    home.apply(&exposed)?;
    let mut edited = exposed.clone();
    edited["spec"]["infraComponents"]["dhcp"] = json!({});
    tenant.tries(&edited).run()?;
    tenant.is_refused(
        &proxy(json!({"controlPlaneNamespace": other.name(), "apiServerService": "etcd"})),
        "controlPlaneNamespace",
        "pods/portforward",
    );
    tenant.is_refused(
        &with_network(exposed, "networkAttachmentDefinition", "mine"),
        "controlPlaneNamespace",
        "pods/portforward",
    );

    grant(&other, user, &["use"], "k8s.cni.cncf.io", "network-attachment-definitions")?;
    grant(&other, user, &["create"], "", "pods/portforward")?;
    tenant.comes_to_be_allowed(&borrowed)?;
    tenant.comes_to_be_allowed(&routed)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_control_plane_is_the_tenants_own_only_if_it_points_back() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let tenant = Tenant::new(&lab)?;
    let hosted = Namespace::create(&format!("{}-a", tenant.0), "restricted")?;
    let own = proxy(json!({}));
    tenant.is_refused(&own, "controlPlaneNamespace", "HostedControlPlane");

    let belongs_to = |namespace: &str| {
        let metadata =
            json!({"name": "a", "annotations": {"hypershift.openshift.io/cluster": format!("{namespace}/a")}});
        let plane = json!({"apiVersion": "hypershift.openshift.io/v1beta1", "kind": "HostedControlPlane", "metadata": metadata});
        let path = format!("/apis/hypershift.openshift.io/v1beta1/namespaces/{hosted}/hostedcontrolplanes/a");
        api::apply(&path, &plane)
    };
    belongs_to(&format!("{}-x", tenant.0))?;
    tenant.is_refused(&own, "controlPlaneNamespace", "HostedControlPlane");
    belongs_to(tenant.0.name())?;
    tenant.tries(&own).run().map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_outside_target_or_an_upstream_in_the_cluster_needs_use_external() -> Result<()> {
    let lab = Lab::shared()?;
    let tenant = Tenant::new(&lab)?;
    let user = tenant.0.name();
    let route_to = |target| proxy(json!({"controlPlaneNamespace": user, "routes": [{"port": 80, "target": target}]}));
    let upstream =
        |address: &str| with_network(infra("a", "absent", json!({"dns": {}})), "dnsServers", json!([address]));
    for target in ["192.0.2.7:80", "registry.example:80"] {
        tenant.is_refused(&route_to(target), "routes[0].target", "use-external");
    }
    let (service, nodes) = (api::get("/api/v1/namespaces/default/services/kubernetes")?, api::list("/api/v1/nodes")?);
    for address in
        [api::text(&service, "/spec/clusterIP"), api::text(&nodes[0], "/status/addresses/0/address"), "127.0.0.1"]
    {
        tenant.is_refused(&upstream(address), "dnsServers[0]", "use-external");
    }
    tenant.tries(&upstream("192.0.2.53")).run()?;

    let rules =
        json!([{"apiGroups": ["hostedcluster.densityops.com"], "resources": ["infras"], "verbs": ["use-external"]}]);
    api::create(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        &json!({"metadata": {"name": user}, "rules": rules}),
    )?;
    kubectl(["create", "clusterrolebinding", user, "--clusterrole", user, "--user", user]).run()?;
    tenant.comes_to_be_allowed(&route_to("192.0.2.7:80"))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_conflict_on_one_link_names_the_other_infra_only_to_those_who_may_read_it() -> Result<()> {
    let lab = Lab::shared()?;
    let (tenant, other, vlan) = (Tenant::new(&lab)?, lab.namespace("holder")?, lab.vlan()?);
    other.attachment("theirs", &vlan.bridge())?;
    other.apply(infra("first", "theirs", json!({"dhcp": {}})))?;
    tenant.0.attachment("mine", &vlan.macvlan())?;
    tenant.0.attachment("tagged", &json!({"type": "bridge", "bridge": vlan.name(), "vlan": 7}))?;

    let second = infra("second", "mine", json!({"dhcp": {}}));
    let refusal = tenant.0.wait_for("the conflict to be seen", || tenant.tries(&second).refused())?;
    assert_says(
        &refusal,
        &["spec.infraComponents.dhcp.enabled", "conflicts with another Infra", "already serves DHCP"],
    );
    ensure!(!refusal.contains(other.name()) && !refusal.contains("first"), "{refusal}");
    let as_admin = |object| {
        tenant.0.wait_for("both replicas to see it", || tenant.0.applying(&object).arg("--dry-run=server").refused())
    };
    assert_says(&as_admin(second)?, &[&format!("conflicts with Infra {other}/first")]);
    let in_their_range = infra("second", "mine", json!({"dns": {"serverIP": "192.168.100.200"}}));
    assert_says(&as_admin(in_their_range)?, &["dns.serverIP", "leases 192.168.100.128-192.168.100.254"]);
    tenant.tries(&infra("second", "tagged", json!({"dhcp": {}}))).run().map(drop)
}
