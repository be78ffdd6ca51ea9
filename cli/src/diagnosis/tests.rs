//! The cases that are hard to bring about in the lab.

use serde_json::{Value, json};
use tombolo_api::{
    attachment::Attachment,
    dataplane::{Backend, CONFIG_KEY, PoolUse, Report},
    value::ObjectKey,
};

use crate::diagnosis::{
    State,
    evidence::{Backends, Evidence, Exchange, Subject},
    gather::FleetEvidence,
    judge, judge_fleet,
    print::{self, Palette},
};

const SERVICES: [(&str, u16); 4] = [
    ("kube-apiserver", 6443),
    ("oauth-openshift", 6443),
    ("ignition-server-proxy", 443),
    ("konnectivity-server", 8091),
];

fn address(service: &str) -> String {
    format!("10.96.0.{}", SERVICES.iter().position(|(name, _)| *name == service).unwrap() + 1)
}

fn healthy() -> Evidence {
    let spec = json!({
        "networkConfig": {"cidr": "10.1.0.0/24", "gateway": "10.1.0.1", "networkAttachmentDefinition": "vlan", "dnsServers": ["10.9.0.1", "10.9.0.2"]},
        "infraComponents": {"dhcp": {}, "dns": {"baseDomain": "example.com"}, "proxy": {"controlPlaneNamespace": "cp"}},
    });
    let metadata = json!({"name": "a", "namespace": "ns", "generation": 1});
    let mut infra = Subject::read(&json!({"metadata": metadata, "spec": spec, "status": {"observedGeneration": 1}}));
    set(&mut infra, "Ready", "True", "Serving");
    let locate = |key: &ObjectKey, port| Backend::Address(format!("{}:{port}", address(&key.name)).parse().unwrap());
    let config = json!(infra.served().unwrap().config(locate, None, 1)).to_string();
    let mut exchange = Exchange::read(Some(&json!({"data": {CONFIG_KEY: config}})), None);
    let (config_hash, pool) = (exchange.config.clone().unwrap().1, Some(PoolUse { size: 127, used: 3, leased: None }));
    exchange.reports.push(Report { pod_uid: "1".into(), active: true, config_hash, pool, ..Report::default() });
    let service = |(name, port): (&str, u16)| {
        let ports = json!([{"port": port, "targetPort": port, "protocol": "TCP"}]);
        json!({"metadata": {"name": name, "namespace": "cp"}, "spec": {"clusterIP": address(name), "clusterIPs": [address(name)], "ports": ports}})
    };
    let slice = |(name, _): (&str, u16)| json!({"metadata": {"labels": {"kubernetes.io/service-name": name}}, "ports": [{"name": ""}], "endpoints": [{}]});
    let backends =
        Backends { services: Ok(SERVICES.map(service).into()), endpoint_slices: Ok(SERVICES.map(slice).into()) };
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    Evidence {
        infra,
        controllers: Ok(vec![json!({"metadata": {"name": "c", "namespace": "op"}, "status": {"readyReplicas": 1}})]),
        attachment: Ok(Some(Attachment::read(ObjectKey::new("ns", "vlan"), &json!({})))),
        pods: Ok(vec![json!({"metadata": {"name": "a-dataplane-0", "namespace": "ns", "uid": "1"}, "status": ready})]),
        exchange: Ok(exchange),
        backends: [("cp".to_owned(), backends)].into(),
        refusals: Vec::new(),
    }
}

fn set(infra: &mut Subject, kind: &str, status: &str, reason: &str) {
    let message = "red \u{1b}[31m \u{9b}2J \u{202e} \r".repeat(9) + &"long".repeat(30);
    let condition = json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"});
    infra.status.conditions.get_or_insert_default().insert(0, serde_json::from_value(condition).unwrap());
}

fn report(evidence: &mut Evidence) -> &mut Report {
    &mut evidence.exchange.as_mut().unwrap().reports[0]
}

fn control_plane(evidence: &mut Evidence) -> &mut Backends {
    evidence.backends.get_mut("cp").unwrap()
}

fn api_service(evidence: &mut Evidence) -> &mut Value {
    &mut control_plane(evidence).services.as_mut().unwrap()[0]["spec"]
}

