//! Requests to the MariaDB and Keystone operators.

use serde_json::{Value, json};
use tombolo_api::dataplane::short_hash;
use tombolo_runtime::{cluster::kinds::ResourceKind, reconcile::children::Rendered};

use super::Renderer;
use crate::placement::kinds;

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
        let spec = json!({"name": NAME});
        self.lasting(
            kinds::MARIADB_DATABASE,
            NAME,
            json!({"metadata": {"labels": {INSTANCE_LABEL: instance}}, "spec": spec}),
        )
    }

    pub fn account(&self, name: &str) -> Rendered {
        // MariaDB allows fewer characters in a user's name than Kubernetes does in an account's.
        let user: String = format!("{NAME}_{}", short_hash(name.as_bytes())).chars().take(NAME.len() + 9).collect();
        let spec = json!({"userName": user, "secret": format!("{name}-db-secret"), "requireTLS": false});
        self.lasting(
            kinds::MARIADB_ACCOUNT,
            name,
            json!({"metadata": {"labels": {DATABASE_LABEL: NAME}}, "spec": spec}),
        )
    }

    pub fn account_secret(&self, name: &str, password: &str) -> Rendered {
        self.lasting(kinds::SECRET, name, json!({"immutable": true, "stringData": {PASSWORD_KEY: password}}))
    }

    /// It outlasts the PlacementAPI: with it, the Keystone operator would delete the service, which regions share.
    pub fn keystone_service(&self, description: &str) -> Rendered {
        let spec = json!({
            "serviceType": NAME,
            "serviceName": NAME,
            "serviceDescription": description,
            "enabled": true,
            "serviceUser": self.plan.service_user,
            "secret": self.plan.secret,
            "passwordSelector": self.plan.password_key,
        });
        let metadata = json!({"labels": self.labels(), "ownerReferences": null});
        Rendered::legacy(
            kinds::KEYSTONE_SERVICE,
            self.beside(NAME),
            self.owner,
            &json!({"metadata": metadata, "spec": spec}),
        )
    }

    pub fn keystone_endpoint(&self) -> Rendered {
        let urls: Value = self.plan.endpoints.iter().map(|endpoint| (endpoint.interface, &*endpoint.url)).collect();
        let spec = json!({"serviceName": NAME, "endpoints": urls});
        self.child(kinds::KEYSTONE_ENDPOINT, self.beside(NAME), json!({"spec": spec}))
    }

    /// It has no owner, so that the database and the way into it outlast the PlacementAPI.
    fn lasting(&self, kind: ResourceKind, name: &str, content: Value) -> Rendered {
        let key = self.beside(name);
        let metadata =
            json!({"name": name, "namespace": key.namespace, "annotations": {USER_ANNOTATION: self.owner.key.name}});
        let mut object = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata});
        json_patch::merge(&mut object, &content);
        Rendered { kind, key, object }
    }
}
