//! What our annotations on a control plane's object ask for.

use serde_json::{Map, Value, json};

use super::{
    control_plane::ControlPlane,
    names::{PROVISIONED_FOR_LABEL, PROVISIONED_LABEL},
    reference::ClusterRef,
    router_ports::RouterPorts,
};
use crate::{
    field::{FieldError, FieldPath, Findings},
    infra::{API_VERSION, GROUP, KIND, OVERRIDE_ANNOTATION, paths},
    kinds::HOSTED_CLUSTER,
    shape::unknown_field,
    value::{DnsName, Family, Malformed, ObjectKey, parse_address, parse_label, parse_object_name},
};

pub const CIDR: &str = "cidr";
pub const INFRA: &str = "infra";
const GATEWAY: &str = "gateway";
const ROUTER_ADVERTISEMENTS: &str = "router-advertisements";
const ATTACHMENT: &str = "network-attachment";
const DNS_SERVERS: &str = "dns-servers";
const POD: &str = "pod";
const APPS_DOMAIN: &str = "apps-domain";
pub(super) const APPS_ADDRESS: &str = "apps-address";
pub(super) const APPS_PORTS: &str = "apps-ports";
const ALLOW_DISRUPTION: &str = "allow-disruption";
/// These ask for nothing by themselves.
const PERMITS: [&str; 2] = [ALLOW_DISRUPTION, "approve"];
const KNOWN: [&str; 12] = [
    CIDR,
    GATEWAY,
    ROUTER_ADVERTISEMENTS,
    ATTACHMENT,
    DNS_SERVERS,
    POD,
    INFRA,
    APPS_DOMAIN,
    APPS_ADDRESS,
    APPS_PORTS,
    PERMITS[0],
    PERMITS[1],
];

#[derive(Clone, Debug, PartialEq)]
pub enum InfraRequest {
    /// An Infra of its own: this manifest, which is yet to be checked.
    Provision(ManifestText),
    Attach(ObjectKey),
    /// The faults say why.
    Unclear,
}

/// One is kept for each cluster, and a tree of values would take ten times the memory.
#[derive(Clone, Debug, PartialEq)]
pub struct ManifestText(Box<str>);

