//! A database from the MariaDB operator. We never delete its objects, and see to it that the garbage collector does not.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::{Apis, kinds::ResourceKind},
    reconcile::{
        children::{ApplyError, Rendered},
        legacy_health::{Problem, items, text},
    },
};

use super::pass::{Halt, Pass, random};
use crate::placement::{
    inputs::{Database, Secret},
    kinds,
    render::{
        Renderer,
        operators::{DATABASE_LABEL, NAME, PASSWORD_KEY, USER_ANNOTATION},
    },
    status::fault,
};

/// Selects the Service of each Galera.
pub const SERVICES: &str = "app=mariadb";
const WAITING: &str = "WaitingForDatabase";

impl Pass<'_> {
    pub async fn mariadb(&self, render: Renderer<'_>, instance: &str, account: &str) -> Result<Database, Halt> {
        let database = self.keep(&render.database(instance)).await?;
        let account = self.keep(&render.account(account)).await?;
        let secret_name = text(&account["spec"]["secret"]);
        let secret = match self.read(kinds::SECRET, secret_name).await? {
            Some(secret) => Some(self.disown(kinds::SECRET, secret, json!({})).await?),
            // A new password would not be the one that MariaDB knows.
            None if is_true(&account, "MariaDBAccountReady") => None,
            None => Some(self.read_or_create(&render.account_secret(secret_name, &random())).await?),
        };
        let password = Secret::new(secret_name, secret)?.line(PASSWORD_KEY)?;

        let services = self.list(kinds::SERVICE, &format!("{SERVICES},cr=mariadb-{instance}")).await?;
        let [service] = services.as_slice() else {
            let message = format!("waiting for the Galera {instance} to have one Service, not {}", services.len());
            return Err(fault(WAITING, message).into());
        };
        wait_for(&database, "MariaDBDatabase", "MariaDBDatabaseReady", WAITING)?;
        wait_for(&account, "MariaDBAccount", "MariaDBAccountReady", WAITING)?;
        let offers_tls = database["status"]["tlsSupport"] == true && render.plan.ca_bundle.is_some();
        Ok(Database {
            host: format!("{}.{}.svc", text(&service["metadata"]["name"]), self.owner.key.namespace),
            port: 3306,
            name: database["spec"]["name"].as_str().unwrap_or(NAME).to_owned(),
            user: text(&account["spec"]["userName"]).to_owned(),
            password: password.as_str().to_owned(),
            is_tls: offers_tls || account["spec"]["requireTLS"] == true,
        })
    }

    /// Makes it, or uses the one that is there if that is nobody else's. Its spec is never changed.
    async fn keep(&self, wanted: &Rendered) -> Result<Value, Halt> {
        let live = self.read_or_create(wanted).await?;
        let (metadata, ours) = (&live["metadata"], &wanted.object["metadata"]);
        let what = format!("{} {}", wanted.kind.name, wanted.key.name);
        let user = &metadata["annotations"][USER_ANNOTATION];
        // A typo in databaseInstance can be mended. The operator cannot move a database that it has made.
        let is_settled = user.is_null() || is_true(&live, "MariaDBDatabaseReady");
        let is_pointed_elsewhere = |(label, value): (&String, &Value)| {
            let its = &metadata["labels"][label];
            !its.is_null() && its != value && (is_settled || label == DATABASE_LABEL)
        };
        if !user.is_null() && *user != self.owner.key.name {
            let message = format!(
                "{what} is that of the PlacementAPI {}; if that is gone, remove the annotation {USER_ANNOTATION}",
                text(user)
            );
            return Err(fault("NameTaken", message).into());
        }
        if let Some((label, _)) = ours["labels"].as_object().into_iter().flatten().find(|it| is_pointed_elsewhere(*it))
        {
            let message = format!(
                "{what} exists with the label {label}={}; tombolo does not move it, so agree with that or delete it",
                text(&metadata["labels"][label])
            );
            return Err(fault("NameTaken", message).into());
        }
        if !metadata["deletionTimestamp"].is_null() {
            return Err(fault(WAITING, format!("{what} is being deleted")).into());
        }
        self.disown(wanted.kind, live, json!({"labels": ours["labels"], "annotations": ours["annotations"]})).await
    }

    /// Adds `marks` to its metadata, and removes a reference to our PlacementAPI, such as the original operator writes.
    pub(super) async fn disown(&self, kind: ResourceKind, live: Value, mut marks: Value) -> Result<Value, Halt> {
        let owners = &live["metadata"]["ownerReferences"];
        if items(owners).any(|owner| owner["uid"] == self.owner.uid) {
            marks["ownerReferences"] = items(owners).filter(|owner| owner["uid"] != self.owner.uid).cloned().collect();
        }
        let mut next = live["metadata"].clone();
        json_patch::merge(&mut next, &marks);
        if next == live["metadata"] {
            return Ok(live);
        }
        marks["resourceVersion"] = next["resourceVersion"].take();
        let key = ObjectKey::of(&live, "");
        self.shell.metrics.writing(kind, "apply");
        let (api, patch) = (kind.within(&self.shell.client, &key.namespace), Patch::Merge(json!({"metadata": marks})));
        let patched = api.patch(&key.name, &PatchParams::default(), &patch).await;
        Ok(patched.map_err(|error| ApplyError::Api { kind, key, source: error.into() })?.into())
    }
}

fn is_true(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).any(|it| it["type"] == condition && it["status"] == "True")
}

/// For an object of the OpenStack operators. It repeats what that says of itself.
pub fn wait_for(object: &Value, kind: &str, condition: &str, reason: &'static str) -> Result<(), Problem> {
    let (seen, metadata) = (&object["status"]["observedGeneration"], &object["metadata"]);
    if is_true(object, condition) && (seen.is_null() || *seen == metadata["generation"]) {
        return Ok(());
    }
    let conditions = || items(&object["status"]["conditions"]);
    let says = match conditions()
        .find(|it| it["status"] == "False")
        .or_else(|| conditions().find(|it| it["status"] != "True"))
    {
        Some(condition) => text(&condition["message"]),
        None => "its operator has not answered",
    };
    Err(fault(reason, format!("waiting for {kind} {}: {says}", text(&metadata["name"]))))
}
