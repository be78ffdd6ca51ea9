//! What the StatefulSet controller, the kubelets and the data planes would write, though nothing runs. Each pod starts
//! at once, and each trial passes.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tombolo_api::dataplane::{CONFIG_KEY, LinkReport, ObjectNames, Outages, PoolUse, Report, config_hash};

use super::batch::CONCURRENCY;
use super::https::{Connection, Request, first_string};

const STATEFUL_SETS: &str = "/apis/apps/v1/statefulsets";
const PODS: &str = "/api/v1/pods";

#[derive(Default)]
pub struct Nodes(Mutex<State>);

#[derive(Default)]
struct State {
    /// The data planes between the start of their trial and their new pod's report, by namespace and StatefulSet.
    updating: HashSet<(String, String)>,
    most_updating: usize,
    replaced: usize,
    failure: Option<anyhow::Error>,
}

#[derive(Deserialize)]
struct Event<T> {
    object: T,
}

#[derive(Deserialize)]
struct List {
    items: Vec<StatefulSet>,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: String,
    name: String,
    generation: u64,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct StatefulSet {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    template: Template,
}

#[derive(Deserialize)]
struct Template {
    metadata: Value,
    spec: Box<RawValue>,
}

#[derive(Deserialize)]
struct ConfigMap {
    data: BTreeMap<String, String>,
}

enum Job {
    Start(StatefulSet),
    PassTrial(Metadata),
}

impl Nodes {
    /// They go on until the API server stops.
    pub fn start(admin: &str) -> Result<Arc<Self>> {
        let (nodes, (jobs, queue)) = (Arc::<Self>::default(), mpsc::channel());
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..CONCURRENCY {
            let (mut connection, queue) = (Connection::open(admin)?, queue.clone());
            nodes.spawn(move |nodes| {
                loop {
                    let job = queue.lock().recv()?;
                    match job {
                        Job::Start(set) => nodes.start_pod(set, &mut connection)?,
                        Job::PassTrial(pod) => pass_trial(&pod, &mut connection)?,
                    }
                }
            });
        }
        let (mut connection, starts, mut seen) = (Connection::open(admin)?, jobs.clone(), HashSet::new());
        let mut start = move |set: StatefulSet| {
            let Metadata { namespace, name, generation } = &set.metadata;
            !seen.insert((namespace.clone(), name.clone(), *generation)) || starts.send(Job::Start(set)).is_ok()
        };
        let (sets_since, pods_since) = (connection.version(STATEFUL_SETS)?, connection.version(PODS)?);
        let List { items } = serde_json::from_str(&connection.send(&Request::get(STATEFUL_SETS))?)?;
        ensure!(items.into_iter().all(&mut start), "the nodes have stopped");
        nodes.spawn(move |_| {
            connection
                .watch(STATEFUL_SETS, &sets_since, |event| Ok(start(serde_json::from_str::<Event<_>>(event)?.object)))
        });
        let connection = Connection::open(admin)?;
        nodes.spawn(move |nodes| {
            connection.watch(PODS, &pods_since, |event| {
                let name = first_string(event, "name").filter(|_| event.starts_with(r#"{"type":"ADDED""#));
                let Some((set, _)) = name.and_then(|name| name.split_once("-trial-")) else { return Ok(true) };
                let Event { object: Pod { metadata } } = serde_json::from_str(event)?;
                nodes.begin_update(&metadata.namespace, set);
                Ok(jobs.send(Job::PassTrial(metadata)).is_ok())
            })
        });
        Ok(nodes)
    }

    /// How many pods were replaced, and the most data planes that were being updated at once.
    pub fn updates(&self) -> Result<(usize, usize)> {
        let state = &mut *self.0.lock();
        state.failure.take().map_or(Ok((state.replaced, state.most_updating)), Err)
    }

    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Self) -> Result<()> + Send + 'static) {
        let nodes = self.clone();
        thread::spawn(move || {
            if let Err(error) = work(&nodes) {
                nodes.0.lock().failure.get_or_insert(error);
            }
        });
    }

    fn begin_update(&self, namespace: &str, set: &str) {
        let state = &mut *self.0.lock();
        state.updating.insert((namespace.to_owned(), set.to_owned()));
        state.most_updating = state.most_updating.max(state.updating.len());
    }

    fn start_pod(&self, set: StatefulSet, api: &mut Connection) -> Result<()> {
        let StatefulSet { metadata: Metadata { namespace, name, generation }, spec: Spec { template } } = set;
        let (core, pod, revision) =
            (format!("/api/v1/namespaces/{namespace}"), format!("{name}-0"), generation.to_string());
        if generation > 1 {
            self.begin_update(&namespace, &name);
            api.send(&Request::delete(format!("{core}/pods/{pod}")))?;
        }
        let Template { mut metadata, spec } = template;
        json_patch::merge(&mut metadata, &json!({"name": pod, "labels": {"controller-revision-hash": revision}}));
        let created =
            api.send(&Request::create(format!("{core}/pods"), format!(r#"{{"metadata":{metadata},"spec":{spec}}}"#)))?;
        let status = json!({"observedGeneration": generation, "replicas": 1, "updateRevision": revision});
        let path = format!("/apis/apps/v1/namespaces/{namespace}/statefulsets/{name}/status");
        api.send(&Request::merge_patch(path, json!({"status": status})))?;
        let running = pod_status("Running", &json!({"running": {}}));
        api.send(&Request::merge_patch(format!("{core}/pods/{pod}/status"), running))?;

        let names = ObjectNames { base: name.clone() };
        let config = api.send(&Request::get(format!("{core}/configmaps/{}", names.config())))?;
        let ConfigMap { data } = serde_json::from_str(&config)?;
        let link =
            LinkReport { conflicts: Some(BTreeMap::new()), answers: Some(true), mtu: Some(1500), ..Default::default() };
        let report = Report {
            pod_uid: first_string(&created, "uid").context("the pod has no UID")?.to_owned(),
            config_hash: config_hash(data.get(CONFIG_KEY).context("the configuration is empty")?),
            reads_all: Some(true),
            active: true,
            leaks: Some(BTreeMap::new()),
            pool: Some(PoolUse { size: 127, used: 3, leased: None }),
            outages: Outages { link: Some(link), ..Outages::default() },
            ..Report::default()
        };
        // Before the report, which lets the next one go.
        let mut state = self.0.lock();
        state.replaced += usize::from(state.updating.remove(&(namespace, name)));
        drop(state);
        let reports = json!({"data": {pod: serde_json::to_string(&report)?}});
        api.send(&Request::merge_patch(format!("{core}/configmaps/{}", names.status()), reports)).map(drop)
    }
}

fn pass_trial(Metadata { namespace, name, .. }: &Metadata, api: &mut Connection) -> Result<()> {
    let status = pod_status("Succeeded", &json!({"terminated": {"exitCode": 0}}));
    api.send(&Request::merge_patch(format!("/api/v1/namespaces/{namespace}/pods/{name}/status"), status)).map(drop)
}

fn pod_status(phase: &str, state: &Value) -> Value {
    let is_ready = phase == "Running";
    let container = json!({
        "name": "dataplane",
        "containerID": "containerd://0",
        "image": "tombolo",
        "imageID": "tombolo",
        "ready": is_ready,
        "restartCount": 0,
        "state": state,
    });
    let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
    json!({"status": {"phase": phase, "conditions": conditions, "containerStatuses": [container]}})
}