impl ManifestText {
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

/// The path of one of our annotations, by its short name.
pub fn path(name: &str) -> FieldPath {
    FieldPath::new("metadata.annotations").key(&format!("{GROUP}/{name}"))
}

/// The annotation behind a field of a provisioned Infra. Addresses and the range follow from the CIDR.
pub fn behind(field: &FieldPath) -> FieldPath {
    let sources = [
        (paths::gateway(Family::Ipv4), GATEWAY),
        (paths::gateway(Family::Ipv6), GATEWAY),
        (paths::ROUTER_ADVERTISEMENTS, ROUTER_ADVERTISEMENTS),
        (paths::ATTACHMENT, ATTACHMENT),
        (paths::ATTACHMENT_NAMESPACE, ATTACHMENT),
        (paths::MTU, ATTACHMENT),
        (paths::DHCP.child("enabled"), ATTACHMENT),
        (paths::PROXY.child("routes"), ATTACHMENT),
        (paths::DNS_SERVERS, DNS_SERVERS),
        (paths::POD, POD),
    ];
    if [paths::BASE_DOMAIN, paths::CLUSTER_NAME].contains(field) {
        return FieldPath::new("spec.dns");
    }
    if *field == paths::CONTROL_PLANE_NAMESPACE {
        return FieldPath::new("metadata.name");
    }
    path(sources.into_iter().find(|(source, _)| field.is_within(source)).map_or(CIDR, |(_, name)| name))
}

/// Ours among an object's annotations, by their short names.
pub fn ours(annotations: &Value) -> Map<String, Value> {
    let short = |(name, value): (&String, &Value)| {
        Some((name.strip_prefix(GROUP)?.strip_prefix('/')?.to_owned(), value.clone()))
    };
    annotations.as_object().into_iter().flatten().filter_map(short).collect()
}

/// The Infra that the `infra` annotation names, even while others override it: removing those is not reviewed.
pub fn named_infra(annotations: &Value, home: &str) -> Option<ObjectKey> {
    parse_infra(ours(annotations).get(INFRA)?.as_str()?, home).ok()
}

/// The request and its faults, if there is one. What the annotations say of the ingress goes into `control_plane`.
pub(super) fn read(
    cluster: &ClusterRef,
    annotations: &Value,
    control_plane: &mut ControlPlane,
) -> Option<(InfraRequest, Vec<FieldError>)> {
    let ours = Some(ours(annotations)).filter(|ours| ours.keys().any(|name| !PERMITS.contains(&name.as_str())))?;
    let text = |name: &str| ours.get(name).and_then(Value::as_str);
    let mut found = Findings::default();
    for name in ours.keys().filter(|name| !KNOWN.contains(&name.as_str())) {
        found.errors.push(FieldError { path: path(name), ..unknown_field(&FieldPath::ROOT, name, KNOWN.into_iter()) });
    }
    let given = |name| text(name).filter(|text| !text.is_empty());
    let apps_address = given(APPS_ADDRESS).and_then(|text| found.parse(&path(APPS_ADDRESS), text, parse_address));
    if let Some(pod) = given(POD) {
        let parse = |text: &str| serde_json::from_str::<Map<_, _>>(text);
        found.parse(&path(POD), pod, |text| parse(text).map_err(|why| Malformed(format!("not a JSON object: {why}"))));
    }
    let apps_ports = given(APPS_PORTS).and_then(|text| found.parse(&path(APPS_PORTS), text, RouterPorts::parse));
    let parse_domain = |text: &str| text.trim_start_matches("*.").parse::<DnsName>();
    let apps_domain = given(APPS_DOMAIN).and_then(|text| found.parse(&path(APPS_DOMAIN), text, parse_domain));
    let ingress = &mut control_plane.ingress;
    ingress.set(apps_domain, apps_address, apps_ports);
    if control_plane.shares_namespace
        && given(APPS_DOMAIN).is_none()
        && (apps_address.is_some() || apps_ports.is_some())
    {
        found.required(&path(APPS_DOMAIN), "name the domain of the cluster's applications, such as apps.example.com");
    }

    let request = if [CIDR, GATEWAY, ATTACHMENT].into_iter().any(|name| text(name).is_some()) {
        if let Some(infra) = text(INFRA) {
            found.invalid(
                &path(INFRA),
                infra,
                "ignored, since other annotations ask for an Infra of the cluster's own",
            );
        }
        InfraRequest::Provision(ManifestText(manifest(cluster, control_plane, text).to_string().as_str().into()))
    } else if let Some(infra) = text(INFRA) {
        found
            .parse(&path(INFRA), infra, |text| parse_infra(text, &cluster.key.namespace))
            .map_or(InfraRequest::Unclear, InfraRequest::Attach)
    } else {
        found.required(&path(INFRA), format!("name an Infra, or set {CIDR} and {ATTACHMENT} to get one"));
        InfraRequest::Unclear
    };
    Some((request, found.errors))
}

fn parse_infra(text: &str, home: &str) -> Result<ObjectKey, Malformed> {
    let (namespace, name) = text.split_once('/').unwrap_or((home, text));
    Ok(ObjectKey::new(parse_label(namespace)?, parse_object_name(name)?))
}

fn manifest<'a>(
    ClusterRef { kind, key }: &ClusterRef,
    ControlPlane { namespace, shares_namespace, own_infra, .. }: &ControlPlane,
    text: impl Fn(&str) -> Option<&'a str>,
) -> Value {
    let required = |name| text(name).unwrap_or_default();
    let upstreams = text(DNS_SERVERS).map(|list| list.split(',').map(str::trim).collect::<Vec<_>>());
    // What is not JSON stays text, for validation to refuse.
    let pod = text(POD).filter(|it| !it.is_empty()).map(|it| serde_json::from_str(it).unwrap_or_else(|_| json!(it)));
    // A list has one for each family. With two of one family they stay together, for validation to refuse.
    let of = |name, family| {
        let own = Vec::from_iter(text(name)?.split(',').filter(|it| Family::of_text(it) == family));
        let is_list = text(name)?.contains(',');
        (!own.is_empty()).then(|| Vec::from_iter(own.iter().map(|it| if is_list { it.trim() } else { it })).join(","))
    };
    let advertises =
        text(ROUTER_ADVERTISEMENTS).filter(|it| !it.is_empty()).map(|it| it.parse().map_or(json!(it), Value::Bool));
    let (prefix, router) = (of(CIDR, Family::Ipv6), of(GATEWAY, Family::Ipv6));
    let ipv6 = (prefix.is_some() || router.is_some() || advertises.as_ref().is_some_and(|it| it != false))
        .then(|| json!({"cidr": prefix.unwrap_or_default(), "gateway": router, "routerAdvertisements": advertises}));
    let mut manifest = json!({"apiVersion": API_VERSION, "kind": KIND});
    // Merging drops the nulls.
    let content = json!({
        "metadata": {
            "name": key.name,
            "namespace": key.namespace,
            "labels": {PROVISIONED_LABEL: "true", PROVISIONED_FOR_LABEL: (*kind != HOSTED_CLUSTER).then(|| kind.title())},
            "annotations": {OVERRIDE_ANNOTATION: text(ALLOW_DISRUPTION)},
        },
        "spec": {
            "networkConfig": {
                "cidr": of(CIDR, Family::Ipv4),
                "gateway": of(GATEWAY, Family::Ipv4),
                "ipv6": ipv6,
                "networkAttachmentDefinition": required(ATTACHMENT),
                "dnsServers": upstreams,
            },
            "infraComponents": {
                "dhcp": {},
                "dns": {"clusterName": own_infra.cluster_name, "baseDomain": own_infra.base_domain},
                "proxy": {"controlPlaneNamespace": (!shares_namespace).then_some(namespace)},
            },
            "pod": pod,
        },
    });
    json_patch::merge(&mut manifest, &content);
    manifest
}
