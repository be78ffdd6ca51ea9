//! What becomes of a wrong annotation, and of one whose author lacks a right.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tombolo_lab::api::{self, text};
use tombolo_lab::{Cmd, HostedCluster, Lab, Namespace, Publishing};

use crate::admission_scene::{assert_says, grant};
use crate::hypershift_scene::{SHARED, attaching, provisioning, shared_infra};

const OURS: &str = "hostedcluster.densityops.com";

fn provisioning_with(key: &str, value: &str) -> Value {
    let mut annotations = provisioning();
    annotations[key] = json!(value);
    annotations
}

fn wait_for_warning(home: &Namespace, cluster: &HostedCluster, reason: &str, part: &str) -> Result<()> {
    let about = format!("involvedObject.kind=HostedCluster,involvedObject.name={},type=Warning", cluster.name);
    home.wait_for(&format!("an Event {reason} that says {part}"), || {
        let events = api::list(&format!("/api/v1/namespaces/{home}/events?fieldSelector={about}"))?;
        let is_it = |event: &&Value| event["reason"] == reason && text(event, "/message").contains(part);
        events.iter().find(is_it).map(drop).with_context(|| format!("there are {events:?}"))
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_wrong_annotation_gives_an_event_that_names_it() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let home = lab.namespace("events")?;
    let cluster = |name| HostedCluster::new(&home, name, Publishing::Route);

    let typo = cluster("typo");
    let applied = home.applying(typo.manifest(&provisioning_with("cidr", "192.168.100.0/33"))).output()?;
    assert!(applied.success(), "{applied}");
    assert_says(&applied.stderr, &["Warning", &format!("{OURS}/cidr")]);
    wait_for_warning(&home, &typo, "InvalidAnnotation", &format!("{OURS}/cidr"))?;
    assert!(home.infra("typo").is_err());
    typo.annotate(&provisioning())?;
    home.wait_for("the corrected cluster's Infra", || home.infra("typo"))?;

    let partial = cluster("partial");
    partial.create(&json!({"cidr": "192.168.100.0/24", "network-attachment": "other"}))?;
    wait_for_warning(&home, &partial, "InvalidAnnotation", &format!("{OURS}/gateway"))?;

    let lost = cluster("lost");
    lost.create(&json!({"infra": "absent"}))?;
    wait_for_warning(&home, &lost, "InfraNotFound", "absent")?;

    home.apply(crate::admission_scene::infra("taken", "by-hand", json!({"dhcp": {}})))?;
    let taken = cluster("taken");
    taken.create(&provisioning_with("network-attachment", "another"))?;
    wait_for_warning(&home, &taken, "NameTaken", "taken")?;
    assert_eq!(home.infra("taken")?["spec"]["networkConfig"]["networkAttachmentDefinition"], "by-hand");
    Ok(())
}

/// A user, named after their namespace, who at first may write HostedClusters there and nothing else.
struct Author(Namespace);

impl Author {
    fn new(lab: &Lab) -> Result<Self> {
        let home = lab.namespace("author")?;
        grant(&home, home.name(), &["get", "create", "patch"], "hypershift.openshift.io", "hostedclusters")?;
        let author = Self(home);
        author.comes_to_be_allowed(&author.cluster("plain"), &json!({}))?;
        Ok(author)
    }

    fn cluster(&self, name: &str) -> HostedCluster {
        HostedCluster::new(&self.0, name, Publishing::Route)
    }

    fn tries(&self, cluster: &HostedCluster, annotations: &Value) -> Cmd {
        self.0.applying(cluster.manifest(annotations)).args(["--as", self.0.name(), "--dry-run=server"])
    }

    #[track_caller]
    fn is_refused(&self, cluster: &HostedCluster, annotations: &Value, annotation: &str, right: &[&str]) {
        let refusal = self.0.wait_for("the webhook to refuse", || self.tries(cluster, annotations).refused()).unwrap();
        assert_says(&refusal, &[&format!("metadata.annotations[{OURS}/{annotation}]: Forbidden")]);
        assert_says(&refusal, right);
    }

    fn comes_to_be_allowed(&self, cluster: &HostedCluster, annotations: &Value) -> Result<()> {
        self.0.wait_for("the right to hold", || self.tries(cluster, annotations).run()).map(drop)
    }
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn provisioning_needs_the_rights_that_the_infra_would() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (author, other) = (Author::new(&lab)?, lab.namespace("neighbour")?);
    let (home, user, cluster) = (&author.0, author.0.name(), author.cluster("a"));
    author.is_refused(&cluster, &provisioning(), "cidr", &["may not create Infra"]);
    grant(home, user, &["create"], OURS, "infras")?;
    author.comes_to_be_allowed(&cluster, &provisioning())?;

    let borrowed = provisioning_with("network-attachment", &format!("{other}/vlan"));
    author.is_refused(&cluster, &borrowed, "network-attachment", &["the verb \"use\""]);
    author.is_refused(&cluster, &provisioning_with("dns-servers", "127.0.0.1"), "dns-servers", &["use-external"]);
    grant(&other, user, &["use"], "k8s.cni.cncf.io", "network-attachment-definitions")?;
    author.comes_to_be_allowed(&cluster, &borrowed)?;

    let existing = Namespace::create(&cluster.control_plane_namespace(), "restricted")?;
    author.is_refused(&cluster, &provisioning(), "cidr", &["pods/portforward"]);
    grant(&existing, user, &["create"], "", "pods/portforward")?;
    author.comes_to_be_allowed(&cluster, &provisioning())?;

    cluster.create(&provisioning())?;
    author.is_refused(&cluster, &provisioning_with("gateway", "192.168.100.9"), "cidr", &["may not patch Infra"]);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn attaching_needs_the_right_to_change_that_infra() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let (author, other) = (Author::new(&lab)?, lab.namespace("neighbour")?);
    let (user, cluster) = (author.0.name(), author.cluster("a"));
    other.apply(shared_infra(json!({})))?;
    author.is_refused(&cluster, &attaching(), "infra", &["may not patch Infra"]);
    grant(&author.0, user, &["patch"], OURS, "infras")?;
    author.comes_to_be_allowed(&cluster, &attaching())?;

    let theirs = json!({"infra": format!("{other}/{SHARED}")});
    author.is_refused(&cluster, &theirs, "infra", &["may not patch Infra", other.name()]);
    grant(&other, user, &["patch"], OURS, "infras")?;
    author.comes_to_be_allowed(&cluster, &theirs)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_update_that_leaves_our_annotations_alone_is_not_checked() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let author = Author::new(&lab)?;
    let cluster = author.cluster("a");
    // The webhook warns of this annotation whenever it is called.
    cluster.create(&provisioning_with("cidr", "nonsense"))?;
    let patch = |patch: Value| {
        let command = ["patch", "hostedcluster", "a", "--type=merge", "--as", author.0.name()];
        author.0.kubectl(command).arg(format!("--patch={patch}"))
    };
    for change in [
        json!({"metadata": {"labels": {"team": "blue"}}}),
        json!({"metadata": {"annotations": {"hypershift.openshift.io/restart-date": "today"}}}),
        json!({"metadata": {"finalizers": ["hypershift.openshift.io/finalizer"]}}),
        json!({"spec": {"release": {"image": "registry.example.com/ocp-release:4.20.1"}}}),
    ] {
        let outcome = patch(change).output()?;
        assert!(outcome.success() && !outcome.stderr.contains(OURS), "{outcome}");
    }
    let ours = json!({"metadata": {"annotations": HostedCluster::annotations(&provisioning())}});
    assert_says(
        &patch(ours).refused()?,
        &[&format!("metadata.annotations[{OURS}/cidr]: Forbidden"), "may not create Infra"],
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_apps_address_and_a_dhcp_range_cannot_come_to_overlap_from_either_side() -> Result<()> {
    let lab = Lab::with_hypershift()?;
    let home = lab.namespace("apps")?;
    home.apply(shared_infra(json!({})))?;
    let cluster = HostedCluster::new(&home, "a", Publishing::Route);
    let at = |address| json!({"infra": SHARED, "apps-address": address});
    let inside = || home.applying(cluster.manifest(&at("192.168.100.200"))).arg("--dry-run=server").refused();
    assert_says(&home.wait_for("the Infra to be seen", inside)?, &["apps-address", "its Infra leases"]);

    cluster.create(&at("192.168.100.20"))?;
    let wider = shared_infra(json!({"rangeStart": "192.168.100.10", "rangeEnd": "192.168.100.254"}));
    let refusal =
        home.wait_for("the cluster to be seen", || home.applying(&wider).arg("--dry-run=server").refused())?;
    assert_says(&refusal, &["rangeStart", "takes in 192.168.100.20"]);
    Ok(())
}
