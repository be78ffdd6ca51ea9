//! The cases that are hard to bring about in the lab.

use k8s_openapi::api::{core::v1::ServiceSpec, discovery::v1::EndpointSlice};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tombolo_api::{
    attachment::Attachment,
    dataplane::{Backend, CONFIG_KEY, PoolUse, Report},
    value::ObjectKey,
};

use super::{
    checks::diagnose,
    finding::State,
    overview::summarize,
    print,
    state::{Backends, DataPlane, Observed, ObservedInfra, ObservedList},
    text::Palette,
};
use crate::reader::{ReadError, ReadResult};

const SERVICES: [(&str, u16); 4] = [
    ("kube-apiserver", 6443),
    ("oauth-openshift", 6443),
    ("ignition-server-proxy", 443),
    ("konnectivity-server", 8091),
];

fn typed<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).unwrap()
}

fn address(service: &str) -> String {
    format!("10.96.0.{}", SERVICES.iter().position(|(name, _)| *name == service).unwrap() + 1)
}

fn healthy() -> Observed {
    let spec = json!({
        "networkConfig": {"cidr": "10.1.0.0/24", "gateway": "10.1.0.1", "networkAttachmentDefinition": "vlan", "dnsServers": ["10.9.0.1", "10.9.0.2"],
            "ipv6": {"cidr": "fd00::/64"}},
        "infraComponents": {"dhcp": {}, "dns": {"baseDomain": "example.com"}, "proxy": {"controlPlaneNamespace": "cp"}},
    });
    let metadata = json!({"name": "a", "namespace": "ns", "generation": 1});
    let mut infra = ObservedInfra::read(
        &json!({"metadata": metadata, "spec": spec, "status": {"observedGeneration": 1, "poolIPv6": {"size": 10_000, "used": 2}}}),
    );
    set(&mut infra, "Ready", "True", "Serving");
    let locate = |key: &ObjectKey, port| Backend::Address(format!("{}:{port}", address(&key.name)).parse().unwrap());
    let config = json!(infra.served().unwrap().config(locate, None, Default::default())).to_string();
    let mut data_plane = DataPlane::read(Some(typed(json!({"data": {CONFIG_KEY: config}}))), None);
    let (config_hash, pool) =
        (data_plane.config.clone().unwrap().1, Some(PoolUse { size: 127, used: 3, leased: None }));
    let pool_ipv6 = Some(PoolUse { size: 500, used: 2, leased: None });
    data_plane.reports.push(Report {
        pod_uid: "1".into(),
        active: true,
        config_hash,
        pool,
        pool_ipv6,
        ..Report::default()
    });
    let service = |(name, port): (&str, u16)| {
        let ports = json!([{"port": port, "targetPort": port, "protocol": "TCP"}]);
        json!({"metadata": {"name": name, "namespace": "cp"}, "spec": {"clusterIP": address(name), "clusterIPs": [address(name)], "ports": ports}})
    };
    let slice = |(name, _): (&str, u16)| json!({"metadata": {"labels": {"kubernetes.io/service-name": name}}, "ports": [{"name": ""}], "endpoints": [{}]});
    let backends = Backends {
        services: Ok(SERVICES.map(service).map(typed).into()),
        endpoint_slices: Ok(SERVICES.map(slice).map(typed).into()),
    };
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    Observed {
        infra,
        controllers: Ok(vec![typed(
            json!({"metadata": {"name": "c", "namespace": "op"}, "status": {"readyReplicas": 1}}),
        )]),
        attachment: Ok(Some(Attachment::read(ObjectKey::new("ns", "vlan"), &json!({})))),
        pods: Ok(vec![typed(
            json!({"metadata": {"name": "a-dataplane-0", "namespace": "ns", "uid": "1"}, "status": ready}),
        )]),
        data_plane: Ok(data_plane),
        backends: [("cp".to_owned(), backends)].into(),
        rejections: Vec::new(),
    }
}

fn set(infra: &mut ObservedInfra, kind: &str, status: &str, reason: &str) {
    let message = "red \u{1b}[31m \u{9b}2J \u{202e} \r".repeat(9) + &"long".repeat(30);
    let condition = json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"});
    infra.status.conditions.get_or_insert_default().insert(0, typed(condition));
}

fn report(observed: &mut Observed) -> &mut Report {
    &mut observed.data_plane.as_mut().unwrap().reports[0]
}

