//! Control planes whose annotations are refused. Such a cluster may have no Infra, and so no status to tell of that.

use futures::future::join_all;
use serde_json::Value;
use tombolo_api::{
    field::Findings,
    hosted::{HostedCluster, InfraRequest, ProvisionedInfra, annotations, providers, provisioned_for},
    infra::Offline,
    kinds::{INFRA, ResourceKind},
    meta,
    value::ObjectKey,
};

use super::finding::{Diagnosis, Finding, Link, State};
use crate::reader::Reader;

pub struct RejectedCluster {
    pub cluster: ObjectKey,
    /// The Infra that it asks for.
    pub infra: Option<ObjectKey>,
    pub finding: Finding,
}

/// Those of a namespace, or of all. Someone who may not list them learns of none.
pub async fn rejections(reader: &Reader, namespace: &str, infras: &[Value]) -> Vec<RejectedCluster> {
    let lists = join_all(providers::kinds().map(|kind| list(reader, kind, namespace))).await;
    check_all(reader, lists.into_iter().flatten().flatten().collect(), infras).await
}

/// Those of the clusters that ask for this Infra, or have its name.
pub async fn rejections_for(reader: &Reader, key: &ObjectKey, infras: &[Value]) -> Vec<RejectedCluster> {
    let visible = async |kind| match list(reader, kind, "").await {
        Some(everywhere) => everywhere,
        None => list(reader, kind, &key.namespace).await.unwrap_or_default(),
    };
    let mut clusters = join_all(providers::kinds().map(visible)).await.concat();
    clusters.retain(|cluster| cluster.key == *key || cluster.infra() == Some(key));
    check_all(reader, clusters, infras).await
}

/// For a name that no Infra has: why, if a control plane has that name or asks for it.
pub async fn without_infra(reader: &Reader, name: &str) -> Option<Diagnosis> {
    let key = ObjectKey::new(reader.namespace(), name);
    let parts: Vec<_> =
        rejections_for(reader, &key, &[]).await.into_iter().map(|rejection| rejection.finding).collect();
    let link = (!parts.is_empty()).then(|| Link::new("spec", parts))?;
    let (ObjectKey { namespace, name }, state) = (key, link.finding.state);
    Some(Diagnosis {
        namespace,
        name,
        state,
        stale: None,
        cause: Some(link.clone()),
        network: None,
        network_ipv6: None,
        links: vec![link],
    })
}

async fn list(reader: &Reader, kind: ResourceKind, namespace: &str) -> Option<Vec<HostedCluster>> {
    let objects = reader.list(kind, namespace, "").await.ok()?;
    Some(objects.iter().filter_map(|object| HostedCluster::read(ObjectKey::of(object, ""), object)).collect())
}

/// `infras` have been read already.
async fn check_all(reader: &Reader, clusters: Vec<HostedCluster>, infras: &[Value]) -> Vec<RejectedCluster> {
    let rejection = async |cluster: HostedCluster| {
        let wanted = cluster.infra().cloned();
        let infra = match (&wanted, infras.iter().find(|infra| Some(ObjectKey::of(infra, "")) == wanted)) {
            (Some(key), None) => reader.get(INFRA, key).await.ok(),
            (_, known) => Some(known.cloned()),
        };
        let finding = match &infra {
            Some(infra) => check(&cluster, infra.as_ref()),
            None => invalid(&cluster, Vec::new(), State::Warning),
        };
        Some(RejectedCluster { finding: finding?, infra: wanted, cluster: cluster.key })
    };
    join_all(clusters.into_iter().map(rejection)).await.into_iter().flatten().collect()
}

