//! From a plan and its members to the services' objects.

mod balancer;
mod dex;
mod egress;
mod jump;
mod workload;

pub use balancer::FILE as BALANCER_FILE;
use base64::{Engine, engine::general_purpose::STANDARD};
pub use jump::{HOSTS_LABEL, hosts_digest};
use serde_json::{Map, Value, json};
use tombolo_api::{
    dataplane::short_hash,
    kinds,
    sip::plan::{Plan, Role, Service, Work},
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::kinds::ResourceKind,
    reconcile::{children::Rendered, owner::Owner},
};
pub use workload::INSTANCE_LABEL;

use crate::sip::{
    host_key::HostKey,
    secrets::{Secret, Secrets},
    selection::Member,
    settings::Settings,
};

/// A Service's name has 63 characters, of which `-control-plane-15` takes 17.
const MAX_STEM: usize = 46;

/// What the objects depend on, beyond the plan.
pub struct RenderInputs<'a> {
    /// Only hosts that carry this cluster's labels.
    pub members: &'a [Member<'a>],
    pub secrets: &'a Secrets,
    pub host_key: Option<&'a HostKey>,
}

/// The objects of one service, in the order in which they are applied.
pub struct Part {
    /// That of its Deployment and its Service.
    pub name: String,
    pub children: Vec<Rendered>,
    /// What the Secrets that the spec names for it lack.
    pub faults: Vec<String>,
    /// What the admin may have to add, and we cannot check.
    pub advice: Option<String>,
}

pub fn render(owner: &Owner, plan: &Plan, facts: &RenderInputs<'_>, settings: &Settings) -> Vec<Part> {
    let part = |service: &Service| {
        let component = match service.work {
            Work::Balancer { role: Role::ControlPlane, .. } => "control-plane",
            Work::Balancer { role: Role::Worker, .. } => "worker",
            Work::Jump(_) => "jump",
            Work::Auth(_) => "auth",
        };
        let name = format!("{}-{component}-{}", stem(&owner.key.name), service.index);
        let scope = Scope { owner, service, component, name: &name, facts, settings };
        let children = match &service.work {
            Work::Balancer { role, network } => balancer::render(&scope, *role, network),
            Work::Jump(jump) => jump::render(&scope, jump),
            Work::Auth(auth) => dex::render(&scope, auth),
        };
        let advice = if let Work::Jump(jump) = &service.work { egress::advice(&scope, jump) } else { None };
        Part { faults: scope.faults(), advice, children, name }
    };
    plan.services.iter().map(part).collect()
}

/// The cluster's jump hosts share it, so it outlasts edits to their list.
pub fn host_key_secret(cluster: &ObjectKey) -> ObjectKey {
    ObjectKey::new(&cluster.namespace, format!("{}-jump-host-key", stem(&cluster.name)))
}

/// A Service's name starts with a letter and has no dot. A name that has to be altered gets a hash, to stay unique.
fn stem(name: &str) -> String {
    if name.len() <= MAX_STEM && name.starts_with(|c: char| c.is_ascii_lowercase()) && !name.contains('.') {
        return name.to_owned();
    }
    let start: String = name.replace('.', "-").chars().take(MAX_STEM - 13).collect();
    format!("sip-{start}-{:.8}", short_hash(name.as_bytes()))
}

/// What one service is rendered from.
struct Scope<'a> {
    owner: &'a Owner,
    service: &'a Service,
    component: &'static str,
    name: &'a str,
    facts: &'a RenderInputs<'a>,
    settings: &'a Settings,
}

impl Scope<'_> {
    fn object(&self, kind: ResourceKind, name: &str, content: &Value) -> Rendered {
        Rendered::legacy(kind, self.at_home(name), self.owner, content)
    }

    fn secret(&self, name: &str, labels: &Value, Secret(values): &Secret) -> Rendered {
        let data: Map<_, _> = values.iter().map(|(key, value)| (key.clone(), STANDARD.encode(value).into())).collect();
        self.object(kinds::SECRET, name, &json!({"metadata": {"labels": labels}, "data": data}))
    }

    fn at_home(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.owner.key.namespace, name)
    }

    /// It changes with the Secrets that the spec names, so that the pod is replaced. They always include a private key,
    /// so it cannot be used to guess a password.
    fn digest(&self, more: &str) -> String {
        let values = self.service.work.secrets().into_iter().map(|(name, key)| {
            let secret = self.facts.secrets.get(&self.at_home(name)).into_iter().flat_map(|secret| &secret.0);
            secret.filter(|(own, _)| key.is_none_or(|key| key == *own)).collect::<Vec<_>>()
        });
        let values: Vec<_> = values.collect();
        let usable = if values.iter().any(Vec::is_empty) { &[][..] } else { &values };
        short_hash(json!([usable, more]).to_string().as_bytes())
    }

    fn faults(&self) -> Vec<String> {
        let fault = |(name, key): (&str, Option<&str>)| match (self.facts.secrets.get(&self.at_home(name)), key) {
            (None, _) => Some(format!("there is no Secret {name}")),
            (Some(secret), Some(key)) if !secret.0.contains_key(key) => Some(format!("Secret {name} has no {key}")),
            (Some(_), _) => None,
        };
        let mut faults: Vec<_> = self.service.work.secrets().into_iter().filter_map(fault).collect();
        faults.dedup();
        faults
    }
}
