//! From a plan and its inputs to objects.

mod config;
pub mod operators;
mod preview;
mod workload;

pub use config::Config;
use serde_json::{Value, json};
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::kinds::ResourceKind,
    reconcile::{children::Rendered, owner::Owner},
};
pub use workload::CONFIG_ANNOTATION;

use crate::placement::{
    Settings, kinds,
    plan::{Endpoint, PORT, Plan},
};

pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
/// The component of the pods that serve.
pub const API: &str = "api";

/// What follows the PlacementAPI's name in those of its Secrets.
const CONFIG_SECRET: &str = "config";
/// The Job has a configuration of its own, so that the running pods keep theirs until it has succeeded.
pub const JOB_SECRET: &str = "db-sync";
pub const SALT_SECRET: &str = "salt";

#[derive(Clone, Copy)]
pub struct Renderer<'a> {
    pub owner: &'a Owner,
    pub plan: &'a Plan,
    pub settings: &'a Settings,
}

impl Renderer<'_> {
    pub fn image(&self) -> &str {
        self.plan.image.as_ref().unwrap_or(&self.settings.placement_image)
    }

    pub fn key(&self, suffix: &str) -> ObjectKey {
        self.beside(format!("{}-{suffix}", self.owner.key.name))
    }

    pub fn beside(&self, name: impl Into<String>) -> ObjectKey {
        ObjectKey::new(&self.owner.key.namespace, name)
    }

    pub fn secret(&self, suffix: &str, data: &Value) -> Rendered {
        self.child(kinds::SECRET, self.key(suffix), json!({"data": data}))
    }

    /// What the API's pods mount. Each configuration has Secrets of its own, with copies of the certificates, so that
    /// an old pod that restarts reads what it read before.
    pub fn config_secrets(&self, config: &Config) -> Vec<Rendered> {
        let copies = config.certificates.iter().map(|(purpose, data)| (Some(*purpose), data));
        let secret = |(purpose, data)| self.secret(&config_suffix(config, purpose), data);
        [(None, &config.data)].into_iter().chain(copies).map(secret).collect()
    }

    /// Whether a Secret of ours is of some configuration of the API's pods.
    pub fn is_config_secret(&self, key: &ObjectKey) -> bool {
        key.name.starts_with(&self.key(CONFIG_SECRET).name)
    }

    pub fn service(&self, endpoint: &Endpoint) -> Rendered {
        let (key, interface) = (self.key(endpoint.interface), endpoint.interface);
        let mut spec = json!({"type": "ClusterIP"});
        let mut wishes = json!(endpoint.spec);
        // An empty string counts as omitted.
        if let Value::Object(fields) = &mut wishes {
            fields.retain(|_, value| value != "");
        }
        json_patch::merge(&mut spec, &wishes);
        if let Some(Value::Array(ranges)) = spec.get_mut("loadBalancerSourceRanges") {
            ranges.retain(|range| range != "");
        }
        spec["selector"] = self.selector(API);
        spec["ports"] = json!([{"name": interface, "port": PORT, "targetPort": endpoint.pod_port}]);

        let mut metadata = json!({"labels": {"endpoint": interface}, "annotations": {}});
        if self.plan.mode.instance().is_some() && spec["type"] == "LoadBalancer" {
            // The OpenStack operators' own name server then knows it on the isolated networks.
            let name = format!("{}.{}.svc", key.name, key.namespace);
            metadata["annotations"]["dnsmasq.network.openstack.org/hostname"] = name.into();
        }
        json_patch::merge(&mut metadata, &json!(endpoint.metadata));
        self.child(kinds::SERVICE, key, json!({"metadata": metadata, "spec": spec}))
    }

    fn selector(&self, component: &str) -> Value {
        json!({"app.kubernetes.io/name": "placement", "app.kubernetes.io/instance": self.owner.key.name, COMPONENT_LABEL: component})
    }

    /// The labels by which the OpenStack operators and their users' tools find a service.
    fn labels(&self) -> Value {
        json!({"service": "placement", "owner": self.owner.key.name})
    }

    pub fn child(&self, kind: ResourceKind, key: ObjectKey, content: Value) -> Rendered {
        let mut whole = json!({"metadata": {"labels": self.labels()}});
        json_patch::merge(&mut whole, &content);
        Rendered::legacy(kind, key, self.owner, &whole)
    }
}

/// `certificate` is a key of the configuration's certificates.
fn config_suffix(config: &Config, certificate: Option<&str>) -> String {
    [CONFIG_SECRET, &config.hash].into_iter().chain(certificate).collect::<Vec<_>>().join("-")
}
