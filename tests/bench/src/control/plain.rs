//! The least that any controller could do: write each object once, with no read, no watch and no thought.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;
use tombolo_api::hosted::PROVISIONED_LABEL;
use tombolo_lab::INFRA_API;

use super::https::{Connection, Request};
use super::server::CHILDREN;

type Field = Option<Box<RawValue>>;

/// Any of the controller's objects. Written out, it lacks what the API server adds.
#[skip_serializing_none]
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    api_version: Field,
    kind: Field,
    metadata: Metadata,
    spec: Field,
    data: Field,
    rules: Field,
    role_ref: Field,
    subjects: Field,
    #[serde(skip_serializing)]
    status: Field,
}

#[skip_serializing_none]
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    labels: Field,
    annotations: Field,
    owner_references: Field,
    finalizers: Field,
}

#[derive(Deserialize)]
struct List {
    items: Vec<Object>,
}

/// The requests that would bring about what the controller has done. They are creates, which cost the API server less
/// than the controller's server-side applies.
pub fn imitate_controller(admin: &str) -> Result<Vec<Request>> {
    let mut connection = Connection::open(admin)?;
    let mut list = |path| anyhow::Ok(serde_json::from_str::<List>(&connection.send(&Request::get(path))?)?.items);
    let (mut requests, mut statuses) = (Vec::new(), Vec::new());
    for infra in list(format!("{INFRA_API}/infras"))? {
        let Metadata { name, namespace, labels, finalizers, .. } = &infra.metadata;
        let infras = format!("{INFRA_API}/namespaces/{namespace}/infras");
        requests.push(match labels.as_ref().is_some_and(|labels| labels.get().contains(PROVISIONED_LABEL)) {
            true => Request::create(&infras, serde_json::to_string(&infra)?),
            false => Request::merge_patch(format!("{infras}/{name}"), json!({"metadata": {"finalizers": finalizers}})),
        });
        let status = format!(r#"{{"status":{}}}"#, serde_json::to_string(&infra.status)?);
        statuses.push(Request::merge_patch(format!("{infras}/{name}/status"), status));
    }
    for (group, resource) in CHILDREN {
        for mut object in list(format!("{group}/{resource}?labelSelector=app.kubernetes.io/managed-by=tombolo"))? {
            if let Some(spec) = object.spec.as_mut().filter(|_| resource == "services") {
                let mut unallocated: Value = serde_json::from_str(spec.get())?;
                json_patch::merge(&mut unallocated, &json!({"clusterIP": null, "clusterIPs": null}));
                *spec = to_raw_value(&unallocated)?;
            }
            let collection = format!("{group}/namespaces/{}/{resource}", object.metadata.namespace);
            requests.push(Request::create(collection, serde_json::to_string(&object)?));
        }
    }
    requests.append(&mut statuses);
    Ok(requests)
}
