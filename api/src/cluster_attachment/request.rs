//! From an attachment, and the object that it refers to, to the model of a hosted cluster.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    admit::{admit, applied},
    plan::{Plan, Source},
};
use crate::{
    dataplane::short_hash,
    grant::Proofs,
    hosted::{
        ClusterRef, ControlPlane, Endpoint, Exposed, HostedCluster, InfraRequest, Members, Published, Role, providers,
    },
    infra::control_plane::{API_PORT, API_PREFIXES, API_SERVICE, HTTPS_PORT, IGNITION, KONNECTIVITY, OAUTH},
    kinds::CLUSTER_ATTACHMENT,
    meta::{self, Meta},
    value::{DnsName, ObjectKey},
};

/// What is to be served for an InfraClusterAttachment.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterAttachment {
    pub key: ObjectKey,
    pub uid: String,
    pub generation: i64,
    proofs: Proofs,
    created: String,
    pub plan: Plan,
}

impl ClusterAttachment {
    pub fn new(key: ObjectKey, object: &Value, plan: Plan) -> Self {
        let metadata = meta::of(object);
        Self {
            key,
            uid: metadata.uid().to_owned(),
            generation: metadata.generation.unwrap_or_default(),
            proofs: Proofs::of(CLUSTER_ATTACHMENT, object),
            created: metadata.creation_timestamp.map(|time| time.0.to_string()).unwrap_or_default(),
            plan,
        }
    }

    /// Of a stored object. While its spec is invalid or unsafe, the last one that was served stays in force.
    pub fn in_force(key: &ObjectKey, object: &Value) -> Option<Self> {
        let plan = admit(key, object, Some(object)).plan().cloned().or_else(|| applied(key, object))?;
        Some(Self::new(key.clone(), object, plan))
    }

    pub fn subject(&self) -> ClusterRef {
        ClusterRef { kind: self.plan.kind, key: self.plan.subject.clone() }
    }

    /// `found` is what its provider reads from the subject, if that exists. The cluster has no endpoints if it needs that.
    pub fn cluster(self: &Arc<Self>, found: Option<&ControlPlane>) -> HostedCluster {
        let plan = &self.plan;
        let mut control_plane = match &plan.source {
            Source::HostedCluster { domain, api_service } => hypershift(plan, found, domain.as_ref(), api_service),
            Source::Provider => found.cloned().unwrap_or(ControlPlane { shares_namespace: true, ..empty(plan) }),
            Source::Service { hostnames, api_port, konnectivity_port, cluster_name } => {
                let ports = [(Role::Api, Some(*api_port)), (Role::Konnectivity, *konnectivity_port)];
                let ports = ports.into_iter().filter_map(|(role, port)| Some((role, port?)));
                ControlPlane {
                    endpoints: ports.flat_map(|(role, port)| on_service(plan, hostnames, role, port)).collect(),
                    members: Members {
                        are_known: cluster_name.is_some(),
                        capi_name: cluster_name.clone(),
                        ..Members::default()
                    },
                    ..empty(plan)
                }
            }
        };
        let ingress = &mut control_plane.ingress;
        match &plan.apps {
            Some(apps) => {
                let by_dns =
                    plan.domain().filter(|_| ingress.domains.is_empty()).and_then(|it| it.prefixed("apps").ok());
                ingress.set(apps.domain.clone().or(by_dns), apps.address, apps.ports);
            }
            None => ingress.domains.clear(),
        }
        HostedCluster {
            kind: CLUSTER_ATTACHMENT,
            key: self.key.clone(),
            uid: self.uid.clone(),
            proofs: self.proofs.clone(),
            created: self.created.clone(),
            request: InfraRequest::Attach(plan.infra.clone()),
            faults: Vec::new(),
            subject: self.subject(),
            control_plane,
            attachment: Some(self.clone()),
            lacks_external_grant: false,
        }
    }
}

impl HostedCluster {
    /// The grant for its LoadBalancer Service, as that is written. An annotation there can claim any public name.
    pub fn external_grant(&self) -> Option<String> {
        let external = self.attachment.as_ref()?.plan.external.as_ref()?;
        let metadata = serde_json::to_vec(&[&external.labels, &external.annotations]).unwrap_or_default();
        Some(format!("externalService {} of {}", short_hash(&metadata), self.in_grants()))
    }
}

fn empty(plan: &Plan) -> ControlPlane {
    ControlPlane { namespace: plan.namespace.clone(), ..ControlPlane::default() }
}

fn exposed(role: Role, published: Published, (service, port): (&str, u16)) -> Exposed {
    Exposed {
        role,
        published,
        backend: (service.to_owned(), port),
        remedy: Err("edit the attachment".to_owned()),
        is_relayed_to: role == Role::Api,
    }
}

fn on_service(plan: &Plan, hostnames: &[DnsName], role: Role, port: u16) -> Vec<Exposed> {
    let named = hostnames.iter().map(|host| Published::Named(Endpoint { host: host.clone(), port }));
    let all = named.chain(hostnames.is_empty().then_some(Published::AtProxy(port)));
    all.map(|published| exposed(role, published, (&plan.subject.name, port))).collect()
}

fn hypershift(plan: &Plan, found: Option<&ControlPlane>, domain: Option<&DnsName>, api_service: &str) -> ControlPlane {
    let mut control_plane = found.cloned().unwrap_or_else(|| ControlPlane { endpoints: Vec::new(), ..presumed(plan) });
    if let Some(vms) = control_plane.members.vms.as_mut().filter(|vms| vms.namespace == control_plane.namespace) {
        vms.namespace.clone_from(&plan.namespace);
    }
    control_plane.namespace.clone_from(&plan.namespace);

    let api = API_PREFIXES.map(|prefix| (prefix, Role::Api, API_PORT, (API_SERVICE, API_PORT)));
    let others = [
        ("oauth", Role::OAuth, OAUTH),
        ("ignition", Role::Ignition, IGNITION),
        ("konnectivity", Role::Konnectivity, KONNECTIVITY),
    ];
    for (prefix, role, port, backend) in
        api.into_iter().chain(others.map(|(name, role, to)| (name, role, HTTPS_PORT, to)))
    {
        let Some(host) = domain.and_then(|domain| domain.prefixed(prefix).ok()) else { continue };
        let published = Published::Named(Endpoint { host, port });
        if control_plane.endpoints.iter().all(|it| it.published != published) {
            control_plane.endpoints.push(exposed(role, published, backend));
        }
    }
    for api in control_plane.endpoints.iter_mut().filter(|it| it.role == Role::Api) {
        api_service.clone_into(&mut api.backend.0);
    }
    control_plane
}

/// oooi takes a HostedCluster for one on KubeVirt, without reading it.
fn presumed(plan: &Plan) -> ControlPlane {
    let spec = json!({"platform": {"type": "KubeVirt"}});
    let object = json!({"apiVersion": plan.kind.api_version, "kind": plan.kind.name, "spec": spec});
    providers::of(&object).map(|provider| provider.read(&plan.subject, &object)).unwrap_or_default()
}
