//! What one service is rendered from.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tombolo_api::{dataplane::short_hash, sip::plan::Service, value::ObjectKey};
use tombolo_runtime::reconcile::owner::Owner;

use crate::{
    objects::json_hash,
    sip::{host_key::HostKey, secrets::Secrets, selection::Member, settings::Settings},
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

/// The cluster's jump hosts share it, so it outlasts edits to their list.
pub fn host_key_secret(cluster: &ObjectKey) -> ObjectKey {
    ObjectKey::new(&cluster.namespace, format!("{}-jump-host-key", stem(&cluster.name)))
}

/// A Service's name starts with a letter and has no dot. A name that has to be altered gets a hash, to stay unique.
pub(super) fn stem(name: &str) -> String {
    if name.len() <= MAX_STEM && name.starts_with(|c: char| c.is_ascii_lowercase()) && !name.contains('.') {
        return name.to_owned();
    }
    let start: String = name.replace('.', "-").chars().take(MAX_STEM - 13).collect();
    format!("sip-{start}-{:.8}", short_hash(name.as_bytes()))
}

pub(super) struct Scope<'a> {
    pub owner: &'a Owner,
    pub service: &'a Service,
    pub component: &'static str,
    pub name: &'a str,
    pub inputs: &'a RenderInputs<'a>,
    pub settings: &'a Settings,
}

impl Scope<'_> {
    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.owner.key.namespace, name)
    }

    pub fn metadata(&self, name: &str) -> ObjectMeta {
        self.owner.metadata(&self.key(name))
    }

    /// It changes with the Secrets that the spec names, so that the pod is replaced. They always include a private key,
    /// so it cannot be used to guess a password.
    pub fn revision(&self, more: &str) -> String {
        let values = self.service.work.secrets().into_iter().map(|(name, key)| {
            let secret = self.inputs.secrets.get(&self.key(name)).into_iter().flat_map(|secret| &secret.0);
            secret.filter(|(own, _)| key.is_none_or(|key| key == *own)).collect::<Vec<_>>()
        });
        let values: Vec<_> = values.collect();
        let usable = if values.iter().any(Vec::is_empty) { &[][..] } else { &values };
        json_hash(&(usable, more))
    }

    pub fn secret_problems(&self) -> Vec<String> {
        let problem = |(name, key): (&str, Option<&str>)| match (self.inputs.secrets.get(&self.key(name)), key) {
            (None, _) => Some(format!("there is no Secret {name}")),
            (Some(secret), Some(key)) if !secret.0.contains_key(key) => Some(format!("Secret {name} has no {key}")),
            (Some(_), _) => None,
        };
        let mut problems: Vec<_> = self.service.work.secrets().into_iter().filter_map(problem).collect();
        problems.dedup();
        problems
    }
}
