//! Objects that the webhook never saw.

use anyhow::Result;
use serde_json::{Value, json};
use tombolo_lab::api::text;
use tombolo_lab::{HostedCluster, Lab, Publishing, Site, Vlan, api, poll};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::denial::suggested_command;
use crate::fixtures::events::wait_for_event;
use crate::fixtures::hypershift::{provisioning_on, wait_for_cluster_status};
use crate::fixtures::infra::{infra, infras, with_network};
use crate::fixtures::webhooks::{Bypass, replace_field};

const LEASE_TIME_TYPE: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/infraComponents/properties/dhcp/properties/leaseTime/type";

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn bad_stored_infras_are_reported_disturb_no_other_and_can_be_fixed_or_deleted() -> Result<()> {
    let lab = Lab::exclusive()?;
    let site = Site::new(&lab, "bypass")?;
    let namespace = &site.namespace;
    let store =
        |object: &Value| namespace.wait_for("the object to be stored", || api::create(&infras(namespace), object));
    let lease_time_is = |kind| replace_field("crd/infras.hostedcluster.densityops.com", LEASE_TIME_TYPE, json!(kind));

    let bypass = Bypass::begin(namespace)?;
    lease_time_is("integer")?;
    let numeric = |name| infra(name, "absent", json!({"dhcp": {"leaseTime": 3600}}));
    let mut held = numeric("held");
    held["metadata"]["finalizers"] = json!(["hostedcluster.densityops.com/cleanup"]);
    store(&held)?;
    store(&numeric("undecodable"))?;
    lease_time_is("string")?;
    store(&with_network(infra("everywhere", "absent", json!({"dhcp": {}})), "cidr", "0.0.0.0/0"))?;
    let unchecked = infra(Site::INFRA, Site::ATTACHMENT, json!({"dhcp": {}, "dns": {}, "proxy": {}}));
    assert_eq!(store(&unchecked)?["spec"], unchecked["spec"], "the webhook must be out of the way");

    assert_contains(&namespace.wait_not_ready("everywhere", "InvalidSpec")?, &["spec.networkConfig.cidr", "overlaps"]);
    assert_contains(&namespace.wait_not_ready("undecodable", "InvalidSpec")?, &["dhcp.leaseTime", "must be a string"]);
    let served = namespace.wait_ready(Site::INFRA)?;
    assert_eq!(text(&served, "/status/applied/infraComponents/proxy/serverIP"), "192.168.100.4");

    // An unsafe or invalid edit is not applied, and what runs goes on running.
    let pod = site.dataplane(0).uid()?;
    let gateway =
        |address| namespace.patch_infra(Site::INFRA, &json!({"spec": {"networkConfig": {"gateway": address}}}));
    gateway("10.0.0.1")?;
    assert_contains(&namespace.wait_not_ready(Site::INFRA, "InvalidSpec")?, &["gateway", "outside the CIDR"]);
    gateway("192.168.100.9")?;
    let refusal = namespace.wait_not_ready(Site::INFRA, "UnsafeChange")?;
    let router = || Ok::<_, anyhow::Error>(site.vlan.vm()?.udhcpc()?.routers[0].to_string());
    assert_eq!(router()?, "192.168.100.1");
    bypass.end(namespace)?;
    namespace.kubectl(["annotate", "infra", Site::INFRA]).args(refusal.split_whitespace().last()).run()?;
    namespace.wait_ready(Site::INFRA)?;
    assert_eq!((router()?.as_str(), site.dataplane(0).uid()?), ("192.168.100.9", pod));

    let fix = json!({"spec": {"infraComponents": {"dhcp": {"leaseTime": "1h"}}}});
    namespace.wait_for("the object to be fixed", || namespace.patch_infra("undecodable", &fix))?;
    namespace.wait_not_ready("undecodable", "AttachmentNotFound")?;
    namespace.kubectl(["label", "infra", "everywhere", "held", "still=editable"]).run()?;
    namespace.kubectl(["delete", "infra", "everywhere", "held"]).run().map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn references_and_annotations_that_nobody_was_asked_about_wait_for_approval() -> Result<()> {
    drop(Lab::with_hypershift()?);
    let lab = Lab::exclusive()?;
    let (site, other) = (Site::with(&lab, lab.namespace("unchecked")?, Vlan::bridge)?, lab.namespace("victim")?);
    let home = &site.namespace;
    let cluster = |name| HostedCluster::new(home, name, Publishing::Route);
    let (joining, provisioning) = (cluster("joining"), cluster("provisioning"));
    let elsewhere = |name, components| infra(name, &format!("{home}/absent"), components);

    let bypass = Bypass::begin(home)?;
    let mut forged = site.infra();
    forged["metadata"]["annotations"] = json!({"hostedcluster.densityops.com/approve": "1"});
    home.apply(forged)?;
    let blocked = [
        (infra("borrows", &format!("{other}/vlan"), json!({"dhcp": {}})), format!("attachment {other}/vlan")),
        (
            elsewhere("leaves", json!({"proxy": {"routes": [{"port": 80, "target": "192.0.2.7:80"}]}})),
            "target 192.0.2.7:80".into(),
        ),
        (
            with_network(elsewhere("asks", json!({"dns": {}})), "dnsServers", json!(["127.0.0.1"])),
            "upstream 127.0.0.1".into(),
        ),
        (with_network(elsewhere("leaks", json!({"dhcp": {}})), "allowUnisolated", true), "allowUnisolated".into()),
    ];
    blocked.iter().try_for_each(|(object, _)| home.apply(object).map(drop))?;
    joining.create(&json!({"infra": Site::INFRA}))?;
    provisioning.create(&provisioning_on("own"))?;
    bypass.end(home)?;

    for (object, reference) in &blocked {
        let name = text(object, "/metadata/name");
        let message = home.wait_not_ready(name, "RefNotPermitted")?;
        assert_contains(&message, &[reference]);
        suggested_command(&message)?.run()?;
        home.wait_not_ready(name, "AttachmentNotFound")?;
        home.kubectl(["delete", "infra", name]).run()?;
    }

    let withheld = home.wait_condition(Site::INFRA, "BackendsResolved", "False", Some("RefNotPermitted"))?;
    home.wait_ready(Site::INFRA)?;
    let vm = site.vlan.vm()?;
    vm.udhcpc()?;
    let oauth = || vm.curl([format!("https://{}/", tombolo_lab::layout::hosted_name("oauth"))]);
    oauth().refused()?;
    suggested_command(text(&withheld, "/message"))?.run()?;
    poll("the approved control plane", || oauth().run())?;

    let line = wait_for_cluster_status(home, Site::INFRA, &joining, json!({"reason": "RefNotPermitted", "names": []}))?;
    suggested_command(text(&line, "/message"))?.run()?;
    wait_for_cluster_status(home, Site::INFRA, &joining, json!({"reason": "BackendUnavailable"}))?;

    let about = "involvedObject.name=provisioning,reason=RefNotPermitted";
    let message = wait_for_event(home, about, "")?;
    assert!(home.infra("provisioning").is_err());
    suggested_command(&message)?.run()?;
    poll("the approved cluster's Infra", || home.infra("provisioning")).map(drop)
}
