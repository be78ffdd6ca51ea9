//! Requests to the MariaDB and Keystone operators.

use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use tombolo_api::{dataplane::short_hash, kinds::Typed, meta::Meta};
use tombolo_runtime::reconcile::children::{HASH_ANNOTATION, Rendered};

use super::renderer::Renderer;
use crate::{
    objects::{default, string_map},
    placement::openstack::{AccountSpec, DatabaseSpec, EndpointSpec, Resource, ServiceSpec},
};

/// That of the database, the service and their objects. A KeystoneEndpoint finds its KeystoneService by it.
pub const NAME: &str = "placement";
/// That of a new service.
pub const DESCRIPTION: &str = "OpenStack Placement";
pub const PASSWORD_KEY: &str = "DatabasePassword";
/// On a MariaDBDatabase: the Galera that holds it.
pub const INSTANCE_LABEL: &str = "dbName";
/// On a MariaDBAccount: the MariaDBDatabase that it opens.
pub const DATABASE_LABEL: &str = "mariaDBDatabaseName";
/// On what outlasts a PlacementAPI: the name of the one that may use it.
pub const USER_ANNOTATION: &str = "hostedcluster.densityops.com/placementapi";

impl Renderer<'_> {
    pub fn database(&self, instance: &str) -> Rendered {
        let metadata = self.unowned(NAME).with_labels([(INSTANCE_LABEL, instance)]);
        unhashed(&Resource::new(metadata, DatabaseSpec { name: Some(NAME.into()) }))
    }

    pub fn account(&self, name: &str) -> Rendered {
        // MariaDB allows fewer characters in a user's name than Kubernetes does in an account's.
        let user_name = format!("{NAME}_{:.8}", short_hash(name.as_bytes()));
        let spec = AccountSpec { user_name, secret: format!("{name}-db-secret"), require_tls: false };
        unhashed(&Resource::new(self.unowned(name).with_labels([(DATABASE_LABEL, NAME)]), spec))
    }

    pub fn account_secret(&self, name: &str, password: &str) -> Rendered {
        let string_data = Some(string_map([(PASSWORD_KEY, password)]));
        unhashed(&Secret { metadata: self.unowned(name), immutable: Some(true), string_data, ..default() })
    }

    /// It outlasts the PlacementAPI: with it, the Keystone operator would delete the service, which regions share.
    pub fn keystone_service(&self, description: &str) -> Rendered {
        let spec = ServiceSpec {
            service_type: NAME.into(),
            service_name: NAME.into(),
            service_description: description.into(),
            enabled: true,
            service_user: self.plan.service_user.clone(),
            secret: self.plan.secret.clone(),
            password_selector: self.plan.password_key.clone(),
        };
        let metadata = ObjectMeta { owner_references: None, ..self.metadata(&self.beside(NAME)) };
        Rendered::new(&Resource::new(metadata, spec))
    }

    pub fn keystone_endpoint(&self) -> Rendered {
        let endpoints = string_map(self.plan.endpoints.iter().map(|endpoint| (endpoint.interface, &*endpoint.url)));
        let spec = EndpointSpec { service_name: NAME.into(), endpoints };
        Rendered::new(&Resource::new(self.metadata(&self.beside(NAME)), spec))
    }

    /// So that the database and the way into it outlast the PlacementAPI.
    fn unowned(&self, name: &str) -> ObjectMeta {
        let metadata =
            ObjectMeta { name: Some(name.into()), namespace: Some(self.owner.key.namespace.clone()), ..default() };
        metadata.with_annotations([(USER_ANNOTATION, &self.owner.key.name)])
    }
}

/// For an object that is made once and never applied. Its hash would be of no use, but to test guesses at a password.
fn unhashed(object: &impl Typed) -> Rendered {
    let mut rendered = Rendered::new(object);
    if let Some(annotations) = rendered.object["metadata"]["annotations"].as_object_mut() {
        annotations.shift_remove(HASH_ANNOTATION);
    }
    rendered
}