/// The state, link and reason of the cause.
fn cause(change: impl FnOnce(&mut Evidence)) -> String {
    let mut evidence = healthy();
    change(&mut evidence);
    let cause = judge(&evidence).cause;
    cause.map(|it| format!("{:?} {} {}", it.finding.state, it.name, it.finding.reason.unwrap())).unwrap_or_default()
}

#[test]
fn whatever_cannot_be_read_leaves_its_link_unknown() {
    fn denied<T>() -> Result<T, String> {
        Err("no right".to_owned())
    }
    assert_eq!(cause(|_| {}), "");
    assert_eq!(cause(|it| it.controllers = denied()), "Unknown controller Unreadable");
    assert_eq!(cause(|it| it.attachment = denied()), "Unknown attachment Unreadable");
    assert_eq!(cause(|it| it.pods = denied()), "Unknown pod Unreadable");
    assert_eq!(cause(|it| it.exchange = denied()), "Unknown addresses Unreadable");
    assert_eq!(cause(|it| control_plane(it).services = denied()), "Unknown routes Unreadable");
    assert_eq!(cause(|it| control_plane(it).endpoint_slices = denied()), "Unknown routes Unreadable");
    let told = cause(|it| {
        it.exchange = denied();
        set(&mut it.infra, "PoolAvailable", "False", "PoolExhausted");
    });
    assert_eq!(told, "Broken pool PoolExhausted");
}

#[test]
fn a_tenant_who_lacks_the_operators_rights_goes_by_the_conditions() {
    fn denied<T>() -> Result<T, String> {
        Err("you lack the right to list it".to_owned())
    }
    let as_tenant = |change: fn(&mut Subject)| {
        cause(|it| {
            (it.controllers, it.attachment) = (denied(), denied());
            *control_plane(it) = Backends { services: denied(), endpoint_slices: denied() };
            set(&mut it.infra, "BackendsResolved", "True", "Resolved");
            set(&mut it.infra, "BackendsReachable", "True", "NoFailures");
            change(&mut it.infra);
        })
    };
    assert_eq!(as_tenant(|_| {}), "");
    assert_eq!(as_tenant(|it| set(it, "BackendsReachable", "False", "BackendDown")), "Broken routes BackendDown");
    assert_eq!(as_tenant(|it| it.generation = Some(2)), "Broken controller NotObserved");
}

#[test]
fn each_finding_on_the_vlan_is_shown_and_an_empty_one_is_well() {
    for (name, status, reason, expected) in [
        ("AddressesUnique", "False", "AddressConflict", "Broken addresses AddressConflict"),
        ("AddressesUnique", "Unknown", "NotChecked", ""),
        ("DHCPExclusive", "False", "OtherDHCPServer", "Broken pool OtherDHCPServer"),
        ("DHCPExclusive", "False", "SharedWithOtherServer", "Warning pool SharedWithOtherServer"),
        ("NeighborsReachable", "False", "VMsNotHeard", "Broken attachment VMsNotHeard"),
        ("NeighborsReachable", "False", "NoOneHeard", ""),
        ("VMsAttached", "False", "VMsElsewhere", "Broken attachment VMsElsewhere"),
        ("MTUFits", "False", "MTUTooSmall", "Broken attachment MTUTooSmall"),
    ] {
        assert_eq!(cause(|it| set(&mut it.infra, name, status, reason)), expected);
    }
}

#[test]
fn a_controller_that_is_down_hides_no_other_cause() {
    let down = |evidence: &mut Evidence| evidence.controllers.as_mut().unwrap()[0]["status"] = json!({});
    let down_and = |change: fn(&mut Evidence)| cause(|it| (down(it), change(it)).1);
    assert_eq!(down_and(|_| {}), "Warning controller ControllerDown");
    assert_eq!(down_and(|it| it.infra.generation = Some(2)), "Broken controller ControllerDown");
    assert_eq!(down_and(|it| it.pods = Ok(Vec::new())), "Broken pod PodMissing");
    assert_eq!(down_and(|it| report(it).outages.pool_exhausted = true), "Broken pool PoolExhausted");
    assert_eq!(down_and(|it| api_service(it)["clusterIPs"][0] = "10.96.9.9".into()), "Broken routes RouteOutdated");
    assert_eq!(cause(|it| it.infra.generation = Some(2)), "Broken controller NotObserved");

    let mut evidence = healthy();
    down(&mut evidence);
    assert_eq!(judge(&evidence).stale, Some(true));
    let fleet = judge_fleet(&FleetEvidence {
        controllers: evidence.controllers,
        infras: vec![evidence.infra],
        refusals: Vec::new(),
    });
    assert_eq!((fleet.state, fleet.items[0].finding.reason.as_deref()), (State::Unknown, Some("Stale")));
}