fn control_plane(observed: &mut Observed) -> &mut Backends {
    observed.backends.get_mut("cp").unwrap()
}

fn api_service(observed: &mut Observed) -> &mut ServiceSpec {
    control_plane(observed).services.as_mut().unwrap()[0].spec.as_mut().unwrap()
}

/// The state, link and reason of the cause.
fn cause(change: impl FnOnce(&mut Observed)) -> String {
    let mut observed = healthy();
    change(&mut observed);
    let cause = diagnose(&observed).cause;
    cause.map(|it| format!("{:?} {} {}", it.finding.state, it.name, it.finding.reason.unwrap())).unwrap_or_default()
}

#[test]
fn whatever_cannot_be_read_leaves_its_link_unknown() {
    fn denied<T>() -> ReadResult<T> {
        Err(ReadError::Failed("no right".to_owned()))
    }
    assert_eq!(cause(|_| {}), "");
    assert_eq!(cause(|it| it.controllers = denied()), "Unknown controller Unreadable");
    assert_eq!(cause(|it| it.attachment = denied()), "Unknown attachment Unreadable");
    assert_eq!(cause(|it| it.pods = denied()), "Unknown pod Unreadable");
    assert_eq!(cause(|it| it.data_plane = denied()), "Unknown addresses Unreadable");
    assert_eq!(cause(|it| control_plane(it).services = denied()), "Unknown routes Unreadable");
    assert_eq!(cause(|it| control_plane(it).endpoint_slices = denied()), "Unknown routes Unreadable");
    let told = cause(|it| {
        it.data_plane = denied();
        set(&mut it.infra, "PoolAvailable", "False", "PoolExhausted");
    });
    assert_eq!(told, "Broken pool PoolExhausted");
}

#[test]
fn a_tenant_who_lacks_the_operators_rights_goes_by_the_conditions() {
    fn denied<T>() -> ReadResult<T> {
        Err(ReadError::Forbidden("list it".to_owned()))
    }
    let as_tenant = |change: fn(&mut ObservedInfra)| {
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
        ("Isolated", "Unknown", "NotChecked", ""),
        ("DHCPExclusive", "False", "OtherDHCPServer", "Broken pool OtherDHCPServer"),
        ("DHCPExclusive", "False", "SharedWithOtherServer", "Warning pool SharedWithOtherServer"),
        ("NeighborsReachable", "False", "VMsNotHeard", "Broken attachment VMsNotHeard"),
        ("NeighborsReachable", "False", "NoOneHeard", ""),
        ("UpToDate", "False", "RolloutHeld", ""),
        ("UpToDate", "False", "RolloutFailed", "Warning pod RolloutFailed"),
        ("Paused", "True", "Annotated", "Warning controller Annotated"),
        ("VMsAttached", "False", "VMsElsewhere", "Broken attachment VMsElsewhere"),
        ("MTUFits", "False", "MTUTooSmall", "Broken attachment MTUTooSmall"),
        ("RouterAdvertised", "False", "NoAdvertisements", "Warning attachment NoAdvertisements"),
        ("RouterAdvertised", "Unknown", "NotHeardYet", ""),
    ] {
        assert_eq!(cause(|it| set(&mut it.infra, name, status, reason)), expected);
    }
}

#[test]
fn a_controller_that_is_down_hides_no_other_cause() {
    let down = |observed: &mut Observed| observed.controllers.as_mut().unwrap()[0].status = None;
    let down_and = |change: fn(&mut Observed)| cause(|it| (down(it), change(it)).1);
    assert_eq!(down_and(|_| {}), "Warning controller ControllerDown");
    assert_eq!(down_and(|it| it.infra.generation = Some(2)), "Broken controller ControllerDown");
    assert_eq!(down_and(|it| it.pods = Ok(Vec::new())), "Broken pod PodMissing");
    assert_eq!(down_and(|it| report(it).outages.pool_exhausted = true), "Broken pool PoolExhausted");
    assert_eq!(
        down_and(|it| api_service(it).cluster_ips = Some(vec!["10.96.9.9".into()])),
        "Broken routes RouteOutdated"
    );
    assert_eq!(cause(|it| it.infra.generation = Some(2)), "Broken controller NotObserved");

    let mut observed = healthy();
    down(&mut observed);
    assert_eq!(diagnose(&observed).stale, Some(true));
    let overview = summarize(&ObservedList {
        controllers: observed.controllers,
        infras: vec![observed.infra],
        rejections: Vec::new(),
    });
    assert_eq!((overview.state, overview.items[0].finding.reason.as_deref()), (State::Unknown, Some("Stale")));
}

