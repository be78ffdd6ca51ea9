//! Pods, ConfigMaps and Secrets that have nothing to do with any Infra.

use anyhow::Result;
use serde_json::json;
use tombolo_lab::{CHART_NAMESPACE, api};

use super::batch::Batch;
use super::fleet::Tenant;

/// Adds `count` of each, in the namespaces where the operator does look for other things.
pub fn add(count: usize) -> Result<()> {
    let namespaces = [CHART_NAMESPACE.to_owned(), Tenant(0).home(), Tenant(0).control_plane()];
    for namespace in &namespaces {
        api::create(
            &format!("/api/v1/namespaces/{namespace}/serviceaccounts"),
            &json!({"metadata": {"name": "other"}}),
        )?;
    }
    let mut batch = Batch::as_admin();
    let data = json!({"file": "x".repeat(1024)});
    let pod = json!({"serviceAccountName": "other", "containers": [{"name": "other", "image": "other"}]});
    for (index, namespace) in (0..count).zip(namespaces.iter().cycle()) {
        let metadata = json!({"name": format!("other-{index}"), "labels": {"app": "other"}});
        for (resource, field, content) in
            [("pods", "spec", &pod), ("configmaps", "data", &data), ("secrets", "data", &data)]
        {
            batch.create(
                &format!("/api/v1/namespaces/{namespace}/{resource}"),
                &json!({"metadata": metadata, field: content}),
            );
        }
    }
    batch.send()
}
