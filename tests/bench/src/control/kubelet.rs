//! The objects that a node and the data planes would write, so that every Infra is Ready though nothing runs.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_api::dataplane::{CONFIG_KEY, ObjectNames, PoolUse, Report, UID_LABEL, config_hash};
use tombolo_lab::api::{self, text};
use tombolo_lab::{INFRA_API, poll_within};

use super::{TIMEOUT, batch::Batch};

const REVISION: &str = "first";

/// Gives a running pod and a report to each StatefulSet that has none, and waits until `infras` are Ready.
pub fn serve(infras: usize) -> Result<()> {
    let ours = |path: &str| api::list(&format!("{path}?labelSelector={UID_LABEL}"));
    poll_within(TIMEOUT, "the StatefulSets", || {
        let first = api::get("/apis/apps/v1/statefulsets?limit=1")?;
        let others = first.pointer("/metadata/remainingItemCount").and_then(Value::as_u64).unwrap_or_default();
        ensure!(others + 1 == infras as u64, "there are {}", others + 1);
        Ok(())
    })?;
    let mut sets = ours("/apis/apps/v1/statefulsets")?;
    sets.retain(|set| set.pointer("/status/observedGeneration").is_none());

    let (mut pods, mut rest) = (Batch::as_admin(), Batch::as_admin());
    for set in &sets {
        let (namespace, name) = key(set);
        let mut pod = set.pointer("/spec/template").cloned().unwrap_or_default();
        let metadata = json!({"name": format!("{name}-0"), "labels": {"controller-revision-hash": REVISION}});
        json_patch::merge(&mut pod, &json!({"metadata": metadata}));
        pods.create(&format!("/api/v1/namespaces/{namespace}/pods"), &pod);
        rest.patch(&format!("/api/v1/namespaces/{namespace}/pods/{name}-0/status"), &running());
        let status = json!({"observedGeneration": 1, "replicas": 1, "readyReplicas": 1, "updateRevision": REVISION});
        rest.patch(
            &format!("/apis/apps/v1/namespaces/{namespace}/statefulsets/{name}/status"),
            &json!({"status": status}),
        );
    }
    pods.send()?;

    let (pods, maps) = (ours("/api/v1/pods")?, ours("/api/v1/configmaps")?);
    let maps: HashMap<_, _> = maps.iter().map(|map| (key(map), map)).collect();
    let new: HashSet<_> = sets.iter().map(key).collect();
    for pod in &pods {
        let (namespace, name) = key(pod);
        let names = ObjectNames { base: name.trim_end_matches("-0").to_owned() };
        let config = names.config();
        if let Some(config) = maps.get(&(namespace, &config)).filter(|_| new.contains(&(namespace, &names.base))) {
            report(&mut rest, &names, pod, config);
        }
    }
    rest.send()?;
    poll_within(TIMEOUT, "every Infra to be Ready", || {
        for infra in api::list(&format!("{INFRA_API}/infras"))? {
            let ready = api::condition(&infra, "Ready")?;
            ensure!(text(ready, "/status") == "True", "{ready}");
        }
        Ok(())
    })
}

/// Has a pod say that it serves what the ConfigMap `config` holds.
pub fn report(batch: &mut Batch, names: &ObjectNames, pod: &Value, config: &Value) {
    let (namespace, name) = key(pod);
    let report = Report {
        pod_uid: text(pod, "/metadata/uid").to_owned(),
        config_hash: config_hash(text(config, &format!("/data/{CONFIG_KEY}"))),
        active: true,
        pool: Some(PoolUse { size: 127, used: 3, leased: None }),
        ..Report::default()
    };
    let path = format!("/api/v1/namespaces/{namespace}/configmaps/{}", names.status());
    batch.patch(&path, &json!({"data": {name: json!(report).to_string()}}));
}

fn key(object: &Value) -> (&str, &str) {
    (text(object, "/metadata/namespace"), text(object, "/metadata/name"))
}

fn running() -> Value {
    let container = json!({
        "name": "dataplane",
        "containerID": "containerd://0",
        "image": "tombolo",
        "imageID": "tombolo",
        "ready": true,
        "restartCount": 0,
        "state": {"running": {}},
    });
    let conditions = json!([{"type": "Ready", "status": "True"}]);
    json!({"status": {"phase": "Running", "conditions": conditions, "containerStatuses": [container]}})
}