/// An Infra that exists goes on serving its last spec, so then a refusal is only a warning.
pub fn check(cluster: &HostedCluster, infra: Option<&Value>) -> Option<Finding> {
    let state = if infra.is_some() { State::Warning } else { State::Broken };
    let (key, join) = (&cluster.key, annotations::path(annotations::INFRA));
    let finding = |state, reason, what: String| Finding::new(state, reason, format!("{cluster}: {what}"));
    match &cluster.request {
        InfraRequest::Attach(wanted) if infra.is_none() => Some(
            finding(state, "InfraNotFound", format!("{join}: Infra {wanted} does not exist"))
                .with_remedy("create it, or correct the annotation"),
        ),
        InfraRequest::Provision(_) if infra.is_some_and(|it| provisioned_for(&meta::of(it)) != Some(cluster.kind)) => {
            Some(
                finding(State::Broken, "NameTaken", format!("Infra {key} exists and was not made for this cluster"))
                    .with_remedy(format!("delete it, or join it with {join}")),
            )
        }
        InfraRequest::Provision(manifest) => {
            let manifest = manifest.value();
            if infra.is_some_and(|infra| includes(&infra["spec"], &manifest["spec"])) {
                return invalid(cluster, Vec::new(), state);
            }
            let (mut found, [admission, _]) =
                (Findings::default(), ProvisionedInfra::new(&manifest, infra).admit(&Offline));
            ProvisionedInfra::warn(&admission.findings.errors, &mut found);
            // A conflict or a missing right shows only in the cluster, so the controller's Event has to tell.
            let what =
                if infra.is_some() { "its Infra does not follow its annotations" } else { "it has got no Infra" };
            let events = format!(
                "see why: kubectl events -n {} --for {}/{}",
                key.namespace,
                cluster.kind.title().to_lowercase(),
                key.name
            );
            invalid(cluster, found.warnings.iter().map(ToString::to_string).collect(), state)
                .or_else(|| Some(finding(state, "InfraRefused", what.to_owned()).with_remedy(events)))
        }
        _ => invalid(cluster, Vec::new(), state),
    }
}

fn invalid(cluster: &HostedCluster, mut errors: Vec<String>, state: State) -> Option<Finding> {
    errors.extend(cluster.faults.iter().map(ToString::to_string));
    let key = &cluster.key;
    let finding = Finding::new(state, "InvalidAnnotation", format!("{cluster}: {}", errors.join("; ")));
    (!errors.is_empty()).then(|| {
        finding.with_remedy(format!(
            "kubectl edit -n {} {}/{}",
            key.namespace,
            cluster.kind.title().to_lowercase(),
            key.name
        ))
    })
}

/// Whether `live` has every value of `wanted`.
fn includes(live: &Value, wanted: &Value) -> bool {
    match wanted.as_object() {
        Some(fields) => live.is_object() && fields.iter().all(|(name, value)| includes(&live[name], value)),
        None => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    fn cluster(annotations: &[(&str, &str)]) -> HostedCluster {
        let full = |(name, value): &(&str, &str)| (format!("hostedcluster.densityops.com/{name}"), json!(value));
        let metadata = json!({"annotations": Map::from_iter(annotations.iter().map(full))});
        let object = json!({"apiVersion": "hypershift.openshift.io/v1beta1", "kind": "HostedCluster", "metadata": metadata, "spec": {"dns": {"baseDomain": "example.com"}}});
        HostedCluster::read(ObjectKey::new("home", "a"), &object).unwrap()
    }

    fn own(gateway: &str) -> HostedCluster {
        cluster(&[("cidr", "10.1.0.0/24"), ("gateway", gateway), ("network-attachment", "vlan")])
    }

    #[test]
    fn each_refusal_has_its_reason_and_is_a_warning_while_the_cluster_is_served() {
        let InfraRequest::Provision(infra) = own("10.1.0.1").request else { panic!() };
        let infra = infra.value();
        let foreign = json!({"spec": infra["spec"]});
        for (cluster, infra, expected) in [
            (own("10.1.0.1"), Some(&infra), ""),
            (own("10.1.0.1"), None, "Broken InfraRefused"),
            (own("10.1.0.9"), Some(&infra), "Warning InfraRefused"),
            (own("10.2.0.1"), None, "Broken InvalidAnnotation"),
            (own("10.2.0.1"), Some(&infra), "Warning InvalidAnnotation"),
            (own("10.1.0.1"), Some(&foreign), "Broken NameTaken"),
            (cluster(&[("infra", "b")]), Some(&foreign), ""),
            (cluster(&[("infra", "b")]), None, "Broken InfraNotFound"),
            (cluster(&[("infra", "b"), ("apps-address", "x")]), Some(&foreign), "Warning InvalidAnnotation"),
            (cluster(&[("cdir", "10.1.0.0/24")]), None, "Broken InvalidAnnotation"),
        ] {
            let found = check(&cluster, infra).map(|it| format!("{:?} {}", it.state, it.reason.unwrap()));
            assert_eq!(found.unwrap_or_default(), expected, "{:?}", cluster.request);
        }
        let message = check(&own("10.2.0.1"), None).unwrap().message;
        assert!(message.contains("hostedcluster.densityops.com/gateway"), "{message}");
    }
}
