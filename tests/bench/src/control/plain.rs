//! The least that any controller could do: write each object once, with no read, no watch and no thought.

use anyhow::Result;
use serde_json::{Value, json};
use tombolo_lab::INFRA_API;
use tombolo_lab::api::{self, text};

use super::batch::Batch;
use super::operator::Component;
use super::server::CHILDREN;

/// The requests that would bring about what the controller has done. They are creates, which cost the API server less
/// than the controller's server-side applies.
pub fn imitate_controller() -> Result<Batch> {
    let mut batch = Batch::with_token(&Component::Controller.token()?);
    let infras = api::list(&format!("{INFRA_API}/infras"))?;
    let path = |infra: &Value| {
        format!(
            "{INFRA_API}/namespaces/{}/infras/{}",
            text(infra, "/metadata/namespace"),
            text(infra, "/metadata/name")
        )
    };
    for infra in &infras {
        batch.patch(&path(infra), &json!({"metadata": {"finalizers": infra.pointer("/metadata/finalizers")}}));
    }
    let added_by_the_server = json!({
        "metadata": {"uid": null, "resourceVersion": null, "creationTimestamp": null, "generation": null, "managedFields": null},
        "status": null,
    });
    for (group, resource) in CHILDREN {
        for mut object in api::list(&format!("{group}/{resource}?labelSelector=app.kubernetes.io/managed-by=tombolo"))?
        {
            json_patch::merge(&mut object, &added_by_the_server);
            if resource == "services" {
                json_patch::merge(&mut object, &json!({"spec": {"clusterIP": null, "clusterIPs": null}}));
            }
            batch.create(&format!("{group}/namespaces/{}/{resource}", text(&object, "/metadata/namespace")), &object);
        }
    }
    for infra in &infras {
        batch.patch(&format!("{}/status", path(infra)), &json!({"status": infra.get("status")}));
    }
    Ok(batch)
}
