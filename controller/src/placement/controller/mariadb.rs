//! A database from the MariaDB operator. We never delete its objects, and see to it that the garbage collector does not.

use k8s_openapi::api::core::v1 as core;
use kube::api::ObjectMeta;
use tombolo_api::{
    condition::Problem,
    kinds,
    meta::{self, Meta},
};
use tombolo_runtime::{cluster::Metadata, reconcile::children::Rendered};

use super::{
    reconciler::{Reconciler, StepError, random},
    watches::GALERA_SERVICES,
};
use crate::placement::{
    inputs::{Database, Secret},
    openstack::{AccountSpec, DatabaseSpec, Resource, Spec},
    render::{
        Renderer,
        operators::{DATABASE_LABEL, NAME, PASSWORD_KEY, USER_ANNOTATION},
    },
};

const WAITING: &str = "WaitingForDatabase";
const DATABASE_READY: &str = "MariaDBDatabaseReady";
const ACCOUNT_READY: &str = "MariaDBAccountReady";

impl Reconciler<'_> {
    pub async fn mariadb(&self, render: Renderer<'_>, instance: &str, account: &str) -> Result<Database, StepError> {
        let database = self.create_or_adopt::<DatabaseSpec>(&render.database(instance)).await?;
        let account = self.create_or_adopt::<AccountSpec>(&render.account(account)).await?;
        let secret_name = &account.spec.secret;
        let secret = match self.read::<core::Secret>(kinds::SECRET, secret_name).await? {
            Some(secret) => {
                self.disown(kinds::SECRET, &secret.metadata, ObjectMeta::default()).await?;
                Some(secret)
            }
            // A new password would not be the one that MariaDB knows.
            None if account.is_true(ACCOUNT_READY) => None,
            None => Some(self.read_or_create(&render.account_secret(secret_name, &random())).await?),
        };
        let password = Secret::new(secret_name, secret)?.line(PASSWORD_KEY)?;

        let services: Vec<Metadata> =
            self.list(kinds::SERVICE, &format!("{GALERA_SERVICES},cr=mariadb-{instance}")).await?;
        let [service] = services.as_slice() else {
            let message = format!("waiting for the Galera {instance} to have one Service, not {}", services.len());
            return Err(Problem::new(WAITING, message).into());
        };
        database.wait_for(DATABASE_READY, WAITING)?;
        account.wait_for(ACCOUNT_READY, WAITING)?;
        let offers_tls = database.status.tls_support && render.plan.ca_bundle.is_some();
        Ok(Database {
            host: format!("{}.{}.svc", service.metadata.key().name, self.owner.key.namespace),
            port: 3306,
            name: database.spec.name.unwrap_or(NAME.to_owned()),
            user: account.spec.user_name,
            password: password.as_str().to_owned(),
            is_tls: offers_tls || account.spec.require_tls,
        })
    }

    /// Makes it, or uses the one that is there if that is nobody else's. Its spec is never changed.
    async fn create_or_adopt<S: Spec>(&self, wanted: &Rendered) -> Result<Resource<S>, StepError> {
        let live: Resource<S> = self.read_or_create(wanted).await?;
        let (what, ours) = (format!("{} {}", wanted.kind.name, wanted.key.name), meta::of(&wanted.object));
        let user = live.metadata.annotation(USER_ANNOTATION);
        if let Some(user) = user.filter(|user| *user != self.owner.key.name) {
            let message = format!(
                "{what} is that of the PlacementAPI {user}; if that is gone, remove the annotation {USER_ANNOTATION}"
            );
            return Err(Problem::new("NameTaken", message).into());
        }
        // A typo in databaseInstance can be fixed. The operator cannot move a database that it has made.
        let is_settled = user.is_none() || live.is_true(DATABASE_READY);
        for (label, value) in ours.labels.iter().flatten() {
            if let Some(its) = live.metadata.label(label)
                && its != value
                && (is_settled || label == DATABASE_LABEL)
            {
                let message = format!(
                    "{what} exists with the label {label}={its}; tombolo does not move it, so agree with that or delete it"
                );
                return Err(Problem::new("NameTaken", message).into());
            }
        }
        if live.metadata.is_terminating() {
            return Err(Problem::new(WAITING, format!("{what} is being deleted")).into());
        }
        self.disown(wanted.kind, &live.metadata, ours).await?;
        Ok(live)
    }
}