#[test]
fn a_report_counts_only_from_a_pod_that_is_there_and_ready() {
    assert_eq!(cause(|it| report(it).pod_uid = "earlier".into()), "Broken addresses NoHolder");
    assert_eq!(cause(|it| it.pods.as_mut().unwrap()[0]["status"] = json!({})), "Broken pod PodNotReady");
}

#[test]
fn a_pair_with_two_holders_is_broken() {
    let with_peer = |active, ready: &str| {
        cause(|it| {
            let peer = Report { pod_uid: "2".into(), active, ..report(it).clone() };
            it.exchange.as_mut().unwrap().reports.push(peer);
            let metadata = json!({"name": "a-dataplane-1", "namespace": "ns", "uid": "2"});
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            it.pods.as_mut().unwrap().push(json!({"metadata": metadata, "status": status}));
        })
    };
    assert_eq!(with_peer(false, "True"), "");
    assert_eq!(with_peer(true, "False"), "Warning pod PodNotReady");
    assert_eq!(with_peer(true, "True"), "Broken addresses TwoHolders");
}

#[test]
fn one_dead_upstream_of_two_is_only_a_warning() {
    let dead = |count| ["10.9.0.1:53", "10.9.0.2:53"].iter().take(count).map(|it| it.parse().unwrap()).collect();
    assert_eq!(cause(|it| report(it).outages.upstreams = dead(1)), "Warning upstreams UpstreamDown");
    assert_eq!(cause(|it| report(it).outages.upstreams = dead(2)), "Broken upstreams AllUpstreamsDown");
}

#[test]
fn each_fault_of_a_service_has_its_own_reason() {
    let slice =
        |change: fn(&mut Value)| cause(|it| change(&mut control_plane(it).endpoint_slices.as_mut().unwrap()[0]));
    assert_eq!(cause(|it| api_service(it)["clusterIPs"] = json!(["None"])), "Broken routes NoClusterIP");
    assert_eq!(cause(|it| api_service(it)["ports"][0]["protocol"] = "UDP".into()), "Broken routes PortMissing");
    assert_eq!(slice(|it| it["endpoints"][0] = json!({"conditions": {"ready": false}})), "Broken routes NoEndpoints");
    assert_eq!(slice(|it| it["ports"][0]["name"] = "metrics".into()), "Broken routes NoEndpoints");
}

#[test]
fn no_reason_of_ready_goes_untold() {
    for (reason, link) in [("NotWatched", "controller"), ("UnsafeChange", "spec"), ("NameTaken", "pod"), ("New", "pod")]
    {
        assert_eq!(cause(|it| set(&mut it.infra, "Ready", "False", reason)), format!("Broken {link} {reason}"));
    }
}

#[test]
fn what_others_wrote_reaches_the_terminal_as_text_within_80_columns() {
    let mut evidence = healthy();
    set(&mut evidence.infra, "Ready", "False", "PodFailing");
    let text = print::diagnosis(&judge(&evidence), Palette { colour: false });
    assert!(text.contains(r"red \u{1b}[31m \u{9b}2J \u{202e} \u{d}"), "{text}");
    assert!(
        text.split('\n').all(|line| line.len() <= 80 && line.bytes().all(|it| matches!(it, b' '..=b'~'))),
        "{text}"
    );

    let coloured = print::diagnosis(&judge(&evidence), Palette { colour: true });
    let mut pieces = coloured.split('\x1b');
    let head = pieces.next().unwrap().to_owned();
    assert!(coloured != text && head + &String::from_iter(pieces.map(|it| it.split_once('m').unwrap().1)) == text);
}
