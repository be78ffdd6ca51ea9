//! The one unsafe change: another database under a service that has data. The webhook sees a change of mode or instance.
//! Only the controller sees where a Secret leads.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    disruption::{self, OVERRIDE_ANNOTATION},
    field::{FieldError, Findings},
    placement::{plan::Mode, spec::SPEC, status::DatabaseInUse},
};

const BREAKS: &str = "nothing is copied, so Placement would forget its providers and allocations";

pub fn check_spec(mode: &Mode, object: &Value, old: &Value, found: &mut Findings) {
    let before = match DatabaseInUse::deserialize(&old["status"]["database"]) {
        Ok(in_use) => in_use.instance,
        // A manifest that no cluster has stored stands for an object that runs.
        Err(_) if old["metadata"]["uid"].is_null() => {
            old["spec"]["databaseInstance"].as_str().filter(|name| !name.is_empty()).map(str::to_owned)
        }
        Err(_) => return,
    };
    let describe =
        |instance: Option<&str>| instance.map_or("direct mode".to_owned(), |name| format!("instance {name}"));
    if before.as_deref() != mode.instance() {
        let change = [before.as_deref(), mode.instance()].map(describe);
        found.errors.extend(refuse("databaseInstance", change, object));
    } else if matches!(mode, Mode::Direct { database_secret, .. } if old["spec"]["databaseSecret"] != **database_secret)
    {
        let detail =
            "if this Secret leads to another database, the controller will not follow; see the Ready condition";
        found.warn(&SPEC.child("databaseSecret"), detail);
    }
}

/// A change of mode or instance has been checked already.
pub fn check_address(before: &DatabaseInUse, now: &DatabaseInUse, object: &Value) -> Option<FieldError> {
    if before.instance != now.instance || before.address == now.address {
        return None;
    }
    let field = if now.instance.is_some() { "databaseInstance" } else { "databaseSecret" };
    refuse(field, [before, now].map(|database| database.address.clone()), object)
}

fn refuse(field: &str, [from, to]: [String; 2], object: &Value) -> Option<FieldError> {
    let token = disruption::token([&from, &to]);
    let change = format!("moving the database from {from} to {to}");
    let is_permitted = object["metadata"]["annotations"][OVERRIDE_ANNOTATION] == token;
    (!is_permitted).then(|| disruption::refusal(&SPEC.child(field), &change, BREAKS, &token))
}
