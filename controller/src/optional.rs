//! What the controllers of the optional kinds share. Each runs in a process of its own, with rights of its own.

use std::net::SocketAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Client;
use prometheus_client::registry::Registry;
use serde::Deserialize;
use serde_json::Value;
use tombolo_api::{
    condition::Problem,
    grant::{self, Proofs},
    kind::Kind,
    kinds::ResourceKind,
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{GrantStore, Metadata, Projection, Watch},
    process::{Limits, Shutdown, listen, probes, serve},
    reconcile::{
        children::{explain, is_refusal},
        driver::{Context, Controller, Driver, Stored},
        leader::{Candidate, Ended, Leadership},
        metrics::Metrics,
        triggers::Triggers,
    },
};

pub const NOT_PERMITTED: &str = "RefNotPermitted";

pub struct Options {
    pub client: Client,
    /// Where it serves and has rights. With none, everywhere.
    pub namespaces: Vec<String>,
    pub metrics_listen: SocketAddr,
    /// With none, there is no leader election.
    pub candidate: Option<Candidate>,
}

/// What such a controller is started with, and keeps.
pub struct Scope {
    pub context: Context,
    /// A dependency is another's object.
    pub triggers: Triggers<(ResourceKind, ObjectKey)>,
    pub namespaces: Vec<String>,
}

impl Scope {
    /// Of a namespaced kind, in the namespaces that it serves.
    pub fn watch(&self, kind: ResourceKind) -> Watch {
        Watch::new(&self.context.client, kind).within_each(&self.namespaces)
    }
}

/// All that is kept of an object that is only watched for changes. It differs after each.
#[derive(PartialEq)]
pub struct Version(Box<str>);

impl Projection for Version {
    type Source = Metadata;

    fn project(_: &ObjectKey, object: &Metadata) -> Option<Self> {
        Some(Self(object.metadata.resource_version.as_deref().unwrap_or_default().into()))
    }
}

/// `start` starts the controller's own watches.
pub async fn run<C: Controller>(
    options: Options,
    signalled: &Shutdown,
    start: impl FnOnce(Scope) -> C,
) -> anyhow::Result<Ended> {
    run_beside(options, signalled, |scope, _| start(scope), async |_| {}).await
}

/// The same, with metrics of its own, and with a `task` that the leader runs once the caches are filled.
pub async fn run_beside<C: Controller>(
    Options { client, namespaces, metrics_listen, candidate }: Options,
    signalled: &Shutdown,
    start: impl FnOnce(Scope, &mut Registry) -> C,
    task: impl AsyncFnOnce(&C),
) -> anyhow::Result<Ended> {
    let (shutdown, leadership) = (signalled.child_token(), Leadership::new(&client, candidate));
    let listener = listen(metrics_listen)?;
    let (mut registry, (triggers, triggered)) = (Registry::default(), Triggers::new());
    registry.register_collector(Box::new(leadership.clone()));
    let scope = Scope {
        context: Context::new(leadership.client(), Metrics::new(&mut registry)),
        triggers: triggers.clone(),
        namespaces,
    };
    let objects = scope.watch(C::KIND).start_with(move |key, _| triggers.wake(key));
    let driver = Driver::new(start(scope, &mut registry), objects);
    let (watched, role) = (driver.clone(), leadership.clone());
    let probes = probes(registry, move || role.readiness(watched.readiness()));
    let reconcile = async {
        if driver.wait_for_caches(&shutdown).await {
            tokio::join!(driver.run(triggered, &shutdown), shutdown.run_until_cancelled(task(&driver.controller)));
        }
    };
    let monitor = serve(listener, None, probes, Limits::default(), shutdown.clone());
    tokio::join!(monitor, leadership.run(reconcile, &shutdown)).1
}

/// Why the spec must not be served, if its author is not known to have had the rights to it. `status.applied` may be.
pub async fn check_rights<C: Controller<Object = Value>>(
    kind: &dyn Kind,
    stored: &Stored<C>,
    client: &Client,
) -> kube::Result<Option<Problem>> {
    let (key, status) = (&stored.owner.key, &stored.object["status"]);
    let conditions = Vec::<Condition>::deserialize(&status["conditions"]).unwrap_or_default();
    let was_refused = conditions.iter().any(|it| it.type_ == "Ready" && it.reason == NOT_PERMITTED);
    // A controller observes no generation that has not passed here.
    if status["observedGeneration"].as_i64() == stored.generation && !was_refused {
        return Ok(None);
    }
    let mut granted = status.get("applied").map(|applied| kind.grants(key, applied)).unwrap_or_default();
    let mut rights = kind.rights(key, &stored.object["spec"]);
    if rights.iter().any(|right| !granted.contains(&right.grant())) {
        let store = GrantStore::new(client, client.default_namespace());
        // Not an error that the driver would report: that status would observe the generation.
        match store.granted(&stored.owner.uid, &Proofs::of(kind.resource(), &stored.object)).await {
            Err(error) if is_refusal(&error) => return Ok(Some(Problem::new(NOT_PERMITTED, explain(&error)))),
            recorded => granted.extend(recorded?),
        }
    }
    rights.retain(|right| !granted.contains(&right.grant()));
    let missing: Vec<_> =
        rights.iter().map(|it| format!("{} {} for {}", it.verb, it.on.kind.plural, it.path)).collect();
    let message = || grant::refusal(&missing, &kind.resource().name.to_lowercase(), key);
    Ok((!missing.is_empty()).then(|| Problem::new(NOT_PERMITTED, message())))
}