#[test]
fn a_full_ipv6_ledger_is_broken_only_while_no_controller_can_grow_it() {
    let full = |size, is_down: bool| {
        cause(|it| {
            report(it).pool_ipv6 = Some(PoolUse { size, used: size, leased: None });
            report(it).outages.pool_exhausted_ipv6 = true;
            it.controllers.as_mut().unwrap()[0].status.take_if(|_| is_down);
        })
    };
    assert_eq!(
        [full(500, false), full(500, true), full(10_000, false)],
        ["Warning pool LedgerFull", "Broken pool LedgerFull", "Broken pool PoolExhausted"]
    );
}

#[test]
fn a_dual_stack_service_counts_each_pod_once() {
    let mut observed = healthy();
    let slices = control_plane(&mut observed).endpoint_slices.as_mut().unwrap();
    slices.push(EndpointSlice { address_type: "IPv6".into(), ..slices[0].clone() });
    assert_eq!(diagnose(&observed).links.last().unwrap().finding.message, "cp/kube-apiserver:6443, 1 endpoint");
}

#[test]
fn a_report_counts_only_from_a_pod_that_is_there_and_ready() {
    assert_eq!(cause(|it| report(it).pod_uid = "earlier".into()), "Broken addresses NoHolder");
    assert_eq!(cause(|it| it.pods.as_mut().unwrap()[0].status = None), "Broken pod PodNotReady");
}

#[test]
fn a_pair_with_two_active_pods_is_broken() {
    let with_peer = |active, ready: &str| {
        cause(|it| {
            let peer = Report { pod_uid: "2".into(), active, ..report(it).clone() };
            it.data_plane.as_mut().unwrap().reports.push(peer);
            let metadata = json!({"name": "a-dataplane-1", "namespace": "ns", "uid": "2"});
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            it.pods.as_mut().unwrap().push(typed(json!({"metadata": metadata, "status": status})));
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
    let slice = |change: fn(&mut EndpointSlice)| {
        cause(|it| change(&mut control_plane(it).endpoint_slices.as_mut().unwrap()[0]))
    };
    assert_eq!(cause(|it| api_service(it).cluster_ips = Some(vec!["None".into()])), "Broken routes NoClusterIP");
    assert_eq!(
        cause(|it| api_service(it).ports.as_mut().unwrap()[0].protocol = Some("UDP".into())),
        "Broken routes PortMissing"
    );
    assert_eq!(
        slice(|it| it.endpoints[0] = typed(json!({"conditions": {"ready": false}}))),
        "Broken routes NoEndpoints"
    );
    assert_eq!(slice(|it| it.ports.as_mut().unwrap()[0].name = Some("metrics".into())), "Broken routes NoEndpoints");
}

#[test]
fn no_reason_of_ready_goes_unreported() {
    for (reason, link) in [("NotWatched", "controller"), ("UnsafeChange", "spec"), ("NameTaken", "pod"), ("New", "pod")]
    {
        assert_eq!(cause(|it| set(&mut it.infra, "Ready", "False", reason)), format!("Broken {link} {reason}"));
    }
}

#[test]
fn what_others_wrote_reaches_the_terminal_as_text_within_80_columns() {
    let mut observed = healthy();
    set(&mut observed.infra, "Ready", "False", "PodFailing");
    let text = print::diagnosis(&diagnose(&observed), Palette { colour: false });
    assert!(text.contains(r"red \u{1b}[31m \u{9b}2J \u{202e} \u{d}"), "{text}");
    assert!(
        text.split('\n').all(|line| line.len() <= 80 && line.bytes().all(|it| matches!(it, b' '..=b'~'))),
        "{text}"
    );

    let coloured = print::diagnosis(&diagnose(&observed), Palette { colour: true });
    let mut pieces = coloured.split('\x1b');
    let head = pieces.next().unwrap().to_owned();
    assert!(coloured != text && head + &String::from_iter(pieces.map(|it| it.split_once('m').unwrap().1)) == text);
}
