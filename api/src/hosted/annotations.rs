//! What our annotations on a HostedCluster ask for.

use std::net::Ipv4Addr;

use serde_json::{Map, Value, json};

use super::{
    names::{PROVISIONED_LABEL, control_plane_namespace},
    resource::Dns,
    router_ports::RouterPorts,
};
use crate::{
    field::{FieldError, FieldPath, Findings},
    infra::{API_VERSION, GROUP, KIND, OVERRIDE_ANNOTATION, paths},
    shape::unknown_field,
    value::{DnsName, Malformed, ObjectKey, parse_ipv4, parse_label, parse_object_name},
};

pub const CIDR: &str = "cidr";
pub const INFRA: &str = "infra";
const GATEWAY: &str = "gateway";
const ATTACHMENT: &str = "network-attachment";
const DNS_SERVERS: &str = "dns-servers";
pub(super) const APPS_ADDRESS: &str = "apps-address";
pub(super) const APPS_PORTS: &str = "apps-ports";
const ALLOW_DISRUPTION: &str = "allow-disruption";
/// These ask for nothing by themselves.
const PERMITS: [&str; 2] = [ALLOW_DISRUPTION, "approve"];
const KNOWN: [&str; 9] =
    [CIDR, GATEWAY, ATTACHMENT, DNS_SERVERS, INFRA, APPS_ADDRESS, APPS_PORTS, PERMITS[0], PERMITS[1]];

#[derive(Clone, Debug, PartialEq)]
pub enum InfraRequest {
    /// An Infra of its own: this manifest, which is yet to be checked.
    Provision(Value),
    Attach(ObjectKey),
    /// The faults say why.
    Unclear,
}

/// The path of one of our annotations, by its short name.
pub fn path(name: &str) -> FieldPath {
    FieldPath::new("metadata.annotations").key(&format!("{GROUP}/{name}"))
}

/// The annotation behind a field of a provisioned Infra. Addresses and the range follow from the CIDR.
pub fn behind(field: &FieldPath) -> FieldPath {
    let sources = [
        (paths::GATEWAY, GATEWAY),
        (paths::ATTACHMENT, ATTACHMENT),
        (paths::ATTACHMENT_NAMESPACE, ATTACHMENT),
        (paths::MTU, ATTACHMENT),
        (paths::DHCP.child("enabled"), ATTACHMENT),
        (paths::PROXY.child("routes"), ATTACHMENT),
        (paths::DNS_SERVERS, DNS_SERVERS),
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

pub(super) struct Read {
    pub request: InfraRequest,
    pub apps_address: Option<Ipv4Addr>,
    pub apps_ports: Option<RouterPorts>,
    pub faults: Vec<FieldError>,
}

/// `dns` is the cluster's `spec.dns`, and `domain` what that comes to.
pub(super) fn read(cluster: &ObjectKey, annotations: &Value, dns: &Dns, domain: Option<&DnsName>) -> Option<Read> {
    let ours = Some(ours(annotations)).filter(|ours| ours.keys().any(|name| !PERMITS.contains(&name.as_str())))?;
    let text = |name: &str| ours.get(name).and_then(Value::as_str);
    let mut found = Findings::default();
    for name in ours.keys().filter(|name| !KNOWN.contains(&name.as_str())) {
        found.errors.push(FieldError { path: path(name), ..unknown_field(&FieldPath::ROOT, name, KNOWN.into_iter()) });
    }
    let given = |name| text(name).filter(|text| !text.is_empty());
    let apps_address = given(APPS_ADDRESS).and_then(|text| found.parse(&path(APPS_ADDRESS), text, parse_ipv4));
    let apps_ports = given(APPS_PORTS).and_then(|text| found.parse(&path(APPS_PORTS), text, RouterPorts::parse));

    let request = if [CIDR, GATEWAY, ATTACHMENT].into_iter().any(|name| text(name).is_some()) {
        if let Some(infra) = text(INFRA) {
            found.invalid(
                &path(INFRA),
                infra,
                "ignored, since other annotations ask for an Infra of the cluster's own",
            );
        }
        let (name, base) = domain.and_then(|domain| domain.as_str().split_once('.')).unzip();
        // With passthrough HyperShift fills in the base domain later, and a change of name then would be unsafe.
        let prefix = dns.base_domain_prefix.as_deref().and_then(|it| it.split('.').next()).filter(|it| !it.is_empty());
        InfraRequest::Provision(manifest(cluster, name.or(prefix), base, text))
    } else if let Some(infra) = text(INFRA) {
        found
            .parse(&path(INFRA), infra, |text| parse_infra(text, &cluster.namespace))
            .map_or(InfraRequest::Unclear, InfraRequest::Attach)
    } else {
        found.required(&path(INFRA), format!("name an Infra, or set {CIDR}, {GATEWAY} and {ATTACHMENT} to get one"));
        InfraRequest::Unclear
    };
    Some(Read { request, apps_address, apps_ports, faults: found.errors })
}

fn parse_infra(text: &str, home: &str) -> Result<ObjectKey, Malformed> {
    let (namespace, name) = text.split_once('/').unwrap_or((home, text));
    Ok(ObjectKey::new(parse_label(namespace)?, parse_object_name(name)?))
}

fn manifest<'a>(
    cluster: &ObjectKey,
    name: Option<&str>,
    base: Option<&str>,
    text: impl Fn(&str) -> Option<&'a str>,
) -> Value {
    let required = |name| text(name).unwrap_or_default();
    let upstreams = text(DNS_SERVERS).map(|list| list.split(',').map(str::trim).collect::<Vec<_>>());
    let mut manifest = json!({"apiVersion": API_VERSION, "kind": KIND});
    // Merging drops the nulls.
    let content = json!({
        "metadata": {
            "name": cluster.name,
            "namespace": cluster.namespace,
            "labels": {PROVISIONED_LABEL: "true"},
            "annotations": {OVERRIDE_ANNOTATION: text(ALLOW_DISRUPTION)},
        },
        "spec": {
            "networkConfig": {
                "cidr": required(CIDR),
                "gateway": required(GATEWAY),
                "networkAttachmentDefinition": required(ATTACHMENT),
                "dnsServers": upstreams,
            },
            "infraComponents": {
                "dhcp": {},
                "dns": {"clusterName": name, "baseDomain": base},
                "proxy": {"controlPlaneNamespace": control_plane_namespace(cluster)},
            },
        },
    });
    json_patch::merge(&mut manifest, &content);
    manifest
}
