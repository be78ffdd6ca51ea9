//! The Secret and the two webhook configurations, in the API server.

use std::future::ready;

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Secret,
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

use super::{OwnCa, record};

/// Not Helm's name, so that an upgrade by server-side apply leaves `caBundle` alone.
const MANAGER: &str = "tombolo-webhook";

#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {kind} {name}: {}", describe(cause))]
pub struct RequestError {
    verb: &'static str,
    kind: String,
    name: String,
    cause: Box<kube::Error>,
}

impl RequestError {
    /// Whether another writer was first.
    pub fn is_conflict(&self) -> bool {
        matches!(&*self.cause, kube::Error::Api(status) if status.code == 409)
    }
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

fn failed(verb: &'static str, kind: &str, name: &str) -> impl FnOnce(kube::Error) -> RequestError {
    let (kind, name) = (kind.to_owned(), name.to_owned());
    move |cause| RequestError { verb, kind, name, cause: Box::new(cause) }
}

pub struct Objects(pub OwnCa);

/// A mutating or validating webhook configuration, as read.
pub struct Configuration {
    resource: ApiResource,
    object: DynamicObject,
}

impl Configuration {
    fn webhooks(&self) -> impl Iterator<Item = &Value> {
        self.object.data.get("webhooks").and_then(Value::as_array).into_iter().flatten()
    }

    pub fn bundles(&self) -> impl Iterator<Item = Vec<u8>> {
        self.webhooks().map(|webhook| {
            let encoded = webhook.pointer("/clientConfig/caBundle").and_then(Value::as_str).unwrap_or_default();
            STANDARD.decode(encoded).unwrap_or_default()
        })
    }

    pub fn as_owner(&self) -> Option<OwnerReference> {
        self.object.owner_ref(&self.resource)
    }
}

fn configuration_kinds() -> [ApiResource; 2] {
    [ApiResource::erase::<MutatingWebhookConfiguration>(&()), ApiResource::erase::<ValidatingWebhookConfiguration>(&())]
}

impl Objects {
    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.0.client.clone(), &self.0.namespace)
    }

    fn configurations(&self, resource: &ApiResource) -> Api<DynamicObject> {
        Api::all_with(self.0.client.clone(), resource)
    }

    /// Yields when any of the three may have changed. Watching by name lets RBAC name them too.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        let named = |name: &str| watcher::Config::default().fields(&format!("metadata.name={name}"));
        let secret = watcher(self.secrets(), named(&self.0.secret)).default_backoff().map(|event| event.map(drop));
        let configurations = configuration_kinds().map(|resource| {
            let events = watcher(self.configurations(&resource), named(&self.0.webhook_configuration));
            events.default_backoff().map(|event| event.map(drop)).boxed()
        });
        stream::select(secret, stream::select_all(configurations))
            .filter_map(|event| {
                ready(
                    event
                        .inspect_err(|error| tracing::warn!(%error, "cannot watch the CA's Secret or a caBundle"))
                        .ok(),
                )
            })
            .boxed()
    }

    pub async fn read_configurations(&self) -> Result<Vec<Configuration>, RequestError> {
        let name = &self.0.webhook_configuration;
        let mut found = Vec::new();
        for resource in configuration_kinds() {
            let object =
                self.configurations(&resource).get(name).await.map_err(failed("read", &resource.kind, name))?;
            found.push(Configuration { resource, object });
        }
        Ok(found)
    }

    /// Sets every `caBundle` in it, unless it has changed since it was read.
    pub async fn write_bundle(&self, read: &Configuration, bundle: &str) -> Result<(), RequestError> {
        let client_config = json!({ "caBundle": STANDARD.encode(bundle) });
        let webhooks: Vec<_> =
            read.webhooks().map(|hook| json!({ "name": hook.get("name"), "clientConfig": client_config })).collect();
        let patch = json!({ "metadata": { "resourceVersion": read.object.resource_version() }, "webhooks": webhooks });
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let (kind, name) = (&read.resource.kind, &self.0.webhook_configuration);
        let api = self.configurations(&read.resource);
        api.patch(name, &params, &Patch::Strategic(patch)).await.map_err(failed("patch", kind, name))?;
        tracing::info!(kind, name, "set the caBundle");
        Ok(())
    }

    pub async fn read_secret(&self) -> Result<Option<Secret>, RequestError> {
        self.secrets().get_opt(&self.0.secret).await.map_err(failed("read", "Secret", &self.0.secret))
    }

    /// Creates the Secret, or updates it unless it has changed since it was read. A new one gets an owner, so that
    /// uninstalling leaves no key behind.
    pub async fn write_secret(
        &self,
        read: Option<Secret>,
        record: Vec<u8>,
        owner: Option<OwnerReference>,
    ) -> Result<(), RequestError> {
        let name = &self.0.secret;
        let exists = read.is_some();
        let mut secret = read.unwrap_or_else(|| Secret {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some([("app.kubernetes.io/managed-by".into(), MANAGER.into())].into()),
                owner_references: owner.map(|owner| vec![owner]),
                ..ObjectMeta::default()
            },
            ..Secret::default()
        });
        secret.data.get_or_insert_default().insert(record::KEY.into(), ByteString(record));
        let params = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
        if exists {
            self.secrets().replace(name, &params, &secret).await.map_err(failed("update", "Secret", name))?;
        } else {
            self.secrets().create(&params, &secret).await.map_err(failed("create", "Secret", name))?;
        }
        Ok(())
    }
}
